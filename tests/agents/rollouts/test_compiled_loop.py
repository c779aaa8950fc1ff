"""The compiled loop acts as the policy does, and steps as the single environment does."""

from functools import partial
from itertools import pairwise

import numpy as np
import pytest

from agents.policies.distributions import Noise
from agents.policies.held import held
from agents.policies.network import NetworkPolicy
from agents.rollouts import compiled_loop, vector_loop
from agents.rollouts.problem import state_problem
from agents.rollouts.sampler import OutOfStepsError, Sampler
from agents.simulators.actions import action_layout
from agents.simulators.envs import EnvFactory
from tests.safe_envs.helpers import run_episode

pytestmark = pytest.mark.slow


def population(problem, samples, activation="relu"):
    rng, layout = np.random.default_rng(0), action_layout(problem.action_space)
    sizes = [*problem.observation_space.shape, 19, 7, layout.outputs]
    return NetworkPolicy(
        problem.observation_space,
        problem.action_space,
        [rng.normal(0, 0.4, (3, *shape)).astype(np.float32) for shape in pairwise(sizes)],
        [rng.normal(0, 0.2, (3, width)).astype(np.float32) for width in sizes[1:]],
        activation,
        layout.head(sampling=samples),
        log_std=np.full(layout.continuous_dims, -1, np.float32) if samples and not layout.discrete else None,
        shift=np.full(sizes[0], 0.1, np.float32),
        scale=np.full(sizes[0], 2, np.float32),
        clip=1.5,
    )


@pytest.mark.parametrize(
    "env_id", ["SafeCartPole-v0", "SafePendulum-v0", "CarNavigation-v0", "PointGoal1-v0"]
)
@pytest.mark.parametrize(
    ("samples", "hold", "activation"), [(False, 1, "tanh"), (True, 1, "relu"), (True, 3, "relu")]
)
def test_it_takes_the_policys_actions_and_gets_the_tasks_answers(
    monkeypatch, env_id, samples, hold, activation
):
    monkeypatch.setattr(vector_loop, "run_steps", None)
    factory = EnvFactory(env_id, {"max_episode_steps": 22})
    sampler = Sampler(factory, state_problem(factory))
    policy = held(population(sampler.problem, samples, activation), hold)
    batch, unrecorded = (sampler.run(policy, np.arange(5), record=record) for record in (True, False))
    assert np.array_equal(batch.rewards, unrecorded.rewards)

    noise = Noise(np.random.default_rng([0, 5]), 5, np.tile(np.arange(5), 3))
    policy.start_batch()
    for observations, raw_actions, active in zip(
        batch.observations, batch.raw_actions, batch.active, strict=False
    ):
        assert policy.sample(observations, noise)[active] == pytest.approx(raw_actions[active], abs=1e-5)

    for row, episode in enumerate(batch.trajectories()):
        first, *steps = run_episode(factory.env, row % 5, partial(next, iter(episode.actions)))
        observations, rewards, terminated, _, infos = zip(*steps, strict=True)
        assert episode.observations == pytest.approx(np.array([first[0], *observations]), abs=1e-5)
        assert (episode.rewards, episode.terminated) == (pytest.approx(rewards, abs=1e-5), terminated[-1])
        assert episode.costs.tolist() == [info["cost"] for info in infos]
        assert episode.infos[-1].keys() == infos[-1].keys()
        assert all(value == pytest.approx(infos[-1][key]) for key, value in episode.infos[-1].items())


@pytest.mark.parametrize(
    ("env_id", "options"),
    [
        ("SafeCartPole-v0", {}),
        ("SafePendulum-v0", {}),
        ("CarNavigation-v0", {}),
        ("CarClutter-v0", {}),
        ("PointGoal2-v0", {"max_episode_steps": 300}),
        ("PointCircle1-v0", {"max_episode_steps": 300}),
    ],
)
@pytest.mark.parametrize("hold", [1, 3])
def test_threads_change_nothing(monkeypatch, env_id, options, hold):
    monkeypatch.setattr(compiled_loop, "_STEPS_FOR_A_THREAD", 1)
    factory = EnvFactory(env_id, options)
    sampler = Sampler(factory, state_problem(factory))
    policy = held(population(sampler.problem, True), hold)
    results = []
    for threads in (1, 2, 8):
        monkeypatch.setattr(compiled_loop, "allowed_threads", lambda threads=threads: threads)
        batch, unrecorded = (sampler.run(policy, np.arange(11), record=record) for record in (True, False))
        steps = [each[batch.active] for each in (batch.observations[1:], batch.actions)]
        results.append(
            [batch.lengths, batch.terminated, batch.rewards, batch.costs, unrecorded.rewards, *steps]
        )
    for result in results[1:]:
        np.testing.assert_equal(result, results[0])


def test_it_stops_at_the_step_of_a_budget_at_which_the_vector_loop_does(monkeypatch):
    monkeypatch.setattr(compiled_loop, "_STEPS_FOR_A_THREAD", 1)
    monkeypatch.setattr(compiled_loop, "allowed_threads", lambda: 3)
    taken = []
    for is_compiled in (compiled_loop.is_compiled, lambda *_: False):
        monkeypatch.setattr(vector_loop, "is_compiled", is_compiled)
        factory = EnvFactory("SafeCartPole-v0")
        sampler = Sampler(factory, state_problem(factory))
        sampler.counter.ceiling = 130
        with pytest.raises(OutOfStepsError):
            sampler.run(population(sampler.problem, True), np.arange(4))
        taken.append(sampler.counter.timesteps)
    assert 118 < taken[0] == taken[1] <= 130
