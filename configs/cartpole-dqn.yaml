env_settings:
  env_path: CartPole-v1
  num_envs: 4
default_settings:
  trainer_type: dqn
  hyperparameters:
    batch_size: 128
    buffer_size: 50000
    buffer_init_steps: 1000
    steps_per_update: 4
    learning_rate: 1.0e-3
    learning_rate_schedule: linear
    n_step: 5
    target_sync_updates: 100
    exploration_final: 0.02
  network_settings:
    normalize: true
  max_steps: 50000
  summary_freq: 2000
