"""Action layouts, their distributions and their masks."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, OneOf, Sequence, Text, Tuple
from hypothesis import given
from hypothesis import strategies as st

from agents.policies.distributions import Noise
from agents.policies.network import NetworkPolicy
from agents.policies.table import TablePolicy
from agents.simulators.actions import action_layout
from tests.agents.strategies import any_space, batch_of, random_masks, random_network, rows_of

SEEN = Box(-3, 3, (2,))
MIXED = Dict(fan=MultiDiscrete([2, 3]), mode=Discrete(2, start=5), valve=Box(0, 10, (1,)))


def noise(rows):
    return Noise(np.random.default_rng(0), rows)


def constant_policy(space, outputs, head, log_std=None):
    weights, biases = [np.zeros((2, len(outputs)), np.float32)], [np.float32(outputs)]
    return NetworkPolicy(SEEN, space, weights, biases, "tanh", head, log_std)


@pytest.mark.filterwarnings("ignore:.*Casting input x")
@given(space=any_space, sampling=st.booleans(), size=st.sampled_from([1, 1e6]))
def test_actions_are_in_the_space_however_large_the_outputs(space, sampling, size):
    policy = random_network(SEEN, space, np.random.default_rng(0), sampling, "relu")
    policy.check()
    raw = policy.sample(size * batch_of(SEEN, 5), noise(5))
    layout = policy.layout
    assert raw.shape == (
        (5,) if isinstance(space, Discrete) else (5, layout.continuous_dims + len(layout.sizes))
    )
    assert (raw.dtype == np.float32) == (layout.continuous_dims > 0)
    actions = rows_of(space, policy.to_actions(raw))
    assert len(actions) == 5
    assert all(space.contains(action) for action in actions)


def test_a_mixed_action_is_the_reals_and_then_each_choice():
    policy = constant_policy(MIXED, [np.arctanh(0.5), 0, 1, 0, 0, 1, 1, 0], "tanh")
    raw = policy.sample(np.zeros((1, 2)), None)
    np.testing.assert_allclose(raw, [[0.5, 1, 2, 0]], atol=1e-6)
    actions = policy.to_actions(raw)
    assert (actions["fan"].tolist(), actions["mode"].tolist()) == ([[1, 2]], [5])
    np.testing.assert_allclose(actions["valve"], [[7.5]], rtol=1e-6)


@pytest.mark.parametrize(
    ("space", "raw", "expected"),
    [
        (Box(0, 10_000, (3,), np.int32), [-2, 0.5, 1], [0, 7500, 10_000]),
        (Box(-np.inf, np.inf, (3,), np.int64), [-2.6, 0.4, 1e30], [-3, 0, 2**53]),
        (Box(0, np.inf, (3,), np.int32), [-2.6, 7.7, 1e30], [0, 8, 2**31 - 1]),
    ],
)
def test_a_wide_box_of_integers_is_a_rounded_real_number(space, raw, expected):
    layout = action_layout(space)
    assert layout.outputs == layout.continuous_dims == 3
    assert layout.to_actions(np.float32([raw])).tolist() == [expected]


def test_choices_are_independent_and_as_likely_as_their_allowed_logits_say():
    policy = constant_policy(MultiDiscrete([2, 3]), np.log([1, 3, 2, 50, 3]), "softmax")
    rows = 40_000
    batch, masks = np.zeros((rows, 2)), np.tile(np.bool_([1, 1, 1, 0, 1]), (rows, 1))
    np.testing.assert_allclose(
        policy.probabilities(batch[:1], masks[:1]), [[0.25, 0.75, 0.4, 0, 0.6]], atol=1e-6
    )
    counts = np.bincount(policy.sample(batch, noise(rows), masks) @ [3, 1], minlength=6)
    np.testing.assert_allclose(counts / rows, np.outer([0.25, 0.75], [0.4, 0, 0.6]).ravel(), atol=0.01)


class ExtremeNoise(Noise):
    def __init__(self, rows, value):
        super().__init__(np.random.default_rng(0), rows)
        self.value = value

    def uniform(self, size=None):
        return np.full_like(super().uniform(size), self.value)


NOISES = [None, noise(300), ExtremeNoise(300, 0.0), ExtremeNoise(300, np.nextafter(1, 0))]


@given(space=any_space.filter(lambda space: action_layout(space).sizes), sampling=st.booleans())
def test_a_network_never_takes_a_masked_action(space, sampling):
    rng = np.random.default_rng(0)
    policy = random_network(SEEN, space, rng, sampling, "relu")
    layout = policy.layout
    masks = random_masks(layout.sizes, 300, rng)
    batch = rng.normal(size=(300, 2)) * np.logspace(-1, 12, 300)[:, None]
    for draws in NOISES:
        indices = policy.sample(batch, draws, masks).reshape(300, -1)[:, layout.continuous_dims :].astype(int)
        assert (indices < layout.sizes).all()
        assert np.take_along_axis(masks, indices + np.cumsum((0, *layout.sizes[:-1])), axis=1).all()


@pytest.mark.parametrize("draws", NOISES)
def test_a_table_never_takes_a_masked_action(draws):
    rng = np.random.default_rng(0)
    table = np.vstack([rng.dirichlet(np.ones(5), size=95), np.eye(5)])
    masks = random_masks([5], 300, rng)
    chosen = TablePolicy(Discrete(100), Discrete(5), table).sample(np.arange(300) % 100, draws, masks)
    assert masks[np.arange(300), chosen].all()


def test_a_table_shares_out_what_a_mask_removes():
    policy = TablePolicy(Discrete(2), Discrete(3), np.array([[0.1, 0.6, 0.3], [0, 1, 0]]))
    found = policy.probabilities(np.arange(2), np.bool_([[1, 0, 1]] * 2))
    np.testing.assert_allclose(found, [[0.25, 0, 0.75], [0.5, 0, 0.5]])


i8 = np.int8


@pytest.mark.parametrize(
    ("space", "mask"),
    [
        (Discrete(3, start=4), i8([0, 1, 1])),
        (MultiDiscrete([2, 3]), (i8([0, 1]), i8([1, 0, 1]))),
        (MultiDiscrete([[2, 2], [2, 3]]), ((i8([0, 1]), i8([1, 1])), (i8([1, 0]), i8([1, 0, 1])))),
        (MultiBinary(3), i8([0, 1, 2])),
        (MultiBinary([2, 2]), i8([[0, 1], [2, 1]])),
        (MIXED, {"valve": None, "mode": i8([0, 1]), "fan": (i8([1, 1]), i8([1, 0, 0]))}),
        (Tuple([Discrete(2), Tuple([Discrete(3), MultiBinary(1)])]), (None, (i8([0, 0, 1]), i8([0])))),
    ],
)
def test_a_mask_allows_what_gymnasium_samples_under_it(space, mask):
    layout = action_layout(space)
    row = layout.read_mask(mask)
    policy = constant_policy(space, np.zeros(layout.outputs), layout.head(sampling=True))
    ours = rows_of(
        space, policy.to_actions(policy.sample(np.zeros((200, 2)), noise(200), np.tile(row, (200, 1))))
    )
    space.seed(0)

    def distinct(actions):
        kept = ({**action, "valve": [0]} if space is MIXED else action for action in actions)
        return {tuple(gym.spaces.flatten(space, action)) for action in kept}

    assert distinct(ours) == distinct(space.sample(mask) for _ in range(200))


@pytest.mark.parametrize(
    "mask",
    [
        [True, False, False, True, True, True, True],
        np.array([1.0, 0, 0, 1, 1, 1, 1]),
        {"fan": [[1, 0], [0, 1, 1]]},
        {"fan": [1, 0, 0, 1, 1], "mode": (True, True)},
    ],
)
def test_masks_as_people_write_them(mask):
    assert action_layout(MIXED).read_mask(mask).tolist() == [True, False, False, True, True, True, True]


class Masked(gym.Env):
    observation_space = Discrete(1)

    def __init__(self, space, mask):
        self.action_space, self.mask = space, mask

    def reset(self, *, seed=None, options=None):
        return 0, {"action_mask": self.mask}

    def action_masks(self):
        return self.mask


@pytest.mark.parametrize(
    ("space", "masks"),
    [
        (Discrete(2), [i8([1, 0]), i8([0, 1])]),
        (Discrete(2), [[True, False], [False, True]]),
        (MultiDiscrete([2, 2]), [(i8([1, 0]), i8([1, 0])), (i8([0, 1]), i8([1, 1]))]),
        (MultiBinary(2), [i8([0, 2]), i8([1, 0])]),
        (MIXED, [{"mode": i8([1, 0]), "valve": None}, {"fan": (i8([0, 1]), i8([0, 0, 1])), "valve": None}]),
    ],
)
def test_a_vector_environments_masks_are_those_of_its_parts(space, masks):
    envs = gym.vector.SyncVectorEnv([lambda mask=mask: Masked(space, mask) for mask in masks])
    layout = action_layout(space)
    expected = [layout.read_mask(mask) for mask in masks]
    for batch in (envs.reset()[1]["action_mask"], list(envs.call("action_masks"))):
        np.testing.assert_array_equal(layout.read_masks(batch, 2), expected)


@pytest.mark.parametrize("batch", [i8([[0, 0], [0, 1]]), [None, [0, 1]]])
def test_the_mask_after_an_episodes_end_is_not_read(batch):
    found = action_layout(Discrete(2)).read_masks(batch, 2, needed=np.array([False, True]))
    assert found.tolist() == [[True, True], [False, True]]


@pytest.mark.parametrize(
    ("space", "mask", "words"),
    [
        (Discrete(3), [0, 0, 0], "allows no action"),
        (MultiDiscrete([2, 2]), [1, 1, 0, 0], "no action in choice 1"),
        (Discrete(3), [1, 1], "needs 3 entries, but has 2"),
        (MultiDiscrete([2, 3]), ([1, 1, 1], [1, 1]), r"lengths \(2, 3\)"),
        (Discrete(3), [0, -np.inf, 0], "1 or True"),
        (Discrete(3), [0, 1, 2], "1 or True"),
        (Discrete(3), "101", "must hold numbers"),
        (Discrete(3), None, "is None"),
        (MultiBinary(2), [True, False], "two flags for each"),
        (MIXED, {"fans": [1] * 5}, "does not have the parts"),
        (MIXED, [1] * 8, "needs 7 entries"),
        (MIXED, {"valve": [1]}, "cannot be masked"),
        (Box(0, 99, (1,), np.int64), [1] * 100, "only real numbers"),
    ],
)
def test_a_bad_mask_is_refused(space, mask, words):
    with pytest.raises(ValueError, match=words):
        action_layout(space).read_mask(mask)


@pytest.mark.parametrize(
    "space",
    [Text(3), Dict(), Box(0, 1, (0,)), Tuple([Discrete(2), Sequence(Discrete(2))]), OneOf([Discrete(2)])],
)
def test_an_action_of_no_fixed_size_is_refused_with_the_remedy(space):
    with pytest.raises(ValueError, match="TransformAction"):
        action_layout(space)
