env_settings:
  env_path: Acrobot-v1
  num_envs: 16
default_settings:
  trainer_type: ppo
  hyperparameters:
    batch_size: 256
    buffer_size: 4096
    num_epoch: 4
    learning_rate: 1.0e-3
    beta: 0.02
    lambd: 0.94
  network_settings:
    normalize: true
    hidden_units: 64
  normalize_reward: true
  max_steps: 200000
  time_horizon: 256
  summary_freq: 8000
