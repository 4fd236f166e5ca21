"""Turns what mlagents-learn saved into the step, spec, settings and parts of a checkpoint."""

import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError

from headlight_trainer.checkpoints.layout import status_numbers, stored_behaviors
from headlight_trainer.checkpoints.mlagents import weights
from headlight_trainer.checkpoints.mlagents.network import (
    find_sensors,
    network_settings_of,
    spec_of,
    takes_sensors,
)
from headlight_trainer.checkpoints.mlagents.weights import BODY, ENCODER, VALUE_HEADS, under
from headlight_trainer.config.behavior import BehaviorSettings
from headlight_trainer.config.document import merged
from headlight_trainer.envs.spec import Sensor
from headlight_trainer.metrics.curves import Curve
from headlight_trainer.metrics.tags import RETURN
from headlight_trainer.models.heads import ACTION_CLIP

# A placeholder, until the environment gives the real sensors.
UNKNOWN_SENSORS = (Sensor("unknown sensors", (1,)),)

_ACTOR, _CRITIC, _Q_NETWORKS = "Policy", "Optimizer:critic", "Optimizer:q_network"


def is_from_mlagents(contents: Any) -> bool:
    """Whether these are the contents of a checkpoint that mlagents-learn wrote."""
    return isinstance(contents, dict) and _ACTOR in contents and "global_step" in contents


class Importer:
    """Converts one checkpoint of mlagents-learn to our format.

    `sensors` are the environment's, for use where they fit the weights. If the sensors
    cannot be found, the spec has UNKNOWN_SENSORS and the parts hold no weights.
    """

    def __init__(
        self, contents: dict[str, Any], path: Path, sensors: tuple[Sensor, ...] = ()
    ) -> None:
        self._theirs, actor = contents, contents[_ACTOR]
        self.step = int(contents["global_step"]["_GlobalSteps__global_step"])
        folder = path.absolute().parent.resolve()
        numbered = re.fullmatch(rf"(.+)-{self.step}", path.stem)
        name = numbered[1] if numbered else folder.name
        self._run, self._curves = folder.parent, _curves_in(folder, self.step)
        self._not_restored = ["the optimizers' moments"]
        models = [  # that may show the sensors, the likeliest first
            path.with_suffix(".onnx"),
            folder / f"{name}-{self.step}.onnx",
            self._run / f"{name}.onnx",
            *sorted(each for each in folder.glob("*.onnx") if each.name.startswith(name)),
        ]
        known = sensors if takes_sensors(actor, sensors) else find_sensors(actor, models)
        self.spec = spec_of(name, actor, known or UNKNOWN_SENSORS)
        self._settings = self._read_settings()
        self.settings = self._settings.plain()
        self.parts = self._progress() | (self._networks() if known else {"policy": {}})

    @property
    def note(self) -> str:
        return (
            f"{self.spec.name} was trained by mlagents-learn. On a resume, these start afresh: "
            f"{'; '.join(self._not_restored)}."
        )

    def _read_settings(self) -> BehaviorSettings:
        """Infer what the weights show, since configuration.yaml may be missing or stale."""
        theirs, stored = self._theirs, stored_behaviors(self._run)
        given: Any = stored.get(self.spec.name) or stored.get("default_settings")
        kind = "sac" if _Q_NETWORKS in theirs else "poca" if "Optimizer:adam" in theirs else "ppo"
        network = network_settings_of(under(theirs[_ACTOR], BODY))
        if any(sensor.is_goal for sensor in self.spec.sensors):
            network.setdefault("goal_conditioning_type", "none")
        if kind == "poca" or (kind == "sac" and self._twins_have_encoders()):
            network["critic_layout"] = "mlagents"
        implied: dict[str, Any] = {"trainer_type": kind, "network_settings": network}
        if under(theirs[_ACTOR], VALUE_HEADS):
            implied["hyperparameters"] = {"shared_critic": True}
        critic = theirs.get(_CRITIC) or theirs["Optimizer:value_network"]
        signals = {key.partition(".")[0] for key in under(critic, VALUE_HEADS)}
        with suppress(ValidationError, KeyError, TypeError):
            if given["trainer_type"] == kind and set(given["reward_signals"]) == signals:
                return BehaviorSettings.model_validate(merged(given, implied))
        implied["reward_signals"] = {n: {"demo_path": ""} if n == "gail" else {} for n in signals}
        return BehaviorSettings.model_validate(implied)

    def _twins_have_encoders(self) -> bool:
        """Whether SAC's critics can be carried over, and differ before their dense layers."""
        body = under(self._theirs[_Q_NETWORKS], "q1_network", BODY)
        if under(body, "lstm"):
            return not self.spec.continuous
        return any("normalizer" not in key for key in under(body, ENCODER))

    def _progress(self) -> dict[str, Any]:
        curve = self._curves.get(RETURN, [])
        parts: dict[str, Any] = {
            "summary": {"recent_returns": [], "curve": curve, "checkpoint_returns": {}},
            "lessons": status_numbers(self._run, "lesson_num"),
        }
        elo = status_numbers(self._run, "elo").get(self.spec.name)
        if elo is not None or self._settings.self_play:
            self._not_restored.append("self-play's opponents, which it does not save")
        if elo is not None:
            opponents: dict[str, Any] = {"snapshots": [], "ratings": [], "learning_team": None}
            steps = {"saved_at": self.step, "turn_began_at": self.step}
            parts["self_play"] = {"elo": elo} | opponents | steps
        return parts

    def _networks(self) -> dict[str, Any]:
        theirs, spec, kind = self._theirs, self.spec, self._settings.trainer_type
        signals = list(self._settings.reward_signals.named)
        action_scale = 1.0 if kind == "sac" else ACTION_CLIP
        parts = {"policy": weights.policy(theirs[_ACTOR], spec)}
        if kind == "ppo":
            is_shared = bool(under(theirs[_ACTOR], VALUE_HEADS))
            parts["critic"] = weights.ppo_critic(theirs[_CRITIC], spec, signals, is_shared)
        elif kind == "poca":
            parts["critic"] = weights.poca_critic(theirs[_CRITIC], spec, signals, action_scale)
        else:
            parts |= self._sac_parts(signals)
        if network := theirs.get("Module:Curiosity"):
            parts["curiosity"] = weights.curiosity(network, spec, action_scale)
        if network := theirs.get("Module:RND-pred"):
            parts["rnd"] = weights.rnd(network, theirs["Module:RND-target"], spec)
        if (network := theirs.get("Module:GAIL")) and (gail := self._settings.reward_signals.gail):
            parts["gail"] = weights.gail(network, spec, action_scale, gail.use_actions)
        return parts

    def _sac_parts(self, signals: list[str]) -> dict[str, weights.State]:
        spec, parts = self.spec, {}
        self._not_restored.append("the replay buffer")
        if self._settings.network_settings.memory and spec.continuous:
            self._not_restored.append("the critics, whose memory there also reads the actions")
        else:
            critic = weights.twin_critic(self._theirs[_Q_NETWORKS], spec, signals)
            parts["critic"] = parts["target"] = critic
        # Its checkpoints lack the coefficients, but its summaries have them.
        wanted = [("Continuous", 1)] if spec.continuous else []
        wanted += [("Discrete", len(spec.branches)) for _ in spec.branches]
        try:
            logs = [
                math.log(self._curves[f"Policy/{kind} Entropy Coeff"][-1][1] / branches)
                for kind, branches in wanted
            ]
            parts["entropy_coefficients"] = {"0": torch.tensor(logs)}
        except (LookupError, ValueError):
            self._not_restored.append("the entropy coefficients, which no event file there shows")
        return parts


def _curves_in(folder: Path, last_step: int) -> dict[str, Curve]:
    from headlight_trainer.metrics.event_reader import EventReader, joined_curves

    files = [EventReader(path) for path in folder.glob("events.out.tfevents.*")]
    for file in files:
        with suppress(Exception):  # a damaged file can raise nearly anything
            file.read()
    curves = joined_curves(files)
    return {tag: [p for p in curve if p[0] <= last_step] for tag, curve in curves.items()}
