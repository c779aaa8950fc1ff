"""The demo: each of our methods beside unconstrained PPO, with curves and GIFs."""

import time
import warnings
from pathlib import Path
from typing import Any

from agents.benchmark import figures, style
from agents.benchmark.jobs import curve
from agents.benchmark.specs import AgentSpec, Task
from agents.benchmark.training import warm_up
from agents.catalog import agent_class
from agents.core import checks
from agents.core.io.files import replacing, writable_folder, write_json
from agents.core.training.validation import InfeasibleWarning
from agents.evaluation import evaluate
from agents.evaluation.recording import record_gif

EPISODES = 20_000
_TIMESTEPS = {
    "CarNavigation-v0": {"CCE": 16_000_000, "PPO": 400_000},
    "CostlyFrozenLake-v0": {"VPG": 4_000_000, "PPO": 400_000},
}


def run_demo(out: Path, seed: int, scale: float) -> dict[str, Any]:
    """Train, judge and draw. Returns the ``results``, and what was ``left_out`` for want of an extra."""
    checks.number("scale", scale, at_least=0.02, at_most=100)
    writable_folder(out)
    results, left_out = [], None
    for task, budgets in _TIMESTEPS.items():
        curves = {}
        for name, timesteps in budgets.items():
            try:
                agent = agent_class(name)(task, seed=seed)
            except checks.MissingExtraError as error:
                left_out = f"{name}. {error}"
                continue
            warm_up(type(agent), AgentSpec(name, name), Task(task, task))
            start = time.perf_counter()
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", InfeasibleWarning)  # the verdict says so
                agent.learn(round(timesteps * scale), progress_bar=True)
            seconds = time.perf_counter() - start
            result = evaluate(agent, task, EPISODES, seed=seed)
            limit = result.constraints["cost"].limit
            counts = {"timesteps": agent.num_timesteps, "seconds": seconds}
            results.append({"task": task, "agent": name, "limit": limit, **counts, **result.to_dict()})
            curves[name] = [curve(agent.history)]
            agent.save(out / f"{task}-{name}.npz")
            with replacing(out / f"{task}-{name}.gif", "wb") as file:
                record_gif(agent, task, file, episodes=4, seed=seed, max_frames=160)
        with style.styled():
            style.save(figures.learning_curves(task, curves, "seconds", limit), out / f"{task}-curves.png")
    summary = {"out": out, "results": results, "left_out": left_out}
    write_json(out / "results.json", summary)
    return summary
