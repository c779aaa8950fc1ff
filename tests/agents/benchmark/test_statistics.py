import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from agents.benchmark.statistics import bootstrap_interval, interquartile_mean, standings


@given(st.lists(st.floats(-100, 100), min_size=1, max_size=20))
def test_the_interquartile_mean_is_scipys_trimmed_mean(values):
    assert interquartile_mean(values) == pytest.approx(stats.trim_mean(values, 0.25), abs=1e-9)


@pytest.mark.slow
def test_the_interval_agrees_with_scipys_bootstrap():
    values = np.random.default_rng(1).normal(size=12)
    theirs = stats.bootstrap(
        [values], lambda x: stats.trim_mean(x, 0.25), method="percentile", random_state=0
    )
    assert bootstrap_interval(values, 0.95) == pytest.approx(tuple(theirs.confidence_interval), abs=0.04)
    assert bootstrap_interval([1.0], 0.95) is None


seeds = st.lists(st.tuples(st.floats(-9, 9), st.booleans()), min_size=3, max_size=3)


@given(st.lists(seeds, min_size=2, max_size=5))
def test_breaking_the_limit_never_ranks_above_keeping_it(agents):
    records = [
        {
            **{
                "task": "t",
                "agent": str(i),
                "status": "done",
                "timesteps": 1,
                "seconds": 1,
                "training_cost": 1,
            },
            "evaluation": {
                "reward": reward,
                "cost": 0,
                "within_limit": kept,
                "certified": False,
                "constraints": {},
            },
        }
        for i, runs in enumerate(agents)
        for reward, kept in runs
    ]
    suite = {"seeds": [0, 1, 2], "rules": {"confidence": 0.9}, "tasks": [{"name": "t"}]}
    ranked = standings({**suite, "agents": [{"name": str(i)} for i in range(len(agents))]}, records)["t"]
    runs = [np.array(agents[int(row.agent)]) for row in ranked]
    keys = [(run[:, 1].sum(), round(run[:, 0].mean(), 9)) for run in runs]
    assert keys == sorted(keys, reverse=True)


def test_seeds_share_a_row_only_if_the_same_method_ran_with_the_same_settings():
    judged = {"cost": 0, "within_limit": True, "certified": True, "constraints": {}}
    runs = [("a", 1, 10), ("a", 1, 20), ("a", 2, 3), ("b", 1, 2)]
    records = [
        {"task": "t", "agent": "x", "status": "done", "method": method, "settings": {"step": step, "same": 0}}
        | {"evaluation": judged | {"reward": reward}}
        for method, step, reward in runs
    ]
    suite = {
        "seeds": range(5),
        "rules": {"confidence": 0.9},
        "tasks": [{"name": "t"}],
        "agents": [{"name": "x"}],
    }
    assert [(row.agent, row.reward, row.seeds, row.missing) for row in standings(suite, records)["t"]] == [
        ("x (a, step=1)", 15, 2, 0),
        ("x (a, step=2)", 3, 1, 0),
        ("x (b, step=1)", 2, 1, 0),
        ("x", None, 1, 1),
    ]
