"""Every agent, from training to its exported file, with every kind of action and with masks."""

import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple, flatdim, flatten

import agents
from agents import CCE, FOCOPS, P3O, VPG, PPOLagrangian
from agents.cli import main
from agents.policies.onnx import ExportWarning, read_onnx
from tests.agents.strategies import rows_of

pytestmark = pytest.mark.filterwarnings("ignore::agents.InfeasibleWarning")
every_agent = pytest.mark.parametrize("cls", [CCE, VPG, PPOLagrangian, P3O, FOCOPS])

SPACES = {
    "discrete": Discrete(3, start=-1, dtype=np.int32),
    "multi_discrete": MultiDiscrete([2, 3], dtype=np.uint8, start=[4, 0]),
    "multi_binary": MultiBinary(2),
    "narrow_integers": Box(-1, 1, (2,), np.int16),
    "wide_integers": Box(0, 500, (1,), np.int32),
    "reals": Box(10, 20, (1,), np.float64),
}
EVERY_KIND = Dict(
    a=SPACES["discrete"],
    b=Tuple([SPACES["reals"], SPACES["multi_discrete"], SPACES["wide_integers"]]),
    c=Dict(d=SPACES["multi_binary"], e=SPACES["narrow_integers"]),
)


def numbers(action):
    if isinstance(action, dict | tuple):
        parts = action.values() if isinstance(action, dict) else action
        return [number for part in parts for number in numbers(part)]
    return action.ravel().tolist()


class Match(gym.Env):
    """Four steps, at each of which a coin says which of two actions is wanted. Each miss is paid for."""

    def __init__(self, actions, observations):
        self.action_space, self.observation_space = actions, observations
        actions.seed(0)
        self.wanted = [numbers(actions.sample()) for _ in range(2)]
        self.widths = np.ptp([numbers(actions.sample()) for _ in range(20)], axis=0) + 1e-9
        self.steps = 0

    def observe(self):
        self.coin = int(self.np_random.integers(2))
        return self.coin if isinstance(self.observation_space, Discrete) else np.float32([self.coin])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def miss(self, action, coin):
        return np.abs(np.subtract(numbers(action), self.wanted[coin])) / self.widths

    def step(self, action):
        self.steps += 1
        assert self.steps % 16 or self.action_space.contains(action)  # it takes longer than all the rest
        reward = -self.miss(action, self.coin).sum()
        self.time += 1
        return self.observe(), reward, self.time == 4, False, {}


@pytest.mark.slow
@every_agent
def test_a_mixed_action_is_learned_saved_and_exported(cls, seed, tmp_path):
    env = Match(EVERY_KIND, Box(0, 1, (1,)))
    cls(env, seed=seed).learn(40_000 if cls is CCE else 12_000).save(tmp_path / "agent.npz")
    agent, coins = agents.load(tmp_path / "agent.npz"), np.float32([[0], [1]])
    for coin in (0, 1):
        action = agent.predict(coins[coin], deterministic=True)[0]
        assert EVERY_KIND.contains(action)
        assert env.miss(action, coin).max() < 0.3

    pytest.importorskip("onnxruntime")
    agent.export(tmp_path / "policy.onnx", deterministic=True)
    exported = rows_of(EVERY_KIND, read_onnx(tmp_path / "policy.onnx").sample(coins, None))
    predicted = rows_of(EVERY_KIND, agent.predict(coins, deterministic=True)[0])
    for ours, theirs in zip(predicted, exported, strict=True):
        np.testing.assert_allclose(flatten(EVERY_KIND, theirs), flatten(EVERY_KIND, ours), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("cls", [CCE, VPG, PPOLagrangian])
@pytest.mark.parametrize("kind", SPACES)
def test_each_kind_of_action_stays_in_its_space(cls, kind, tmp_path):
    env = Match(SPACES[kind], Discrete(2))
    cls(env, seed=0).learn(1000).save(tmp_path / "agent.npz")
    agent = agents.load(tmp_path / "agent.npz", env=env)
    assert agent.action_space == env.action_space
    assert all(env.action_space.contains(action) for action in agent.predict(np.arange(20) % 2)[0])


class Lottery(gym.Env):
    """Each entry of an action pays its index, and a mask that the agent cannot see rules some out."""

    observation_space = Discrete(1)

    def __init__(self, sizes, in_info):
        self.sizes, self.in_info = sizes, in_info
        self.action_space = Discrete(sizes[0]) if len(sizes) == 1 else MultiDiscrete(sizes)
        if not in_info:
            self.action_masks = lambda: np.concatenate(self.allowed).astype(bool)

    def deal(self):
        self.allowed = tuple(np.int8([1, *self.np_random.integers(2, size=n - 1)]) for n in self.sizes)
        if self.time == 4:  # As in a board game, nothing is allowed once it is over.
            self.allowed = tuple(0 * group for group in self.allowed)
        mask = self.allowed[0] if len(self.sizes) == 1 else self.allowed
        return {"action_mask": mask} if self.in_info else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0, self.deal()

    def step(self, action):
        assert all(group[index] for group, index in zip(self.allowed, np.ravel(action), strict=True))
        self.time += 1
        return 0, float(np.sum(action)), self.time == 4, False, self.deal()


@pytest.mark.slow
@every_agent
@pytest.mark.parametrize(("sizes", "in_info"), [([3], True), ([3, 2], False)])
def test_a_masked_action_is_never_taken_and_the_best_other_is(cls, sizes, in_info, seed, tmp_path):
    def make():
        return Lottery(sizes, in_info)

    agent = cls(make, action_masks=True, seed=seed).learn(5000)
    agents.evaluate(agent, make, 50)
    rest = [1, 1] * (len(sizes) - 1)
    for mask, best in (([1, 1, 1], 2), ([1, 1, 0], 1), ([1, 0, 0], 0)):
        assert np.ravel(agent.predict(0, deterministic=True, action_masks=mask + rest)[0])[0] == best

    pytest.importorskip("onnxruntime")
    agent.export(tmp_path / "policy.onnx", deterministic=True)
    from_file = agents.evaluate(tmp_path / "policy.onnx", make, 50, seed=1)
    assert from_file.reward == agents.evaluate(agent, make, 50, seed=1, deterministic=True).reward


@every_agent
def test_masks_that_cannot_work_are_refused_before_training(cls):
    with pytest.raises(ValueError, match="only real numbers"):
        cls(Match(SPACES["reals"], Discrete(2)), action_masks=True)
    with pytest.raises(ValueError, match=r"action_masks\(\)"):
        cls(Match(SPACES["discrete"], Discrete(2)), action_masks=True).learn(5000)


def test_an_agent_with_masks_does_not_predict_without_one():
    agent = PPOLagrangian(lambda: Lottery([3, 2], True), action_masks=True, seed=0)
    with pytest.raises(ValueError, match="Pass action_masks"):
        agent.predict(0)
    with pytest.raises(ValueError, match="needs 3 action masks"):
        agent.predict([0, 0, 0], action_masks=np.ones((2, 5)))
    masks = np.int8([[0, 1, 0, 1, 0], [0, 0, 1, 0, 1]])
    assert agent.predict([0, 0], action_masks=masks)[0].tolist() == [[1, 0], [2, 1]]
    np.testing.assert_array_equal(agent.action_probabilities([0, 0], masks), masks)


def test_a_deterministic_agent_predicts_without_noise():
    agent = PPOLagrangian(Match(SPACES["multi_discrete"], Discrete(2)), deterministic=True, seed=0)
    (action,) = np.unique(agent.predict(np.zeros(50, int))[0], axis=0)
    np.testing.assert_array_equal(agent.action_probabilities(0), flatten(agent.action_space, action))
    assert agent.action_probabilities([0, 1]).shape == (2, flatdim(agent.action_space))


@pytest.mark.slow
@pytest.mark.filterwarnings("error::agents.ExportWarning")
@pytest.mark.parametrize("deterministic", [False, True])
def test_export_says_when_a_certificate_does_not_carry_over(deterministic, tmp_path, capsys):
    pytest.importorskip("onnx")
    agent = VPG("CostlyFrozenLake-v0", cost_limit=50, deterministic=deterministic, seed=0)
    agent.learn(20_000, certify=0.95).save(tmp_path / "agent.npz")
    assert agent.certificate.certified
    if deterministic:
        agent.export(tmp_path / "policy.onnx")
    else:
        with pytest.warns(ExportWarning, match="does not carry over"):
            agents.load(tmp_path / "agent.npz").export(tmp_path / "policy.onnx", deterministic=True)

    with pytest.raises(SystemExit, match="0"):
        main(
            [
                "export",
                str(tmp_path / "agent.npz"),
                "--out",
                str(tmp_path / "again.onnx"),
                "--deterministic",
                "--json",
            ]
        )
    printed = capsys.readouterr()
    assert json.loads(printed.out)["inputs"] == ["observation"]
    assert ("does not carry over" in printed.err) != deterministic
    assert (tmp_path / "again.onnx").read_bytes() == (tmp_path / "policy.onnx").read_bytes()
