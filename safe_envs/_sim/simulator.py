"""What a task gives the driver: the state and the rules of any number of sub-environments."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import gymnasium as gym
import numpy as np

from safe_envs._info import Info

SingleStep = tuple[Any, float, bool, bool, Info]
VectorStep = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]


class CompiledStep(NamedTuple):
    """A simulator's step, in a form that other compiled code can call.

    Attributes:
        kernel: ``kernel(task, actions, obs, poses, amounts, flags)`` steps as :meth:`Simulator.step` does.
            It returns -1 or the index of a bad action. ``actions`` has a row of float64 for each
            sub-environment, and ``obs`` holds zeros. ``report_step`` describes ``amounts`` and ``flags``.
        task: the arrays and constants that it works on.
        keys: the keys in ``info`` of the rows of ``amounts`` after the reward.
        has_poses: whether it writes ``info["pose"]`` into ``poses``.
    """

    kernel: Any
    task: tuple[Any, ...]
    keys: tuple[str, ...] = ("cost", "episode_cost")
    has_poses: bool = False


class Simulator(ABC):
    """Sub-environments of one task. A new simulator has one, and :meth:`replicate` gives more.

    Attributes:
        states: a ``state_dtype`` record for each sub-environment. The driver sets its seed.
    """

    observation_space: gym.Space
    action_space: gym.Space

    def __init__(self, dtype: np.dtype) -> None:
        self._dtype = dtype
        self._allocate(1)

    def replicate(self, num_envs: int) -> Self:
        """A simulator of the same task with ``num_envs`` sub-environments, none of them started."""
        twin = copy.copy(self)
        twin._allocate(num_envs)
        return twin

    def _allocate(self, num_envs: int) -> None:
        """Make everything that resets and steps write to."""
        self.states: np.ndarray = np.zeros(num_envs, self._dtype)

    def check_options(self, options: Info) -> Any:
        """The options of ``reset`` in the form that :meth:`reset` takes. ``None`` stands for no options."""
        return None

    @abstractmethod
    def reset(self, mask: np.ndarray, options: Any) -> tuple[np.ndarray, Info]:
        """Begin an episode where ``mask`` says. Returns every observation, and ``info`` without masks."""

    @abstractmethod
    def step(self, actions: Any, max_steps: int) -> VectorStep:
        """Step the running episodes, and begin a new one where the last is done."""

    @abstractmethod
    def episode_cost_range(self, max_steps: int | None) -> tuple[float, float] | None:
        """Bounds on the total cost of an episode of at most ``max_steps`` steps, if there are any."""

    @abstractmethod
    def draw(self, env_index: int, cost_limit: float | None) -> Any:
        """One sub-environment as a picture, or as text in ``ansi`` mode."""

    def compiled_step(self, max_steps: int, rows: slice) -> CompiledStep | None:
        """The step of these sub-environments as one kernel, if it is one.

        It may leave finished episodes, and their results, alone. Other rows may be stepped meanwhile.
        """
        return None

    def _zero_costs(self) -> Info:
        return {"cost": np.zeros(len(self.states)), "episode_cost": np.zeros(len(self.states))}


def vector_step(obs: np.ndarray, amounts: np.ndarray, flags: np.ndarray, key: str, values: Any) -> VectorStep:
    """Gymnasium's five values from what ``report_step`` wrote, with the task's own entry in ``info``."""
    info = {
        "cost": amounts[1],
        "_cost": flags[2],
        "episode_cost": amounts[2],
        "_episode_cost": flags[3],
        key: values,
        f"_{key}": flags[4],
    }
    return obs, amounts[0], flags[0], flags[1], info


def real_actions(actions: Any, shape: tuple[int, ...], meaning: str) -> np.ndarray:
    """``actions`` as an array of numbers of this shape. ``meaning`` says in an error what they stand for."""
    try:
        given = np.asarray(actions)
    except ValueError:  # rows of unequal length
        given = np.asarray(actions, dtype=object)
    if given.shape != shape or given.dtype.kind not in "fiu":
        raise ValueError(
            f"The action must be numbers of shape {shape}, {meaning}, "
            f"not {given.dtype} of shape {given.shape}."
        )
    return given


def whole_actions(actions: Any, num_envs: int, meaning: str) -> np.ndarray:
    """``actions`` as an array with a whole number for each sub-environment."""
    given = np.asarray(actions)
    if given.shape != (num_envs,) or given.dtype.kind not in "iub":
        raise ValueError(
            f"The actions must have shape ({num_envs},), each {meaning}; "
            f"these are {given.dtype} of shape {given.shape}."
        )
    return given


def bad_action(actions: np.ndarray, env_index: int, rule: str = "finite, with no NaN") -> ValueError:
    """The error for an action that breaks a rule."""
    whose = f" of sub-environment {env_index}" if len(actions) > 1 else ""
    return ValueError(f"The action{whose} must be {rule}, not {actions[env_index].tolist()}.")
