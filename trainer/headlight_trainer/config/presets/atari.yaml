# Atari's standard preprocessing, with CleanRL's settings for PPO or DQN.
gym_settings:
  atari: true
  frame_stack: 4
  clip_rewards: true
  end_on_life_loss: true
default_settings:
  trainer_type: ppo
  network_settings:
    vis_encode_type: nature_cnn
    hidden_units: 512
    num_layers: 1
    activation: relu
  max_steps: 10000000
  time_horizon: 128
  summary_freq: 10000
trainers:
  ppo:
    env_settings:
      num_envs: 8
    default_settings:
      hyperparameters:
        batch_size: 256
        buffer_size: 1024
        num_epoch: 4
        learning_rate: 2.5e-4
        learning_rate_schedule: linear
        adam_epsilon: 1.0e-5
        epsilon: 0.1
        epsilon_schedule: constant
        beta: 0.01
        beta_schedule: constant
        lambd: 0.95
        value_weight: 0.25
        max_grad_norm: 0.5
        shared_critic: true
    many_copies:  # after rl_games' settings for EnvPool
      env_settings:
        num_envs: 64
      default_settings:
        summary_freq: 50000
        hyperparameters:
          batch_size: 1024
          buffer_size: 8192
          learning_rate: 5.0e-4
          epsilon: 0.2
          value_weight: 0.5
          max_grad_norm: 1.0
  dqn:
    env_settings:
      num_envs: 4
    default_settings:
      hyperparameters:
        batch_size: 32
        buffer_size: 1000000
        buffer_init_steps: 80000
        steps_per_update: 4
        learning_rate: 1.0e-4
        target_sync_updates: 250
        n_step: 1
        double: false
        duelling: false
        exploration_final: 0.01
        exploration_fraction: 0.1
