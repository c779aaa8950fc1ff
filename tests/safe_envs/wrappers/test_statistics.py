import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from safe_envs import CMDPWrapper
from safe_envs.wrappers import EpisodeCostStatistics, VectorEpisodeCostStatistics
from tests.safe_envs.helpers import LAKE, Counter, run_episode


def counter(length):
    return CMDPWrapper(Counter(length), {"a": lambda t: 1, "b": lambda t: 10}, {"a": 2})


def test_the_last_step_has_the_summary_beside_gymnasiums():
    env = EpisodeCostStatistics(counter(3), buffer_length=2)
    recorded = gym.wrappers.RecordEpisodeStatistics(env)
    recorded.reset()
    recorded.step(0)  # an episode that is given up counts only toward the total
    for _ in range(3):
        *earlier, last = (step[-1] for step in run_episode(recorded))
    assert not any("safety" in info for info in earlier)
    assert last["safety"] == {"cost": 33, "cost_a": 3, "cost_b": 30, "over_limit": True}
    assert last["episode"]["r"] == 3
    assert (list(env.cost_queue), list(env.named_cost_queues["b"])) == ([33, 33], [30, 30])
    assert (env.episode_count, env.over_limit_count, env.total_cost) == (3, 3, 110)


def test_the_vector_form_marks_the_sub_environments_that_finished():
    envs = VectorEpisodeCostStatistics(SyncVectorEnv([lambda: counter(2), lambda: counter(3)]))
    envs.reset()
    first, second, third = (envs.step(np.zeros(2, int))[4] for _ in range(3))
    assert "safety" not in first
    assert (second["_safety"].tolist(), second["safety"]["cost_b"].tolist()) == ([True, False], [20, 0])
    assert not second["safety"]["over_limit"].any()  # at the limit is within it
    assert third["safety"]["over_limit"].tolist() == [False, True]
    assert (list(envs.cost_queue), envs.over_limit_count, envs.total_cost) == ([22, 33], 1, 55)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_autoreset_mode_gives_the_single_environments_totals(mode):
    kwargs = {"hole_cost": 0.25, "max_episode_steps": 9}
    expected = []
    for seed in range(4):
        env = EpisodeCostStatistics(gym.make(LAKE, **kwargs))
        env.reset(seed=seed)
        while env.episode_count < 6:
            if any(env.step(1)[2:4]):
                env.reset()
        expected.append(list(env.cost_queue))

    envs = VectorEpisodeCostStatistics(gym.make_vec(LAKE, 4, autoreset_mode=mode, **kwargs))
    envs.reset(seed=0)
    totals = [[] for _ in range(4)]
    while min(map(len, totals)) < 6:
        info = envs.step(np.ones(4, int))[4]
        for each in np.flatnonzero(info.get("_safety", [])):
            totals[each].append(info["safety"]["cost"][each])
        if mode is AutoresetMode.DISABLED and "safety" in info:
            envs.reset(options={"reset_mask": info["_safety"]})
    assert [each[:6] for each in totals] == expected
    assert len(np.unique(expected)) > 3


def test_an_environment_without_a_cost_is_pointed_to_the_cmdp_wrapper():
    for env in (EpisodeCostStatistics(Counter()), VectorEpisodeCostStatistics(SyncVectorEnv([Counter]))):
        env.reset()
        with pytest.raises(ValueError, match="CMDPWrapper"):
            env.step(env.action_space.sample())
