# For a Gymnasium environment that is given no config.
default_settings:
  hyperparameters:
    batch_size: 256
    buffer_size: 2048
    learning_rate: 5.0e-4
    num_epoch: 4
  network_settings:
    normalize: true
  max_steps: 100000
  time_horizon: 256
  summary_freq: 5000
