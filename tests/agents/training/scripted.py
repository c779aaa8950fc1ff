"""A plant whose truth is known, and an agent that hands over a given path of speeds."""

import gymnasium as gym
import numpy as np

from agents import Chance, toolkit
from agents.policies.controllers import ControllerPolicy

LIMITS = {"hot": Chance(0, 0.05)}


class Machine(gym.Env):
    """One step. It earns ten times the speed on average, and fails with a chance of ``risk`` times that."""

    observation_space, action_space = gym.spaces.Box(0, 2, (1,)), gym.spaces.Box(0, 1, (1,))
    steps = 0

    def __init__(self, risk=0.1, power=1, scrap=0.0):
        self.risk, self.power, self.scrap = risk, power, scrap

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.price, self.flaw, self.luck = self.np_random.uniform(0.5, 1.5), *self.np_random.random(2)
        return np.float32([self.price]), {}

    def step(self, action):
        Machine.steps += 1
        speed = float(action[0])
        reward = 10 * speed * self.price - 300 * (self.luck < self.scrap * (speed - 0.5))
        cost = float(self.flaw < self.risk * speed**self.power)
        return np.float32([self.price]), reward, True, False, {"cost": cost}


def rule(observation, speed=0.1):
    return np.float32([speed])


class _Scripted(toolkit.Learner):
    def iteration_episodes(self, plan):
        return max(plan.episodes // 2, 1)

    def iterate(self, plan, progress):
        seeds = self.sampler.draw_seeds(self.rng, self.iteration_episodes(plan))
        return self.problem.summary(self.sampler.run(self.policy(), seeds))

    def path(self):
        controller, space = self.problem.controller, self.problem.action_space
        return [ControllerPolicy(controller, space, [{"speed": speed}]) for speed in Tuner.speeds]

    def policy(self):
        return self.path()[-1]

    def adopt(self, policy):
        pass


class Tuner(toolkit.Agent):
    """Its path is ``Tuner.speeds``."""

    name = "scripted tuner"
    takes_controller = True
    speeds = ()

    def _tunes_controller(self):
        return True

    def _make_learner(self, sampler, rng):
        return _Scripted(sampler, rng)

    @property
    def speed(self):
        return round(float(self.predict(np.ones(1))[0][0]), 4)


def tuner(speeds, seed=0, controller=rule, env=Machine, constraints=LIMITS, **plant):
    Tuner.speeds = speeds
    return Tuner(env, env_kwargs=plant, controller=controller, constraints=constraints, seed=seed)
