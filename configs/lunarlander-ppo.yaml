# Needs Box2D: pip install "gymnasium[box2d]"
env_settings:
  env_path: LunarLander-v3
  num_envs: 16
default_settings:
  trainer_type: ppo
  hyperparameters:
    batch_size: 256
    buffer_size: 8192
    num_epoch: 6
    learning_rate: 1.0e-3
    beta: 0.01
    lambd: 0.98
  network_settings:
    normalize: true
    hidden_units: 64
  reward_signals:
    extrinsic:
      gamma: 0.999
  normalize_reward: true
  max_steps: 1000000
  time_horizon: 1024
  summary_freq: 25000
