"""Tune a pump's float switch on logged days of demand, and certify it on days that tuning never saw.

``logged_days.csv`` is synthetic. Put your own log in its place: a header, and then a row for each day with
its date and the demand in each two hours.
"""

import argparse
import csv
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

import agents

LIMITS = {"dry": agents.Chance(threshold=0, limit=0.05)}  # the tank runs dry on at most 5% of days
BOUNDS = {"cheap": (0, 8), "dear": (0, 8)}


def read_days(path: Path) -> list[dict[str, Any]]:
    """Return a record for each row: its date, and its twelve demands."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        _, *rows = filter(any, csv.reader(file))
    try:
        return [{"date": date, "demand": np.array(demand, dtype=float).reshape(12)} for date, *demand in rows]
    except ValueError as error:
        raise SystemExit(
            f"{path} needs one header, then a date and 12 numbers with commas between: {error}"
        ) from error


class Tank(gym.Env):
    """One day in steps of two hours. The reward is minus the bill, and the cost the water lacking."""

    observation_space = Box(0, np.array([8, 24], np.float32))  # the level and the hour
    action_space = Discrete(3)  # how many pumps run

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.demand = options["record"]["demand"]  # Each episode is handed its day.
        self.level = self.first_level = self.np_random.uniform(1, 3)
        self.hour = 0
        return np.array([self.level, self.hour], np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        level = self.level + action - self.demand[self.hour // 2]
        bill = action * (3.0 if self.hour >= 16 else 1.0)
        self.level, self.hour = min(max(level, 0), 8), self.hour + 2
        if self.hour == 24:  # water that is missing at midnight is paid for today
            bill += self.first_level - self.level
        return (
            np.array([self.level, self.hour], np.float32),
            -bill,
            self.hour == 24,
            False,
            {"cost": max(-level, 0.0)},
        )


def float_switch(observation: np.ndarray, cheap: float = 3.0, dear: float = 3.0) -> int:
    """Keep the level at one mark while power is cheap, and at another while it is dear."""
    level, hour = observation
    lacking = (cheap if hour < 16 else dear) - level
    return 2 if lacking > 1 else int(lacking > 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log", type=Path, default=Path(__file__).with_suffix(".csv"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("logged-days"), help="a folder for the report")
    options = parser.parse_args()

    days = read_days(options.log)
    agent = agents.CCE(
        Tank,
        controller=float_switch,
        parameters=BOUNDS,
        constraints=LIMITS,
        records=days,
        held_out=0.4,
        seed=options.seed,
    )
    result = agent.learn(total_episodes=3000, certify=0.95, progress_bar=True).certificate
    assert result is not None
    print(agent.parameters)
    print(result)
    print("The closest calls:", *(days[episode.record or 0]["date"] for episode in result.worst(3)))
    result.report(options.out / "report.html", agent, Tank)
