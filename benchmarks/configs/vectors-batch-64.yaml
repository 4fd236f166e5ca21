# The batch and buffer of Unity's 3DBall, where many small gradient steps take the time.
behaviors:
  Walker:
    trainer_type: ppo
    hyperparameters:
      batch_size: 64
      buffer_size: 12000
      num_epoch: 3
      learning_rate: 3.0e-4
    network_settings:
      normalize: true
      hidden_units: 128
      num_layers: 2
      vis_encode_type: simple
    max_steps: 54000
    time_horizon: 64
    summary_freq: 10000
