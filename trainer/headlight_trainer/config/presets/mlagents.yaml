# The defaults of mlagents-learn, whatever the environment.
default_settings: {}
trainers:
  sac: {default_settings: {hyperparameters: {hindsight: 0}}}
  dqn: {default_settings: {hyperparameters: {hindsight: 0}}}
