env_settings:
  env_path: CartPole-v1
  num_envs: 8
default_settings:
  trainer_type: ppo
  hyperparameters:
    batch_size: 256
    buffer_size: 256
    num_epoch: 20
    learning_rate: 1.0e-3
    beta: 0
    beta_schedule: constant
    lambd: 0.8
  network_settings:
    normalize: true
    hidden_units: 64
  normalize_reward: true
  reward_signals:
    extrinsic:
      gamma: 0.98
  max_steps: 100000
  summary_freq: 4000
