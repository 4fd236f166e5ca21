"""Lays defaults beneath what the user wrote: a preset's, or the values of the resumed run."""

import copy
from dataclasses import dataclass
from typing import Any

from headlight_trainer.config import presets
from headlight_trainer.config.algorithms import trainer_name, traits_of
from headlight_trainer.config.behavior import BehaviorSettings
from headlight_trainer.config.defaults import (
    BehaviorInfo,
    EnvInfo,
    Hardware,
    Situation,
    demo_num_envs,
    gym_num_envs,
)
from headlight_trainer.config.document import Document, merged, with_keys_of
from headlight_trainer.config.env import EnvSettings, Unmeasured
from headlight_trainer.config.env_names import DEMO, is_gym_id
from headlight_trainer.config.hints import trainer_type, typed
from headlight_trainer.config.run import OpenSettings, RunConfig
from headlight_trainer.config.stored import is_complete
from headlight_trainer.config.validation import validated

Root = tuple[str, ...]  # the path of a behavior's section

_DEFAULTS: Root = ("default_settings",)
_NUM_ENVS, _SEED = ("env_settings", "num_envs"), ("env_settings", "seed")


def with_defaults(document: Document, env_info: EnvInfo, saved: Document) -> RunConfig:
    """Fill in the document's defaults, and return it checked. `saved` is empty for a new run."""
    asked = typed(document.get(("env_settings",)), EnvSettings)
    count = None if isinstance(asked.get("num_envs"), Unmeasured) else asked.get("num_envs")
    env, preset = asked.get("env_path"), document.get(("preset",))
    kept = saved if keeps_saved_values(saved, preset) else Document()
    filler = _Filler(document, preset, kept, env, env_info, count)
    trainers = filler.fill()
    if asked.get("seed", -1) == -1 and saved.get(_SEED):
        document.override(_SEED, saved.get(_SEED), "")
    is_count_ours = False
    if trainers and document.get(_NUM_ENVS) is None:
        # A run that must repeat cannot depend on the machine; ML-Agents' configs mean one player.
        if env and is_gym_id(env):
            count = gym_num_envs(trainers[0], env_info)
        elif env == DEMO and preset == presets.AUTO and env_info.cores > 1:
            count = None if asked.get("lockstep") else demo_num_envs(env_info)
        if count:
            document.override(_NUM_ENVS, saved.get(_NUM_ENVS) or count, "")
            is_count_ours = not saved.get(_NUM_ENVS)
    config = validated(document)
    if is_count_ours:
        config.env_settings.model_fields_set.discard("num_envs")
    return config.with_open(OpenSettings(filler.open, filler.complete)) if filler.open else config


def keeps_saved_values(saved: Document, preset: str | None) -> bool:
    """Whether a resumed run's values stand in for this preset's. Format 2 did not name auto."""
    return bool(saved.values) and (saved.get(("preset",)) or presets.AUTO) == preset


@dataclass
class _Filler:
    document: Document
    preset: str | None
    saved: Document  # the resumed run's settings, if it was made with this preset
    env: str | None
    env_info: EnvInfo
    num_envs: int | None

    def __post_init__(self) -> None:
        self.open: dict[Root, Any] = {}  # the user's keys of sections that wait for a behavior

    def fill(self) -> list[str]:
        """Give each behavior the defaults of its trainer, and the run those of the first."""
        document = self.document
        if not self.preset:
            return [trainer_type(document, root) for root in document.behavior_paths()]
        self._list_saved_behaviors()
        roots = document.behavior_paths()
        layers = [self._fill_behavior(document, root, None, Hardware()) for root in roots]
        if layers:
            layer = merged(layers[0], with_keys_of(layers[0], self.saved.values))
            document.values = merged(layer, document.values, null_wins=True)
        return [trainer_type(document, root) for root in document.behavior_paths()]

    def complete(self, behavior: BehaviorInfo, hardware: Hardware) -> BehaviorSettings:
        """Return the settings of a behavior that has appeared, whose section was left open."""
        root = listed if (listed := ("behaviors", behavior.name)) in self.open else _DEFAULTS
        own = copy.deepcopy(self.open[root])
        values = {root[0]: {behavior.name: own} if root == listed else own or {}}
        document = Document(values, self.document.origins)
        self._fill_behavior(document, root, behavior, hardware)
        return validated(document).settings_of(behavior.name)

    def _list_saved_behaviors(self) -> None:
        """List each saved behavior under `behaviors`, so that it can keep its own values."""
        document, defaults = self.document, self.document.get(_DEFAULTS)
        origins = {p[1:]: at for p, at in document.origins.items() if p[:1] == _DEFAULTS}
        for *above, name in self.saved.behavior_paths():
            if above and defaults is not None and name not in (document.get(("behaviors",)) or {}):
                document.override(("behaviors", name), copy.deepcopy(defaults), "")
                document.origins |= {("behaviors", name, *p): at for p, at in origins.items()}

    def _fill_behavior(
        self, document: Document, root: Root, behavior: BehaviorInfo | None, hardware: Hardware
    ) -> dict[str, Any]:
        """Fill in one section, and return the preset's keys for the rest of the config."""
        assert self.preset
        own = Document(typed(document.get(root), BehaviorSettings))
        situation = Situation(self.env, self.env_info, self.num_envs, own, behavior, hardware)
        written, kept = Document(document.get(root)).get(("trainer_type",)), self.saved.get(root)
        saved_trainer = trainer_type(self.saved, root) if is_complete(kept) else None
        trainer = trainer_name(
            written or saved_trainer or presets.default_trainer(self.preset, situation)
        )
        rest = presets.preset_values(self.preset, trainer, situation)
        layer = rest.pop("default_settings", {})
        if trainer == saved_trainer:
            layer = _as_defaults(kept, trainer)
        elif presets.waits_for_behavior(self.preset, trainer):
            self.open.setdefault(root, copy.deepcopy(document.get(root)))
        elif self.preset == presets.EFFICIENT:
            document.warnings.append(
                f"{root[-1]} has trainer_type {trainer}, but the preset {self.preset} is for sac "
                "and dqn, so it gets the preset auto. To let the preset choose, remove "
                "trainer_type and the hyperparameters that go with it."
            )
        if signals := layer.get("reward_signals"):  # a default names no signal of its own accord
            named = own.get(("reward_signals",)) or ["extrinsic"]
            layer["reward_signals"] = {name: signals[name] for name in signals if name in named}
        document.get(root[:-1])[root[-1]] = merged(layer, document.get(root), null_wins=True)
        return rest


def _as_defaults(saved: dict[str, Any], trainer: str) -> dict[str, Any]:
    """A saved behavior, less the sections that only apply while the config names them."""
    keys = traits_of(trainer).Settings.model_fields
    return saved | {
        "hyperparameters": with_keys_of(dict.fromkeys(keys), saved.get("hyperparameters")),
        "self_play": None,
        "behavioral_cloning": None,
    }
