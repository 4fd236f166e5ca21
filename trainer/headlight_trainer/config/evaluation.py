"""How a policy is scored while it trains."""

from headlight_trainer.config.fields import Count, Int32, Real, Section, doc
from headlight_trainer.config.parameters import Parameters
from headlight_trainer.config.plugins import Arguments, PluginSettings


class EvalSettings(Section):
    """Evaluation during training. What it leaves unset is as in training."""

    interval: Count | None = doc(None, "Steps between evaluations; a tenth of max_steps if unset.")
    episodes: Count = doc(10, "Episodes in each evaluation.")
    seed: Int32 = doc(0, "Seeds the episodes, which are the same in every evaluation.")
    sample: bool = doc(False, "Sample actions instead of taking the likeliest.")
    max_episode_steps: Count = doc(30_000, "A longer episode is scored as far as this step.")
    num_envs: Count | None = doc(
        None, "Players or copies that play at once. If unset, the cores and memory decide."
    )
    env_path: str | None = doc(None, "Another environment to evaluate in.")
    env_args: tuple[str, ...] | None = doc(None, "Other arguments for the player.")
    kwargs: Arguments = doc({}, "Arguments for a Gymnasium environment, over those of training.")
    wrappers: tuple[PluginSettings, ...] | None = doc(None, "In place of those of training.")
    environment_parameters: Parameters = doc({}, "Values or samplers, over those of training.")
    metric: str = doc(
        "return",
        "The number whose mean picks the best model and ranks a sweep: return, length, success, or "
        "the name of a number in info or of a Unity stat.",
    )
    minimize: bool = doc(False, "A lower metric is better.")
    stop_at: Real | None = doc(None, "End training once the metric's mean reaches this.")
    stop_at_return: Real | None = doc(None, "End training once the mean return reaches this.")
    patience: Count | None = doc(None, "End training after so many evaluations with no new best.")
