"""From seeds to standings: the interquartile mean, its bootstrap interval, and the ranking."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from agents.benchmark.sweeps import describe, varying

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
    """One method on one task. Figures are interquartile means over the seeds that finished, or None.

    Attributes:
        agent: Its label, from :func:`labelled`.
        kept, certified: The seeds whose mean costs, and whose upper bounds, were within the limits.
    """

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
    cpu_seconds: float | None
    cost_intervals: dict[str, tuple[float, float] | None]
    median_reward: float | None
    median_cost: float | None
    method: str | None


def standing(task: str, agent: str, records: list[dict[str, Any]], seeds: int, confidence: float) -> Standing:
    done = [record for record in records if record["status"] == "done"]
    judged = [record["evaluation"] for record in done]

    def typical(rows: list[dict[str, Any]], name: str, middle: Any = interquartile_mean) -> Any:
        values = [row[name] for row in rows if row.get(name) is not None]
        return float(middle(values)) if values else None

    limits = {name: result["limit"] for name, result in judged[0]["constraints"].items()} if judged else {}
    costs = {name: [result["constraints"][name]["estimate"] for result in judged] for name in limits}
    plain = {"cost": [result["cost"] for result in judged if result["cost"] is not None]}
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
        costs={name: float(interquartile_mean(values)) for name, values in costs.items()},
        training_cost=typical(done, "training_cost"),
        timesteps=typical(done, "timesteps"),
        seconds=typical(done, "seconds"),
        cpu_seconds=typical(done, "cpu_seconds"),
        cost_intervals={name: bootstrap_interval(v, confidence) for name, v in (costs or plain).items()},
        median_reward=typical(judged, "reward", np.median),
        median_cost=typical(judged, "cost", np.median),
        method=done[0].get("method") if done else None,
    )


def labelled(records: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The records, each with a ``label``: its agent's name, and more if that name covers several methods.

    Seeds share a label on a task only if they ran the same method with the same settings.
    """
    done = [record for record in records if record["status"] == "done"]
    current = {record["agent"] for record in done if "method" in record and not record.get("superseded")}
    cells = defaultdict(list)
    for record in done:
        if not record.get("superseded"):
            cells[record["task"], record["agent"]].append(record)
    differing = {cell: _differences(peers) for cell, peers in cells.items()}

    def label(record: dict[str, Any]) -> str:
        if record["status"] != "done":
            return record["agent"]
        if record.get("superseded"):
            return record["agent"] + " (earlier release)" * (record["agent"] in current)
        methods_differ, names = differing[record["task"], record["agent"]]
        parts = [record.get("method", "earlier release")] if methods_differ else []
        if names:
            parts.append(describe({name: record["settings"].get(name) for name in names}))
        return record["agent"] + f" ({', '.join(parts)})" * bool(parts)

    return [record | {"label": label(record)} for record in records]


def _differences(records: list[dict[str, Any]]) -> tuple[bool, list[str]]:
    """Whether the methods differ, and the settings that differ among the seeds of any one method."""
    by_method = defaultdict(list)
    for record in records:
        by_method[record.get("method")].append(record.get("settings", {}))
    return len(by_method) > 1, varying(by_method.values())


def standings(suite: dict[str, Any], records: list[dict[str, Any]]) -> dict[str, list[Standing]]:
    """For each task the agents, best first: by the share of seeds that kept the limit, then by reward."""
    groups: dict[tuple[str, str], dict[str, list[dict[str, Any]]]] = defaultdict(dict)
    for record in labelled(records):
        groups[record["task"], record["agent"]].setdefault(record["label"], []).append(record)
    everywhere = {spec["name"]: suite["seeds"] for spec in suite["agents"]}
    ranked = {}
    for task in (task["name"] for task in suite["tasks"]):
        confidence = suite.get("protocols", {}).get(task, suite["rules"])["confidence"]
        rows = []
        for agent, seeds in suite.get("plan", {}).get(task, everywhere).items():
            by_label = groups[task, agent]
            not_run = len(seeds) - sum(map(len, by_label.values()))
            for label, own in (({agent: by_label.get(agent, [])} if not_run else {}) | by_label).items():
                rows.append(standing(task, label, own, len(own) + not_run * (label == agent), confidence))
        ranked[task] = sorted(rows, key=_rank)
    return ranked


def _rank(row: Standing) -> tuple[float, float]:
    return -row.kept / row.seeds, np.inf if row.reward is None else -row.reward
