"""A window of multipliers: each episode has its own, and the networks see where in the window that lies.

One run then trains a path of policies from cautious to bold (compare Calvo-Fullana et al., 2021). An
episode's *offset* is the logarithm of its multipliers' ratio to the controlled ones at the window's centre.
The networks see the offset alone, since the multiplier itself would drift to values that they have never met.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from agents.base import checks
from agents.base.state import Declaration, Stateful
from agents.learning.settings import Settings

WIDTH = 0.7
"""The default reach on either side of the centre: a factor of two. Episodes within it steer the centre."""
EASE_IN = 0.4
"""The default share of a first run over which limits are eased in."""
_INPUT_STD = 0.5
"""Of the first weights on a multiplier, however many features there are."""
_CLOSES = (0.4, 0.7)
"""The progress over which the window closes. Episodes on both sides of a limit can be on target together
though no single policy is, so in the end the centre alone has to be. A wider one narrows as much."""
_PATH_POLICIES, PATH_SNAPSHOTS = 9, 8


@dataclass(frozen=True, kw_only=True)
class MultiplierSettings(Settings):
    """The settings of every agent with a window of multipliers.

    Attributes:
        window: How far an episode's multiplier may lie from the controlled one, in natural logarithms.
            2 to 3 trains most of the frontier. With 0 the networks do not see it, and snapshots are the path.
        multiplier_lr: If given, the step size of plain dual ascent on ``J_C - d`` in its own units, once for
            each update. It replaces the PI controller.
    """

    window: float = WIDTH
    multiplier_lr: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("window", checks.number, at_least=0, at_most=4)
        self.check("multiplier_lr", checks.number, optional=True, above=0)


def eased(progress: float, ease_in: float) -> float:
    """Return how far easing in has come, from 0 to 1."""
    return min(progress / ease_in, 1.0) if ease_in else 1.0


class Window(Stateful):
    """Draws each episode's offset, which all limits share, and turns offsets into inputs of a network.

    Args:
        width: The reach of the offsets on either side of 0. With 0, or with no limit, there is no window.

    Attributes:
        size: The inputs that a network needs for it: one, or none.
        offsets: (sub-environments,): those of the running episodes.
        played: Those of each :meth:`step` since :meth:`begin_rollout`.
    """

    resizable: ClassVar[Declaration] = {"offsets": "offsets"}

    def __init__(self, limits: int, width: float, rng: np.random.Generator) -> None:
        self.size = int(bool(limits and width))
        self.offsets = np.zeros(0)
        self._width = width
        self._rng = rng
        self.begin_rollout(0)

    def begin_rollout(self, progress: float) -> None:
        """Narrow the window as the run's progress asks, and forget the offsets that were played."""
        self._reach = float(np.interp(progress, _CLOSES, (self._width, max(self._width - WIDTH, 0))))
        self.played: list[np.ndarray] = []

    def draw(self, count: int) -> np.ndarray:
        """Return so many new offsets."""
        return self._reach * self._rng.uniform(-1, 1, count) if self.size else np.zeros(count)

    def start(self, which: np.ndarray) -> None:
        """Draw offsets for the sub-environments in which an episode starts, given as a mask."""
        self.offsets = np.resize(self.offsets, len(which))
        self.offsets[which] = self.draw(int(np.count_nonzero(which)))

    def step(self) -> np.ndarray:
        """Note the running episodes' offsets in :attr:`played`, and return them."""
        self.played.append(self.offsets)
        return self.offsets

    def inputs(self, offsets: np.ndarray | float = 0.0) -> np.ndarray:
        """Return what a network sees of these offsets, (..., size)."""
        return np.asarray(offsets, dtype=np.float32)[..., None][..., : self.size] / 2

    def path(self) -> np.ndarray:
        """Return the :meth:`inputs` of a path from cautious to bold. They crowd towards the centre."""
        reach = self._width + WIDTH  # a network is not to be trusted far beyond what it has seen
        places = np.linspace(1, -1, _PATH_POLICIES)
        return self.inputs(reach * places * np.abs(places))

    @staticmethod
    def steers(offsets: np.ndarray) -> np.ndarray:
        """Return which offsets are near enough to the centre for their episodes to stand for it."""
        return np.abs(offsets) <= WIDTH


def spread_input_weights(weight: np.ndarray, inputs: slice) -> None:
    """Widen the first weights of the window's inputs, or among many features they would count for nothing."""
    weight[inputs] *= _INPUT_STD * len(weight) ** 0.5


def fold_inputs(
    weights: Sequence[np.ndarray], biases: Sequence[np.ndarray], inputs: np.ndarray
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return a copy of a network's layers with its last inputs fixed, as part of the first bias.

    With ``inputs`` of shape (members, size), the result is a population with a member for each row.
    """
    kept = len(weights[0]) - inputs.shape[-1]
    members = inputs.shape[:-1]
    biases = [biases[0] + inputs @ weights[0][kept:], *biases[1:]]
    weights = [weights[0][:kept], *weights[1:]]
    return (
        [np.broadcast_to(weight, members + weight.shape).copy() for weight in weights],
        [np.broadcast_to(bias, members + bias.shape[-1:]).copy() for bias in biases],
    )
