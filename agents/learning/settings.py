"""The settings that every agent has, and how a preset and a user's changes become an agent's settings."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import wraps
from typing import Any, Self, TypeVar, cast

from agents.base import checks
from agents.rollouts.problem import EPISODE_CAP

_Constructor = TypeVar("_Constructor", bound=Callable[..., None])


def records_arguments(constructor: _Constructor) -> _Constructor:
    """Record the keywords that the caller really passed to an agent's constructor.

    The signature lists every setting for readers and editors, with None for those that a preset changes.
    The constructor passes on what was given: ``super().__init__(env, **self._given_arguments())``. That
    includes unknown names, which are a subclass's own settings or get an error that suggests the nearest one.
    """
    known = inspect.signature(constructor).parameters

    @wraps(constructor)
    def record(self: Any, *args: Any, **kwargs: Any) -> None:
        self._recorded_arguments = {name: value for name, value in kwargs.items() if name != "env"}
        constructor(self, *args, **{name: value for name, value in kwargs.items() if name in known})

    return cast(_Constructor, record)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Each agent extends this. Every field is a JSON value, or a tuple of them.

    Attributes:
        validation: The share of the budget kept for choosing among late snapshots on fresh episodes.
            With 0, or with no constraint, the last policy is returned unchecked.
        snapshots: If False there is no choice, and validation only checks the last policy.
        safety: How many standard errors inside every limit a snapshot must be to count as safe.
        episode_cap: The steps after which an episode is cut off if the environment has no time limit.
        action_repeat: The steps for which the policy holds each action, unless a mask forbids it. Budgets and
            costs count the task's own steps; the other settings count decisions.
    """

    validation: float = 0.08
    snapshots: bool = True
    safety: float = 2.5
    episode_cap: int = EPISODE_CAP
    action_repeat: int = 1

    def __post_init__(self) -> None:
        self.check("validation", checks.number, at_least=0, at_most=0.9)
        self.check("snapshots", checks.flag)
        self.check("safety", checks.number, at_least=0)
        self.check("episode_cap", checks.count)
        self.check("action_repeat", checks.count)

    def check(self, name: str, check: Any, *, optional: bool = False, **bounds: Any) -> None:
        """Replace a field with what a function of :mod:`agents.base.checks` makes of it."""
        if not (optional and getattr(self, name) is None):
            object.__setattr__(self, name, check(name, getattr(self, name), **bounds))

    @classmethod
    def build(cls, presets: Mapping[str, Mapping[str, Any]], preset: str, changes: Mapping[str, Any]) -> Self:
        """Apply a user's changes to a preset. A change to None leaves that setting as the preset has it."""
        for name in changes:
            checks.choice("setting", name, [field.name for field in fields(cls)])
        changes = {name: value for name, value in changes.items() if value is not None}
        base = cls._base(presets[checks.choice("preset", preset, presets)], changes)
        settings = cls(**{**base, **changes})
        for name, reason in settings.ignored().items():
            if name in changes and getattr(settings, name) != base.get(name, getattr(cls, name)):
                warnings.warn(f"The setting {name} has no effect {reason}.", stacklevel=6)
        return settings

    @classmethod
    def _base(cls, preset: Mapping[str, Any], changes: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return what the user's changes apply to. A subclass adds defaults that depend on a setting."""
        return preset

    def ignored(self) -> dict[str, str]:
        """Return the settings that others make irrelevant, each with why, as ``'with update="pairs"'``."""
        return {}

    @classmethod
    def describe(cls) -> str:
        """Return every setting's default and meaning, for an agent's ``help``."""
        defaults = ", ".join(f"``{field.name}={field.default!r}``" for field in fields(cls))
        documented = [base for base in cls.__mro__ if "Attributes:" in (base.__doc__ or "")]
        meanings = [inspect.cleandoc(base.__doc__ or "").partition("Attributes:")[2] for base in documented]
        return f"Without a preset, its settings are {defaults}.\n\nKeyword Args:{''.join(meanings)}"
