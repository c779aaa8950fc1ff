"""The actor and the critic as a Stable-Baselines3 policy, with conversion to and from NumPy."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import torch
from gymnasium.spaces import Box, Space
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import MlpExtractor, create_mlp
from torch import nn

from agents.base.state import Stateful
from agents.learning.nn import rescale_outputs
from agents.policies.network import NetworkPolicy

ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU}


@contextmanager
def isolated(rng: np.random.Generator) -> Iterator[None]:
    """Run torch on one thread with a seed from ``rng``, and leave its global state as it was.

    Networks this small gain nothing from threads, and the result then does not depend on their number.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.default_generator.manual_seed(int(rng.integers(2**63)))
            yield
    finally:
        torch.set_num_threads(threads)


class _Extractor(nn.Module):
    """Replaces SB3's ``MlpExtractor``. The actor reads only the first ``observed`` of the inputs."""

    def __init__(
        self, inputs: int, observed: int, widths: Mapping[str, list[int]], activation: type[nn.Module]
    ) -> None:
        super().__init__()
        self._observed = observed
        self.policy_net = nn.Sequential(*create_mlp(observed, -1, widths["pi"], activation))
        self.value_net = nn.Sequential(*create_mlp(inputs, -1, widths["vf"], activation))
        self.latent_dim_pi = [observed, *widths["pi"]][-1]
        self.latent_dim_vf = [inputs, *widths["vf"]][-1]

    def forward(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.forward_actor(inputs), self.forward_critic(inputs)

    def forward_actor(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.policy_net(inputs[:, : self._observed])

    def forward_critic(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.value_net(inputs)


class MultiCriticPolicy(ActorCriticPolicy, Stateful):
    """A policy whose critic has one output for each signal, and reads more than the actor does.

    SB3's updates flatten the values before they compare them with the returns, so they fit every output.

    Args:
        observed: How many of the inputs, from the first, are the observation.
        signals: The critic's outputs: the reward, then each cost.
        squash: Whether a tanh follows the actor's last layer.
    """

    def __init__(
        self,
        inputs: Box,
        actions: Space,
        *args: Any,
        observed: int,
        signals: int,
        squash: bool,
        **kwargs: Any,
    ) -> None:
        self._observed = observed
        self._signals = signals
        self.squash = squash
        super().__init__(inputs, actions, *args, **kwargs)

    def _build_mlp_extractor(self) -> None:
        widths = cast(Mapping[str, list[int]], self.net_arch)
        extractor = _Extractor(self.features_dim, self._observed, widths, self.activation_fn)
        self.mlp_extractor = cast(MlpExtractor, extractor)

    def _build(self, lr_schedule: Callable[[float], float]) -> None:
        super()._build(lr_schedule)
        if self.squash:
            self.action_net = nn.Sequential(self.action_net, nn.Tanh())
        self.value_net = nn.Linear(self.mlp_extractor.latent_dim_vf, self._signals)
        # A signal that has never been seen then has no advantage, where a random critic would make one up.
        nn.init.zeros_(self.value_net.weight)
        nn.init.zeros_(self.value_net.bias)
        self.optimizer = torch.optim.Adam(self.parameters(), lr_schedule(1), eps=1e-5, fused=True)

    def actor_parameters(self) -> list[nn.Parameter]:
        return [parameter for name, parameter in self.named_parameters() if "value" not in name]

    def _actor_layers(self) -> list[nn.Linear]:
        modules = [*self.mlp_extractor.policy_net, *self.action_net.modules()]
        return [module for module in modules if isinstance(module, nn.Linear)]

    def export_actor(self) -> dict[str, Any]:
        """Return the fields of a :class:`NetworkPolicy` that acts as this actor does."""
        continuous = isinstance(self.action_space, Box)
        return {
            "weights": [layer.weight.detach().numpy().T.copy() for layer in self._actor_layers()],
            "biases": [layer.bias.detach().numpy().copy() for layer in self._actor_layers()],
            "head": ("tanh" if self.squash else "gaussian") if continuous else "softmax",
            "log_std": self.log_std.detach().numpy().copy() if continuous else None,
        }

    @torch.no_grad()
    def import_actor(self, policy: NetworkPolicy) -> None:
        """Copy a policy's weights into the actor."""
        for layer, weight, bias in zip(self._actor_layers(), policy.weights, policy.biases, strict=True):
            layer.weight.copy_(torch.tensor(weight.T))
            layer.bias.copy_(torch.tensor(bias))
        if policy.log_std is not None:
            self.log_std.copy_(torch.tensor(policy.log_std))

    @torch.no_grad()
    def rescale_critic(self, factors: np.ndarray) -> None:
        """Multiply each output, so that a change of its unit changes no value."""
        weight, bias = self.value_net.weight.detach().numpy(), self.value_net.bias.detach().numpy()
        rescale_outputs(weight.T, bias, factors.astype(np.float32), 1)

    def state(self) -> dict[str, Any]:
        """Return the parameters and the optimiser's moments, as arrays."""
        return {
            "parameters": _arrays(self.state_dict()),
            "moments": {str(i): _arrays(own) for i, own in self.optimizer.state_dict()["state"].items()},
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self.load_state_dict(_tensors(state["parameters"]))
        moments = {int(i): _tensors(own) for i, own in state["moments"].items()}
        parameters = list(self.parameters())
        for i, own in moments.items():  # the fused optimiser does not check what it is given
            if not own["exp_avg"].shape == own["exp_avg_sq"].shape == parameters[i].shape:
                raise ValueError("the optimiser's moments do not fit the network")
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})


def _arrays(tensors: dict[str, torch.Tensor]) -> dict[str, np.ndarray]:
    return {name: tensor.numpy().copy() for name, tensor in tensors.items()}


def _tensors(arrays: dict[str, np.ndarray]) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(array) for name, array in arrays.items()}
