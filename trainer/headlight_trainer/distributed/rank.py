"""This process's place among the ranks, and its part of the run's settings."""

import os
from dataclasses import dataclass, replace
from typing import Any

from headlight_trainer.checkpoints.layout import LOGS
from headlight_trainer.config.fields import Section
from headlight_trainer.config.run import RunConfig
from headlight_trainer.envs.manager import DisplayChoice
from headlight_xorg.errors import HeadlightError
from headlight_xorg.gpu.gpus import find_gpus

_SEEDS_APART = 100_003


@dataclass(frozen=True)
class Rank:
    """One of the processes that torchrun started: its number among all, and on its machine."""

    number: int
    size: int
    local_number: int
    local_size: int

    @classmethod
    def from_environment(cls) -> "Rank | None":
        """None unless torchrun has started several."""
        names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
        values = [os.environ.get(name, "") for name in names]
        if not all(map(str.isdecimal, values)) or int(values[1]) < 2:
            return None
        return cls(*map(int, values))

    def refuse_what_cannot_be_shared(self, config: RunConfig) -> None:
        found = {
            "the Unity Editor": config.env_settings.env_path is None,
            "--inference": config.checkpoint_settings.inference,
            "--lockstep": config.env_settings.lockstep,
            "--torch-device cuda:N": ":" in (config.torch_settings.device or ""),
        }
        for name, settings in config.all_settings.items():
            keys = dict.fromkeys(settings.extras, True) | {
                f"trainer_type: {settings.trainer_type}": not settings.traits.multi_rank,
                "self_play": settings.self_play is not None,
                "threaded: true": bool(settings.threaded),
            }
            found |= {f"{key} (in {name})": is_set for key, is_set in keys.items()}
        if refused := [what for what, is_set in found.items() if is_set]:
            raise HeadlightError(
                f"Several ranks cannot share {', '.join(refused)}. They train on-policy algorithms "
                "on the extrinsic reward. Remove that, or run without torchrun."
            )

    def own_display(self, choice: DisplayChoice) -> DisplayChoice:
        """The n-th rank of a machine takes the n-th of --gpus, or of those that CUDA may use."""
        inventory = find_gpus()
        if not inventory.gpus:
            return choice
        visible = list(filter(None, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")))
        gpus = inventory.select(choice.gpus or [name.strip() for name in visible] or ["all"])
        if self.local_size > len(gpus):
            raise HeadlightError(
                f"This machine has {self.local_size} ranks and {len(gpus)} GPUs for them. Each "
                f"needs its own: pass --nproc-per-node {len(gpus)}."
            )
        return replace(choice, gpus=[gpus[self.local_number].uuid])

    def own_config(self, config: RunConfig) -> RunConfig:
        """Return this rank's config. All but rank 0 write only logs, and load no weights."""
        if self.number == 0:
            return config
        env, start = config.env_settings, config.checkpoint_settings
        return _with(
            config,
            env_settings=_with(
                env,
                seed=(env.seed + _SEEDS_APART * self.number) % 2**31,
                base_port=min(60_000, env.base_port + self.local_number * env.num_envs),
            ),
            checkpoint_settings=type(start)(
                results_dir=start.results_dir, run_id=f"{start.run_id}/{LOGS}/rank-{self.number}"
            ),
            default_settings=config.default_settings
            and _with(config.default_settings, init_path=None),
            behaviors={name: _with(s, init_path=None) for name, s in config.behaviors.items()},
        )


def _with(section: Section, **changes: Any) -> Any:
    return section.model_copy(update=changes)
