# As sac.yaml, but updates begin only when the default replay is nearly full.
behaviors:
  Walker:
    trainer_type: sac
    hyperparameters:
      batch_size: 64
      buffer_size: 50000
      buffer_init_steps: 49200
      steps_per_update: 20
      init_entcoef: 0.05
    max_steps: 50000
