"""dm_control's cartpole swing-up from small pixels, as a Gymnasium environment."""

import gymnasium
import mujoco
import numpy as np
from dm_control import suite

SIDE = 48
ACTION_REPEAT = 8  # as in PlaNet and DrQ


class Swingup(gymnasium.Env):
    """An episode has 125 decisions and a return of at most 1,000."""

    observation_space = gymnasium.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self):
        self._env = suite.load("cartpole", "swingup")
        # Shadows, reflections and multisampling take most of a software renderer's time.
        model = self._env.physics.model
        model.light_castshadow[:] = model.mat_reflectance[:] = model.vis.quality.offsamples = 0
        model.vis.global_.offwidth = model.vis.global_.offheight = SIDE
        model.vis.quality.numslices, model.vis.quality.numstacks = 8, 4
        self._camera = None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self._env.task.random.seed(seed)
        self._env.reset()
        return self._frame(), {}

    def step(self, action):
        steps = [self._env.step(action) for _ in range(ACTION_REPEAT)]
        return self._frame(), sum(step.reward for step in steps), False, steps[-1].last(), {}

    def _frame(self):
        if self._camera is None:
            from dm_control.mujoco import Camera

            self._camera = Camera(self._env.physics, SIDE, SIDE, camera_id=0)
            self._camera.scene.flags[mujoco.mjtRndFlag.mjRND_SKYBOX] = False
        return self._camera.render().copy()
