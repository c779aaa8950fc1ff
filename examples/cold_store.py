"""Tune the thermostat of a cold store, and certify it with a new compressor and with a worn one."""

import argparse
import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

import agents

WARMEST, COLDEST = 6.0, 1.0  # °C: above the one goods spoil, and at the other the compressor cuts out
CAPACITY = 12.0  # kWh that warm the store by one degree
AIRFLOW, FAN_POWER = (0.7, 0.9, 1.0), (0.2, 0.7, 1.6)  # for each fan speed: share of the cooling, and kW
LIMITS = {"hot": agents.Chance(threshold=0, limit=0.01)}  # too warm on at most 1% of days


def tariff(hour: float) -> float:
    """The price of a kWh."""
    return 0.40 if 16 <= hour < 21 else 0.22 if 7 <= hour < 16 else 0.12


class ColdStore(gym.Env):
    """One day in 48 half hours. The reward is minus the electricity bill, the cost the degrees too warm.

    Args:
        health: The share of its cooling that the compressor still gives.
    """

    def __init__(self, health: float = 1.0) -> None:
        self.health = health
        self.observation_space = Dict(
            temp=Box(-10, 40, (1,)), outside=Box(-20, 60, (1,)), hour=Box(0, 24, (1,)), price=Box(0, 1, (1,))
        )
        self.action_space = Dict(compressor=Discrete(4), fan=Discrete(3))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)  # every random number comes from self.np_random, so the seed decides the day
        self.hour = 0.0
        self.temp = self.first_temp = self.np_random.uniform(3, 5)
        self.weather = self.np_random.uniform(17, 29)
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        stage, fan, outside = int(action["compressor"]), int(action["fan"]), self._outside()
        heat = 0.5 * (outside - self.temp) / 2  # kWh through the walls
        if 6 <= self.hour < 19 and self.np_random.random() < 0.25:
            heat += self.np_random.gamma(2, 2)  # a delivery
        cooling = min(
            9 * self.health * stage * AIRFLOW[fan] / 2, max(heat + (self.temp - COLDEST) * CAPACITY, 0)
        )
        efficiency = 4.5 - 0.07 * (outside - 15) - 0.25 * stage
        bill = tariff(self.hour) * (cooling / AIRFLOW[fan] / efficiency + FAN_POWER[fan] / 2)
        self.temp += (heat - cooling) / CAPACITY
        self.hour += 0.5
        if self.hour == 24:  # warmth that is left for tomorrow is paid for today
            bill += tariff(0) * (self.temp - self.first_temp) * CAPACITY / 3
        return self._observation(), -bill, self.hour == 24, False, {"cost": max(self.temp - WARMEST, 0.0)}

    def _outside(self) -> float:
        return self.weather + 6 * math.cos((self.hour - 15) * math.pi / 12)

    def _observation(self) -> dict[str, np.ndarray]:
        readings = {
            "temp": self.temp,
            "outside": self._outside(),
            "hour": self.hour,
            "price": tariff(self.hour),
        }
        return {name: np.array([value], dtype=np.float32) for name, value in readings.items()}


def thermostat(
    observation: Any, set_points: Sequence[float] = (4.0, 4.0, 4.0), band: float = 0.5
) -> dict[str, int]:
    """Run one more compressor stage for each ``band`` above the set point. The defaults are today's.

    There is a set point for each tariff: at night, by day and at the evening peak.
    """
    hour = observation["hour"][0]
    set_point = set_points[2 if 16 <= hour < 21 else 1 if 7 <= hour < 16 else 0]
    stage = min(max(math.ceil((observation["temp"][0] - set_point) / band), 0), 3)
    return {"compressor": stage, "fan": (0, 1, 1, 2)[stage]}


BOUNDS = {"set_points": (1, 5), "band": (0.1, 1)}
SCENARIOS = {"new": {}, "worn": {"health": 0.8}}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--timesteps", type=float, default=500_000, help="for tuning and the certificate")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("cold-store"), help="a folder for the results")
    options = parser.parse_args()

    agent = agents.CCE(
        ColdStore,
        controller=thermostat,
        parameters=BOUNDS,
        constraints=LIMITS,
        scenarios=SCENARIOS,
        seed=options.seed,
    )
    agent.learn(options.timesteps, certify=0.95, progress_bar=True)
    agent.save(options.out / "agent.npz")
    print(agent.parameters)
    print(agent.certificate)
    agent.frontier.plot(options.out / "frontier.png")
    if not agent.certificate:
        raise SystemExit("There is no certificate. The guide says what to do next.")

    # The numbers go back into the plant's own code, and the certificate holds for that.
    agent.certificate.save(options.out / "certificate.json")
    print(agents.verify(options.out / "certificate.json", partial(thermostat, **agent.parameters), ColdStore))
