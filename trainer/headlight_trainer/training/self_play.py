"""Self-play across a run's behaviors: which team learns, and how games move the ratings."""

from headlight_trainer.envs.steps import Steps
from headlight_trainer.metrics.tags import ELO
from headlight_trainer.training.opponent_pool import OpponentPool

_SAVES_PER_TURN = 5


def expected_result(rating: float, opponent: float) -> float:
    """Return the score that Elo's model expects against that opponent, from 0 to 1."""
    return 1 / (1 + 10 ** max(-100.0, min(100.0, (opponent - rating) / 400)))


class SelfPlayController:
    """Lets the teams learn in turns, while the others play from their opponent pools."""

    def __init__(self) -> None:
        self._teams: dict[int, list[OpponentPool]] = {}  # the first learns, and the rest queue
        self._team_to_resume: int | None = None

    def register(self, opponents: OpponentPool, team: int) -> None:
        if not self._teams:
            self._team_to_resume = opponents.learning_team
        members = self._teams.setdefault(team, [])
        if opponents not in members:
            members.append(opponents)
            opponents.keep_snapshot_if_due()
            opponents.swap()
        if team == self._team_to_resume:
            self._team_to_resume, self._teams = None, {team: members} | self._teams
        self._record_learning_team()

    def learns(self, team: int) -> bool:
        return team == next(iter(self._teams))

    def score(self, opponents: OpponentPool, steps: Steps) -> None:
        """Update the ratings from the learning team's ended games, by Elo's rule with K = 1."""
        results = opponents.results(steps)
        rivals = [each for members in list(self._teams.values())[1:] for each in members]
        if not rivals:
            return
        for result in results:
            opponent = sum(rival.opponent_elo for rival in rivals) / len(rivals)
            change = result - expected_result(opponents.elo, opponent)
            opponents.elo += change
            for rival in rivals:
                rival.rate_opponent(-change / len(rivals))
            opponents.trainer.summary.add({ELO: opponents.elo})

    def advance(self) -> bool:
        """Change the learning team if due. If this returns True, the players must be reset."""
        if not self._teams:
            return False
        team, learning = next(iter(self._teams.items()))
        for opponents in learning:
            opponents.keep_snapshot_if_due()
        everyone = dict.fromkeys(each for members in self._teams.values() for each in members)
        # A finished behavior counts no more steps, so its turn would never end.
        is_over = any(map(_is_team_change_due, learning)) or _all_finished(learning)
        rest = [members for other, members in self._teams.items() if other != team]
        if not is_over or all(map(_all_finished, rest)):
            return False
        self._teams[team] = self._teams.pop(team)
        self._record_learning_team()
        for opponents in everyone:
            opponents.turn_began_at = opponents.trainer.step
            opponents.swap()
        return True

    def _record_learning_team(self) -> None:
        for members in self._teams.values():
            for opponents in members:
                opponents.learning_team = next(iter(self._teams))


def _is_team_change_due(opponents: OpponentPool) -> bool:
    settings = opponents.settings
    turn = settings.team_change or _SAVES_PER_TURN * settings.save_steps
    return opponents.trainer.step - opponents.turn_began_at > turn


def _all_finished(members: list[OpponentPool]) -> bool:
    return all(opponents.trainer.finished for opponents in members)
