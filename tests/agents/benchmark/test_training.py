import itertools
import time
from contextlib import ExitStack

import pytest

from agents import CCE
from agents.benchmark.specs import AgentSpec, Protocol, Task
from agents.benchmark.training import train
from agents.rollouts.sampler import Sampler
from tests.toys import untimed


@pytest.mark.slow
def test_a_cost_paid_once_in_a_process_is_on_no_agents_clock(monkeypatch):
    delays, clock, run = [], time.perf_counter, Sampler.run

    def compile_then_run(*args, **kwargs):
        delays[:] = [1e6]
        return run(*args, **kwargs)

    monkeypatch.setattr(time, "perf_counter", lambda: clock() + sum(delays))
    monkeypatch.setattr(Sampler, "run", compile_then_run)
    task = Task("CostlyFrozenLake-v0", "lake")
    with ExitStack() as stack:
        trained = train(AgentSpec("cce", "cce"), task, 1, Protocol(timesteps=20_000), stack)
    assert delays
    assert max(trained.seconds, trained.history[-1]["seconds"]) < 1e6
    assert untimed(trained.history) == untimed(CCE(task.id, seed=1).learn(20_000).history)


@pytest.mark.slow
@pytest.mark.parametrize(("fraction", "epsilon"), [(0.5, 0.05), (1.0, 0.05), (2.0, 0.525)])
def test_sb3s_schedules_follow_a_budget_of_seconds(monkeypatch, fraction, epsilon):
    ticks = itertools.count()
    monkeypatch.setattr(time, "perf_counter", lambda: next(ticks) / 1000)
    settings = {"exploration_fraction": fraction, "buffer_size": 1000, "learning_starts": 10_000}
    spec = AgentSpec("stable_baselines3:DQN", "dqn", settings)
    with ExitStack() as stack:
        trained = train(spec, Task("CartPole-v1", "pole"), 0, Protocol(seconds=1), stack)
    assert trained.agent.exploration_rate == pytest.approx(epsilon, abs=0.01)
