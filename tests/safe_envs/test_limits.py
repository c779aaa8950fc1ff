import gymnasium as gym
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import MaxAndSkipObservation, TimeLimit

from safe_envs import (
    CMDPWrapper,
    get_autoreset_mode,
    get_cost_dropper,
    get_cost_limit,
    get_cost_range,
    get_time_limit,
)
from tests.safe_envs.helpers import CAR, LAKE, Counter, run_episode


def declared(env):
    return get_time_limit(env), get_cost_limit(env), get_cost_range(env)


def test_a_foreign_environment_declares_only_its_time_limit():
    assert declared(Counter()) == (None, None, None)
    assert declared(gym.make("Pendulum-v1")) == (200, None, None)
    assert declared(gym.make_vec("CartPole-v1", 2, max_episode_steps=40)) == (40, None, None)


def test_a_users_environment_declares_with_plain_attributes():
    env = Counter()
    env.cost_limit, env.cost_range = 1, [0, 6]
    assert declared(TimeLimit(env, 3)) == (3, 1.0, (0.0, 6.0))


def test_the_tightest_of_nested_time_limits_counts():
    assert declared(TimeLimit(gym.make(CAR), 100)) == (30, 0.5, (0, 30))
    assert declared(TimeLimit(gym.make(CAR), 10)) == (10, 0.5, (0, 10))
    assert declared(gym.make("SafePendulum-v0", max_episode_steps=999)) == (999, 1.0, (0, 999))


def test_without_a_time_limit_only_a_bounded_cost_has_a_range():
    for env_id in (LAKE, CAR, "CarDwell-v0", "SafeCartPole-v0"):
        assert get_cost_range(gym.make(env_id, max_episode_steps=-1)) is None
    assert get_cost_range(gym.make("CarLure-v0", max_episode_steps=-1)) == (-1, 0)
    assert get_cost_range(gym.make(LAKE, desc=["SHG"], hole_cost=3, max_episode_steps=-1)) == (0, 3)


def test_the_lakes_range_is_reached_by_its_worst_episode():
    env = gym.make(LAKE, desc=["SC", "GH"], is_slippery=False, hole_cost=9.5, max_episode_steps=4)
    actions = iter([2, 2, 2, 1])
    assert run_episode(env, policy=lambda _: next(actions))[-1][4]["episode_cost"] == 12.5
    assert get_cost_range(env) == (0, 12.5)


def test_frame_skipping_shortens_the_episode_and_voids_the_range_beneath_it():
    env = MaxAndSkipObservation(gym.make(CAR), skip=4)
    assert len(run_episode(env)) - 1 == 8
    assert declared(env) == (8, 0.5, None)
    assert declared(CMDPWrapper(env, "cost", 2, step_cost_range=(0, 1))) == (8, 2.0, (0, 8))


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_declarations_are_read_through_vector_environments_and_their_wrappers(mode):
    envs = gym.wrappers.vector.RecordEpisodeStatistics(gym.make_vec(CAR, 2, mode, max_episode_steps=12))
    assert declared(envs) == (12, 0.5, (0, 12))
    envs.unwrapped.set_attr("cost_limit", 3)
    assert get_cost_limit(envs) == 3
    envs.close()
    foreign = gym.make_vec("Pendulum-v1", 1, mode)
    assert declared(foreign) == (200, None, None)
    assert foreign.reset(seed=0)[0].shape == (1, 3)  # asking did the workers no harm
    foreign.close()


def test_unlike_sub_environments_get_the_widest_range_but_need_one_limit():
    envs = SyncVectorEnv([lambda: gym.make(CAR, max_episode_steps=50), lambda: gym.make("CarDwell-v0")])
    assert (get_time_limit(envs), get_cost_range(envs)) == (50, (-30, 50))
    with pytest.raises(ValueError, match="different cost limits"):
        get_cost_limit(envs)


def test_an_id_is_not_an_environment():
    with pytest.raises(TypeError, match="Gymnasium environment"):
        get_cost_limit(CAR)


def test_a_frame_skip_drops_the_costs_that_arise_beneath_it():
    def skipping():
        return MaxAndSkipObservation(gym.make(CAR), skip=4)

    droppers = [
        skipping(),
        TimeLimit(skipping(), 3),
        CMDPWrapper(skipping(), {"crash": "cost"}),
        gym.wrappers.vector.RecordEpisodeStatistics(SyncVectorEnv([lambda: gym.make(CAR), skipping])),
    ]
    assert [get_cost_dropper(env) for env in droppers] == ["MaxAndSkipObservation"] * 4
    assert get_cost_dropper(CMDPWrapper(skipping(), lambda t: t.next_obs[0] < 0)) is None
    assert get_cost_dropper(gym.make(CAR)) is get_cost_dropper(gym.make_vec(CAR, 2)) is None


@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_autoreset_mode_is_each_vector_environments_own(mode):
    assert get_autoreset_mode(gym.make_vec(CAR, 2, autoreset_mode=mode)) is mode
    envs = SyncVectorEnv([Counter], autoreset_mode=mode)
    wrapped = gym.vector.VectorWrapper(envs)
    envs.metadata["autoreset_mode"] = AutoresetMode.DISABLED  # as another one would, in Gymnasium 1.1.0
    assert get_autoreset_mode(envs) is get_autoreset_mode(wrapped) is mode
    wrapped.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
    assert get_autoreset_mode(wrapped) is AutoresetMode.SAME_STEP
