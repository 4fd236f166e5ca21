# Balances MuJoCo's pendulum from its rendered frames alone. Needs: pip install "gymnasium[mujoco]"
env_settings:
  env_path: InvertedPendulum-v5
  num_envs: 4
gym_settings:
  kwargs:
    width: 64
    height: 64
    default_camera_config: {trackbodyid: 0, distance: 1.6, elevation: 0, lookat: [0, 0, 0.3]}
  pixels: true
  grey: true
  frame_stack: 3
default_settings:
  trainer_type: ppo
  hyperparameters:
    batch_size: 128
    buffer_size: 1024
    num_epoch: 6
    learning_rate: 5.0e-4
    beta: 0
    beta_schedule: constant
    shared_critic: true
  network_settings:
    num_layers: 1
  reward_signals:
    extrinsic:
      gamma: 0.97
  normalize_reward: true
  max_steps: 40000
  summary_freq: 2500
