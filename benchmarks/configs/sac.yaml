# The default network, with a batch and an update rate like those of Unity's own SAC configs.
behaviors:
  Walker:
    trainer_type: sac
    hyperparameters:
      batch_size: 64
      buffer_size: 50000
      buffer_init_steps: 256
      steps_per_update: 20
      init_entcoef: 0.05
    max_steps: 2000
