"""The collector keeps its place: between segments, through a saved state, and across workers."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TimeLimit
from gymnasium.wrappers.vector import RecordEpisodeStatistics

from agents.policies.network import NetworkPolicy
from agents.rollouts.collector import Collector
from agents.rollouts.problem import state_problem
from agents.rollouts.sampler import OutOfStepsError, Sampler
from agents.simulators.actions import action_layout
from agents.simulators.envs import EnvFactory
from agents.simulators.parallel import Pool
from safe_envs import CMDPWrapper
from tests.toys import Walk


def pole():
    return CMDPWrapper(gym.make("CartPole-v1", max_episode_steps=25), lambda t: abs(t.next_obs[0]), 1)


def walk():
    return TimeLimit(Walk(), 20)


def wrapped_vector(make):
    return RecordEpisodeStatistics(SyncVectorEnv([make] * 4))


def collecting(env, workers=1, cost_gamma=1):
    factory = EnvFactory(env)
    problem = state_problem(factory, cost_gamma=cost_gamma)
    layout, rng = action_layout(problem.action_space), np.random.default_rng(0)
    weight = np.zeros((gym.spaces.flatdim(problem.observation_space), layout.outputs), np.float32)
    spaces, log_std = (
        (problem.observation_space, problem.action_space),
        np.zeros(2) if layout.continuous_dims else None,
    )
    policy = NetworkPolicy(*spaces, [weight], [weight[0]], "relu", layout.head(sampling=True), log_std)
    sampler = Sampler(factory, problem, pool=Pool(workers))
    return Collector(sampler, rng), policy, sampler, rng


@pytest.mark.parametrize("env", [walk, lambda: wrapped_vector(walk)])
def test_segments_add_up_to_the_episodes_of_a_known_task(env):
    collector, policy, sampler, _ = collecting(env, cost_gamma=0.5)
    segments = [collector.collect(policy, 4, 5) for _ in range(20)]
    lengths, episodes = (
        np.concatenate([getattr(s, name) for s in segments]) for name in ("lengths", "episodes")
    )
    assert set(lengths) == {1, 9}
    assert episodes == pytest.approx(np.column_stack([lengths, 1 - 0.5**lengths]))
    for segment in segments:
        assert (segment.observations[:-1] == 3 + segment.time[:-1])[segment.active].all()
        assert (segment.rewards == segment.active).all()
    steps = sum(segment.active.sum() for segment in segments)
    assert (sampler.counter.timesteps, sampler.counter.cost, sampler.counter.episodes) == (
        steps,
        steps / 2,
        len(lengths),
    )


def test_long_episodes_are_staggered_and_only_whole_ones_count():
    collector, policy, _, _ = collecting("CarNavigation-v0")
    first, second, third = (collector.collect(policy, 6, 20) for _ in range(3))
    assert sorted(third.time[-1]) == [0, 5, 10, 15, 20, 25]
    assert (first.cut.sum() + second.cut.sum(), third.cut.sum()) == (5, 0)
    assert (len(first.lengths), {*second.lengths, *third.lengths}) == (0, {30})


@pytest.mark.parametrize(
    "env", ["CarNavigation-v0", "CostlyFrozenLake-v0", pole, lambda: wrapped_vector(pole)]
)
@pytest.mark.parametrize("segments_before", [1, 6])
def test_a_restored_collector_goes_on_exactly(env, segments_before):
    collector, policy, _, rng = collecting(env)
    for _ in range(segments_before):
        collector.collect(policy, 4, 7)
    twin, _, twins_sampler, twins_rng = collecting(env)
    twin.restore(collector.state())
    twins_rng.bit_generator.state = rng.bit_generator.state
    ours, theirs = collector.collect(policy, 4, 40), twin.collect(policy, 4, 40)
    assert (ours.observations[:-1] == theirs.observations[:-1])[ours.active].all()
    assert ours.episodes.tolist() == theirs.episodes.tolist()
    assert twins_sampler.counter.timesteps == ours.active.sum()


def test_an_environment_that_cannot_be_replayed_starts_anew():
    class Unseeded(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            return self.env.reset()

    (collector, policy, _, _), (twin, *_) = (collecting(lambda: Unseeded(pole())) for _ in range(2))
    assert collector.collect(policy, 2, 3).time[-1].all()
    twin.restore(collector.state())
    assert not twin.collect(policy, 2, 3).time[0].any()


def test_other_episodes_on_its_sub_environments_make_it_start_anew():
    collector, policy, sampler, _ = collecting(pole)
    collector.collect(policy, 2, 3)
    sampler.run(policy, np.arange(2))
    assert not collector.collect(policy, 2, 3).time[0].any()


def test_a_segment_past_the_budget_is_not_begun():
    collector, policy, sampler, _ = collecting(pole)
    sampler.counter.ceiling = 11
    with pytest.raises(OutOfStepsError):
        collector.collect(policy, 4, 3)
    assert sampler.counter.timesteps == 0


@pytest.mark.slow
def test_workers_change_nothing():
    played = []
    for workers in (1, 2):
        collector, policy, sampler, _ = collecting(pole, workers)
        played.append([collector.collect(policy, 5, 20).observations.tolist() for _ in range(2)])
        sampler.release()
    assert played[0] == played[1]
