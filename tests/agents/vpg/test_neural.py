import gymnasium as gym
import numpy as np
import pytest
import torch

from agents import evaluate
from agents.vpg import KL, VPG, Bins, Entropy, LeastEigenvalue, Penalty, Reward
from tests.agents.vpg.tasks import LAKE, slider

SMALL = {"hidden": (16,), "step_size": 0.01, "seed": 0}
LINE = gym.spaces.Box(-1, 1, (1,), np.float32)


def positions(agent, discrete=False):
    env, seen = slider(discrete), []
    for _ in range(50):
        observation, _ = env.reset()
        for _ in range(8):
            observation = env.step(agent.predict(observation)[0])[0]
            seen.append(observation[0])
    return np.array(seen)


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("critic", ["td", "monte_carlo"])
def test_reward_is_learned(discrete, critic):
    agent = VPG(slider(discrete), cost_limit=None, critic=critic, **SMALL).learn(12_000)
    assert 8 * positions(agent, discrete).mean() > 7.2


def test_the_papers_plain_ascent_learns():
    agent = VPG(slider(), cost_limit=None, preset="paper", **SMALL).learn(8000)
    assert 8 * positions(agent).mean() > 5


def test_a_limit_is_kept():
    agent = VPG(slider(), cost_limit=3.0, **SMALL).learn(50_000)
    result = evaluate(agent, slider(), episodes=1000, seed=1, cost_limit=3.0)
    assert result.cost <= 3
    assert result.reward > 2  # the best is 3


def test_a_penalty_needs_no_features():
    # Reward equals cost on the right, so the optimum of c - (c - 2) ** 2 / 2 is at c = 3.
    agent = VPG(slider(), utility=Reward() + Penalty(2), gamma=1, **SMALL).learn(30_000)
    assert np.mean([row["cost"] for row in agent.history[-15:]]) == pytest.approx(3, abs=0.2)
    cost = evaluate(agent, slider(), episodes=2000, seed=1).cost
    assert cost - (cost - 2) ** 2 / 2 > 2.25  # of 2.5; stopping at the budget would give 2
    assert VPG("CarNavigation-v0", utility=Reward() + Penalty(1)).learn(total_episodes=8).num_timesteps == 240


@pytest.mark.parametrize("estimator", ["plug_in", "saddle_point"])
def test_a_recorded_demonstration_is_imitated(estimator):
    bins = Bins(LINE, 5)
    demonstration = bins.cells([[0.0]] + [[-0.5]] * 7)
    utility = KL(episodes=[demonstration], smoothing=0.01)
    agent = VPG(slider(True), utility=utility, features=bins, estimator=estimator, **SMALL).learn(20_000)
    assert np.mean(positions(agent, True) == -0.5) > 0.85


def test_entropy_on_mountain_car_rises_from_the_random_start():
    agent = VPG("MountainCarContinuous-v0", utility=Entropy(), seed=0).learn(30_000)
    assert agent.history[-1]["utility"] > agent.history[0]["utility"] + 0.5
    assert agent.num_timesteps <= 180 * agent.num_episodes  # 0.95 ** 180 is negligible


def test_a_torch_function_of_the_users_features_is_maximised():
    agent = VPG(
        slider(),
        utility=lambda sums: -(sums[0] + 4).square(),
        features=lambda observations, actions: np.hstack([observations, actions]),
        gamma=1,
        **SMALL,
    ).learn(20_000)
    assert positions(agent).reshape(-1, 8)[:, :7].sum(axis=1).mean() == pytest.approx(-4, abs=0.5)


def test_features_that_are_outer_products_are_covered():
    def products(observations, actions):
        phi = np.hstack([np.ones_like(observations), observations])
        return phi[:, :, None] * phi[:, None, :]

    agent = VPG(slider(), utility=LeastEigenvalue(), features=products, **SMALL).learn(20_000)
    assert agent.history[-1]["utility"] > 1.5 * agent.history[0]["utility"]


def test_discrete_states_with_features_get_a_network():
    rows = VPG(LAKE, utility=Entropy(), features=lambda states, _: np.eye(4)[states // 4], **SMALL)
    assert rows.learn(total_episodes=16).policy.head == "softmax"


def test_torchs_global_state_is_left_alone():
    before = torch.get_rng_state(), torch.get_num_threads()
    with torch.no_grad():
        VPG(slider(), cost_limit=None, **SMALL).learn(200)
    assert torch.equal(torch.get_rng_state(), before[0])
    assert torch.get_num_threads() == before[1]


def test_cells_worked_by_hand():
    bins = Bins(
        gym.spaces.Box(np.float32([0, -np.inf, 0]), np.float32([4, np.inf, 1])), [4, 2], dimensions=[0, 2]
    )
    assert bins.cells([[0, 9, 0], [1, 9, 0.5], [4, 9, 1], [-7, 9, 1e30]]).tolist() == [0, 3, 7, 1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Bins(gym.spaces.Discrete(3)), "needs a Box"),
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
        (lambda: VPG(slider(), utility=Entropy(), features=16), "features must be"),
        (lambda: VPG(slider(), utility=Entropy(), features=lambda o, a: o[0]).learn(200), "for each"),
        (lambda: VPG(slider(), utility=Entropy(), features=lambda o, a: o - 2).learn(200), "never negative"),
        (lambda: VPG(slider(), utility=Entropy(), features=lambda o, a: o * np.nan).learn(200), "NaN"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
