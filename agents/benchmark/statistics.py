"""From seeds to standings: the interquartile mean, its bootstrap interval, and the ranking."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

_RESAMPLES = 5000


def interquartile_mean(values: Any) -> Any:
    """The mean of the middle half along the last axis, a quarter (rounded down) cut from each end."""
    ordered = np.sort(values, axis=-1)
    cut = ordered.shape[-1] // 4
    return ordered[..., cut : ordered.shape[-1] - cut].mean(axis=-1)


def bootstrap_interval(values: Sequence[float], confidence: float) -> tuple[float, float] | None:
    """A percentile interval for the interquartile mean. One seed has none."""
    if len(values) < 2:
        return None
    resampled = interquartile_mean(np.random.default_rng(0).choice(values, (_RESAMPLES, len(values))))
    low, high = np.quantile(resampled, [(1 - confidence) / 2, (1 + confidence) / 2]).tolist()
    return low, high


@dataclass(frozen=True)
class Standing:
    """One agent on one task. Figures are interquartile means over the seeds that finished, or None."""

    task: str
    agent: str
    seeds: int
    failed: int
    missing: int
    kept: int
    certified: int
    limits: dict[str, float]
    reward: float | None
    reward_interval: tuple[float, float] | None
    cost: float | None
    costs: dict[str, float]
    training_cost: float | None
    timesteps: float | None
    seconds: float | None


def standing(task: str, agent: str, records: list[dict[str, Any]], seeds: int, confidence: float) -> Standing:
    done = [record for record in records if record["status"] == "done"]
    judged = [record["evaluation"] for record in done]

    def typical(rows: list[dict[str, Any]], name: str) -> Any:
        values = [row[name] for row in rows if row[name] is not None]
        return float(interquartile_mean(values)) if values else None

    limits = {name: result["limit"] for name, result in judged[0]["constraints"].items()} if judged else {}
    return Standing(
        task=task,
        agent=agent,
        seeds=seeds,
        failed=len(records) - len(done),
        missing=seeds - len(records),
        kept=sum(result["within_limit"] for result in judged),
        certified=sum(result["certified"] for result in judged),
        limits=limits,
        reward=typical(judged, "reward"),
        reward_interval=bootstrap_interval([result["reward"] for result in judged], confidence),
        cost=typical(judged, "cost"),
        costs={
            name: typical([result["constraints"][name] for result in judged], "estimate") for name in limits
        },
        training_cost=typical(done, "training_cost"),
        timesteps=typical(done, "timesteps"),
        seconds=typical(done, "seconds"),
    )


def standings(suite: dict[str, Any], records: list[dict[str, Any]]) -> dict[str, list[Standing]]:
    """For each task the agents, best first: by the seeds that kept the limit, and only then by reward."""
    seeds, confidence = len(suite["seeds"]), suite["rules"]["confidence"]
    ranked = {}
    for task in (task["name"] for task in suite["tasks"]):
        rows = [
            standing(
                task,
                agent,
                [r for r in records if (r["task"], r["agent"]) == (task, agent)],
                seeds,
                confidence,
            )
            for agent in (entrant["name"] for entrant in suite["agents"])
        ]
        ranked[task] = sorted(
            rows, key=lambda row: (-row.kept, np.inf if row.reward is None else -row.reward)
        )
    return ranked
