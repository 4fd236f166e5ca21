"""Serializes the actions of many agents at once, with no Python loop over them."""

import numpy as np

from headlight_trainer.envs.steps import Actions
from headlight_trainer.envs.unity import messages

_ActionList = type(messages.UnityMessage().unity_input.rl_input.agent_actions[""])

# Every choice is written as a varint of three bytes, which covers `limits.ACTION_OUTPUTS`. A parser
# accepts such padding, and the message that the player gets is serialized again without it.
_SHIFTS = np.array([0, 7, 14])
_CONTINUATION_BITS = np.array([0x80, 0x80, 0])
_EXAMPLE_CHOICE, _EXAMPLE_VARINT = 1 << 14, b"\x80\x80\x01"
_EXAMPLE_FLOAT = np.float32(np.pi)


class ActionEncoder:
    """Serializes one behavior's actions, by writing values into copies of an example's bytes.

    A player that is not `hybrid` predates API 1.3, and takes all actions as floats in one field.
    """

    def __init__(self, continuous: int, branches: int, *, hybrid: bool) -> None:
        self._hybrid = hybrid
        floats, choices = (continuous, branches) if hybrid else (continuous + branches, 0)
        fields = {
            "continuous_actions" if hybrid else "vector_actions_deprecated": [_EXAMPLE_FLOAT]
            * floats,
            "discrete_actions": [_EXAMPLE_CHOICE] * choices,
        }
        example = _ActionList(value=[fields]).SerializeToString()
        self._example = np.frombuffer(example, np.uint8)[None]
        self._floats = _slice_of(_EXAMPLE_FLOAT.tobytes() * floats, example)
        self._choices = _slice_of(_EXAMPLE_VARINT * choices, example)

    def encode(self, actions: Actions) -> bytes:
        """Return a serialized ListAgentActionProto, with an entry for each row."""
        floats, choices = actions
        rows = self._example.repeat(len(floats), axis=0)
        if not self._hybrid:
            floats = np.hstack(actions)
        elif choices.size:
            varints = choices[..., None] >> _SHIFTS & 0x7F | _CONTINUATION_BITS
            rows[:, self._choices] = varints.reshape(len(rows), -1)
        if floats.size:
            rows[:, self._floats].view("<f4")[:] = floats
        return rows.tobytes()


def _slice_of(part: bytes, whole: bytes) -> slice:
    start = whole.rindex(part)
    return slice(start, start + len(part))
