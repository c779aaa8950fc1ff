"""The compiled loop plays what the vector loop plays."""

from itertools import pairwise

import numpy as np
import pytest

from agents.policies.held import held
from agents.policies.network import NetworkPolicy
from agents.rollouts import compiled_loop, vector_loop
from agents.rollouts.problem import state_problem
from agents.rollouts.sampler import OutOfStepsError, Sampler
from agents.simulators.actions import action_layout
from agents.simulators.envs import EnvFactory

pytestmark = pytest.mark.slow


def population(problem, samples):
    rng, layout = np.random.default_rng(0), action_layout(problem.action_space)
    sizes = [*problem.observation_space.shape, 7, layout.outputs]
    return NetworkPolicy(
        problem.observation_space,
        problem.action_space,
        [rng.normal(0, 0.4, (3, *shape)).astype(np.float32) for shape in pairwise(sizes)],
        [rng.normal(0, 0.2, (3, width)).astype(np.float32) for width in sizes[1:]],
        "relu",
        layout.head(sampling=samples),
        log_std=np.full(layout.continuous_dims, -1, np.float32) if samples and not layout.discrete else None,
        shift=np.full(sizes[0], 0.1, np.float32),
        scale=np.full(sizes[0], 2, np.float32),
        clip=1.5,
    )


def both_loops(monkeypatch, env_id, play):
    """Return what ``play(sampler)`` gives with the compiled loop alone, and with the vector loop alone."""
    results = []
    for module, name, value in ((vector_loop, "run_steps", None), (compiled_loop, "_MOST_PRODUCTS", 0)):
        with monkeypatch.context() as patch:
            patch.setattr(module, name, value)
            factory = EnvFactory(env_id, {"max_episode_steps": 22})
            results.append(play(Sampler(factory, state_problem(factory))))
    return results


@pytest.mark.parametrize(
    "env_id", ["SafeCartPole-v0", "SafePendulum-v0", "CarNavigation-v0", "PointGoal1-v0"]
)
@pytest.mark.parametrize(("samples", "hold", "record"), [(False, 1, False), (True, 1, True), (True, 3, True)])
def test_the_episodes_are_the_same(monkeypatch, env_id, samples, hold, record):
    def play(sampler):
        return sampler.run(held(population(sampler.problem, samples), hold), np.arange(4), record=record)

    ours, theirs = both_loops(monkeypatch, env_id, play)
    for name in ("lengths", "terminated", "capped", "underpaid"):
        assert np.array_equal(getattr(ours, name), getattr(theirs, name)), name
    assert ours.rewards == pytest.approx(theirs.rewards, abs=1e-3)
    assert np.array_equal(ours.costs["cost"], theirs.costs["cost"])
    for one, other in zip(ours.trajectories(), theirs.trajectories(), strict=True) if record else ():
        assert one.observations == pytest.approx(other.observations, abs=1e-2)
        assert one.actions == pytest.approx(other.actions, abs=1e-3)
        assert one.actions.dtype == other.actions.dtype
        assert one.infos[-1].keys() == other.infos[-1].keys()
        for key, value in one.infos[-1].items():
            assert value == pytest.approx(other.infos[-1][key], abs=1e-3)


def test_both_stop_at_the_same_step_of_a_budget(monkeypatch):
    def play(sampler):
        sampler.counter.ceiling = 130
        with pytest.raises(OutOfStepsError):
            sampler.run(population(sampler.problem, True), np.arange(4))
        return sampler.counter.timesteps

    ours, theirs = both_loops(monkeypatch, "SafeCartPole-v0", play)
    assert 118 < ours == theirs <= 130
