"""The tags that headlight reads back from a run's logs."""

from collections.abc import Container

RETURN = "Environment/Cumulative Reward"
GROUP_RETURN = "Environment/Group Cumulative Reward"
LAST_TENTH = "Environment/Last Tenth Return"
LENGTH = "Environment/Episode Length"
LESSON = "Environment/Lesson Number/"  # and a parameter's name
ELO = "Self-play/ELO"
EVALUATION_RETURN = "Evaluation/Return"
EVALUATION_SCORE = "Evaluation/Score"
EXTRINSIC_REWARD = "Policy/Extrinsic Reward"
LEARNED_REWARDS = ("Policy/Curiosity Reward", "Policy/Rnd Reward", "Policy/Gail Reward")
# The first two are where loggers put the step.
RESERVED = frozenset(
    {"step", "global_step", RETURN, GROUP_RETURN, LAST_TENTH, LENGTH, ELO}
    | {EVALUATION_RETURN, EVALUATION_SCORE, EXTRINSIC_REWARD}
)


def beside(name: str, taken: Container[str] = RESERVED) -> str:
    """Return a user's name for a value as a tag, under Stats/ if the name is `taken`."""
    return f"Stats/{name}" if name in taken else name
