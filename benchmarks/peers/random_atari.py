"""Steps a batch of Atari games at random until it is killed. Usage: ID COPIES DEVICE."""

import sys

import ale_py
import gymnasium

from benchmarks.trace import Tracer

if __name__ == "__main__":
    gymnasium.register_envs(ale_py)
    env, tracer = gymnasium.make_vec(sys.argv[1], int(sys.argv[2])), Tracer()
    env.reset(seed=0)
    while True:
        env.step(env.action_space.sample())
        tracer.add(env.num_envs)
