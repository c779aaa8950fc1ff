"""Declared state: a class lists the attributes that change in training, and saving follows from that."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

Declaration = Mapping[str, str] | tuple[str, ...]
"""``{key in the file: attribute}``, or a tuple of attributes that are stored under their own names."""


class Stateful:
    """Save and restore the attributes declared in ``saved``, those of base classes included.

    An attribute holds arrays and JSON values in any nesting of dicts and lists, another
    :class:`Stateful`, or None. The keys are part of the file format. The built-in classes spell them out,
    as in ``saved = {"costs": "_cost_estimator"}``, so that renaming an attribute changes no file.

    Attributes:
        saved: The attributes to store. An array among them must keep the shape that it was made with.
        resizable: Further attributes, whose arrays change shape in training.
    """

    saved: ClassVar[Declaration] = ()
    resizable: ClassVar[Declaration] = ()

    def _declared(self, kind: str) -> Iterator[tuple[str, str]]:
        """Yield the key and the attribute of each entry in ``saved`` or ``resizable``, base classes first."""
        for cls in reversed(type(self).__mro__):
            declaration = vars(cls).get(kind, ())
            if isinstance(declaration, Mapping):
                yield from declaration.items()
            else:
                yield from ((name.lstrip("_"), name) for name in declaration)

    def state(self) -> dict[str, Any]:
        """Return a copy of the declared attributes, as nested dicts and lists of arrays and JSON values."""
        entries = [*self._declared("saved"), *self._declared("resizable")]
        return {key: _copied(getattr(self, attribute)) for key, attribute in entries}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Load the result of :meth:`state` into a newly made object. Raises if an array has another shape."""
        for key, attribute in self._declared("saved"):
            setattr(self, attribute, _restored(key, getattr(self, attribute), state[key]))
        for key, attribute in self._declared("resizable"):
            setattr(self, attribute, _copied(state[key]))


def _copied(value: Any) -> Any:
    if isinstance(value, Stateful):
        return value.state()
    if isinstance(value, Mapping):
        return {key: _copied(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_copied(part) for part in value]
    return value.copy() if isinstance(value, np.ndarray) else value


def _restored(name: str, fresh: Any, stored: Any) -> Any:
    if isinstance(fresh, Stateful):
        fresh.restore(stored)
        return fresh
    if isinstance(fresh, Mapping) and fresh:
        return {key: _restored(f"{name}[{key!r}]", part, stored[key]) for key, part in fresh.items()}
    if isinstance(fresh, np.ndarray) and np.shape(stored) != fresh.shape:
        raise ValueError(f"{name} has shape {np.shape(stored)}, where {fresh.shape} is needed")
    return _copied(stored)
