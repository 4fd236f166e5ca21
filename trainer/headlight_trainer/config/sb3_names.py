"""What the arguments of Stable-Baselines3 and of its zoo's configs are called here."""

PAGE = "docs/from-sb3.md"

_HYPER, _NETWORK = "hyperparameters", "network_settings"

COUNTERPARTS = {
    "total_timesteps": "max_steps",
    "n_timesteps": "max_steps",
    "n_envs": "env_settings.num_envs",
    "n_steps": f"{_HYPER}.buffer_size, which is n_steps times n_envs. "
    f"For sac and dqn it is {_HYPER}.n_step",
    "n_epochs": f"{_HYPER}.num_epoch",
    "gae_lambda": f"{_HYPER}.lambd",
    "clip_range": f"{_HYPER}.epsilon",
    "ent_coef": f"{_HYPER}.beta. For sac it is always learned, from {_HYPER}.init_entcoef",
    "vf_coef": f"{_HYPER}.value_weight",
    "learning_starts": f"{_HYPER}.buffer_init_steps",
    **dict.fromkeys(
        ("train_freq", "gradient_steps"),
        f"{_HYPER}.steps_per_update, which is train_freq times n_envs over gradient_steps",
    ),
    "target_update_interval": f"{_HYPER}.target_sync_updates, which counts gradient steps",
    "exploration_initial_eps": f"{_HYPER}.exploration_initial",
    "exploration_final_eps": f"{_HYPER}.exploration_final",
    **dict.fromkeys(
        ("replay_buffer_class", "replay_buffer_kwargs", "n_sampled_goal"),
        f"{_HYPER}.hindsight, which is on by default",
    ),
    "log_std_init": f"{_HYPER}.init_std, which is no logarithm",
    "policy_kwargs": _NETWORK,
    "net_arch": f"{_NETWORK}.hidden_units, which takes a list",
    "activation_fn": f"{_NETWORK}.activation",
    "features_extractor_class": f"{_NETWORK}.encoder",
    "features_extractor_kwargs": f"{_NETWORK}.encoder_kwargs",
    "share_features_extractor": f"{_HYPER}.shared_critic. For sac it is {_HYPER}.shared_encoder",
    "lstm_hidden_size": f"{_NETWORK}.memory.memory_size, which is twice as large",
    "norm_obs": f"{_NETWORK}.normalize",
    "norm_reward": "normalize_reward",
    "n_stack": "gym_settings.frame_stack",
    "env_kwargs": "gym_settings.kwargs",
    "env_wrapper": "gym_settings.wrappers",
    "wrapper_class": "gym_settings.wrappers",
    "callback": "callbacks",
    "eval_freq": "eval_settings.interval, which counts the steps of all copies",
    "n_eval_episodes": "eval_settings.episodes",
    "reward_threshold": "eval_settings.stop_at_return",
    "save_freq": "checkpoint_interval",
    "log_interval": "summary_freq, which counts steps",
    "tensorboard_log": "checkpoint_settings.results_dir",
    "tb_log_name": "checkpoint_settings.run_id",
}
WITHOUT_COUNTERPART = (
    *("policy", "verbose", "progress_bar", "use_sde", "sde_sample_freq", "action_noise"),
    *("clip_range_vf", "normalize_advantage", "ortho_init", "optimize_memory_usage"),
)


def sb3_hint(key: str) -> str:
    """Return a sentence about an argument of Stable-Baselines3, or nothing for another key."""
    if key in WITHOUT_COUNTERPART:
        return f"It is Stable-Baselines3's, and has no counterpart: leave it out. See {PAGE}."
    if key in COUNTERPARTS:
        return f"It is Stable-Baselines3's name for {COUNTERPARTS[key]}. See {PAGE}."
    return ""
