"""What both ways of playing share: which episodes wait for the replay, and what that costs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from agents.evaluation import rewinding
from agents.evaluation.external import EvaluatedPolicy
from agents.evaluation.sample import Sample, episode_digest
from agents.rollouts.episodes import EpisodeBatch
from agents.rollouts.plain_loop import Episode, decode_episode, encode_episode, stacked
from agents.rollouts.sampler import OutOfStepsError, Sampler

_ONE_IN = 32
"""One seed in so many is replayed. Seeds are random, so this is a random choice that no worker changes."""
_MOST_WAITING = 64
"""Episodes that may wait for their replay. This bounds the memory that their observations take."""
_PLAIN_RESETS = (12, 16)
"""Episodes from a plain ``reset()``, where that gives others: at least so many, and one in so many."""
_UNSEEDED = (
    "several instances draw from a generator ({}) that reset(seed=) does not seed, and may repeat one "
    "another's episodes; seed it there, or have one instance play, with independent=True"
)
_NO_STEPS_LEFT = "the budget left no steps for the replay that checks the episodes; give a larger one"


def plain_episodes(sample_size: int) -> int:
    """Return how many episodes from a plain ``reset()`` are compared with a sample of that size."""
    least, one_in = _PLAIN_RESETS
    return max(least, sample_size // one_in)


@contextmanager
def uncounted_if_lost(sampler: Sampler) -> Iterator[None]:
    """Take back the steps of work that an exception loses, so that doing it again costs the budget once."""
    before = vars(sampler.counter) | {"named_costs": dict(sampler.counter.named_costs)}
    try:
        yield
    except OutOfStepsError:
        raise
    except BaseException:
        vars(sampler.counter).update(before)
        raise


@dataclass(frozen=True)
class Kept:
    """Episodes to replay together, with the number of the first and their constraints' values."""

    number: int
    values: np.ndarray
    episodes: list[Episode]

    @property
    def steps(self) -> int:
        return sum(map(len, self.episodes))


class Player(ABC):
    """Plays an evaluation's episodes, and keeps some for the replay.

    Attributes:
        doubt: The first difference that a replay found.
    """

    _width = 1
    """The episodes that are kept and replayed together."""
    _resets_differ: bool | None = False
    """Whether a plain ``reset()`` gives another episode than a seeded one. None until that is tried."""

    def __init__(self, sampler: Sampler, evaluated: EvaluatedPolicy, record: bool, replays: bool) -> None:
        self._sampler = sampler
        self._evaluated = evaluated
        self._settings = sampler.loop_settings(record, evaluated.deterministic)
        self._replays = replays
        self.doubt: str | None = None
        watches = bool(sampler.problem.constraints) and not sampler.factory.native
        self._generators = sampler.generator_states(evaluated.policy) if watches else []
        self._waiting: dict[int, Kept] = {}
        self._landmarks: dict[str, Kept] = {}
        """The first, the last, and for each constraint the costliest. These take part in every replay."""

    @property
    @abstractmethod
    def part_size(self) -> int:
        """The most episodes that :meth:`play_part` takes."""

    @abstractmethod
    def _play(self, seeds: np.ndarray, number: int) -> tuple[EpisodeBatch, Sample]:
        """Play as many of the episodes as the budget allows, and keep some for the replay."""

    @abstractmethod
    def _replay_one(self, kept: Kept, final: bool) -> str | None:
        """Play kept episodes again, and return the doubt if one differs."""

    def play_part(self, seeds: np.ndarray, number: int) -> tuple[EpisodeBatch, Sample]:
        """Play the episodes of these seeds, as far as the budget allows. ``number`` is the first one's.

        Raises:
            OutOfStepsError: It allowed none.
        """
        if sum(len(kept.episodes) for kept in self._waiting.values()) > _MOST_WAITING:
            self.replay(final=False)
        with uncounted_if_lost(self._sampler):
            return self._play(seeds, number)

    def play(self, seeds: np.ndarray, number: int = 0) -> Iterator[tuple[EpisodeBatch, Sample]]:
        """Yield the episodes of these seeds in order, in parts. ``number`` is the first one's.

        Raises:
            OutOfStepsError: The budget ran out. What was yielded before stands.
        """
        for start in range(0, len(seeds), self.part_size):
            part = seeds[start : start + self.part_size]
            batch, sample = self.play_part(part, number + start)
            yield batch, sample
            if sample.size < len(part):
                raise OutOfStepsError

    def state(self) -> dict[str, Any]:
        """Return what waits for the replay, as arrays and JSON values."""
        due = [
            [
                kept.number,
                kept.values,
                [encode_episode(each, self._sampler.factory) for each in kept.episodes],
            ]
            for kept in self._due()
        ]
        return {
            "due": due,
            "waiting": list(self._waiting),
            "landmarks": {name: kept.number for name, kept in self._landmarks.items()},
            "doubt": self.doubt,
            "resets_differ": self._resets_differ,
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Go on from the result of :meth:`state`."""
        due = {
            number: Kept(number, values, [decode_episode(each, self._sampler.factory) for each in episodes])
            for number, values, episodes in state["due"]
        }
        self._waiting = {number: due[number] for number in state["waiting"]}
        self._landmarks = {name: due[number] for name, number in state["landmarks"].items()}
        self.doubt = state["doubt"]
        self._resets_differ = state["resets_differ"]

    def _digests(self, episodes: list[Episode]) -> list[int]:
        space = self._sampler.factory.observation_space
        if self._sampler.factory.native:  # Our own tasks replay no logged data.
            return []
        return [
            episode_digest(stacked(space, each.observations), np.array(each.rewards), each.cost_array())
            for each in episodes
        ]

    def costliest_episodes(self, most: int) -> list[dict[str, Any]]:
        """Return the costliest episode under each limit, and then the last, as arrays and JSON values."""
        names = sorted(name for name in self._landmarks if name.startswith("costliest") or name == "last")
        episodes = {self._landmarks[name].number: self._landmarks[name].episodes[0] for name in names}
        return [encode_episode(each, self._sampler.factory) for each in list(episodes.values())[:most]]

    def _keep(self, kept: Kept) -> None:
        self._landmarks.setdefault("first", kept)
        self._landmarks["last"] = kept
        for row, values in enumerate(kept.values):
            costliest = self._landmarks.setdefault(f"costliest {row}", kept)
            if values.max() > costliest.values[row].max():
                self._landmarks[f"costliest {row}"] = kept
        if kept.episodes[0].seed % _ONE_IN == 0:
            self._waiting[kept.number] = kept

    def _due(self) -> list[Kept]:
        due = self._waiting | {kept.number: kept for kept in self._landmarks.values()}
        return [due[number] for number in sorted(due, reverse=True)]

    def replay_allowance(self, episodes: int, length: float) -> tuple[int, float]:
        """Return the episodes and the steps to leave for the replay, if so many more are played first.

        Args:
            length: A generous guess at their length.
        """
        if not self._replays:
            return 0, 0
        due = self._due()
        # Of the new records a share is chosen, and the last and the costliest may take the place of others.
        width = self._width
        landmarks = 2 * self._sampler.processes + len(self._sampler.problem.constraints) - (1 if due else 0)
        new = min(episodes, width * (landmarks + math.ceil(2 * episodes / _ONE_IN / width)))
        if self._resets_differ is None:
            new += 1
        elif self._resets_differ:
            new += plain_episodes(episodes + self._landmarks["last"].number)
        return new + sum(len(kept.episodes) for kept in due), new * length + sum(kept.steps for kept in due)

    def replay(self, final: bool, sample: Sample | None = None) -> None:
        """Play the kept episodes again, and set :attr:`doubt` if one differs.

        Args:
            final: Whether an outcome follows. Only then is another instance made for it.
            sample: All episodes so far, with which those from a plain ``reset()`` are then compared.
        """
        try:
            with uncounted_if_lost(self._sampler):
                for kept in self._due():
                    self.doubt = self.doubt or self._replay_one(kept, final)
                if sample is not None and self._landmarks and not self.doubt and self._is_rewound(sample):
                    self.doubt = rewinding.REWOUND
                if final and self._generators:
                    self.doubt = self.doubt or self._unseeded_generator()
            self._waiting.clear()
        except OutOfStepsError:
            self.doubt = _NO_STEPS_LEFT

    def _is_rewound(self, sample: Sample) -> bool:
        factory = self._sampler.factory
        factory.plays += 1
        return rewinding.starts_differ(factory.simulator(), factory.wide_seeds)

    def _unseeded_generator(self) -> str | None:
        """Return a doubt if playing has moved a generator on that a seeded reset does not put back."""
        for before, after in zip(
            self._generators, self._sampler.generator_states(self._evaluated.policy), strict=True
        ):
            for path in before.keys() & after.keys():
                is_copied = sum(other.get(path) == before[path] for other in self._generators) > 1
                # Where the user vouches for independence, only a copy shows that word to be wrong.
                if before[path] != after[path] and (self._replays or is_copied):
                    return _UNSEEDED.format(path.rpartition(".")[2])
        return None
