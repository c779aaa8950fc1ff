import time

from agents import CCE
from agents.benchmark.entrants import train
from agents.benchmark.suite import Entrant, Rules, Task
from agents.core.rollout.sampler import Sampler
from tests.toys import untimed


def test_a_cost_paid_once_in_a_process_is_on_no_agents_clock(monkeypatch):
    delays, clock, run = [], time.perf_counter, Sampler.run

    def compile_then_run(*args, **kwargs):
        delays[:] = [1e6]
        return run(*args, **kwargs)

    monkeypatch.setattr(time, "perf_counter", lambda: clock() + sum(delays))
    monkeypatch.setattr(Sampler, "run", compile_then_run)
    task = Task("CostlyFrozenLake-v0", "lake")
    trained = train(Entrant("cce", "cce"), task, 1, Rules(timesteps=20_000))
    assert delays
    assert max(trained.seconds, trained.rows[-1]["seconds"]) < 1e6
    assert untimed(trained.rows) == untimed(CCE(task.id, seed=1).learn(20_000).history)
