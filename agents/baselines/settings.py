"""The baselines' settings. The defaults are the same for every task."""

from collections.abc import Mapping
from dataclasses import dataclass

from agents.actor_critic.settings import OnPolicySettings
from agents.base import checks


def _check_penalty(name: str, value: object) -> float | dict[str, float]:
    if not isinstance(value, Mapping):
        return checks.number(name, value, at_least=0)
    if not value or not all(isinstance(key, str) for key in value):
        raise ValueError(f'A dict for {name} gives a weight by cost name, as in {{"speed": 2.0}}.')
    return {key: checks.number(f"{name}[{key!r}]", weight, at_least=0) for key, weight in value.items()}


@dataclass(frozen=True, kw_only=True)
class BaselineSettings(OnPolicySettings):
    """What the baselines share.

    Attributes:
        batch_steps: A batch is whole episodes. With None it starts at 2,000 steps, to learn early, and grows
            to 16,000, to end precisely.
        gamma: None is 1 for episodes of up to 100 steps, and 0.99 for longer ones.
        normalize: Features that are already within [-1, 1] are left as they are.
    """

    critic_hidden: tuple[int, ...] = (32, 32)
    initial_std: float = 0.8
    gae_lambda: float = 0.92
    epochs: int = 3
    minibatches: int = 2
    learning_rate: float = 4e-3


@dataclass(frozen=True, kw_only=True)
class PenaltySettings(BaselineSettings):
    """A fixed price for cost.

    Attributes:
        penalty: Train on ``reward - penalty * cost``. For named costs, a dict of weights by name.
    """

    penalty: float | Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("penalty", _check_penalty, optional=True)


@dataclass(frozen=True, kw_only=True)
class PPOSettings(PenaltySettings):
    """The settings of :class:`PPO`.

    Attributes:
        clip_range: How far from 1 a probability ratio may move and still be rewarded.
        entropy: The first weight of the entropy bonus. It shrinks with the steps.
    """

    clip_range: float = 0.2
    entropy: float = 0.005

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("clip_range", checks.number, above=0)
        self.check("entropy", checks.number, at_least=0)


@dataclass(frozen=True, kw_only=True)
class TrustRegionSettings(BaselineSettings):
    """The settings of a trust-region update. Here the optimiser fits the critic alone.

    Attributes:
        target_kl: The first bound on the mean KL divergence of one step.
        cg_steps: Conjugate-gradient steps for each natural gradient.
        cg_damping: What is added to the diagonal of the Fisher matrix.
        backtracks: How often the line search may shrink a step, by 0.8 each time.
    """

    target_kl: float = 0.06
    cg_steps: int = 6
    cg_damping: float = 0.05
    backtracks: int = 15

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("target_kl", checks.number, above=0, at_most=1)
        self.check("cg_steps", checks.count)
        self.check("cg_damping", checks.number, above=0)
        self.check("backtracks", checks.count)


@dataclass(frozen=True, kw_only=True)
class TRPOSettings(PenaltySettings, TrustRegionSettings):
    """The settings of :class:`TRPO`."""


@dataclass(frozen=True, kw_only=True)
class CPOSettings(TrustRegionSettings):
    """The settings of :class:`CPO`.

    Attributes:
        margin_rate: How fast a lasting excess of cost tightens the limit that the step is given.
            With 0 the step is given the limit itself, as published.
    """

    margin_rate: float = 0.06

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("margin_rate", checks.number, at_least=0, at_most=1)


PAPER = {
    # From the supplement of Wen and Topcu (2018).
    "hidden": (30, 30),
    "activation": "relu",
    "squash": True,
    "batch_steps": 6000,
    "gamma": 0.999,
    "target_kl": 0.01,
    # It leaves the rest to the defaults of rllab.
    "initial_std": 1.0,
    "normalize": False,
    "gae_lambda": 1.0,
    "anneal": False,
    "cg_steps": 10,
    "cg_damping": 1e-5,
    "backtracks": 15,
}
