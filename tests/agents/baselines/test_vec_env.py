import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

from agents.baselines import VecEnvAdapter

CAR, LAKE = "safe_envs:CarNavigation-v0", "safe_envs:CostlyFrozenLake-v0"


def assert_same_as_sb3s_own(adapter, make, steps):
    reference = DummyVecEnv([make] * adapter.num_envs)
    adapter.seed(5), reference.seed(5), adapter.action_space.seed(0)
    np.testing.assert_equal(adapter.reset(), dict(x) if isinstance(x := reference.reset(), dict) else x)
    endings = set()
    for _ in range(steps):
        actions = np.array([adapter.action_space.sample() for _ in range(adapter.num_envs)])
        ours, theirs = adapter.step(actions), reference.step(actions)
        np.testing.assert_equal(ours, theirs)
        np.testing.assert_equal(adapter.reset_infos, reference.reset_infos)
        endings |= {info["TimeLimit.truncated"] for info in ours[3] if "terminal_observation" in info}
    return endings


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("form", ["native", "sync"])
@pytest.mark.parametrize(("env_id", "endings"), [(CAR, {True}), (LAKE, {True, False})])
def test_every_autoreset_mode_gives_what_sb3s_own_vec_env_gives(env_id, endings, form, mode):
    def make():
        return gym.make(env_id, max_episode_steps=7)

    if form == "native":
        env = gym.make_vec(env_id, 3, max_episode_steps=7, autoreset_mode=mode)
    else:
        env = SyncVectorEnv([make] * 3, autoreset_mode=mode, copy=False)
    assert assert_same_as_sb3s_own(VecEnvAdapter(env), make, 50) == endings


@pytest.mark.parametrize("mode", AutoresetMode)
def test_dict_observations(mode):
    def make():
        return gym.wrappers.TimeAwareObservation(gym.make("CartPole-v1"), flatten=False)

    assert assert_same_as_sb3s_own(VecEnvAdapter(SyncVectorEnv([make] * 2, autoreset_mode=mode)), make, 50)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_wrappers_statistics_survive_the_reset_of_another_sub_environment(mode):
    inner = SyncVectorEnv([lambda: gym.make("CartPole-v1")] * 8, autoreset_mode=mode)
    recorder = gym.wrappers.vector.RecordEpisodeStatistics(inner, buffer_length=1000)
    env = VecEnvAdapter(recorder)
    env.seed(0), env.reset()
    rng, running, returns = np.random.default_rng(0), np.zeros(8), []
    for _ in range(150):
        _, rewards, dones, _ = env.step(rng.integers(2, size=8))
        running += rewards
        returns += running[dones].tolist()
        running[dones] = 0
    assert len(returns) > 30
    assert list(recorder.return_queue) == list(recorder.length_queue) == returns


def test_a_wrappers_running_returns_survive_it_too():
    def scaled(mode):
        inner = SyncVectorEnv([lambda: gym.make("CartPole-v1")] * 4, autoreset_mode=mode)
        env = VecEnvAdapter(gym.wrappers.vector.NormalizeReward(inner))
        env.seed(0), env.reset()
        return [env.step(actions)[1] for actions in np.random.default_rng(0).integers(2, size=(80, 4))]

    np.testing.assert_allclose(scaled(AutoresetMode.DISABLED), scaled(AutoresetMode.SAME_STEP))


def test_without_bootstrap_a_time_limit_is_an_end():
    env = VecEnvAdapter(gym.make_vec(CAR, 2, max_episode_steps=1), bootstrap=False)
    env.reset()
    _, _, dones, infos = env.step(np.zeros((2, 2), np.float32))
    assert dones.all()
    assert [info["TimeLimit.truncated"] for info in infos] == [False, False]


def test_an_environment_that_ignores_the_mask_keeps_its_other_episodes():
    with pytest.warns(UserWarning, match="idle step"):
        env = VecMonitor(VecEnvAdapter(gym.make_vec("CartPole-v1", 2)))
    env.seed(0), env.reset()
    episodes = [[], []]
    for step in range(60):  # lane 0 falls quickly, and lane 1 lasts longer
        for lane, info in enumerate(env.step(np.array([0, step % 2]))[3]):
            episodes[lane] += [info["episode"]] if "episode" in info else []
    assert episodes[1][0]["r"] > 1.5 * episodes[0][0]["r"]
    assert [episode["l"] - episode["r"] for episode in episodes[0][:3]] == [0, 1, 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "env_id", "settings"),
    [
        (sb3.PPO, CAR, {"n_steps": 32, "n_epochs": 1}),
        (sb3.A2C, LAKE, {}),
        (sb3.DQN, LAKE, {"buffer_size": 400}),
        (sb3.SAC, CAR, {"buffer_size": 400, "batch_size": 8, "policy_kwargs": {"net_arch": [8]}}),
    ],
)
def test_sb3_trains_and_logs_the_episode_cost(algorithm, env_id, settings):
    env = VecMonitor(VecEnvAdapter(gym.make_vec(env_id, 4)), info_keywords=("episode_cost",))
    model = algorithm("MlpPolicy", env, seed=0, **settings).learn(256)
    assert model._n_updates > 0
    assert sum(episode["episode_cost"] for episode in model.ep_info_buffer) > 0


def test_attributes_and_options():
    env = VecEnvAdapter(gym.make_vec("Pendulum-v1", 3))
    env.set_attr("g", 3.0)
    assert env.get_attr("g", [0, 2]) == [3.0, 3.0]
    assert env.env_method("get_wrapper_attr", "g") == [3.0] * 3
    assert not env.has_attr("missing")
    with pytest.raises(ValueError, match="Leave out indices"):
        env.set_attr("g", 1.0, indices=0)
    env.set_options({"x_init": 0.0, "y_init": 0.0})
    assert data_equivalence(env.reset(), np.array([[1, 0, 0]] * 3, np.float32))
    env.set_options([{"x_init": 0.0}, {}, {}])
    with pytest.raises(ValueError, match="same reset options"):
        env.reset()


def test_it_renders_a_tile_for_each_sub_environment():
    env = VecEnvAdapter(gym.make_vec(LAKE, 4, render_mode="rgb_array"))
    env.reset()
    height, width, _ = env.get_images()[0].shape
    assert env.render().shape == (2 * height, 2 * width, 3)


def test_bad_arguments():
    for env in (CAR, gym.make(CAR)):
        with pytest.raises(TypeError, match="make_vec"):
            VecEnvAdapter(env)
    with pytest.raises(TypeError, match="bootstrap"):
        VecEnvAdapter(gym.make_vec(CAR, 2), bootstrap="no")
