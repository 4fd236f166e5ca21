# Needs MiniWorld: pip install miniworld
env_settings:
  env_path: miniworld:MiniWorld-OneRoomS6Fast-v0
  num_envs: 4
default_settings:
  trainer_type: ppo
  hyperparameters:
    batch_size: 256
    buffer_size: 1024
    num_epoch: 4
    learning_rate: 1.0e-3
    shared_critic: true
  network_settings:
    num_layers: 1
  reward_signals:
    extrinsic:
      gamma: 0.95
  max_steps: 20000
  summary_freq: 2000
