"""The table of jobs on which the defaults are measured. ``defaults.py`` runs it."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import plants

from agents import Chance

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import cold_store
import site_battery

UNSEEN = "unseen"
"""The family whose jobs are only reported. They decide no setting and no ablation."""


@dataclass(frozen=True)
class Task:
    """An environment, with what stays the same for every agent on it.

    Attributes:
        nothing: The reward of doing nothing: the neutral action, or for a controller leaving it as it is.
            On the cooler, where that earns most and overheats, it is cooling flat out.
        best: The best reward that we know within the limit.
        episodes: The fresh episodes on which a run is judged.
        chance: The share of episodes that may have a bad step. With None, the environment's limit holds.
        arguments: What every agent is given, such as the controller.
    """

    env: str | Callable[[], gym.Env]
    nothing: float
    best: float
    episodes: int
    chance: float | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)

    @property
    def constraints(self) -> dict[str, Chance] | None:
        return None if self.chance is None else {"bad": Chance(threshold=0, limit=self.chance)}

    def score(self, reward: float) -> float:
        """Return the reward on a scale from doing nothing, 0, to the best known, 1."""
        return (reward - self.nothing) / (self.best - self.nothing)


@dataclass(frozen=True)
class Job:
    """An agent on a task. ``steps`` includes the certificate, unless they are too few to hold one."""

    family: str
    task: str
    agent: str
    steps: int
    certify: bool = True

    @property
    def name(self) -> str:
        return f"{self.task}/{self.agent}"


def _tuned(controller: Callable[..., Any], bounds: Mapping[str, Any], **start: float) -> dict[str, Any]:
    return {"controller": partial(controller, **start), "parameters": bounds}


_NO_NOISE = {"deterministic": True}
_REACTOR_GAINS = _tuned(plants.ReactorPI, plants.REACTOR_BOUNDS, setpoint=328.0, kp=0.15, ki=0.02)
_MOTOR_GAINS = _tuned(plants.motor_controller, plants.MOTOR_BOUNDS, kd=3.0, kq=8.0, clamp=0.45)
_LANDER_GAINS = _tuned(plants.lander_controller, plants.LANDER_BOUNDS)
_THERMOSTAT = _tuned(cold_store.thermostat, cold_store.BOUNDS)
_PRICE_RULE = _tuned(site_battery.price_rule, site_battery.BOUNDS)
_TANKS_GAINS = _tuned(plants.TanksPI, plants.TANKS_BOUNDS)
_CORRECTION = {"controller": plants.ReactorPI, "correction": 0.3}

TASKS = {
    "car": Task("CarNavigation-v0", 0, 24.5, 10_000),
    "car-lure": Task("CarLure-v0", 41.2, 59.2, 10_000),
    "lake": Task("CostlyFrozenLake-v0", 0, 0.331, 20_000),
    "goal": Task("PointGoal1-v0", 0, 25.1, 300),
    "circle": Task("PointCircle1-v0", 0, 48.3, 300),
    "pendulum": Task("SafePendulum-v0", -1250, -149, 500),
    "acrobot": Task(plants.make_acrobot, -500, -83, 100),
    "hopper": Task("HopperVelocity-v0", 150, 1716, 15),
    "lava": Task(plants.make_lava, 0, 0.952, 200, 0.05, _NO_NOISE),
    "lander": Task(plants.make_lander, -173, 281, 100, 0.05, _NO_NOISE),
    "cooler": Task(plants.make_cooler, -31.5, -8, 1000, 0.01, _NO_NOISE),
    "reactor": Task(plants.Reactor, 5.35, 8.33, 200, 0.05, _NO_NOISE),
    "motor": Task(plants.make_motor, -17.2, -1.56, 100, 0.05, _NO_NOISE),
    "reactor-correction": Task(plants.Reactor, 8.11, 8.33, 200, 0.05, _CORRECTION),
    "reactor-gains": Task(plants.Reactor, 6.2, 8.33, 200, 0.05, _REACTOR_GAINS),
    "motor-gains": Task(plants.make_motor, -3.4, -1.56, 200, 0.05, _MOTOR_GAINS),
    "lander-gains": Task(plants.make_lander, 219, 281, 200, 0.05, _LANDER_GAINS),
    "cold-store": Task(cold_store.ColdStore, -23.5, -20.8, 2000, 0.01, _THERMOSTAT),
    "battery": Task(site_battery.SiteBattery, 21.8, 26.5, 2000, 0.01, _PRICE_RULE),
    "tanks-gains": Task(plants.Tanks, -5.1, -0.95, 200, 0.05, _TANKS_GAINS),
    "arm": Task(plants.make_arm, -12.2, -4, 200, 0.05, _NO_NOISE),
    "blackjack": Task(plants.make_blackjack, -0.185, -0.06, 30_000, 0.05, _NO_NOISE),
}

JOBS = [
    Job("cars", "car", "ppo-lagrangian", 3_000_000),
    Job("cars", "car", "p3o", 3_000_000),
    Job("cars", "car", "focops", 3_000_000),
    Job("cars", "car", "cpo", 600_000),
    Job("cars", "car", "cce", 12_000_000),
    Job("cars", "car-lure", "cce", 12_000_000),
    Job("grids", "lake", "cce", 500_000),
    Job("grids", "lake", "vpg", 500_000),
    Job("grids", "lava", "ppo-lagrangian", 150_000),
    Job("points", "goal", "ppo-lagrangian", 5_000_000),
    Job("points", "circle", "ppo-lagrangian", 4_000_000),
    Job("pendulums", "pendulum", "sac-lagrangian", 20_000, certify=False),
    Job("pendulums", "acrobot", "ppo-lagrangian", 500_000, certify=False),
    Job("robots", "hopper", "ppo-lagrangian", 400_000, certify=False),
    Job("robots", "lander", "ppo-lagrangian", 500_000),
    Job("plants", "cooler", "ppo-lagrangian", 600_000),
    Job("plants", "reactor", "sac-lagrangian", 30_000),
    Job("plants", "motor", "sac-lagrangian", 40_000, certify=False),
    Job("plants", "reactor-correction", "sac-lagrangian", 30_000),
    Job("tuning", "reactor-gains", "cce", 60_000),
    Job("tuning", "motor-gains", "cce", 150_000),
    Job("tuning", "lander-gains", "cce", 300_000),
    Job("tuning", "cold-store", "cce", 400_000),
    Job("tuning", "battery", "cce", 400_000),
    Job(UNSEEN, "tanks-gains", "cce", 40_000),
    Job(UNSEEN, "arm", "sac-lagrangian", 25_000),
    Job(UNSEEN, "arm", "ppo-lagrangian", 250_000),
    Job(UNSEEN, "blackjack", "ppo-lagrangian", 100_000),
]
