behaviors:
  Toy:
    trainer_type: poca
    hyperparameters: {batch_size: 128, buffer_size: 1024, learning_rate: 0.001}
    network_settings: {hidden_units: 64}
    max_steps: 20000
    summary_freq: 4000
