# The default network, with a buffer small enough to learn within a short run.
behaviors:
  Walker:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 2048
      num_epoch: 3
      learning_rate: 3.0e-4
    network_settings:
      normalize: false
      hidden_units: 128
      num_layers: 2
      vis_encode_type: simple
    max_steps: 13312
    time_horizon: 64
    summary_freq: 10000
