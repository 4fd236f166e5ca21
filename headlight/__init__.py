"""Train reinforcement-learning agents on machines with a GPU and no screen."""
