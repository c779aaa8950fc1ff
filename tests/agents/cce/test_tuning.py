from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents import CCE, Chance, ControllerKeptWarning, CVaR, Mean, load
from agents.cce.controller_parameters import ControllerParameters
from agents.policies.controllers import Controller, ControllerError
from safe_envs import CMDPWrapper
from tests.toys import Dials, untimed

BOUNDS = {"left": (0, 10), "right": (0, 10)}
RISK = {"risk": Chance(2, 0.1)}


def lucky_dials():
    """The cost is the left dial times a uniform number."""
    return CMDPWrapper(Dials(), cost=lambda t: t.action[0] * t.info["luck"], cost_range=(0, 10))


def setting(observation, left=1.0, right=5.0):
    return np.array([left, right], dtype=np.float32)


def tuner(controller=setting, parameters=BOUNDS, constraints=RISK, **arguments):
    return CCE(
        lucky_dials, controller=controller, parameters=parameters, constraints=constraints, **arguments
    )


@pytest.mark.slow
@pytest.mark.parametrize("start", [1.0, 5.0], ids=["safe start", "unsafe start"])
@pytest.mark.parametrize(
    ("constraint", "optimum"), [(Chance(2, 0.1), 2 / 0.9), (Mean(2), 4), (CVaR(0.2, 2), 2 / 0.9)], ids=str
)
def test_it_comes_close_to_the_optimum_under_each_kind_of_limit(constraint, optimum, start, seed):
    agent = tuner(partial(setting, left=start), constraints={"risk": constraint}, validation=0.2, seed=seed)
    tuned = agent.learn(total_episodes=3000).parameters
    assert 0.5 * optimum < tuned["left"] <= optimum
    assert tuned["right"] > 9


@pytest.mark.slow
def test_the_printed_numbers_are_the_certified_policy(seed):
    agent = tuner(seed=seed).learn(total_episodes=1500, certify=0.95)
    assert agent.certificate.certified
    assert agent.improvement.mean == pytest.approx(sum(agent.parameters.values()) - 6, abs=1e-4)
    assert all(type(x) is float and x == round(x, 2) for x in agent.parameters.values())
    assert agent.predict([1.0])[0].tolist() == setting(None, **agent.parameters).tolist()


def test_the_path_runs_from_clearly_safe_to_about_the_limit(seed):
    """The chance is 1 - 2 / left, so the limit is at 2.22."""
    path = sorted(point.parameters["left"] for point in tuner(seed=seed).learn(total_episodes=1500).frontier)
    assert len(path) >= 5
    assert path[0] < 2 < 2.05 < path[-1] < 2.6


class Count(gym.Env):
    """Three steps, each of which pays for saying its number."""

    observation_space = gym.spaces.Text(4)
    action_space = gym.spaces.Box(-99, 99, ())

    def reset(self, *, seed=None, options=None):
        self.numbers = [7, 11, 14]
        return "go", {}

    def step(self, action):
        return "go", -abs(float(action) - self.numbers.pop(0)), not self.numbers, False, {}


class Counter:
    def __init__(self, first=3, strides=(2.0, 2.0)):
        assert type(first) is int
        self.numbers = iter(np.cumsum([first, *strides]))

    def __call__(self, observation):
        return next(self.numbers)


@pytest.mark.slow
def test_a_class_with_memory_is_tuned_in_an_integer_and_an_array(seed):
    agent = CCE(
        Count, controller=Counter, parameters={"first": range(1, 12, 2), "strides": (0, 8)}, seed=seed
    )
    tuned = agent.learn(total_episodes=1500).parameters
    assert tuned["first"] == 7
    assert tuned["strides"] == pytest.approx([4, 3], abs=0.3)
    path = [agent.history[-1][f"parameter_{name}"] for name in ("first", "strides[0]", "strides[1]")]
    assert path == [7, *tuned["strides"]]


def test_a_controller_that_cannot_be_beaten_keeps_its_own_numbers():
    best = partial(Counter, first=7, strides=(4.0, 3.0))
    agent = CCE(Count, controller=best, parameters={"strides": (0, 8)}, seed=0)
    with pytest.warns(ControllerKeptWarning):
        assert agent.learn(total_episodes=100).parameters == {"strides": (4.0, 3.0)}


@given(st.lists(st.floats(-50, 50), min_size=7, max_size=7))
def test_any_vector_gives_values_within_their_bounds_and_maps_back_to_them(vector):
    def law(observation, gain=0.1, grid=np.ones((2, 2)), order=4, offset=1e9):  # noqa: B008
        return 0

    bounds = {
        "gain": (1e-4, 1e3),
        "grid": (0, [[1, 2], [3, 4]]),
        "order": range(10, 0, -3),
        "offset": (1e9 - 1e-3, 1e9 + 1e-3),
    }
    space = ControllerParameters(Controller(law), gym.spaces.Discrete(1), bounds)
    policy = space.policy(np.array(vector))
    values = policy.parameters[0]
    assert values["order"] in bounds["order"]
    for name in ("gain", "grid", "offset"):
        assert np.all((bounds[name][0] <= values[name]) & (values[name] <= np.array(bounds[name][1])))
    np.testing.assert_equal(space.policy(space.vector(policy)).parameters[0], values)
    assert space.policy(np.zeros(7)).parameters[0]["gain"] == 0.3162  # the geometric middle


class Brittle(Dials):
    """Returns NaN where the left dial is over 6."""

    def __init__(self, where):
        super().__init__()
        self.where = where

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        parts = {"observation": observation, "reward": reward, "cost": 0.0}
        if action[0] > 6:
            parts[self.where] = parts[self.where] * np.nan
        return parts["observation"], parts["reward"], terminated, truncated, info | {"cost": parts["cost"]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("where", "update"), [("observation", None), ("reward", None), ("cost", None), ("reward", "elites")]
)
def test_a_sample_that_makes_the_simulator_diverge_loses_and_is_named(where, update, seed):
    def total(t):
        assert t.actions[0, 0] <= 6
        return t.rewards.sum()

    arguments = {"controller": partial(setting, left=3.0), "parameters": BOUNDS, "objective": total}
    agent = CCE(partial(Brittle, where), cost_limit=1, update=update, seed=seed, **arguments)
    with pytest.warns(UserWarning, match=r"NaN or an infinity with left=([6-9]|10)\.\d+, right=") as caught:
        agent.learn(total_episodes=600)
    assert len(caught) == 1
    assert 3.5 < agent.parameters["left"] <= 6
    assert agent.num_timesteps >= agent.num_episodes  # The step that diverged is paid for.


@pytest.mark.slow
@pytest.mark.parametrize(
    "cost", [lambda left: left > 2, lambda left: max(left - 2, 0)], ids=["flat", "graded"]
)
def test_it_finds_the_way_back_from_a_start_where_every_episode_is_bad(cost, seed):
    env = CMDPWrapper(Dials(), cost=lambda t: cost(t.action[0]))
    start = partial(setting, left=9.0)
    agent = CCE(env, controller=start, parameters=BOUNDS, constraints={"any": Chance(0, 0.1)}, seed=seed)
    assert 1.2 < agent.learn(total_episodes=800).parameters["left"] <= 2


def test_the_losses_of_unstable_gains_do_not_drown_the_rest(seed):
    def objective(t):
        left, right = t.actions[0].astype(float)
        return -((right - 7) ** 2) - (left - 1) ** 2 - np.exp(20 * (left - 4))

    agent = CCE(
        Dials, controller=partial(setting, left=3.5), parameters=BOUNDS, objective=objective, seed=seed
    )
    assert agent.learn(total_episodes=600).parameters == pytest.approx({"left": 1, "right": 7}, abs=0.7)


@pytest.mark.slow
def test_it_tunes_a_thousand_parameters(seed):
    wanted = np.random.default_rng(0).uniform(-0.8, 0.8, 1000)

    def law(observation, weights=np.zeros(1000)):  # noqa: B008
        return np.float32([5 - 5 * np.mean((weights - wanted) ** 2), 0])

    agent = CCE(Dials, controller=law, parameters={"weights": (-1, 1)}, population=24, seed=seed)
    agent.learn(total_episodes=400)
    assert np.mean((agent.parameters["weights"] - wanted) ** 2) < 0.97 * np.mean(wanted**2)


def gain_only(observation, gain, mode="fast"):
    return np.ones(2, dtype=np.float32)


@pytest.mark.parametrize(
    ("controller", "parameters", "message"),
    [
        (setting, None, "needs parameters=.*left, right"),
        (setting, ["left"], "needs parameters="),
        (None, BOUNDS, "Pass controller="),
        (setting, {"lefft": (0, 1)}, "lefft.*left"),
        (setting, {"left": (2, 3)}, r"left=1.0 is outside.*partial"),
        (setting, {"left": range(2, 9)}, "outside its bounds"),
        (setting, {"left": range(1, 2)}, "no choice"),
        (setting, {"left": (3, 0)}, "low < high"),
        (setting, {"left": (0, np.inf)}, "finite"),
        (setting, {"left": [0, 1, 2]}, r"\(low, high\), or a range"),
        (setting, {"left": (0, [1, 2])}, "default's shape"),
        (gain_only, {"gain": (0, 1)}, "no default for 'gain'"),
        (partial(gain_only, gain=1), {"mode": (0, 1)}, "default of mode must be a finite number"),
        (Counter(), {"first": (0, 9)}, "an instance"),
        (lambda observation, x=1: [x], {"x": (0, 2)}, r"shape \(2,\)"),
    ],
)
def test_bad_input_is_refused_before_training(controller, parameters, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tuner(controller, parameters)


def test_a_networks_setting_gives_a_warning():
    with pytest.warns(UserWarning, match="hidden has no effect with a controller"):
        tuner(hidden=[8])


def test_a_controller_that_raises_is_named_with_its_parameters_and_the_run_is_kept(tmp_path):
    def brittle(observation, left=1.0, right=2.0):
        return setting(observation, left, right + 0 / (right < 7))

    agent = tuner(brittle, seed=0)
    with pytest.raises(ControllerError, match=r"right=[789]\.\d+: ZeroDivisionError"):
        agent.learn(total_episodes=1000)
    assert 2 < agent.parameters["right"] == agent.history[-1]["parameter_right"]
    agent.save(tmp_path / "agent.npz")
    assert load(tmp_path / "agent.npz", controller=brittle).parameters == agent.parameters


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::agents.InfeasibleWarning", "ignore::agents.ControllerKeptWarning")
@pytest.mark.parametrize("update", ["fitted_elites", "paired_elites", "pairs", "elites"])
def test_every_update_tunes_and_resumes_exactly(update, tmp_path):
    def save(agent, row):
        if row["iteration"] == 3:
            agent.save(tmp_path / "midway.npz")

    start = partial(setting, left=3.0)
    limits = {**RISK, "mean": Mean(3)}
    agent = tuner(start, {"right": range(11), "left": (0, 10)}, limits, update=update, seed=0)
    agent.learn(total_episodes=500, callback=save)
    resumed = load(tmp_path / "midway.npz", lucky_dials, controller=start).resume()
    assert untimed(resumed.history) == untimed(agent.history)
    assert resumed.parameters == agent.parameters
    assert agent.history[-1]["parameter_right"] > 5


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::agents.InfeasibleWarning")
def test_the_number_of_workers_changes_nothing():
    runs = [tuner(workers=workers, seed=0).learn(total_episodes=200) for workers in (1, 2)]
    assert untimed(runs[0].history) == untimed(runs[1].history)
    assert runs[0].parameters == runs[1].parameters
