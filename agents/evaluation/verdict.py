"""``evaluate``: play fresh episodes and say whether the policy keeps its limits."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np

import safe_envs
from agents.core import checks
from agents.core.agent import Agent
from agents.core.constraints import AnyConstraint, Chance, Mean, check_range, kind
from agents.core.problem import FROM_ENV, CostLimit, Problem, state_problem
from agents.core.rollout.episodes import totals
from agents.core.rollout.factory import EnvFactory, EnvLike
from agents.core.rollout.sampler import Sampler, draw_seeds
from agents.core.training import monitors
from agents.core.verdict import bounds
from agents.core.verdict.bounds import Range
from agents.core.verdict.results import ConstraintResult, Evaluation
from agents.evaluation.predictors import as_policy, seeded_torch

MAX_EPISODES = 10_000_000
_STREAM = 1
"""Keeps the episodes of ``evaluate(seed=s)`` apart from those of any generator seeded with ``s`` alone."""


def own_limits(agent: Agent) -> dict[str, Any]:
    """The arguments of :func:`evaluate` for the limits that an agent was trained under, if there were any."""
    agent._check_constraints_whole()
    if not agent.constraints:
        return {}
    return {"cost_limit": None, "constraints": agent.constraints, "cost_gamma": agent.cost_gamma}


def evaluate(
    agent: Any,
    env: EnvLike,
    episodes: int = 1000,
    *,
    seed: int | None = None,
    confidence: float = 0.95,
    deterministic: bool = False,
    cost_limit: CostLimit = FROM_ENV,
    cost_range: Range | Mapping[str, Range] | None = None,
    constraints: Mapping[str, AnyConstraint] | None = None,
    cost_gamma: float = 1.0,
    env_kwargs: Mapping[str, Any] | None = None,
    progress_bar: bool = False,
) -> Evaluation:
    """Judge a policy on fresh episodes.

    Args:
        agent: One of our agents, or any object with Stable-Baselines3's ``predict``.
        env: An id, an environment, a vector environment, or a function that makes one.
        episodes: Fix this number beforehand. Repeating an evaluation until it certifies voids the guarantee.
        seed: Agents judged with the same seed meet the same episodes.
        confidence: The probability with which all upper bounds hold together.
        deterministic: Take the most likely action, where by default a random policy samples.
        cost_limit: A limit or a dict of them by name. The default is the environment's; None turns it off.
        cost_range: The least and the greatest episode cost, or a dict of them by name. The default is the
            environment's. Without one, bounds are approximate and nothing is certified.
        constraints: Further constraints by name: :class:`Mean`, :class:`Chance` or :class:`CVaR`.
        cost_gamma: The discount in the totals of costs.
    """
    episodes = checks.count("episodes", episodes, at_most=MAX_EPISODES)
    confidence = checks.number("confidence", confidence, at_least=0.5, below=1)
    options = {"deterministic": checks.flag("deterministic", deterministic)}
    seed = checks.seed_or_entropy(seed)
    seeds = draw_seeds(np.random.default_rng([seed, _STREAM]), episodes)

    with closing(EnvFactory(env, env_kwargs)) as factory:
        policy = as_policy(agent, factory.observation_space, factory.action_space)
        problem = state_problem(
            factory, cost_limit=cost_limit, constraints=constraints, cost_gamma=cost_gamma
        )
        ranges = cost_ranges(problem, safe_envs.get_cost_range(factory.env), cost_range)
        sampler = Sampler(factory, problem)
        columns, capped = [], 0
        with seeded_torch(seed), monitors.progress_bar("Evaluating", episodes, progress_bar) as show:
            for rollouts in sampler.stream(policy, seeds, **options):
                cost = totals(rollouts.costs.get("cost", rollouts.rewards * np.nan), problem.cost_gamma)
                columns.append(np.vstack([totals(rollouts.rewards), cost, problem.values(rollouts)]))
                capped += int(rollouts.capped.sum())
                show(sampler.tally.episodes)
    rewards, costs, *values = np.hstack(columns)

    alpha = 1 - confidence
    results, over = {}, np.zeros(episodes, dtype=bool)
    for (name, constraint), row in zip(problem.constraints.items(), values, strict=True):
        value_range = constraint.range or (
            ranges.get(constraint.of) if isinstance(constraint.of, str) else None
        )
        _check_inside(name, row, value_range)
        # Bonferroni's split makes the bounds hold together.
        bound = bounds.constraint_bound(constraint, row, value_range, alpha / len(values))
        is_over = row > (constraint.threshold if isinstance(constraint, Chance) else constraint.limit)
        over |= is_over
        estimate = float(constraint.terms(row).mean())
        results[name] = ConstraintResult(
            kind(constraint), constraint.limit, estimate, *bound, float(is_over.mean())
        )

    plain = next((n for n, c in problem.constraints.items() if isinstance(c, Mean) and c.of == "cost"), None)
    if plain is not None:
        cost_bound = bounds.Bound(results[plain].upper_bound, results[plain].method)
    else:
        _check_inside("cost", costs, ranges.get("cost"))
        cost_bound = bounds.mean_bound(
            costs, ranges.get("cost") if "cost" in problem.cost_keys else None, alpha
        )
    return Evaluation(
        reward=float(rewards.mean()),
        reward_interval=_interval(rewards, alpha),
        cost=float(costs.mean()),
        cost_interval=_interval(costs, alpha),
        cost_upper_bound=cost_bound.value,
        share_over_limit=float(over.mean()),
        constraints=results,
        certified=bool(results) and not capped and all(result.certified for result in results.values()),
        approximate="approximate" in ([result.method for result in results.values()] or [cost_bound.method]),
        confidence=confidence,
        episodes=episodes,
        mean_length=sampler.tally.timesteps / episodes,
        capped_episodes=capped,
        deterministic=bool(deterministic),
        cost_gamma=problem.cost_gamma,
        seed=seed,
        episode_rewards=rewards,
        episode_costs=costs,
    )


def _interval(values: np.ndarray, alpha: float) -> tuple[float, float]:
    high = bounds.student(values, alpha / 2)
    return 2 * float(values.mean()) - high, high


def cost_ranges(problem: Problem, declared: Any, given: Any) -> dict[str, Range]:
    """The range of each cost's total that has one, by name; the plain cost is ``"cost"``."""
    ranges: dict[str, Range] = {}
    for stated in (declared, given):
        for name, pair in (stated if isinstance(stated, Mapping) else {"cost": stated}).items():
            if pair is not None:
                checks.choice("cost", name, ("cost", *problem.cost_names))
                ranges[name] = check_range("cost_range", pair)
    if "cost" not in ranges and problem.cost_names and ranges.keys() >= set(problem.cost_names):
        low, high = np.sum(list(ranges.values()), axis=0).tolist()
        ranges["cost"] = low, high
    if problem.cost_gamma < 1:  # a discounted total is an average of the running totals, which start at 0
        ranges = {name: (min(low, 0.0), max(high, 0.0)) for name, (low, high) in ranges.items()}
    return ranges


def _check_inside(name: str, values: np.ndarray, value_range: Range | None) -> None:
    if value_range is None:
        return
    low, high = value_range
    rounding = 1e-9 * max(abs(low), abs(high))
    outside = values[(values < low - rounding) | (values > high + rounding)]
    if len(outside):
        raise ValueError(
            f"An episode's value for {name!r} was {outside[0]:g}, outside its declared range "
            f"[{low:g}, {high:g}], so no bound from that range would hold. Correct the range."
        )
