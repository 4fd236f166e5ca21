# Needs highway-env: pip install highway-env
env_settings:
  env_path: highway-fast-v0
default_settings:
  trainer_type: dqn
  hyperparameters:
    batch_size: 64
    buffer_size: 15000
    buffer_init_steps: 200
    steps_per_update: 2
    learning_rate: 1.0e-3
    learning_rate_schedule: linear
    target_sync_updates: 50
    exploration_fraction: 0.1
    exploration_final: 0.02
  network_settings:
    normalize: true
  reward_signals:
    extrinsic:
      gamma: 0.8
  max_steps: 20000
  summary_freq: 1000
