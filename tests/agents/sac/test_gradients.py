"""The hand-written targets and gradients, against torch's autograd on the published losses."""

import numpy as np
import pytest
import torch
from torch.distributions import Normal, TanhTransform

from agents import SACLagrangian
from agents.learning.nn import Network
from agents.sac.experience import Transitions
from agents.sac.networks import LOG_STD_RANGE, Temperature
from agents.sac.settings import PRICE
from tests.toys import dials

ACTIVATIONS = {
    "relu": torch.relu,
    "tanh": torch.tanh,
    "layer_norm_relu": lambda x: torch.relu(torch.nn.functional.layer_norm(x, x.shape[1:])),
}
ROWS = 50


def tensor(array):
    return torch.tensor(array, dtype=torch.float64, requires_grad=True)


def forward(network, inputs, activation, parameters=None):
    parameters = tensor(network.parameters) if parameters is None else parameters
    sizes = [weight.size + weight.shape[1] for weight in network.weights]
    for layer, block in enumerate(parameters.split(sizes)):
        block = block.view(-1, network.weights[layer].shape[1])
        inputs = (ACTIVATIONS[activation](inputs) if layer else inputs) @ block[:-1] + block[-1]
    return inputs


def assert_close(ours, theirs):
    theirs = theirs.detach().numpy()
    assert np.abs(theirs).max() > 1e-3
    np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4 * np.abs(theirs).max())


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("rows", [5, 256])
def test_a_network_gives_its_gradient_by_parameters_and_by_inputs(activation, rows):
    rng = np.random.default_rng(0)
    network = Network([4, 19, 32, 3], activation, rng, last_gain=1.0)
    network.parameters += rng.normal(0, 0.1, network.parameters.shape).astype(np.float32)
    inputs = rng.standard_normal((rows, 4), dtype=np.float32)
    slopes = rng.standard_normal((rows, 3), dtype=np.float32)
    parameters, torch_inputs = tensor(network.parameters), tensor(inputs)
    outputs = forward(network, torch_inputs, activation, parameters)
    (outputs * torch.tensor(slopes)).sum().backward()

    assert_close(network.forward(inputs), outputs)
    network.backward(slopes)
    assert_close(network.input_gradient(slopes), torch_inputs.grad)
    assert_close(network.gradient, parameters.grad)


class Case:
    """A learner with two actions, two limits and random weights, and the same in torch."""

    def __init__(self, layer_norm):
        rng = np.random.default_rng(1)
        agent = SACLagrangian(dials(left=3, right=4), seed=0, hidden=(8, 8), layer_norm=layer_norm)
        self.learner = learner = agent.learner
        self.activation = "layer_norm_relu" if layer_norm else "relu"
        for network in (learner.actor.network, *learner.critics.networks, *learner.critics.targets):
            network.parameters += rng.normal(0, 0.2, network.parameters.shape).astype(np.float32)
        learner.critics.scales = np.float32([3, 0.5, 2])
        learner.multipliers = np.array([0.07, 0.02])
        arrays = (rng.standard_normal((ROWS, n), dtype=np.float32) for n in (2, 2, 3, 3, 2))
        self.batch = Transitions(*arrays, offsets=rng.normal(size=ROWS))
        self.noise = rng.standard_normal((ROWS, 2), dtype=np.float32)

    def sample(self, states, parameters=None):
        mean, raw_std = forward(self.learner.actor.network, states, "relu", parameters).chunk(2, dim=1)
        low, high = LOG_STD_RANGE
        gaussian = Normal(mean, (low + (high - low) * (raw_std.tanh() + 1) / 2).exp())
        unsquashed = mean + gaussian.scale * torch.tensor(self.noise)
        actions = unsquashed.tanh()
        log_probs = gaussian.log_prob(unsquashed) - TanhTransform().log_abs_det_jacobian(unsquashed, actions)
        return actions, log_probs.sum(dim=1)

    def values(self, networks, states, actions):
        """The lesser reward value, and the mean cost values."""
        inputs = torch.cat([states, actions], dim=1)
        values = torch.stack([forward(network, inputs, self.activation) for network in networks])
        values = values * torch.tensor(self.learner.critics.scales)
        return values[..., 0].min(dim=0).values, values[..., 1:].mean(dim=0)


@pytest.fixture(params=[True, False], ids=["layer_norm", "plain"])
def case(request):
    return Case(request.param)


def test_the_targets_are_the_soft_bellman_backup(case):
    learner, batch = case.learner, case.batch
    actions, log_probs = case.sample(tensor(batch.next_states))
    reward, costs = case.values(learner.critics.targets, tensor(batch.next_states), actions)
    values = torch.column_stack([reward - learner.temperature.alpha * log_probs, costs.relu()])
    expected = tensor(batch.returns) + tensor(batch.discounts) * values
    assert_close(learner.td_targets(batch, case.noise), expected)


def test_the_critics_descend_the_squared_error(case):
    learner, batch = case.learner, case.batch
    learner.critic_gradients(batch, batch.returns)
    for network in learner.critics.networks:
        parameters = tensor(network.parameters)
        outputs = forward(
            network, tensor(np.hstack([batch.states, batch.actions])), case.activation, parameters
        )
        loss = ((outputs - tensor(batch.returns / learner.critics.scales)) ** 2).sum(dim=1).mean() / 2
        loss.backward()
        assert_close(network.gradient, -parameters.grad)


def test_the_actor_ascends_the_lagrangian(case):
    learner, states = case.learner, tensor(case.batch.states)
    parameters = tensor(learner.actor.network.parameters)
    actions, log_probs = case.sample(states, parameters)
    reward, costs = case.values(learner.critics.networks, states, actions)
    prices = tensor(PRICE * np.exp(case.batch.offsets)[:, None] * learner.multipliers)
    objective = reward - (costs.relu() * prices).sum(dim=1) - learner.temperature.alpha * log_probs
    objective.mean().backward()
    sample = learner.actor_gradient(case.batch, case.noise)
    assert_close(sample.log_probs, log_probs)
    assert_close(learner.actor.network.gradient, parameters.grad)


def test_the_policy_that_acts_is_the_one_that_is_trained(case):
    class FixedNoise:
        def normal(self, size):
            return case.noise

    policy, states = case.learner.policy(), case.batch.states
    states[:, 1:] = 0  # the window's centre
    assert_close(policy.sample(states[:, :1], FixedNoise()), case.sample(tensor(states))[0])
    case.noise[:] = 0
    assert_close(policy.sample(states[:, :1], None), case.sample(tensor(states))[0])


def test_the_temperature_follows_adam_on_its_logarithm():
    temperature = Temperature()
    log_alpha = tensor(np.log(temperature.alpha))
    optimizer = torch.optim.Adam([log_alpha], lr=0.01)
    for shortfall in np.random.default_rng(0).normal(0.5, 1, 30):
        temperature.update(shortfall, 0.01)
        optimizer.zero_grad()
        (-log_alpha * shortfall).backward()
        optimizer.step()
    assert_close(temperature.alpha, log_alpha.exp())


def test_rescaling_changes_no_value(case):
    critics, inputs = case.learner.critics, np.hstack([case.batch.states, case.batch.actions])

    def values():
        return [network.forward(inputs) * critics.scales for network in (*critics.networks, *critics.targets)]

    before, scales = values(), critics.scales
    critics.rescale(100 * case.batch.returns)
    assert (critics.scales > scales).all()
    np.testing.assert_allclose(values(), before, atol=1e-4)
