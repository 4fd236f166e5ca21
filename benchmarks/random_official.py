"""Random actions through UnityEnvironment, in the official package's own Python."""

import sys

from mlagents_envs.environment import UnityEnvironment

if __name__ == "__main__":
    player, steps, _, *arguments = sys.argv[1:]
    env = UnityEnvironment(player, base_port=15005, additional_args=arguments)
    left = int(steps)
    try:
        env.reset()
        ((name, spec),) = env.behavior_specs.items()
        while left > 0:
            deciding = len(env.get_steps(name)[0])
            env.set_actions(name, spec.action_spec.random_action(deciding))
            env.step()
            left -= deciding
    finally:
        env.close()
