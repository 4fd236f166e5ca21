"""Decides which episodes an evaluation plays and scores.

A game is what follows one seeded reset: an episode of a Gymnasium copy, all agents' episodes in a
PettingZoo copy, or the first episodes of a newly launched player. The first episodes in the order
of the games' seeds are scored. So a score depends neither on how many games run at once nor on
which end first, which would favor short episodes.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from headlight_trainer.config.evaluation import EvalSettings
from headlight_trainer.envs.backend import EnvBackend
from headlight_trainer.envs.pool import PollResult
from headlight_trainer.envs.steps import EPISODE_STARTED, GAME_OVER, Aggregation, Stat, Steps
from headlight_trainer.runners.evaluation.scores import Scores, is_success
from headlight_xorg.errors import HeadlightError

_MAX_LAUNCHES = 16  # a launch takes seconds, so more episodes than this share launches
_SEEDS_APART = 100_000  # so that the evaluations of two seeds have no game in common
_MAX_EPISODES_PER_GAME = 64  # unless more are asked for in all
_MAX_IDLE_MESSAGES = 2000  # with no step of a scored episode; its agents have vanished by then
_MAX_RESETS = 4  # of one game: its start, and failures of its environment
# A behavior is given up on after so many games in a row without an episode of it.
_MAX_EMPTY_GAMES, _MAX_EMPTY_LAUNCHES = 100, 3


@dataclass(eq=False)
class Episode:
    """One agent's scored episode."""

    behavior: str
    game: "Game"
    total: float = 0.0  # NaN if it was spoiled, or its agent vanished
    length: int = 0
    stats: dict[str, Stat] = field(default_factory=dict)  # each tag's values, combined
    is_open: bool = True
    is_cut_off: bool = False

    def add(self, stat: Stat) -> None:
        if (old := self.stats.get(stat.tag)) and stat.aggregation == Aggregation.SUM:
            stat = stat._replace(value=old.value + stat.value)
        elif old and stat.aggregation != Aggregation.MOST_RECENT:
            count = old.samples + 1
            stat = stat._replace(value=old.value + (stat.value - old.value) / count, samples=count)
        self.stats[stat.tag] = stat


@dataclass(eq=False)
class Game:
    """What follows one seeded reset."""

    seed: int
    worker: int
    share: int  # of each behavior's episodes
    resets: int = 0
    episodes: list[Episode] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)  # of those episodes, by behavior
    starts: int = 0  # of any episode
    open: int = 0
    idle_messages: int = 0
    is_over: bool = False

    def scored(self, behavior: str) -> list[Episode]:
        own = (each for each in self.episodes if each.behavior == behavior)
        return [each for each in own if not (each.is_open or math.isnan(each.total))]


class Referee:
    """Hands out games, and follows their episodes."""

    def __init__(
        self, backend: EnvBackend, settings: EvalSettings, behaviors: Iterable[str]
    ) -> None:
        episodes = settings.episodes
        self.behaviors = set(behaviors)  # those that are scored
        self.vanished = 0
        # By agent key. Each episode samples its actions from a generator of its own.
        self.generators: dict[int, np.random.Generator] = defaultdict(np.random.default_rng)
        self._wanted, self._max_steps = episodes, settings.max_episode_steps
        self._first_seed = self._next_seed = settings.seed * _SEEDS_APART % 2**30
        self._is_player, self._is_editor = (
            not backend.traits.can_reseed,
            not backend.traits.restartable,
        )
        self._max_per_game = max(episodes, _MAX_EPISODES_PER_GAME)
        # How many of a behavior's episodes a game is to score, and how many it is sure to have.
        self._share, self._min_yield, self._max_empty = self._max_per_game, 1, _MAX_EMPTY_GAMES
        if self._is_player:
            launches, self._max_empty = 1 if self._is_editor else _MAX_LAUNCHES, _MAX_EMPTY_LAUNCHES
            self._share = self._min_yield = math.ceil(episodes / launches)
        self._scored: dict[str, list[Episode]] = defaultdict(list)  # by behavior
        self._empty_games = Counter[str]()  # in a row, by behavior
        self._games: dict[int, Game] = {}  # by seed, from the first that is not over
        self._playing: dict[int, dict[int, Game]] = defaultdict(dict)  # by worker and seed
        self._open: dict[int, Episode] = {}  # by agent key

    def is_free(self, worker: int) -> bool:
        return not self._playing[worker]

    def assign(self, worker: int, copies: int) -> int | None:
        """Give a free worker up to one game for each copy. Returns the first seed, if any."""
        first = self._next_seed
        missing = max(map(self._missing, filter(self._needs_more, self.behaviors)), default=0)
        if missing <= 0 or (self._is_editor and first > self._first_seed):
            return None
        self._next_seed += min(copies, missing)
        for seed in range(first, self._next_seed):
            self._games[seed] = self._playing[worker][seed] = Game(seed, worker, self._share)
        return first

    def is_done(self) -> bool:
        """Whether no game that is under way can change the scores."""
        return not (self._games and any(map(self._needs_more, self.behaviors)))

    def episodes(self, behavior: str) -> list[Episode]:
        """The scored episodes, with those that have ended so far if the user stops early."""
        later = self._games.values() if self._needs_more(behavior) else ()
        found = self._scored[behavior] + [each for game in later for each in game.scored(behavior)]
        return found[: self._wanted]

    def scores(self, behavior: str) -> Scores:
        """Return a behavior's scores. A summed stat or a success that is missing counts as 0."""
        episodes, info = self.episodes(behavior), {}
        for tag, stat in sorted({t: s for e in episodes for t, s in e.stats.items()}.items()):
            zero = stat._replace(value=0.0)
            counts_all = stat.aggregation == Aggregation.SUM or is_success(tag)
            info[tag] = [
                e.stats.get(tag, zero).value for e in episodes if counts_all or tag in e.stats
            ]
        return Scores((e.total for e in episodes), (e.length for e in episodes), info, behavior)

    def observe(self, polled: PollResult) -> list[list[Episode | None]]:
        """Take one turn's messages. Returns each entry's scored episode, for each of the steps."""
        for worker in polled.lost_workers:
            self._replay(worker)
        seeds = {s.agent: int(s.value) for s in polled.stats if s.tag == EPISODE_STARTED}
        ended: dict[int, dict[int, Episode | None]] = defaultdict(dict)  # by worker and key
        found = [self._follow(steps, seeds, ended) for steps in polled.steps]
        for worker, stats in polled.stats_by_worker.items():
            self._credit(worker, stats, ended[worker])
        over = {stat.value for stat in polled.stats if stat.tag == GAME_OVER}
        for worker in polled.workers:
            for game in list(self._playing[worker].values()):
                game.idle_messages += 1
                counts = (game.counts[name] for name in self.behaviors)
                is_full = not game.open and min(counts) >= game.share
                if is_full or game.seed in over or game.idle_messages > _MAX_IDLE_MESSAGES:
                    self._finish(game)
        return found

    def _follow(
        self,
        steps: Steps,
        seeds: dict[int | None, int],
        ended: dict[int, dict[int, Episode | None]],
    ) -> list[Episode | None]:
        keys, starts = steps.agent.tolist(), np.flatnonzero(steps.episode_start).tolist()
        for entry in starts:
            if keys[entry] in self._open:  # the key of an agent that vanished
                self._close(keys[entry], math.nan)
                self.vanished += 1
        episodes = list(map(self._open.get, keys))
        for episode, reward in zip(episodes, steps.reward.tolist(), strict=True):
            if episode:
                episode.total += reward
                episode.length += 1
                episode.game.idle_messages = 0
        for entry in range(steps.ended):
            ended[int(steps.worker[entry])][keys[entry]] = episode = episodes[entry]
            if episode:
                self._close(keys[entry], float(steps.episode_return[entry]))
                episode.length = int(steps.episode_length[entry])
        for key, episode in zip(keys, episodes, strict=True):
            if episode and episode.length >= self._max_steps and episode.is_open:
                self._close(key, episode.total)
                episode.is_cut_off, episode.game.share = True, 0
        for entry in starts:
            games = self._playing[int(steps.worker[entry])]
            seed = next(iter(games), -1) if self._is_player else seeds.get(keys[entry], -1)
            if entry >= steps.ended and (game := games.get(seed)):
                episodes[entry] = self._start(game, steps.spec.name, keys[entry])
        return episodes

    def _start(self, game: Game, behavior: str, key: int) -> Episode | None:
        """Begin to score an episode, unless the game has its share and one has ended."""
        self.generators[key] = np.random.default_rng([game.seed, game.starts])
        game.starts += 1
        limit = self._max_per_game if game.open == len(game.episodes) else game.share
        if behavior not in self.behaviors or game.counts[behavior] >= limit:
            return None
        self._open[key] = episode = Episode(behavior, game)
        game.episodes.append(episode)
        game.counts[behavior] += 1
        game.open += 1
        return episode

    def _close(self, key: int, total: float) -> None:
        episode = self._open.pop(key)
        episode.total, episode.is_open = total, False
        episode.game.open -= 1

    def _credit(self, worker: int, stats: list[Stat], ended: dict[int, Episode | None]) -> None:
        """Add stats to episodes. Unity's name no agent, so go to those that end, or to all."""
        by_tag = defaultdict(list)
        for stat in stats:
            if stat.tag in (EPISODE_STARTED, GAME_OVER) or not stat.is_finite():
                continue
            if stat.agent is None:
                by_tag[stat.tag].append(stat)
            elif episode := ended.get(stat.agent):
                episode.add(stat)
        for own in by_tag.values():
            under_way = (each for each in self._open.values() if each.game.worker == worker)
            owners = list(ended.values() or under_way)
            is_paired = len(own) == len(owners)
            if owners and own[0].aggregation == Aggregation.SUM and not is_paired:
                own = [stat._replace(value=stat.value / len(owners)) for stat in own]
            for episode, stat in (zip if is_paired else itertools.product)(owners, own):
                if episode:
                    episode.add(stat)

    def _finish(self, game: Game) -> None:
        self.vanished += game.open
        self._drop_open_episodes(game)
        game.is_over = True
        del self._playing[game.worker][game.seed]
        while self._games and (first := next(iter(self._games.values()))).is_over:
            del self._games[first.seed]
            for behavior in filter(self._needs_more, self.behaviors):
                self._scored[behavior] += (found := first.scored(behavior))
                self._empty_games[behavior] = 0 if found else self._empty_games[behavior] + 1

    def _replay(self, worker: int) -> None:
        for seed, game in self._playing[worker].items():
            if game.resets >= _MAX_RESETS:
                raise HeadlightError(
                    f"The environment keeps failing in the episode with the seed {seed}. Mend it, "
                    "or try another seed. If it can run only once at a time, set num_envs to 1."
                )
            self._drop_open_episodes(game)
            again = Game(seed, worker, self._share, game.resets + 1)
            self._games[seed] = self._playing[worker][seed] = again

    def _drop_open_episodes(self, game: Game) -> None:
        if game.open:
            for key in [key for key, episode in self._open.items() if episode.game is game]:
                self._close(key, math.nan)

    def _needs_more(self, behavior: str) -> bool:
        is_given_up = self._empty_games[behavior] >= self._max_empty
        return len(self._scored[behavior]) < self._wanted and not is_given_up

    def _missing(self, behavior: str) -> int:
        """Count the episodes that are neither scored nor expected of the games under way."""
        expected = sum(
            len(game.scored(behavior))
            if game.is_over
            else max(game.counts[behavior], self._min_yield)
            for game in self._games.values()
        )
        return self._wanted - len(self._scored[behavior]) - expected
