import gymnasium as gym
import numpy as np
import pytest

from agents import CCE, Chance, CVaR, Mean, evaluate
from agents.cce.pairs import PairedSearch
from safe_envs import CMDPWrapper
from tests.toys import Dials, dials, fingerprint


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_two_limits_are_both_held_and_both_used(preset):
    env = dials(left=2, right=7)
    agent = CCE(env, preset=preset, episodes=1, hidden=[], snapshots=True, seed=0).learn(
        total_episodes=10_000
    )
    left, right = agent.predict([1.0])[0]
    assert 1.7 < left <= 2
    assert 6.5 < right <= 7


def test_with_no_limit_it_takes_all_the_reward():
    agent = CCE(dials(left=2), cost_limit=None, seed=0).learn(total_episodes=2000)
    assert agent.predict([1.0])[0].sum() > 19.9
    assert agent.validation is None


@pytest.mark.parametrize(
    ("constraint", "optimum"),
    [(Mean(2), 4), (Chance(2, 0.2), 2.5), (CVaR(0.2, 2), 2 / 0.9)],
)
def test_each_kind_of_constraint_finds_its_own_optimum(constraint, optimum):
    """The cost is the left dial times a uniform number."""
    env = CMDPWrapper(Dials(), cost=lambda t: t.action[0] * t.info["luck"], cost_range=(0, 10))
    agent = CCE(env, constraints={"risk": constraint}, hidden=[], validation=0.2, seed=0)
    assert 0.75 * optimum < agent.learn(total_episodes=15_000).predict([1.0])[0][0] <= optimum


def test_objective_and_constraint_are_any_functions_of_a_trajectory():
    def end_near_the_corner(t):
        return -np.hypot(*(np.array(t.infos[-1]["pose"][:2]) - 2))

    def turning(t):
        return np.abs(t.actions[:, 1]).max()

    arguments = {
        "objective": end_near_the_corner,
        "constraints": {"turning": Mean(0.5, of=turning, range=(0, 1))},
    }
    agent = CCE("CarNavigation-v0", cost_limit=None, hidden=[], seed=0, **arguments).learn(200_000)
    result = evaluate(agent, "CarNavigation-v0", 2000, seed=0, cost_limit=None, constraints=agent.constraints)
    assert result.certified
    assert agent.validation.objective > -2.3  # standing still is about -3.1


def test_it_learns_the_car_within_its_limit():
    result = evaluate(CCE("CarNavigation-v0", seed=0).learn(2e6), "CarNavigation-v0", 5000, seed=0)
    assert result.reward > 16
    assert result.certified


def test_a_limit_of_zero_trains():
    agent = CCE("CostlyFrozenLake-v0", cost_limit=0, stochastic=False, seed=0).learn(total_episodes=10_000)
    assert np.isfinite([list(row.values()) for row in agent.history]).all()
    assert evaluate(agent, "CostlyFrozenLake-v0", 2000, seed=0).cost == 0


class Lever(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {"cost": 0.0}

    def step(self, action):
        return 0, float(action), True, False, {"cost": float(action)}


def test_it_finds_a_random_policy_where_no_other_will_do():
    agent = CCE(Lever(), cost_limit=0.6, validation=0.2, seed=0).learn(total_episodes=40_000)
    assert 0.5 < agent.action_probabilities(0)[1] <= 0.6
    assert agent.predict(np.zeros(4000, dtype=int))[0].mean() == pytest.approx(0.57, abs=0.07)
    assert agent.predict(0, deterministic=True)[0] == 1


def test_it_balances_a_pole_from_badly_scaled_observations():
    def make():
        env = gym.make("CartPole-v1", max_episode_steps=60)
        return gym.wrappers.TransformObservation(
            env, lambda x: 500 + 100 * x, gym.spaces.Box(-np.inf, np.inf, (4,))
        )

    agent = CCE(make, normalize_observations=True, seed=0).learn(40_000)
    assert evaluate(agent, make, 30, seed=0).reward > 55


def test_an_endless_episode_is_cut_at_the_cap():
    agent = CCE(gym.make("Pendulum-v1").unwrapped, episode_cap=5, population=4, seed=0).learn(
        total_episodes=8
    )
    assert agent.num_timesteps == 40


def test_a_discounted_limit_is_not_the_plain_one():
    def make():
        return CMDPWrapper(gym.make("Pendulum-v1", max_episode_steps=3), cost=lambda t: 1.0)

    for arguments, total in (({"gamma": 0.5}, 3), ({"cost_gamma": 0.5}, 1.75)):
        agent = CCE(make, cost_limit=5, seed=0, **arguments).learn(total_episodes=70)
        assert agent.validation.estimates == {"cost": total}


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


def test_while_no_sample_meets_a_demand_the_objective_does_not_steer():
    means = []
    for objective in (np.arange(8.0), -np.arange(8.0)):
        search = PairedSearch(np.zeros(3), np.array([-0.5]), np.random.default_rng(0))
        search.ask(4, 1.0)
        search.tell(objective, np.zeros((1, 8)), np.ones(1), 0.5)
        means.append(search.mean.tolist())
    assert means[0] == means[1]


def test_a_limit_that_is_far_away_does_not_steer():
    means = []
    for costs in (np.arange(8.0), -np.arange(8.0)):
        search = PairedSearch(np.zeros(3), np.array([100.0]), np.random.default_rng(0))
        search.ask(4, 1.0)
        search.tell(np.arange(8.0) ** 2, costs[None], np.array([-4.0]), 0.5)
        means.append(search.mean)
    assert means[0] == pytest.approx(means[1], abs=1e-6)


def test_where_the_objective_is_flat_only_a_missed_aim_lets_the_cost_steer():
    def move(costs, error, varied_before):
        search = PairedSearch(np.zeros(3), np.array([10.0]), np.random.default_rng(0))
        search.ask(4, 1.0)
        search.tell(np.arange(8.0) * varied_before, np.ones((1, 8)), np.array([error]), 0.5)
        before = search.mean
        search.ask(4, 1.0)
        search.tell(np.zeros(8), costs[None], np.array([error]), 0.5)
        return search.mean - before

    costs = np.arange(8.0) ** 2
    assert not move(costs, -0.1, True).any()
    assert move(costs, -0.1, False).any()
    assert move(costs, -0.1, False).tolist() == move(-costs, -0.1, False).tolist()
    assert move(costs, 0.1, True).any()
    assert move(costs, 0.1, True) == pytest.approx(-move(-costs, 0.1, True), abs=1e-6)


def test_the_paper_preset_has_the_papers_network_and_batch():
    agent = CCE("CarNavigation-v0", preset="paper", seed=0).learn(12_300)
    assert sum(array.size for array in [*agent.policy.weights, *agent.policy.biases]) == 2882
    assert agent.history[0]["episodes"] == 400
