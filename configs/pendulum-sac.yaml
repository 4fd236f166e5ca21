env_settings:
  env_path: Pendulum-v1
  num_envs: 4
default_settings:
  trainer_type: sac
  hyperparameters:
    batch_size: 256
    buffer_size: 100000
    buffer_init_steps: 256
    learning_rate: 1.0e-3
  network_settings:
    hidden_units: 64
  max_steps: 20000
  summary_freq: 1000
