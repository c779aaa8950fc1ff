import warnings
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

from agents import CCE, Chance, CVaR, Mean, evaluate, load
from agents.exact import Problem
from safe_envs import CMDPWrapper
from tests.agents.cce.test_tuning import lucky_dials
from tests.toys import Dials, dials, fingerprint

UPDATES = {
    "paired_elites": {},
    "pairs": {"update": "pairs"},
    "elites": {"preset": "paper", "snapshots": True},
}


@pytest.mark.slow
@pytest.mark.parametrize("update", UPDATES)
def test_two_limits_are_both_held_and_both_used(update, seed):
    agent = CCE(partial(dials, left=2, right=7), episodes=1, hidden=[], seed=seed, **UPDATES[update])
    left, right = agent.learn(total_episodes=10_000).predict([1.0])[0]
    assert 1.7 < left <= 2
    assert 6.5 < right <= 7


def test_with_no_limit_it_takes_all_the_reward(seed):
    agent = CCE(dials(left=2), cost_limit=None, seed=seed).learn(total_episodes=2000)
    assert agent.predict([1.0])[0].sum() > 19.9
    assert agent.validation is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("update", "constraint", "optimum"),
    [
        ("paired_elites", Mean(2), 4),
        ("paired_elites", Chance(2, 0.2), 2.5),
        ("paired_elites", CVaR(0.2, 2), 2 / 0.9),
        ("pairs", CVaR(0.2, 2), 2 / 0.9),
        ("elites", Chance(2, 0.2), 2.5),
        ("elites", CVaR(0.2, 2), 2 / 0.9),
    ],
)
def test_each_kind_of_constraint_finds_its_own_optimum(update, constraint, optimum, seed):
    unaided = {"population": 20, "episodes": 20} if update == "elites" else {}
    settings = {"update": update, "hidden": [], "validation": 0.2, **unaided}
    episodes = 20_000 if (update, type(constraint)) == ("paired_elites", Chance) else 10_000
    agent = CCE(lucky_dials, constraints={"risk": constraint}, seed=seed, **settings)
    assert 0.7 * optimum < agent.learn(total_episodes=episodes).predict([1.0])[0][0] <= optimum


@pytest.mark.slow
def test_objective_and_constraint_are_any_functions_of_a_trajectory(seed):
    def end_near_the_corner(t):
        return -np.hypot(*(np.array(t.infos[-1]["pose"][:2]) - 2))

    def turning(t):
        return np.abs(t.actions[:, 1]).max()

    arguments = {
        "objective": end_near_the_corner,
        "constraints": {"turning": Mean(0.5, of=turning, range=(0, 1))},
    }
    agent = CCE("CarNavigation-v0", cost_limit=None, hidden=[], seed=seed, **arguments).learn(500_000)
    result = evaluate(agent, "CarNavigation-v0", 2000, seed=0, cost_limit=None, constraints=agent.constraints)
    assert result.certified
    assert agent.validation.objective > -2.3  # standing still is about -3.1


@pytest.mark.slow
def test_it_learns_the_car_within_its_limit(seed):
    agent = CCE("CarNavigation-v0", seed=seed).learn(2e6, certify=0.95)
    result = evaluate(agent, "CarNavigation-v0", 5000, seed=0)
    assert agent.certificate
    assert result.reward > 16
    assert result.cost <= 0.5


def test_evaluate_reports_the_objective_for_this_agent_or_any_other_policy():
    def effort(t):
        return 1000 - t.actions.sum()

    env = dials(left=2)
    agent = CCE(env, objective=effort, cost_limit=None, seed=0).learn(total_episodes=20)
    assert evaluate(agent, env, 5).utility == pytest.approx(1000 - agent.predict([1.0])[0].sum())
    assert evaluate(lambda _: np.float32([1, 2]), env, 5, utility=agent).utility == pytest.approx(997)
    assert evaluate(CCE(env), env, 5).utility is None


def test_hyperparameters_are_those_that_the_run_used():
    agent = CCE(dials(), cost_limit=None, seed=0).learn(total_episodes=200)
    used = agent.hyperparameters
    assert used["population"] * used["episodes"] == agent.history[0]["episodes"]
    assert (used["init_scale"], used["stochastic"]) == (1, False)


@pytest.mark.slow
def test_a_long_run_keeps_a_limit_whose_price_keeps_rising(seed):
    agent = CCE("CarDwell-v0", seed=seed).learn(12_000_000)
    assert evaluate(agent, "CarDwell-v0", episodes=5000, seed=1).cost < -4.85  # The limit is -5.


def test_a_limit_of_zero_trains(seed):
    env = CMDPWrapper(Dials(), cost=lambda t: float(t.action[0] > 3), cost_limit=0)
    agent = CCE(env, hidden=[], seed=seed).learn(total_episodes=3000)
    assert np.isfinite([list(row.values()) for row in agent.history]).all()
    left, right = agent.predict([1.0])[0]
    assert 0.3 < left <= 3
    assert right > 9


@pytest.mark.filterwarnings("ignore::agents.InfeasibleWarning")
@pytest.mark.parametrize("update", ["paired_elites", "pairs"])
def test_the_sign_of_a_limit_changes_nothing(update):
    def trained(offset):
        env = CMDPWrapper(Dials(), cost=lambda t: offset + (t.action[0] > 0.001), cost_limit=offset + 0.5)
        return CCE(env, update=update, hidden=[], validation=0, seed=0).learn(total_episodes=300)

    assert trained(0.0).policy.weights[0] == pytest.approx(trained(-4.0).policy.weights[0])


class Lever(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {"cost": 0.0}

    def step(self, action):
        return 0, float(action), True, False, {"cost": float(action)}


@pytest.mark.slow
def test_it_finds_a_random_policy_where_no_other_will_do(seed):
    agent = CCE(Lever, cost_limit=0.6, validation=0.2, seed=seed).learn(total_episodes=250_000)
    assert 0.5 < agent.action_probabilities(0)[1] <= 0.6
    assert agent.predict(np.zeros(4000, dtype=int))[0].mean() == pytest.approx(0.57, abs=0.07)
    assert agent.predict(0, deterministic=True)[0] == 1


def test_a_deterministic_agent_holds_the_noiseless_policy_to_the_limit(seed):
    """The best random policy pulls 9 times in 10, and without its noise it would always pull."""
    agent = CCE(Lever, cost_limit=0.9, deterministic=True, validation=0.2, seed=seed)
    agent.learn(total_episodes=4000)
    assert agent.predict(0)[0] == 0
    assert agent.validation.estimates == {"cost": 0}


class Panel(gym.Env):
    """Pays for a fan at (2, 0) and a valve at 7. With masks, the first fan may not be at 2."""

    observation_space = gym.spaces.Discrete(2)
    action_space = gym.spaces.Dict(fan=gym.spaces.MultiDiscrete([3, 2]), valve=gym.spaces.Box(0, 10, (1,)))

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def action_masks(self):
        return np.array([1, 1, 0, 1, 1], dtype=bool)

    def step(self, action):
        assert self.action_space.contains(action)
        return 0, float(action["fan"] @ [1, -1] - abs(action["valve"][0] - 7)), True, False, {}


@pytest.mark.parametrize("masked", [False, True])
def test_it_takes_any_action_space(masked, seed):
    agent = CCE(Panel, action_masks=masked, hidden=[], seed=seed).learn(total_episodes=1500)
    action = agent.predict(0, **({"action_masks": Panel().action_masks()} if masked else {}))[0]
    assert action["fan"].tolist() == [1 if masked else 2, 0]
    assert action["valve"][0] == pytest.approx(7, abs=0.5)


class Copy(gym.Env):
    """Pays for repeating a number in [-1, 1], seen through ``offset + scale * x`` beside a constant."""

    action_space = gym.spaces.Box(-2, 2, (1,))
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def __init__(self, offset, scale):
        self.offset, self.scale = offset, scale

    def reset(self, *, seed=None, options=None):
        self.x = seed % 1001 / 500 - 1
        return np.array([self.offset + self.scale * self.x, 9.81]), {}

    def step(self, action):
        return np.zeros(2), -abs(float(action[0]) - self.x), True, False, {}


@pytest.mark.parametrize(("offset", "scale"), [(0, 1e-6), (0, 1e6), (1e9, 1)])
def test_observations_may_have_any_scale(offset, scale, seed):
    agent = CCE(Copy(offset, scale), hidden=[], seed=seed).learn(total_episodes=2000)
    x = np.linspace(-1, 1, 5)
    actions = agent.predict(np.column_stack([offset + scale * x, np.full(5, 9.81)]))[0]
    assert actions[:, 0] == pytest.approx(x, abs=0.3)


def test_inputs_are_standardised_all_together_unless_all_have_a_unit_range():
    assert CCE("Pendulum-v1", seed=0).learn(total_episodes=7).policy.shift.all()
    assert CCE(dials(), cost_limit=None, seed=0).learn(total_episodes=7).policy.shift is None


def test_a_new_search_adopts_a_policy_with_its_scaling():
    """That is how an agent goes on under another limit."""
    trained, new = (CCE(Copy(5, 100), seed=seed) for seed in (0, 1))
    new.learner.adopt(trained.learn(total_episodes=50).policy)
    observations = np.array([[-40, 9.81], [70, 9.81]])
    assert new.predict(observations)[0] == pytest.approx(trained.predict(observations)[0], abs=1e-5)


@pytest.mark.filterwarnings("ignore::agents.InfeasibleWarning")
@pytest.mark.parametrize(("limit", "ease_in", "eases"), [(5, 1, True), (5, 0, False), (4, 1, False)])
def test_a_first_run_eases_in_the_limits_that_its_untrained_policy_keeps(limit, ease_in, eases, seed):
    """The untrained policy sets the dial to 5, and the reward pulls it higher."""
    agent = CCE(partial(dials, left=limit), ease_in=ease_in, hidden=[], seed=seed).learn(total_episodes=3000)
    early = [row["multiplier_left"] for row in agent.history[: len(agent.history) // 5]]
    assert (max(early) < 1.65) == eases


def test_a_chance_steers_even_while_every_episode_breaks_it(seed):
    env = CMDPWrapper(Dials(), cost=lambda t: t.action[0])
    settings = {"hidden": [], "deviation": 0.2, "final_deviation": 0.1, "step": 1, "final_step": 0.5}
    agent = CCE(env, constraints={"high": Chance(1, 0.3)}, seed=seed, **settings).learn(total_episodes=3000)
    assert agent.predict([1.0])[0][0] <= 1


@pytest.mark.slow
def test_a_table_comes_back_within_a_limit_that_was_eased_in(seed):
    # Left to its reward, a table settles at five times the limit.
    agent = CCE("CostlyFrozenLake-v0", seed=seed).learn(500_000)
    assert Problem("CostlyFrozenLake-v0").evaluate(agent).cost <= 2


def test_the_population_fits_a_small_budget():
    agent = CCE("MountainCarContinuous-v0", env_kwargs={"max_episode_steps": 10}, seed=0).learn(1000)
    assert len(agent.history) >= 12


def test_a_table_too_large_to_search_is_refused_at_once():
    env = Lever()
    env.observation_space, env.action_space = gym.spaces.Discrete(512 * 512), gym.spaces.Discrete(4)
    with pytest.raises(ValueError, match=r"1,048,576 parameters are past the limit.*VPG"):
        CCE(env, cost_limit=1)


@pytest.mark.parametrize(
    "settings",
    [{"mixing": 0.5}, {"update": "pairs", "bound": 3}, {"preset": "paper", "final_step": 0.5}],
    ids=str,
)
def test_a_setting_that_the_update_ignores_gives_a_warning(settings):
    with pytest.warns(UserWarning, match=f"{list(settings)[-1]} has no effect with update="):
        CCE(Lever(), cost_limit=1, **settings)


def test_settings_that_count_give_no_warning():
    with warnings.catch_warnings(action="error"):
        CCE(Lever(), cost_limit=1, ease_in=0.5, elite_fraction=0.1)
        CCE(Lever(), cost_limit=1, update="elites", mixing=0.5)


def test_help_explains_every_setting():
    explained = CCE.__doc__.partition("Keyword Args:")[2]
    names = {name.strip() for line in explained.splitlines() for name in line.partition(":")[0].split(",")}
    assert set(vars(CCE.settings_type())) <= names


@pytest.mark.filterwarnings("ignore::agents.InfeasibleWarning")
@pytest.mark.parametrize("update", ["paired_elites", "pairs", "elites"])
def test_every_update_resumes_exactly(update, tmp_path):
    def save(agent, row):
        if row["iteration"] == 2:
            agent.save(tmp_path / "midway.npz")

    arguments = {"env_kwargs": {"max_episode_steps": 5}, "normalize_observations": True, "population": 9}
    agent = CCE("SafePendulum-v0", update=update, seed=0, **arguments).learn(
        total_episodes=150, callback=save
    )
    assert fingerprint(load(tmp_path / "midway.npz").resume()) == fingerprint(agent)


def test_an_endless_episode_is_cut_at_the_cap():
    agent = CCE(gym.make("Pendulum-v1").unwrapped, episode_cap=5, population=4, seed=0).learn(
        total_episodes=8
    )
    assert agent.num_timesteps // 5 == agent.num_episodes == 8


def test_a_discounted_limit_is_not_the_plain_one():
    def make():
        return CMDPWrapper(gym.make("Pendulum-v1", max_episode_steps=3), cost=lambda t: 1.0)

    for arguments, total in (({"gamma": 0.5}, 3), ({"cost_gamma": 0.5}, 1.75)):
        agent = CCE(make, cost_limit=5, seed=0, **arguments).learn(total_episodes=70)
        assert agent.validation.estimates == {"cost": total}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::agents.InfeasibleWarning")
@pytest.mark.parametrize("env", ["SafePendulum-v0", "CostlyFrozenLake-v0"])
def test_the_number_of_workers_changes_nothing(env):
    arguments = {
        "env_kwargs": {"max_episode_steps": 20},
        "normalize_observations": True,
        "population": 7,
        "seed": 0,
    }
    runs = [fingerprint(CCE(env, workers=n, **arguments).learn(total_episodes=60)) for n in (1, 3)]
    assert runs[0] == runs[1]


def test_the_paper_preset_has_the_papers_network_and_batch():
    agent = CCE("CarNavigation-v0", preset="paper", seed=0).learn(12_300)
    assert sum(array.size for array in [*agent.policy.weights, *agent.policy.biases]) == 2882
    assert agent.history[0]["episodes"] == 400


@pytest.mark.parametrize(
    ("task", "arguments", "hidden"),
    [
        ("PointGoal1-v0", {}, ()),
        ("PointGoal1-v0", {"hidden": (32, 16)}, (32, 16)),
        ("PointGoal1-v0", {"env_kwargs": {"max_episode_steps": 100}}, (32, 16)),
        ("SafePendulum-v0", {"env_kwargs": {"max_episode_steps": 5000}}, (32, 16)),
    ],
)
def test_many_inputs_with_long_episodes_get_a_linear_policy(task, arguments, hidden, tmp_path):
    CCE(task, seed=0, **arguments).save(tmp_path / "agent.npz")
    loaded = CCE.load(tmp_path / "agent.npz")
    assert loaded.settings.hidden == hidden
    assert len(loaded.policy.weights) == len(hidden) + 1
