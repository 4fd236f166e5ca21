"""Groups the runs that repeat one setting with other seeds, and ranks the groups."""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from headlight_trainer.metrics.curves import Curve
from headlight_trainer.runners.report.runs import Run
from headlight_trainer.runners.report.scores import Measure
from headlight_trainer.utils.mappings import differences

# Keys that say where and how a run was started, or which seed it drew, and not what it trains.
_INCIDENTAL = re.compile(
    r"(.*\.)?seed|debug|loggers(\..*)?|env_settings\.base_port"
    r"|checkpoint_settings\.(run_id|results_dir|resume.*|force|load_model|train_model)"
)
_SEED_OF_A_SWEEP = re.compile(r"(.*/)?seed-\d+")
# A timing may choose these, so they can differ among the seeds of one setting of a sweep.
_TIMED = ("env_settings.num_envs", "gym_settings.placement", "torch_settings.device")
_NAME_PARTS = re.compile(r"\d+(?:\.\d+)?(?:[eE][-+]?\d+)?|[^\W\d_]+|.")  # numbers stay whole


@dataclass(eq=False)
class Group:
    """Runs whose configs differ in nothing but the seed and the like."""

    runs: list[Run]
    settings: dict[str, str]
    name: str = ""

    def tags(self, behavior: str | None) -> set[str]:
        return {tag for curves in self._curves_by_run(behavior) for tag in curves}

    def curves(self, behavior: str | None, tag: str) -> list[Curve]:
        """Return the tag's curve of each run that has one."""
        return [curves[tag] for curves in self._curves_by_run(behavior) if tag in curves]

    def _curves_by_run(self, behavior: str | None) -> list[dict[str, Curve]]:
        """Return each run's curves for a behavior, or with None its speed curves."""
        return [run.curves.get(behavior, {}) if behavior else run.speed_curves for run in self.runs]


def group_seeds(runs: Iterable[Run]) -> list[Group]:
    """Return the groups in the order of their first runs. A run with no config stays alone."""
    groups: dict[object, Group] = {}
    for run in runs:
        settings = {k: v for k, v in run.config.items() if not _INCIDENTAL.fullmatch(k)}
        of_sweep = _SEED_OF_A_SWEEP.fullmatch(run.name)
        items = frozenset(
            (key, value)
            for key, value in run.hashes.items()
            if not (_INCIDENTAL.fullmatch(key) or (of_sweep and key in _TIMED))
        )
        key = (of_sweep and of_sweep[1], items, tuple(run.curves)) if settings else run.name
        group = groups.setdefault(key, Group([], settings))
        group.runs.append(run)
        group.settings = {k: v for k, v in group.settings.items() if settings.get(k) == v}
    common = {group: _common_name(group.runs) for group in groups.values()}
    counts = Counter(common.values())
    for group, name in common.items():
        group.name, more = name, len(group.runs) - 1
        if more and (not name or counts[name] > 1):
            group.name = f"{group.runs[0].name} and {more} more"
    return list(common)


def _common_name(runs: Sequence[Run]) -> str:
    """Return the common prefix of the runs' names, without a trailing "seed" or "run"."""
    if len(runs) == 1:
        return runs[0].name
    columns = zip(*(_NAME_PARTS.findall(run.name) for run in runs), strict=False)
    start = "".join(each[0] for each in itertools.takewhile(lambda c: len(set(c)) == 1, columns))
    return re.sub(r"(?i)((^|[\W_]+)(seed|run|s))?[\W_]*$", "", start)


class Ranking:
    """Orders groups that train the same behaviors, best first, by the score that a sweep uses."""

    def __init__(self, behaviors: Sequence[str], groups: Sequence[Group]) -> None:
        self.behaviors = behaviors
        measures = {run.measure for group in groups for run in group.runs}
        # Runs whose evaluations differ are ranked by their training.
        if len(measures) > 1:
            configs = (run.config for group in groups for run in group.runs)
            training = {k: v for c in configs for k, v in c.items() if not k.startswith("eval_")}
            measures = {Measure.of(training)._replace(is_self_play=measures.pop().is_self_play)}
        self.measure = measure = measures.pop()
        scores = {g: [measure.score(run.curves.values()) for run in g.runs] for g in groups}
        self.scores = {g: [s for s in each if s is not None] for g, each in scores.items()}
        means = {group: measure.sign * fmean(each) for group, each in self.scores.items() if each}
        self.lessons = {group: fmean(map(self._lessons_of, group.runs)) for group in groups}
        self.groups = sorted(groups, key=lambda g: (-self.lessons[g], -means.get(g, -math.inf)))

    def _lessons_of(self, run: Run) -> float:
        passed = (n for curves in run.curves.values() for _, n in self.measure.lessons(curves))
        return max(passed, default=0)


def rankings_of(groups: Iterable[Group]) -> list[Ranking]:
    """Return a ranking for each environment's behaviors, since others' scores do not compare."""
    rivals = defaultdict(list)
    for group in groups:
        if behaviors := tuple(sorted({name for run in group.runs for name in run.curves})):
            rivals[behaviors, group.runs[0].measure.is_self_play].append(group)
    return [Ranking(behaviors, members) for (behaviors, _), members in rivals.items()]


def differing_keys(configs: Sequence[Mapping[str, str]]) -> list[str]:
    """Return the keys that do not have one value in all of the configs."""
    return list({key: None for config in configs for key in differences(configs[0], config)})


def short_keys(configs: Sequence[Mapping[str, str]]) -> dict[str, str]:
    """Map a short name to each differing key, first to those that all of the configs have.

    A key that only repeats another, as one behavior's may repeat another's, is left out.
    """
    keys: dict[object, str] = {}
    for key in sorted(differing_keys(configs), key=lambda k: sum(k not in c for c in configs)):
        keys.setdefault((key.rpartition(".")[2], *(config.get(key) for config in configs)), key)

    def shortened(key: str) -> str:
        parts = key.split(".")
        endings = (".".join(parts[-count:]) for count in range(1, len(parts)))
        others = [f".{other}" for other in keys.values() if other != key]
        return next((e for e in endings if not any(o.endswith(f".{e}") for o in others)), key)

    return {shortened(key): key for key in keys.values()}
