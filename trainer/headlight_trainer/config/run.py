"""The settings of a whole run."""

import difflib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self

from headlight_trainer.config.behavior import BehaviorSettings
from headlight_trainer.config.checkpoint import CheckpointSettings
from headlight_trainer.config.defaults import BehaviorInfo, Hardware
from headlight_trainer.config.device import TorchSettings
from headlight_trainer.config.env import EngineSettings, EnvSettings
from headlight_trainer.config.evaluation import EvalSettings
from headlight_trainer.config.fields import AnyCase, Section, doc
from headlight_trainer.config.gym import GymSettings
from headlight_trainer.config.parameters import Parameters
from headlight_trainer.config.plugins import PluginSettings
from headlight_xorg.errors import HeadlightError


@dataclass(frozen=True)
class OpenSettings:
    """The behaviors whose settings a preset completes once it sees their sensors and actions.

    Until then a config holds those for continuous actions and vectors. So that it equals its own
    copy from a file, nothing here is compared.
    """

    # The user's own keys, by the path of each such section.
    written: Mapping[tuple[str, ...], Any] = field(default_factory=dict, compare=False)
    complete: Callable[[BehaviorInfo, Hardware], BehaviorSettings] | None = field(
        default=None, compare=False
    )


class RunConfig(Section):
    """Every setting of a run: the top level of a config file."""

    preset: Annotated[str, AnyCase] | None = doc(
        None,
        "The defaults beneath this config: auto, efficient, mlagents or another preset's name.",
    )
    default_settings: BehaviorSettings | None = doc(
        None, "Settings for unlisted behaviors, and the base of listed ones."
    )
    behaviors: dict[str, BehaviorSettings] = doc({}, "Settings by Behavior Name.")
    environment_parameters: Parameters = doc({}, "A number, sampler or curriculum, by name.")
    env_settings: EnvSettings = doc(EnvSettings(), "What is run.")
    engine_settings: EngineSettings = doc(
        EngineSettings(), "The settings that are sent to Unity's engine."
    )
    gym_settings: GymSettings = doc(GymSettings(), "How a Gymnasium environment is made.")
    checkpoint_settings: CheckpointSettings = doc(CheckpointSettings(), "Where results go.")
    torch_settings: TorchSettings = doc(TorchSettings(), "Where networks run.")
    eval_settings: EvalSettings | None = doc(
        None, "Score the policy in a separate environment as it trains."
    )
    loggers: tuple[PluginSettings, ...] = doc(
        (), "Where metrics go besides TensorBoard: csv, wandb, mlflow or module:Class."
    )
    callbacks: tuple[PluginSettings, ...] = doc((), "Your own code, called as the run goes.")
    side_channels: tuple[PluginSettings, ...] = doc(
        (), "Your own SideChannel classes; each player gets an instance."
    )
    debug: bool = doc(False, "Print tracebacks of errors.")

    _open: OpenSettings = OpenSettings()

    @property
    def open_sections(self) -> Mapping[tuple[str, ...], Any]:
        """What the user wrote in each section that `fitted_to` would complete, by its path."""
        return self._open.written

    def with_open(self, settings: OpenSettings) -> Self:
        """Return a copy in which those sections are open."""
        config = self.model_copy()
        config._open = settings
        return config

    def fitted_to(self, behavior: BehaviorInfo, hardware: Hardware = Hardware()) -> Self:  # noqa: B008
        """Return the config with this behavior's final settings, if a preset left them open."""
        name, written = behavior.name, dict(self.open_sections)
        path = ("behaviors", name) if name in self.behaviors else ("default_settings",)
        if path not in written or self._open.complete is None:
            return self
        written.pop(("behaviors", name), None)
        behaviors = self.behaviors | {name: self._open.complete(behavior, hardware)}
        config = self.model_copy(update={"behaviors": behaviors})
        return config.with_open(replace(self._open, written=written))

    def updated(self, section: str, **values: Any) -> Self:
        """Return a copy with other values in one section, such as `env_settings`."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=values)})

    @property
    def all_settings(self) -> dict[str, BehaviorSettings]:
        """By behavior, with default_settings under its own name."""
        defaults = {"default_settings": self.default_settings} if self.default_settings else {}
        return defaults | self.behaviors

    def is_done_at(self, steps: Mapping[str, int]) -> bool:
        return not self.checkpoint_settings.inference and all(
            step >= self.settings_of(name).max_steps for name, step in steps.items()
        )

    def settings_of(self, behavior: str) -> BehaviorSettings:
        if settings := self.behaviors.get(behavior, self.default_settings):
            return settings
        nearest = difflib.get_close_matches(behavior, self.behaviors, n=1, cutoff=0)
        raise HeadlightError(
            f"The environment has the behavior '{behavior}', but the config has only "
            f"{', '.join(map(repr, self.behaviors))}. Rename {nearest[0]!r} to '{behavior}', "
            "or add it under behaviors, or add default_settings."
        )
