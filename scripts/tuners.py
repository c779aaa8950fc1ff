"""Optuna and pycma as CCE's peers on the tuning jobs: ``defaults.py run FILE --only tuning --agent optuna``.

They get the same parameters, bounds, start and steps. They search with all of those, and certify nothing.
"""

import inspect
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from jobs import Task

OPTUNA_EPISODES = 20  # for each trial: the fewest that can show a chance of 5%
CMA_EPISODES = 8  # for each sample: it averages over generations, and needs many of them
CMA_DEVIATION = 0.12  # of each range, like CCE's first

ControlLaw = Callable[..., Any]


class Search:
    """A task's controller as a function of a point in the unit cube, played in a plain loop."""

    def __init__(self, task: Task, steps: int) -> None:
        assert callable(task.env)
        self._env = task.env()
        self._limit = task.chance or 0.0
        self._controller = task.arguments["controller"]
        self._bounds = task.arguments["parameters"]
        arguments = inspect.signature(self._controller).parameters
        self._defaults = {name: np.array(arguments[name].default, float) for name in self._bounds}
        parts = [(self._defaults[name] - low) / (high - low) for name, (low, high) in self._bounds.items()]
        self.start = np.concatenate([np.ravel(part) for part in parts])
        self.steps_left = steps
        self.total_cost = 0.0

    def at(self, point: np.ndarray) -> partial:
        """Return the controller at a point."""
        values = {}
        for name, (low, high) in self._bounds.items():
            part, point = np.split(point, [self._defaults[name].size])
            values[name] = (low + (high - low) * part).reshape(self._defaults[name].shape).tolist()
        return partial(self._controller, **values)

    def rank(self, point: np.ndarray, seeds: Iterable[int]) -> tuple[float, float]:
        """Return the excess of bad episodes, and minus the reward. The least such pair is the best."""
        controller = self.at(point)
        episodes = [self._play(controller, seed) for seed in seeds]
        reward, bad = np.mean(episodes, axis=0)
        return max(bad - self._limit, 0), -reward

    def _play(self, controller: partial, seed: int) -> tuple[float, bool]:
        act = controller() if inspect.isclass(controller.func) else controller
        observation, _ = self._env.reset(seed=seed)
        total_reward = total_cost = 0.0
        terminated = truncated = False
        while not (terminated or truncated):
            observation, reward, terminated, truncated, info = self._env.step(act(observation))
            total_reward += float(reward)
            total_cost += info["cost"]
            self.steps_left -= 1
        self.total_cost += total_cost
        return total_reward, total_cost > 0


def tune_with_optuna(search: Search, seed: int) -> ControlLaw:
    """Run the constrained TPE sampler, every trial on the same episodes, and take the best feasible trial."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    episodes = np.random.default_rng(seed).integers(10**6, 10**9, OPTUNA_EPISODES).tolist()
    first = {f"x{i}": float(x) for i, x in enumerate(search.start)}
    study = optuna.create_study(direction="minimize", sampler=optuna.samplers.TPESampler(seed=seed))
    study.enqueue_trial(first)
    trials = []
    while search.steps_left > 0:
        trial = study.ask()
        point = np.array([trial.suggest_float(name, 0, 1) for name in first])
        excess, loss = search.rank(point, episodes)
        trial.set_constraint("bad", excess)
        study.tell(trial, loss)
        trials.append((excess, loss, point))
    return search.at(min(trials, key=lambda trial: trial[:2])[2])


def tune_with_cma(search: Search, seed: int) -> ControlLaw:
    """Run CMA-ES, ranking by the excess and then the reward on a generation's episodes, and take its mean."""
    import cma

    rng = np.random.default_rng(seed)
    options = {"bounds": [0, 1], "seed": seed + 1, "verbose": -9}
    strategy = cma.CMAEvolutionStrategy(search.start, CMA_DEVIATION, options)
    while search.steps_left > 0:
        points = strategy.ask()
        episodes = rng.integers(10**6, 10**9, CMA_EPISODES).tolist()
        excesses, losses = np.transpose([search.rank(point, episodes) for point in points])
        strategy.tell(points, np.argsort(np.lexsort((losses, excesses))).astype(float).tolist())
    return search.at(np.array(strategy.result.xfavorite))


PEERS = {"optuna": tune_with_optuna, "pycma": tune_with_cma}
