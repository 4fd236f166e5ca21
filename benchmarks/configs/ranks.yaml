# A buffer small enough to learn within a short run.
behaviors:
  Walker:
    hyperparameters:
      batch_size: 256
      buffer_size: 1024
      learning_rate: 1.0e-3
    network_settings:
      normalize: true
