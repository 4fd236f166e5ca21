behaviors:
  Toy:
    trainer_type: ppo
    hyperparameters: {batch_size: 128, buffer_size: 1024, learning_rate: 0.001}
    network_settings: {hidden_units: 64}
    max_steps: 40000
    summary_freq: 4000
    reward_signals:
      extrinsic: {gamma: 0.95}
      curiosity: {gamma: 0.95, strength: 0.2, network_settings: {hidden_units: 64}}
