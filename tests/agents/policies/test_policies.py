import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Text, flatdim, flatten
from hypothesis import given
from hypothesis import strategies as st

from agents import CCE, load
from agents.base import spaces
from agents.policies.distributions import Noise
from agents.policies.network import NetworkPolicy
from agents.policies.table import TablePolicy
from tests.agents.strategies import any_space, batch_of, random_network, rows_of


class Anything(gym.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(0)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.observation_space.sample(), float(np.sum(action)), True, False, {}


@given(any_space)
def test_features_equal_gymnasiums_flatten(space):
    batch = batch_of(space, 4)
    expected = [flatten(space, one) for one in rows_of(space, batch)]
    np.testing.assert_array_equal(spaces.features(space, batch, np.float64), expected)
    assert spaces.same_actions(spaces.decode(spaces.encode(space)), space)


ACTIONS = [
    Discrete(3, start=5),
    Box(-1, 1, (2, 2)),
    Box(np.array([2, -np.inf, 0.0]), np.array([7, np.inf, np.inf]), dtype=np.float64),
]


@pytest.mark.slow
@given(space=any_space, actions=st.sampled_from(ACTIONS))
def test_any_supported_spaces_train_predict_and_reload(tmp_path_factory, space, actions):
    agent = CCE(Anything(space, actions), seed=0, population=4, normalize_observations=True).learn(
        total_episodes=8
    )
    path = tmp_path_factory.mktemp("spaces") / "agent.npz"
    agent.save(path)
    observation = space.sample()
    action = agent.predict(observation, deterministic=True)[0]
    assert actions.contains(action)
    np.testing.assert_array_equal(load(path).predict(observation, deterministic=True)[0], action)
    assert agent.predict(batch_of(space, 3))[0].shape == (3, *actions.shape)


def test_a_population_acts_as_its_members_do_alone():
    rng = np.random.default_rng(0)
    weights = [rng.normal(size=shape).astype(np.float32) for shape in ((3, 4, 5), (3, 5, 2))]
    biases = [rng.normal(size=shape).astype(np.float32) for shape in ((3, 5), (3, 2))]
    policy = NetworkPolicy(Box(-9, 9, (4,)), Box(0, 4, (2,)), weights, biases, "relu", "tanh")
    x = rng.normal(size=(3, 2, 4))
    expected = [
        2 + 2 * np.tanh(np.maximum(x[m] @ weights[0][m] + biases[0][m], 0) @ weights[1][m] + biases[1][m])
        for m in range(3)
    ]
    found = policy.to_actions(policy.sample(x.reshape(6, 4), None))
    np.testing.assert_allclose(found, np.vstack(expected), atol=1e-5)


def test_a_table_samples_its_probabilities():
    policy = TablePolicy(Discrete(1), Discrete(4), np.array([[0.2, 0.0, 0.5, 0.3]]))
    choices = policy.sample(np.zeros(40_000, dtype=int), Noise(np.random.default_rng(0), 40_000))
    np.testing.assert_allclose(np.bincount(choices) / 40_000, policy.table[0], atol=0.01)
    assert 1 not in choices


@pytest.mark.parametrize(
    ("observations", "actions", "words"),
    [(Text(5), Discrete(2), "flattened"), (Discrete(2), Text(2), "TransformAction")],
)
def test_spaces_that_no_policy_can_handle_are_refused(observations, actions, words):
    with pytest.raises(ValueError, match=words):
        CCE(Anything(observations, actions))


@pytest.mark.parametrize(
    ("env", "observation", "words"),
    [
        ("CarNavigation-v0", np.zeros(61), "shape"),
        ("CarNavigation-v0", np.full(62, np.nan), "finite"),
        ("CostlyFrozenLake-v0", 16, "outside"),
        ("CostlyFrozenLake-v0", -1, "outside"),
        ("CostlyFrozenLake-v0", 1.5, "outside"),
    ],
)
def test_predict_refuses_a_bad_observation(env, observation, words):
    with pytest.raises(ValueError, match=words):
        CCE(env, seed=0).predict(observation)


def test_predict_refuses_parts_of_different_batch_sizes():
    agent = CCE(Anything(Dict(a=Discrete(2), b=Discrete(2)), Discrete(2)), seed=0)
    with pytest.raises(ValueError, match="batches of one size"):
        agent.predict({"a": 0, "b": [0, 1]})


def test_a_file_without_the_dtype_of_its_discrete_takes_the_environments(tmp_path):
    CCE(Anything(Discrete(2), Discrete(3)), seed=0).save(tmp_path / "agent.npz")
    env = Anything(Discrete(2, dtype=np.int32), Discrete(3, dtype=np.int32))
    agent = load(tmp_path / "agent.npz", env=env)
    assert agent.predict(0)[0].dtype == np.int32
    agent.learn(total_episodes=400)


def test_the_order_of_a_dict_of_actions_matters_since_flat_masks_follow_it():
    parts = [("a", Discrete(2)), ("b", Discrete(2))]
    assert not spaces.same_actions(Dict(parts), Dict(parts[::-1]))


@pytest.mark.slow
@given(
    observations=st.sampled_from(
        [Box(-3, 3, (2, 2)), Discrete(4, start=2), Dict(a=Box(0, 9, (2,)), b=Box(0, 1, (1,), float))]
    ),
    actions=st.sampled_from([Discrete(3, start=5), Box(-2, 7, (3,))]),
    activation=st.sampled_from(["relu", "tanh"]),
    sampling=st.booleans(),
    noisy=st.booleans(),
    seed=st.integers(0, 99),
)
def test_the_compiled_row_equals_a_batch_of_one(observations, actions, activation, sampling, noisy, seed):
    rng = np.random.default_rng(seed)
    shift, scale = rng.normal(size=(2, flatdim(observations)))
    network = random_network(
        observations, actions, rng, sampling, activation, shift=shift, scale=scale, clip=2.0
    )
    policies = [network]
    if isinstance(observations, Discrete) and isinstance(actions, Discrete):
        policies.append(TablePolicy(observations, actions, rng.dirichlet(np.ones(3), 4)))
    batch = batch_of(observations, 1, seed)
    for policy in policies:
        first, second = (np.random.default_rng(seed) if noisy else None for _ in range(2))
        expected = policy.to_actions(policy.sample(batch, first and Noise(first, 1)))[0]
        found = policy.single_row(spaces.first_row(batch), second)
        assert found.dtype == actions.dtype
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_observation_that_overflows_the_network_is_an_error_and_no_action():
    policy = random_network(
        Box(-np.inf, np.inf, (2,)), Box(-1, 1, (1,)), np.random.default_rng(0), activation="relu"
    )
    policy.weights[0][:], policy.weights[1][:, 0] = 9, [1, -1] * 4
    with pytest.raises(ValueError, match="NaN for the observation"):
        policy.act(np.float32([3e38, 3e38]), None, None)
