from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv, VectorWrapper

from agents import PPOLagrangian, evaluate, load
from agents.vpg import KL, VPG, Bins, Entropy, LeastEigenvalue, Penalty, Reward
from safe_envs import CMDPWrapper
from tests.agents.vpg.tasks import LAKE, Bandit, slider

pytestmark = pytest.mark.slow
SMALL = {"hidden": (16,), "step_size": 0.01}
LINE = gym.spaces.Box(-1, 1, (1,), np.float32)


def positions(agent, discrete=False):
    env, seen = slider(discrete), []
    for _ in range(100):
        observation, _ = env.reset()
        for _ in range(8):
            observation = env.step(agent.predict(observation)[0])[0]
            seen.append(observation[0])
    return np.array(seen)


@pytest.mark.parametrize(("discrete", "critic"), [(True, "td"), (False, "monte_carlo")])
def test_reward_is_learned(discrete, critic, seed):
    agent = VPG(partial(slider, discrete), cost_limit=None, critic=critic, seed=seed, **SMALL).learn(12_000)
    assert 8 * positions(agent, discrete).mean() > 7.2


def test_the_papers_plain_ascent_learns(seed):
    agent = VPG(slider(), cost_limit=None, preset="paper", seed=seed).learn(8000)
    assert 8 * positions(agent).mean() > 5


def test_the_papers_preset_learns_the_car_where_a_constant_step_size_diverges(seed):
    car = {"env": "CarNavigation-v0", "preset": "paper", "cost_limit": None, "seed": seed}
    diverging = VPG(**car, step_size=0.1)
    with pytest.raises(ValueError, match="Leave step_size out"):
        diverging.learn(60_000)
    assert all(np.isfinite(weights).all() for weights in diverging.policy.weights)
    rewards = [row["reward"] for row in VPG(**car).learn(60_000).history]
    assert np.mean(rewards[-30:]) > 2.5  # an untrained car earns about 1


def test_the_hyperparameters_tell_the_two_discounts_apart():
    used = VPG(slider, utility=Entropy(), credit_gamma=0.5, updates=3).learn(500).hyperparameters
    assert (used["gamma"], used["credit_gamma"], used["epochs"]) == (0.95, 0.5, 3)
    assert used["step_size"] == used["learning_rate"] > 0
    assert "exploration" not in used


def test_a_limit_is_kept(seed):
    agent = VPG(slider, utility=Reward(), gamma=1, cost_limit=3.0, seed=seed, **SMALL).learn(50_000)
    result = evaluate(agent, slider(), episodes=1000, seed=1, cost_limit=3.0)
    assert result.cost <= 3
    assert result.reward > 2  # the best is 3


@pytest.mark.filterwarnings("ignore::agents.InfeasibleWarning")
def test_a_utilitys_limit_does_not_wait_for_a_reward_that_it_never_reads():
    def unpaid():
        return gym.wrappers.TransformReward(slider(), lambda reward: 0.0)

    agent = VPG(unpaid, utility=Entropy(), cost_limit=0.5, ease_in=0.5, seed=0, **SMALL).learn(3000)
    assert len(agent.history) >= 6
    assert agent.history[1]["multiplier"] > 0.1


def test_a_penalty_needs_no_features(seed):
    # Reward equals cost on the right, so the optimum of c - (c - 2) ** 2 / 2 is at c = 3.
    agent = VPG(slider, utility=Reward() + Penalty(2), gamma=1, seed=seed, **SMALL).learn(30_000)
    assert np.mean([row["cost"] for row in agent.history[-15:]]) == pytest.approx(3, abs=0.2)
    cost = evaluate(agent, slider(), episodes=2000, seed=1).cost
    assert cost - (cost - 2) ** 2 / 2 > 2.25  # of 2.5; stopping at the budget would give 2
    car = VPG("CarNavigation-v0", utility=Reward() + Penalty(0), gamma=1, seed=seed).learn(600)
    result = evaluate(car, "CarNavigation-v0", 200, seed=1)
    assert result.utility == pytest.approx(result.reward - result.cost**2 / 2)


@pytest.mark.parametrize("estimator", ["plug_in", "saddle_point"])
def test_a_recorded_demonstration_is_imitated(estimator, seed):
    bins = Bins(LINE, 5)
    demonstration = bins.cells([[0.0]] + [[-0.5]] * 7)
    utility = KL(episodes=[demonstration], smoothing=0.01)
    agent = VPG(
        partial(slider, True), utility=utility, features=bins, estimator=estimator, seed=seed, **SMALL
    ).learn(20_000)
    assert np.mean(positions(agent, True) == -0.5) > 0.85


def test_entropy_on_mountain_car_rises_from_the_random_start(seed):
    agent = VPG("MountainCarContinuous-v0", utility=Entropy(), seed=seed).learn(30_000)
    assert agent.history[-1]["utility"] > agent.history[0]["utility"] + 0.5
    assert agent.num_timesteps <= 180 * agent.num_episodes  # 0.95 ** 180 is negligible


def test_a_torch_function_of_the_users_features_is_maximised(seed):
    agent = VPG(
        slider,
        utility=lambda sums: -(sums[0] + 4).square(),
        features=lambda observations, actions: np.hstack([observations, actions]),
        gamma=1,
        seed=seed,
        **SMALL,
    ).learn(50_000)
    assert positions(agent).reshape(-1, 8)[:, :7].sum(axis=1).mean() == pytest.approx(-4, abs=0.5)


def test_features_that_are_outer_products_are_covered(seed):
    def products(observations, actions):
        phi = np.hstack([np.ones_like(observations), observations])
        return phi[:, :, None] * phi[:, None, :]

    agent = VPG(slider, utility=LeastEigenvalue(), features=products, seed=seed, **SMALL).learn(20_000)
    assert agent.history[-1]["utility"] > 1.5 * agent.history[0]["utility"]


def test_discrete_states_with_features_get_a_network(seed):
    rows = VPG(LAKE, utility=Entropy(), features=lambda states, _: np.eye(4)[states // 4], seed=seed, **SMALL)
    assert rows.learn(total_episodes=16).policy.head == "softmax"


@pytest.mark.filterwarnings("ignore::agents.InfeasibleWarning")
@pytest.mark.parametrize("budget", [{"total_timesteps": 6000}, {"total_episodes": 100}], ids=str)
def test_with_no_utility_the_network_is_ppo_lagrangian(budget):
    ours, theirs = (kind("CarNavigation-v0", seed=3).learn(**budget) for kind in (VPG, PPOLagrangian))
    assert ours.method == "PPO-Lagrangian"
    assert ours.validation == theirs.validation
    for own, other in zip(ours.policy.weights, theirs.policy.weights, strict=True):
        np.testing.assert_array_equal(own, other)


def test_a_plain_step_follows_the_exact_gradient_in_its_length_too():
    # Two steps, each paying 1 for arm 1: the gradient by that arm's bias is (1 + gamma) * p * (1 - p).
    class Twice(Bandit):
        observation_space = LINE

        def reset(self, *, seed=None, options=None):
            return np.zeros(1, np.float32), {}

        def step(self, action):
            return np.zeros(1, np.float32), float(action - 5), False, False, {}

    env = gym.wrappers.TimeLimit(Twice([0, 1]), 2)
    agent = VPG(env, preset="paper", gamma=0.5, batch_episodes=2000, hidden=(), seed=3)
    agent.learn(total_episodes=2000)
    assert np.diff(agent.policy.biases[-1])[0] / 2 == pytest.approx(0.1 * 1.5 * 0.25, rel=0.12)


def test_the_discount_is_the_objectives(seed):
    # Going right pays most in all. It pays less at the second step, which a small gamma makes count.
    bins = Bins(LINE, 5)
    utility = Reward([0, 1, 0, 0, 3])
    for gamma, side in ((0.1, -1), (1, 1)):
        agent = VPG(
            partial(slider, True), utility=utility, features=bins, gamma=gamma, seed=seed, **SMALL
        ).learn(8000)
        assert agent.predict(np.zeros(1, np.float32), deterministic=True)[0] - 1 == side


@pytest.mark.parametrize("vector", [None, "NextStep", "SameStep"])
@pytest.mark.parametrize("budget", [{"total_timesteps": 2000}, {"total_episodes": 64}], ids=str)
def test_features_read_info_at_every_step(vector, budget):
    seen = []

    def features(episode_costs, actions):
        seen.append(episode_costs)
        return np.ones((len(actions), 1))

    def counting():
        return CMDPWrapper(slider(), cost=lambda transition: 1.0)

    env = counting if vector is None else VectorWrapper(SyncVectorEnv([counting] * 4, autoreset_mode=vector))
    own = {"features": features, "features_from": "episode_cost"}
    agent = VPG(env, utility=Reward([1.0]), gamma=1, seed=3, **own).learn(**budget)
    assert set(np.concatenate(seen)) == set(range(1, 9))
    assert agent.history[-1]["utility"] == pytest.approx(8)


def test_the_pose_is_steered_by_features_from_info(seed):
    floor = Bins(gym.spaces.Box(-2, 2, (3,)), [1, 2], dimensions=[0, 1])
    own = {"utility": Reward([0, 1]), "features": floor, "features_from": "pose", "gamma": 1}
    agent = VPG("CarNavigation-v0", **own, seed=seed, **SMALL).learn(200_000)
    # Steps in the north, of 30. An untrained car has 15.
    assert evaluate(agent, "CarNavigation-v0", 500, seed=1).utility > 22


def test_a_tuple_of_discretes_needs_no_features(seed):
    agent = VPG("Blackjack-v1", utility=Entropy("pairs"), episode_cap=12, seed=seed, **SMALL).learn(3000)
    assert agent.history[-1]["utility"] > 0.3
    bins = Bins(agent.observation_space)
    assert bins.shape == (32, 11, 2)
    assert bins.cells([(12, 3, 0), (31, 10, 1)]).tolist() == [12 * 22 + 6, 703]


@pytest.mark.parametrize(("clip", "steps"), [(True, 8), (False, 1)])
def test_a_step_outside_the_grid_counts_only_if_clipped(clip, steps, tmp_path):
    start = Bins(gym.spaces.Box(-0.1, 0.1, (1,)), 1, clip=clip)
    VPG(partial(slider, True), utility=Reward([1.0]), features=start, gamma=1).save(tmp_path / "agent.npz")
    agent = load(tmp_path / "agent.npz")
    assert evaluate(lambda _: 2, slider(True), 10, utility=agent, seed=0).utility == pytest.approx(steps)


def test_cells_worked_by_hand():
    bins = Bins(
        gym.spaces.Box(np.float32([0, -np.inf, 0]), np.float32([4, np.inf, 1])), [4, 2], dimensions=[0, 2]
    )
    assert bins.cells([[0, 9, 0], [1, 9, 0.5], [4, 9, 1], [-7, 9, 1e30]]).tolist() == [0, 3, 7, 1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Bins(gym.spaces.Text(3)), "needs a Box"),
        (lambda: Bins(LINE, 0), "bins must be at least 1"),
        (lambda: Bins(LINE, [2, 2]), "2 numbers for 1 dimensions"),
        (lambda: Bins(LINE, 10**9), "limit"),
        (lambda: Bins(LINE, dimensions=[1]), "at most 0"),
        (lambda: Bins(LINE, dimensions=0), "list of indices"),
        (lambda: Bins(LINE).cells([0.0, 0.1]), "batch of finite observations"),
        (lambda: VPG("CartPole-v1", utility=Entropy()), "entry 1 of the observation"),
        (lambda: VPG("CarNavigation-v0", utility=Entropy()), "no default grid"),
        (lambda: VPG("CarNavigation-v0", parametrization="direct"), "needs Discrete"),
        (lambda: VPG("CarNavigation-v0", features=Bins(LINE)), "goes with a utility"),
        (lambda: VPG(slider, utility=Entropy(), features=16), "features must be"),
        (lambda: VPG(slider, utility=Entropy(), features_from="pose"), "goes with features="),
        (
            lambda: VPG(slider, utility=Entropy(), features=Bins(LINE), features_from="cots").learn(200),
            "'cost'",
        ),
        (lambda: VPG(slider, utility=Entropy(), features=lambda o, a: o[0]).learn(200), "for each"),
        (lambda: VPG(slider, utility=Entropy(), features=lambda o, a: o - 2).learn(200), "never negative"),
        (lambda: VPG(slider, utility=Entropy(), features=lambda o, a: o * np.nan).learn(200), "NaN"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
