"""The hand-written backward passes, against torch's autograd on each paper's loss."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from torch.distributions import Categorical, Normal, kl_divergence

from agents.actor_critic import FOCOPS, P3O, PPOLagrangian
from agents.actor_critic.networks import Minibatch, PolicyNetwork, Recorder, ValueNetwork
from agents.actor_critic.ppo_lagrangian import clipped_objective, clipped_slopes
from agents.actor_critic.settings import ActorCriticSettings
from agents.learning.nn import Network, minibatch_rows
from agents.learning.window import Window
from agents.policies.distributions import Noise
from agents.simulators.actions import action_layout
from tests.agents.baselines.tasks import throttle

SPACES = [Box(-1, 1, (2,)), Discrete(3), Dict(a=MultiDiscrete([2, 3]), b=Box(0, 5, (1,)))]
MULTIPLIERS, EXCESS = np.array([0.7, 0.2]), np.array([0.5, -0.5])


def torch_forward(network, parameters, inputs, activation):
    x, start = torch.tensor(inputs).double(), 0
    for layer, weight in enumerate(network.weights):
        block = parameters[start : start + weight.size + weight.shape[1]].view(-1, weight.shape[1])
        x, start = (
            (getattr(torch, activation)(x) if layer else x) @ block[:-1] + block[-1],
            start + block.numel(),
        )
    return x, parameters[start:]


def distributions(outputs, log_std, layout, masks, squash):
    means, logits = outputs[:, : layout.continuous_dims], outputs[:, layout.continuous_dims :]
    means = means.tanh() if squash else means
    groups = logits.masked_fill(~torch.tensor(masks), -1e9).split(layout.sizes, dim=1) if layout.sizes else []
    return [Normal(m, s.exp()) for m, s in zip(means.T, log_std, strict=True)] + [
        Categorical(logits=g) for g in groups
    ]


def papers_objective(kind, ratio, kl, advantages):
    reward, costs, clipped = advantages[:, 0], advantages[:, 1:], ratio.clamp(0.8, 1.2)
    combined = reward - costs @ torch.tensor(MULTIPLIERS)
    if kind is PPOLagrangian:
        return torch.minimum(ratio * combined, clipped * combined).mean() / (1 + MULTIPLIERS.sum())
    if kind is FOCOPS:
        return -((kl - ratio * combined / (1 + MULTIPLIERS.sum()) / 1.5) * (kl <= kl.quantile(0.7))).mean()
    violations = torch.maximum(ratio[:, None] * costs, clipped[:, None] * costs).mean(dim=0) + torch.tensor(
        EXCESS
    )
    return torch.minimum(ratio * reward, clipped * reward).mean() - 3 * violations.relu().sum()


@pytest.mark.parametrize("kind", [PPOLagrangian, P3O, FOCOPS])
@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize(("activation", "squash", "rows"), [("relu", False, 256), ("tanh", True, 50)])
def test_the_actors_gradient(kind, space, activation, squash, rows):
    rng, layout = np.random.default_rng(0), action_layout(space)
    settings = ActorCriticSettings(hidden=(6, 5), activation=activation, squash=squash)
    problem = SimpleNamespace(observation_space=Box(-9, 9, (4,)), action_space=space, has_controller=False)
    actor = PolicyNetwork(problem, settings, rng)
    network, squash = actor.network, squash and not layout.sizes
    network.parameters += rng.normal(0, 0.3, len(network.parameters))
    network.biases[-1][0] += 2  # so that some means lie past their bounds
    masks = np.hstack(
        [np.ones((rows, 0), bool)]
        + [np.arange(n) != rng.integers(2 * n, size=(rows, 1)) for n in layout.sizes]
    )
    recorder = Recorder(actor, 1, rows, 4, window := Window(0, 0, rng))
    window.start(np.ones(rows, bool))
    actions = recorder.sample(rng.normal(size=(rows, 4)), Noise(rng, rows), masks if layout.sizes else None)
    advantages = rng.normal(size=(rows, 3))
    batch = actor.batch(
        recorder.inputs[0], recorder.outputs[0], actions, masks if layout.sizes else None, advantages
    )
    before = torch.tensor(network.parameters).double()
    network.parameters += rng.normal(0, 0.08, len(network.parameters))
    after = torch.tensor(network.parameters).double().requires_grad_()

    old, new = (
        distributions(*torch_forward(network, p, batch.inputs, activation), layout, masks, squash)
        for p in (before, after)
    )
    parts = list(zip(new, old, torch.tensor(batch.actions).T, strict=True))
    ratio = sum(n.log_prob(a) - o.log_prob(a) for n, o, a in parts).exp()
    kl, entropy = sum(kl_divergence(n, o) for n, o, _ in parts), sum(n.entropy() for n in new)
    objective = papers_objective(kind, ratio, kl, torch.tensor(advantages)) + 0.1 * entropy.mean()
    for normal in new[: layout.continuous_dims]:
        overshoot = (normal.mean.abs() - 1 - 1.5 * normal.stddev.detach()).relu()
        objective = objective - 0.3 * overshoot.square().mean() / 2
    objective.backward()

    own = {P3O: {"kappa": 3}, FOCOPS: {"temperature": 1.5, "target_kl": kl.quantile(0.7).item() * 1.0001}}
    learner = kind(throttle, cost_limit={"left": 1, "right": 1}, **own.get(kind, {})).learner
    learner.multipliers = MULTIPLIERS
    learner.excess = SimpleNamespace(amount=20 * EXCESS, length=20)
    minibatch = Minibatch(actor, batch, np.arange(rows))
    minibatch.backward(learner.surrogate(minibatch), entropy=0.1, bound_penalty=0.3)
    assert minibatch.ratio == pytest.approx(ratio.detach().numpy(), rel=1e-3)
    assert minibatch.kl == pytest.approx(kl.detach().numpy(), abs=1e-4)
    assert network.gradient == pytest.approx(after.grad.numpy(), abs=2e-4)
    assert np.abs(network.gradient).max() > 0.01


def test_the_clipped_slopes_are_the_derivative_of_the_clipped_objective():
    rng = np.random.default_rng(0)
    ratio, advantage = rng.uniform(0.5, 1.5, 200), rng.normal(size=200)
    above, below = (clipped_objective(ratio + step, advantage, 0.2) for step in (1e-7, -1e-7))
    assert clipped_slopes(ratio, advantage, 0.2) == pytest.approx((above - below) / 2e-7, abs=1e-6)


@pytest.mark.slow
def test_the_critic_takes_the_steps_of_torchs_adam():
    rng = np.random.default_rng(0)
    critic = ValueNetwork([3, 5, 2], "relu", rng)
    critic.network.parameters += rng.normal(0, 0.3, len(critic.network.parameters))
    inputs, targets = rng.normal(size=(40, 3)).astype("f4"), rng.normal(size=(40, 2)).astype("f4")
    parameters = torch.tensor(critic.network.parameters).double().requires_grad_()
    optimizer, minibatches = torch.optim.Adam([parameters], lr=0.01, eps=1e-6), minibatch_rows(40, 5, rng)
    for rows in minibatches:
        optimizer.zero_grad()
        errors = torch_forward(critic.network, parameters, inputs[rows], "relu")[0] - torch.tensor(
            targets[rows]
        )
        (errors.square().sum(dim=1).mean() / 2).backward()
        optimizer.step()
    critic.fit(inputs, targets, minibatches, 0.01)
    assert critic.network.parameters == pytest.approx(parameters.detach().numpy(), abs=1e-5)


def test_a_change_in_the_scale_of_returns_changes_no_value():
    rng = np.random.default_rng(0)
    critic, inputs = ValueNetwork([3, 16, 2], "relu", rng), rng.normal(size=(9, 3)).astype("f4")
    critic.fit(inputs, critic.standardise(rng.normal(size=(9, 2))), [np.arange(9)] * 5, 0.01)
    before = critic.values(inputs)
    critic.standardise(rng.normal(50, 20, size=(9, 2)))
    assert critic.values(inputs) == pytest.approx(before, abs=1e-4)
    assert before.std() > 0.05


def test_a_restored_network_trains_its_restored_parameters():
    first, second = (Network([2, 1], "relu", np.random.default_rng(seed), 1) for seed in (0, 1))
    second.restore(first.state())
    for network in (first, second):
        network.backward(network.forward(np.ones((1, 2), "f4")))
        network.adam_step(0.1)
    assert first.outputs(np.eye(2, dtype="f4")).tolist() == second.outputs(np.eye(2, dtype="f4")).tolist()
