# A small network, for players that mostly wait.
behaviors:
  Walker:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 1024
      num_epoch: 3
    network_settings:
      normalize: true
      hidden_units: 64
    max_steps: 6656
