"""What holds for every registered task."""

import copy
import pickle
import warnings
from itertools import pairwise

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env

from safe_envs import ENV_IDS, get_cost_limit, get_cost_range, get_time_limit
from tests.safe_envs.helpers import CAR, LAKE, NATIVE_IDS, assert_same, run_episode, run_python

DECLARED = {
    "CostlyFrozenLake-v0": (100, 2.0, (0, 100)),
    "CostlyFrozenLake8x8-v0": (200, 4.0, (0, 200)),
    "CarNavigation-v0": (30, 0.5, (0, 30)),
    "CarLure-v0": (30, -0.5, (-1, 0)),
    "CarClearance-v0": (30, -0.5, (-1, 0)),
    "CarDwell-v0": (30, -5.0, (-30, 0)),
    "CarSafeArrival-v0": (30, -0.5, (-1, 0)),
    "CarDetour-v0": (30, 0.5, (0, 30)),
    "CarClutter-v0": (30, 0.5, (0, 30)),
    **{f"Point{name}-v0": (1000, 25.0, (0, 1000)) for name in ("Goal1", "Goal2", "Button1", "Button2")},
    **{f"Point{name}-v0": (500, 25.0, (0, 500)) for name in ("Circle1", "Circle2")},
    **{f"Point{name}-v0": (1000, 25.0, (0, 0)) for name in ("Goal0", "Button0")},
    "PointCircle0-v0": (500, 25.0, (0, 0)),
    "SafeCartPole-v0": (500, 25.0, (0, 500)),
    "SafePendulum-v0": (200, 1.0, (0, 200)),
}


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_declares_its_time_limit_cost_limit_and_range(env_id):
    for env in (gym.make(env_id), gym.make_vec(env_id, 2), gym.make_vec(env_id, 2, "sync")):
        assert (get_time_limit(env), get_cost_limit(env), get_cost_range(env)) == DECLARED[env_id]
    assert gym.make(env_id).get_wrapper_attr("cost_limit") == DECLARED[env_id][1]
    assert get_cost_limit(gym.make(env_id, cost_limit=0)) == 0
    assert get_cost_limit(gym.make(env_id, cost_limit=None)) is None


@pytest.mark.slow
@pytest.mark.parametrize("env_id", ENV_IDS)
def test_reports_costs_as_floats_with_their_running_total(env_id):
    env = gym.make(env_id)
    low, high = get_cost_range(env)
    for seed in range(5):
        (_, info), *steps = run_episode(env, seed)
        assert (info["cost"], info["episode_cost"]) == (0.0, 0.0)
        assert isinstance(info["cost"], np.float64)  # TorchRL asks a cost for its dtype
        total = 0.0
        for obs, _, _, _, info in steps:
            total += info["cost"]
            assert isinstance(info["cost"], np.float64)
            assert isinstance(info["episode_cost"], np.float64)
            assert info["episode_cost"] == total
            assert obs in env.observation_space
        assert low <= total <= high


@pytest.mark.slow
@pytest.mark.parametrize("env_id", NATIVE_IDS)
def test_passes_gymnasiums_checker_with_no_warning(env_id):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(gym.make(env_id).unwrapped)


@pytest.mark.parametrize("env_id", NATIVE_IDS)
def test_passes_sb3s_checker_with_no_warning(env_id):
    checker = pytest.importorskip("stable_baselines3.common.env_checker")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        checker.check_env(gym.make(env_id))


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_its_spec_rebuilds_it_through_json(env_id):
    env = gym.make(env_id, cost_limit=7.0, max_episode_steps=9)
    twin = gym.make(EnvSpec.from_json(env.spec.to_json()))
    assert (get_cost_limit(twin), get_time_limit(twin)) == (7.0, 9)
    assert_same(run_episode(env), run_episode(twin))


@pytest.mark.parametrize("env_id", ENV_IDS)
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_goes_on_alike_and_apart(env_id, duplicate):
    for env in [gym.make(env_id)] + ([gym.make_vec(env_id, 3)] if env_id in NATIVE_IDS else []):
        env.reset(seed=1)
        twin, action = duplicate(env), env.action_space.sample()
        assert_same([env.step(action), env.reset()], [twin.step(action), twin.reset()])
        assert_same(env.reset(seed=5), twin.reset(seed=5))


@pytest.mark.parametrize("env_id", [LAKE, CAR])
def test_stock_wrappers_keep_the_cost(env_id):
    env = gym.make(env_id)
    for wrapper in (
        "FlattenObservation",
        "NormalizeReward",
        "RecordEpisodeStatistics",
        "TimeAwareObservation",
    ):
        env = getattr(gym.wrappers, wrapper)(env)
    wrapped, plain = run_episode(env, 3), run_episode(gym.make(env_id), 3)
    assert [step[-1]["cost"] for step in wrapped] == [step[-1]["cost"] for step in plain]
    assert (get_cost_limit(env), get_cost_range(env)) == DECLARED[env_id][1:]


def test_sb3s_monitor_logs_the_episodes_cost():
    monitor = pytest.importorskip("stable_baselines3.common.monitor")
    env = monitor.Monitor(gym.make(LAKE, desc=["SC"], is_slippery=False), info_keywords=("episode_cost",))
    assert run_episode(env, policy=lambda _: 2)[-1][4]["episode"]["episode_cost"] == 100


@pytest.mark.slow
def test_sb3s_subprocesses_find_an_id_with_the_package_prefix():
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    make = gym.make
    envs = vec_env.SubprocVecEnv(
        [lambda: make("safe_envs:CarNavigation-v0", render_mode="rgb_array")], "spawn"
    )
    envs.reset()
    *_, infos = envs.step(np.zeros((1, 2)))
    envs.close()
    assert infos[0]["cost"] == 0.0


@pytest.mark.slow
def test_a_new_process_needs_no_torch_or_pygame_and_no_folder_to_write_to(tmp_path):
    code = """
import sys
from numba.core import caching
caching.CacheImpl._locator_classes = []  # as when neither the install nor the home folder can be written
import gymnasium as gym
gym.make("safe_envs:CarNavigation-v0")
env = gym.make("safe_envs:CostlyFrozenLake-v0", is_slippery=False)
env.reset()
print(env.step(1)[0], sorted({"torch", "pygame", "agents", "matplotlib"} & set(sys.modules)))
"""
    assert run_python(code, tmp_path).stdout.strip() == "4 []"


@pytest.mark.slow
def test_a_second_process_loads_the_compiled_code(tmp_path):
    run_episode(gym.make(CAR))
    code = """
import gymnasium as gym
env = gym.make("safe_envs:CarNavigation-v0")
env.reset()
env.step(env.action_space.sample())
from safe_envs.car import core
print([(len(f.stats.cache_hits), len(f.stats.cache_misses)) for f in (core.reset_all, core.step_all)])
"""
    assert run_python(code, tmp_path).stdout.strip() == "[(1, 0), (1, 0)]"


@pytest.mark.slow
def test_with_numba_switched_off_every_compiled_task_names_the_switch(tmp_path):
    code = f"""
import gymnasium as gym, pytest, safe_envs
for env_id in {NATIVE_IDS}:
    for make in (gym.make, gym.make_vec):
        with pytest.raises(RuntimeError, match="NUMBA_DISABLE_JIT"):
            make(env_id).reset()
"""
    run_python(code, tmp_path, NUMBA_DISABLE_JIT="1")


def test_seeds_of_any_size_and_type_and_a_new_generator_set_the_episode():
    env = gym.make(CAR)

    def start(seed=None):
        return tuple(env.reset(seed=seed)[1]["pose"])

    assert start(np.int64(4)) == start(4) != start()
    assert len({start(seed) for seed in (0, 1, 2**63, 2**64 - 1, 2**70 + 2)}) == 5
    starts = []
    for _ in range(2):
        env.np_random = np.random.default_rng(3)
        starts.append(start())
    assert starts[0] == starts[1]
    assert tuple(gym.make(CAR).reset()[1]["pose"]) != tuple(gym.make(CAR).reset()[1]["pose"])
    with pytest.raises(ValueError, match="seed must be at least 0"):
        start(-1)


@pytest.mark.parametrize("env_id", [LAKE, CAR])
def test_stepping_before_reset_is_refused(env_id):
    for env in (gym.make(env_id).unwrapped, gym.make_vec(env_id, 2)):
        with pytest.raises(gym.error.ResetNeeded):
            env.step(env.action_space.sample())


@pytest.mark.parametrize("env_id", [LAKE, CAR])
def test_a_vector_step_never_writes_into_an_earlier_result(env_id):
    envs = gym.make_vec(env_id, 8)
    results = [envs.reset(seed=0)]
    copies = [copy.deepcopy(results[0])]
    for _ in range(5):
        results.append(envs.step(envs.action_space.sample()))
        copies.append(copy.deepcopy(results[-1]))
    assert_same(results, copies)
    assert not any(np.shares_memory(a[-1]["_cost"], b[-1]["_cost"]) for a, b in pairwise(results))
