"""Scenarios and records: the *case* that an episode plays, which its seed decides.

The low 32 bits of a seed are random, and the rest name the scenario and the record. So whatever passes seeds
around, such as a worker, a replay or a saved run, needs to know nothing of cases.
"""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np

from agents.base import checks, fingerprint

Scenarios = Mapping[str, Any]
"""By name: arguments that are added to ``env_kwargs``, or an environment in any accepted form."""

HELD_OUT = 0.4
_BITS = 32
_MOST_CASES = 2**30


class Cases:
    """The scenarios and the records of an environment. Either may be absent.

    Args:
        held_out: The share of the records, at their end, that training never sees.

    Attributes:
        names: The scenarios' names.
        training_records: How many records, from the first, are for training.
        is_training: While true, no seed reaches a held-out record, and instances may be used again.
        used: For each record, whether an agent has trained on it or spent it on a certificate.
    """

    def __init__(
        self, scenarios: Scenarios | None = None, records: Sequence[Any] | None = None, held_out: float = 0.0
    ) -> None:
        if scenarios is not None and not (
            isinstance(scenarios, Mapping) and all(isinstance(n, str) for n in scenarios)
        ):
            raise TypeError(
                'scenarios must be a dict by name, such as {"nominal": {}, "worn": {"friction": 1.3}}.'
            )
        self.scenarios = dict(scenarios or {})
        self.names = tuple(self.scenarios)
        self.count = max(len(self.names), 1)
        self.records = records
        self.size = 0 if records is None else _checked_size(records, _MOST_CASES // self.count)
        self.held_out = checks.number("held_out", held_out, at_least=0, below=1)
        self.training_records = self.size and max(self.size - round(self.held_out * self.size), 1)
        self.is_training = False
        self.used = np.zeros(self.size, dtype=bool)
        self._pinned: int | None = None

    def __bool__(self) -> bool:
        return bool(self.names or self.size)

    def scenario_of(self, seeds: Any) -> Any:
        """Return the number of each seed's scenario, which is 0 if there are none."""
        return scenario_of(seeds if self._pinned is None else self._pinned, self.count)

    def record_of(self, seeds: Any) -> Any:
        """Return the number of each seed's record. One that names none, as a random one, gets training's."""
        named = record_of(seeds, self.count)
        return np.where(named < (0 if self.is_training else self.size), named, named % self.training_records)

    def seeds(self, random: np.ndarray, scenarios: Any, records: Any = None) -> np.ndarray:
        """Return random seeds changed to play these scenarios, and these records or else ones of training."""
        if records is None:
            records = record_of(random, self.count) % (self.training_records or _MOST_CASES // self.count)
        return ((np.asarray(records) * self.count + scenarios) << _BITS) | (random % 2**_BITS)

    def stored_scenarios(self) -> dict[str, Any]:
        """Return each scenario's arguments as JSON values, or None where JSON would lose or change them."""
        return {name: _as_json(value) for name, value in self.scenarios.items()}

    def exclude(self, keys: np.ndarray) -> None:
        """Mark the records that have these :attr:`keys` as used."""
        self.used = np.isin(self.keys, keys)

    @contextmanager
    def pinned(self, seed: int) -> Iterator[None]:
        """Have every seed play the scenario of this one, until the block ends."""
        self._pinned = seed
        try:
            yield
        finally:
            self._pinned = None

    @cached_property
    def _digests(self) -> list[int]:
        records: Any = self.records
        return [int(fingerprint.digest(records[number])[:15], 16) for number in range(self.size)]

    @cached_property
    def keys(self) -> np.ndarray:
        """A number for each record that follows from its content, and tells its repeats apart."""
        seen: Counter[int] = Counter()
        keys = np.empty(self.size, dtype=np.int64)
        for number, digest in enumerate(self._digests):
            keys[number] = digest + seen[digest]
            seen[digest] += 1
        return keys

    def distinct(self, records: np.ndarray) -> int:
        """Return how many of the records of these numbers differ in their content."""
        return len({self._digests[number] for number in records.tolist()})


def scenario_of(seeds: Any, scenarios: int) -> Any:
    """Return the number of each seed's scenario, of so many."""
    return (seeds >> _BITS) % max(scenarios, 1)


def record_of(seeds: Any, scenarios: int) -> Any:
    """Return the number of the record that each seed names, where there are so many scenarios."""
    return (seeds >> _BITS) // max(scenarios, 1)


def restored_scenarios(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the scenarios of a file. Raise if it could not hold one of them."""
    if lost := [name for name, value in stored.items() if value is None]:
        raise ValueError(f"No file can hold the scenario {lost[0]!r}. Give all of them back: scenarios=.")
    return dict(stored)


def _as_json(value: Any) -> Any:
    with suppress(TypeError, ValueError):
        if isinstance(value, dict) and (copy := json.loads(json.dumps(value))) == value:
            return copy
    return None


def _checked_size(records: Any, most: int) -> int:
    if hasattr(records, "iloc"):
        raise TypeError('A table is no sequence of records. Pass table.to_dict("records"), or list(series).')
    if isinstance(records, str | bytes | Mapping) or not (
        hasattr(records, "__len__") and hasattr(records, "__getitem__")
    ):
        raise TypeError(
            f"records must be a sequence with an entry for each episode, not {type(records).__name__}."
        )
    if not 0 < len(records) <= most:
        raise ValueError(f"records has {len(records):,} entries. Give between 1 and {most:,}.")
    return len(records)
