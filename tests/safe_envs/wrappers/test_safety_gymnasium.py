import gymnasium as gym
import pytest

from safe_envs import get_cost_limit, get_cost_range
from safe_envs.wrappers import FromSafetyGymnasium, ToSafetyGymnasium
from tests.safe_envs.helpers import LAKE, Counter, assert_same, run_episode


class SixValues(Counter):
    def step(self, action):
        obs, reward, terminated, truncated, _ = super().step(action)
        return obs, reward, 2, terminated, truncated, {}


def test_the_cost_becomes_the_third_of_six_values():
    env = ToSafetyGymnasium(gym.make(LAKE, desc="SCG", is_slippery=False))
    env.reset()
    assert [env.step(2)[:5] for _ in range(2)] == [(1, 0, 1, False, False), (2, 1, 0, True, False)]


def test_the_third_of_six_values_becomes_the_cost():
    env = FromSafetyGymnasium(SixValues(), cost_limit=25, cost_range=(0, 6))
    for _ in range(2):
        infos = [step[-1] for step in run_episode(env)]
        assert_same(
            infos, [{"cost": min(total, 2.0), "episode_cost": total} for total in (0.0, 2.0, 4.0, 6.0)]
        )
    assert (get_cost_limit(env), get_cost_range(env)) == (25, (0, 6))


def test_there_and_back_changes_nothing():
    env = FromSafetyGymnasium(ToSafetyGymnasium(gym.make(LAKE, hole_cost=1)))
    assert_same(run_episode(env), run_episode(gym.make(LAKE, hole_cost=1)))
    assert (get_cost_limit(env), get_cost_range(env)) == (2, (0, 100))


@pytest.mark.parametrize("converter", [FromSafetyGymnasium, ToSafetyGymnasium])
def test_an_environment_without_a_cost_is_pointed_to_the_cmdp_wrapper(converter):
    with pytest.raises(ValueError, match="CMDPWrapper"):
        run_episode(converter(Counter()))
