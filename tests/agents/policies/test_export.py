import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple, flatdim
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from agents import load
from agents.base import spaces
from agents.policies.controllers import Controller, CorrectedPolicy, Correction
from agents.policies.onnx import export_digest, read_onnx, write_onnx
from agents.policies.table import TablePolicy
from agents.simulators.actions import action_layout
from tests.agents.strategies import LEAVES, any_space, batch_of, random_masks, random_network, rows_of

onnx = pytest.importorskip("onnx")
runtime = pytest.importorskip("onnxruntime")
V2 = Path(__file__).parents[2] / "fixtures/v2"


def named(root, value):
    """The arrays of a batch, by the names that the manual gives them."""
    if isinstance(value, np.ndarray):
        return {root: value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {name: array for key, part in parts for name, array in named(f"{root}.{key}", part).items()}


def run(path, observations, masks=None):
    session = runtime.InferenceSession(path)
    feed = named("observation", observations) | ({} if masks is None else {"action_mask": masks})
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, feed), strict=True))


def assert_same_actions(found, expected):
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        assert (found[name].dtype, found[name].shape) == (array.dtype, array.shape)
        if array.dtype.kind == "f":
            np.testing.assert_allclose(found[name], array, atol=1e-4, rtol=2 * np.finfo(array.dtype).eps)
        else:
            np.testing.assert_array_equal(found[name], array)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("export") / "policy.onnx"


@pytest.mark.slow
@settings(max_examples=50)
@given(
    observations=any_space,
    actions=any_space,
    masked=st.booleans(),
    sampling=st.booleans(),
    activation=st.sampled_from(["relu", "tanh"]),
    precision=st.sampled_from([np.float32, np.float64]),
    clip=st.sampled_from([None, 0.5]),
)
def test_a_network_acts_in_onnxruntime_as_it_does_without_noise(
    path, observations, actions, masked, sampling, activation, precision, clip
):
    rng = np.random.default_rng(0)
    batch = batch_of(observations, 6)
    x = spaces.features(observations, batch, np.float64)
    scaling = {
        "shift": x.mean(axis=0).astype(precision),
        "scale": (1 / (1 + x.std(axis=0))).astype(precision),
    }
    policy = random_network(observations, actions, rng, sampling, activation, clip=clip, **scaling)
    masks = random_masks(policy.layout.sizes, 6, rng) if masked and policy.layout.sizes else None
    write_onnx(policy, path, masks is not None)

    expected = named("action", policy.to_actions(policy.sample(batch, None, masks)))
    assert_same_actions(run(path, batch, masks), expected)
    read = read_onnx(path)
    assert (read.observation_space, read.action_space) == (observations, actions)
    assert read.independent_rows
    assert read.needs_masks == (masks is not None)
    assert read.digest == export_digest(policy, masks is not None)
    assert_same_actions(named("action", read.to_actions(read.sample(batch, None, masks))), expected)


@pytest.mark.slow
@settings(max_examples=25)
@given(observations=any_space, actions=any_space, masked=st.booleans(), by_entry=st.booleans())
def test_a_correction_acts_in_onnxruntime_as_it_does_without_noise(
    path, observations, actions, masked, by_entry
):
    rng, layout = np.random.default_rng(0), action_layout(actions)
    assume(layout.bounded.all())
    size = 0.3 if layout.continuous_dims else None
    if size and by_entry:
        parts = [np.resize([0.5, 0, 0.1], leaf.shape) for _, leaf in spaces.leaves(actions)]
        size = spaces.assemble(actions, iter(parts))
    correction = Correction(observations, actions, size)
    scale = np.full(flatdim(correction.observation_space), 0.01, np.float32)
    network = random_network(
        correction.observation_space, correction.action_space, rng, shift=0 * scale, scale=scale
    )
    # The controller's real actions are often out of bounds.
    proposals = spaces.map_leaves(lambda x: 2 * x if x.dtype.kind == "f" else x, batch_of(actions, 4))
    batch = batch_of(observations, 4)
    masks = random_masks(layout.sizes, 4, rng) if masked and layout.sizes else None
    policy = CorrectedPolicy(Controller(abs), observations, actions, network, size)
    write_onnx(policy, path, masks is not None)
    read = read_onnx(path, controller=abs)
    assert read.digest == export_digest(policy, masks is not None) != read_onnx(path, controller=id).digest

    feed = named("observation", batch) | named("controller_action", proposals)
    session = runtime.InferenceSession(path)
    outputs = session.run(None, feed if masks is None else feed | {"action_mask": masks})
    for i, (reading, proposal) in enumerate(
        zip(rows_of(observations, batch), rows_of(actions, proposals), strict=True)
    ):
        arguments = (reading, lambda _, action=proposal: action, None, None if masks is None else masks[i])
        expected, found = (
            named("action", spaces.map_leaves(np.asarray, each.act(*arguments))) for each in (policy, read)
        )
        assert_same_actions(found, expected)
        rows = {port.name: np.asarray(x[i]) for port, x in zip(session.get_outputs(), outputs, strict=True)}
        assert_same_actions(rows, expected)


@pytest.mark.parametrize("masked", [False, True])
def test_a_table_acts_in_onnxruntime_as_it_does_without_noise(path, masked):
    rng = np.random.default_rng(0)
    table = np.array([[0.2, 0.5, 0.3], [0, 0, 1], [0.5, 0, 0.5], [0.5 - 1e-12, 0.5 + 1e-12, 0]])
    policy = TablePolicy(Discrete(4, start=-2), Discrete(3, start=7, dtype=np.int16), table)
    states = np.repeat(np.arange(-2, 2), 20)
    masks = random_masks([3], 80, rng) if masked else None
    write_onnx(policy, path, masked)
    assert read_onnx(path).independent_rows
    assert_same_actions(
        run(path, states, masks), {"action": policy.to_actions(policy.sample(states, None, masks))}
    )


def test_a_reading_with_a_large_offset_keeps_its_small_changes(path):
    seconds, actions = Box(0, np.inf, (1,), np.float64), Box(-9, 9, (1,))
    far = random_network(
        seconds, actions, np.random.default_rng(0), shift=np.array([1.7e9]), scale=np.ones(1)
    )
    near = random_network(seconds, actions, np.random.default_rng(0))
    offsets = np.array([[0.25], [0.5]])
    expected = near.to_actions(near.sample(offsets, None))
    write_onnx(far, path)
    np.testing.assert_allclose(far.to_actions(far.sample(1.7e9 + offsets, None)), expected, atol=1e-5)
    np.testing.assert_allclose(run(path, 1.7e9 + offsets)["action"], expected, atol=1e-5)


def test_the_mask_holds_when_a_sensor_fails(path):
    write_onnx(random_network(Box(-1, 1, (2,)), MultiDiscrete([3, 2]), np.random.default_rng(0)), path, True)
    found = run(path, np.full((1, 2), np.nan, np.float32), np.array([[0, 0, 1, 0, 1]], bool))
    assert found["action"].tolist() == [[2, 1]]


@pytest.mark.slow
@pytest.mark.parametrize("actions", [*LEAVES, Box(0, 10, (1,)), Box(3, 100, (1,), np.int32)], ids=str)
def test_a_failed_sensor_gives_nan_for_a_real_action_and_an_action_in_the_space_for_another(path, actions):
    rng = np.random.default_rng(0)
    readings = np.float32([[1, 2], [1, np.nan], [np.inf, 1], [-np.inf, np.inf], [3e38, -3e38]])
    for options in ({"activation": "relu"}, {"activation": "tanh", "clip": 5.0}):
        write_onnx(random_network(Box(-5, 5, (2,)), actions, rng, **options), path)
        for rows in (readings, *readings[:, None]):  # a runtime takes another path for one element
            found = run(path, rows)["action"]
            for reading, action in zip(rows, rows_of(actions, found), strict=True):
                if found.dtype.kind != "f" or abs(reading).max() < 5:
                    assert actions.contains(np.asarray(action))
                elif not np.isfinite(reading).all():
                    assert np.isnan(action).all()


@pytest.mark.parametrize("table", [False, True])
@pytest.mark.parametrize("masked", [False, True])
def test_a_state_outside_its_space_and_an_empty_mask_are_errors(path, table, masked):
    states, actions = Discrete(4, start=2), Discrete(3)
    network = random_network(states, actions, np.random.default_rng(0))
    write_onnx(TablePolicy(states, actions, np.full((4, 3), 1 / 3)) if table else network, path, masked)
    policy = read_onnx(path)
    masks = np.ones((2, 3), bool) if masked else None
    assert policy.sample(np.array([2, 5]), None, masks).shape == (2,)
    for state in (1, -2, 6):
        with pytest.raises(Exception, match=r"outside|out of data bounds"):
            policy.sample(np.array([3, state]), None, masks)
    if masked:
        with pytest.raises(ValueError, match="allows no action"):
            policy.sample(np.array([2, 5]), None, np.array([[0, 1, 0], [0, 0, 0]], bool))


def test_the_metadata_is_strict_json(path):
    readings = Box(np.float32([-np.inf, 0]), np.float32([1, np.inf]))
    write_onnx(random_network(readings, Box(-np.inf, np.inf, ()), np.random.default_rng(0)), path)
    stated = {p.key: json.loads(p.value, parse_constant=pytest.fail) for p in onnx.load(path).metadata_props}
    assert stated["observation_space"]["low"]["$array"] == ["-Infinity", 0]
    assert read_onnx(path).observation_space == readings


def test_a_new_export_has_the_digest_that_the_release_certified(path):
    certified = json.loads((V2 / "certificates/onnx.json").read_text())["policy"]["sha256"]
    write_onnx(load(V2 / "p3o.npz").policy, path)
    assert read_onnx(path).digest == read_onnx(V2 / "certificates/policy.onnx").digest == certified


def small_file(path):
    policy = random_network(Box(-1, 1, (2,)), Discrete(3), np.random.default_rng(0))
    write_onnx(policy, path)
    return policy, onnx.load(path)


def change_a_weight(model):
    weights = next(tensor for tensor in model.graph.initializer if list(tensor.dims) == [2, 8])
    weights.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weights) + 1e-3, weights.name))


def change_an_operator(model):
    next(node for node in model.graph.node if node.op_type == "Tanh").op_type = "Relu"


def add_an_attribute(model):
    next(n for n in model.graph.node if n.op_type == "Gemm").attribute.append(
        onnx.helper.make_attribute("alpha", 2.0)
    )


def change_a_guard(model):
    next(node for node in model.graph.node if node.op_type == "Less").op_type = "Greater"


@pytest.mark.parametrize("change", [change_a_weight, change_an_operator, add_an_attribute, change_a_guard])
def test_a_changed_file_has_another_digest(path, change):
    policy, model = small_file(path)
    change(model)
    onnx.save(model, path)
    assert read_onnx(path).digest != export_digest(policy)


def test_a_file_that_states_no_spaces_takes_those_that_fit_it(path):
    policy, model = small_file(path)
    model.ClearField("metadata_props")
    onnx.save(model, path)
    with pytest.raises(ValueError, match="does not state its spaces"):
        read_onnx(path)
    with pytest.raises(ValueError, match=r"need observation \(float32 \['batch', 5\]"):
        read_onnx(path, Box(-1, 1, (5,)), Discrete(3))
    in_a_worker = pickle.loads(pickle.dumps(read_onnx(path, Box(-1, 1, (2,)), Discrete(3))))
    batch = batch_of(policy.observation_space, 9)
    np.testing.assert_array_equal(in_a_worker.sample(batch, None), policy.sample(batch, None))


@pytest.mark.parametrize("kept", [0, 40])
def test_a_file_that_was_cut_short_is_refused(tmp_path, kept):
    path = tmp_path / "policy.onnx"
    small_file(path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match="damaged"):
        read_onnx(path)


def test_what_cannot_be_exported_is_refused_and_nothing_is_overwritten(tmp_path):
    rng = np.random.default_rng(0)
    (saved := tmp_path / "agent.npz").write_text("kept")
    with pytest.raises(ValueError, match=r"end in \.onnx"):
        write_onnx(random_network(Discrete(2), Discrete(2), rng), saved)
    clashing = Dict({"a.0": Discrete(2), "a": Tuple([Discrete(2)])})
    with pytest.raises(ValueError, match="one name"):
        write_onnx(random_network(clashing, Discrete(2), rng), tmp_path / "policy.onnx")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["kept"]


def foreign_file(path, body):
    """A policy from Box(2) to Box(2), whose nodes are given in ONNX's text syntax."""
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]> policy (float[N, 2] observation) => (float[N, 2] action) '
        "<float[2, 2] w = {1, 2, 3, 4}, int64[2] rows = {-1, 2}, int64[2] columns = {2, -1}, "
        f"int64[2] swap = {{1, 0}}> {{ {body} }}"
    )
    onnx.save(model, path)
    return read_onnx(path, Box(-9, 9, (2,)), Box(-9, 9, (2,)))


@pytest.mark.parametrize(
    ("body", "independent"),
    [
        ("h = MatMul(observation, w) action = Tanh(h)", True),
        ("h = Gather<axis = -1>(observation, swap) action = Reshape(h, rows)", True),
        ("h = RandomNormalLike(observation) action = Add(observation, h)", False),
        ("h = RandomUniform<shape = [1]>() action = Add(observation, h)", False),
        ("h = ReduceMean<axes = [0]>(observation) action = Sub(observation, h)", False),
        ("action = Softmax<axis = 0>(observation)", False),
        ("h = Gemm<transA = 1>(observation, observation) action = MatMul(observation, h)", False),
        ("h = Gemm<transB = 1>(observation, observation) action = MatMul(h, observation)", False),
        ("h = Reshape(observation, columns) g = MatMul(w, h) action = Reshape(g, rows)", False),
        ("i = ArgMax<axis = 1, keepdims = 0>(observation) action = Gather<axis = 0>(observation, i)", False),
        ("i = ArgMax<axis = -2>(observation) h = Cast<to = 1>(i) action = Add(observation, h)", False),
    ],
)
def test_rows_are_known_to_be_independent_from_the_graph_alone(tmp_path, body, independent):
    assert foreign_file(tmp_path / "other.onnx", body).independent_rows == independent
