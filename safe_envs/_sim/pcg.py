"""NumPy's default generator in compiled code: PCG64 (O'Neill, 2014), seeded through a ``SeedSequence``.

It gives the numbers of ``numpy.random.default_rng(seed).random()``, and is seeded hundreds of times sooner.
A sub-environment's record needs the field ``PCG``. Numbers of 128 bits are held as a high and a low half.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from safe_envs._sim.jit import Record, inlined

PCG = ("pcg", np.uint64, 8)
"""The generator's state, its increment, and the four words of the seed's pool."""

_u64 = np.uint64
_WORD, _BITS = _u64(2**32 - 1), _u64(32)
_HIGH, _LOW = _u64(0x2360ED051FC65DA4), _u64(0x4385DF649FCCF645)  # of the multiplier


@inlined
def _fold(word: Any) -> Any:
    word &= _WORD
    return word ^ (word >> _u64(16))


@inlined
def _hash(word: Any, constant: Any, factor: int) -> tuple[Any, Any]:
    """The hash of a word, and the next constant."""
    following = constant * _u64(factor) & _WORD
    return _fold((word ^ constant) * following), following


@inlined
def _advance(pcg: np.ndarray) -> None:
    """Set the state to ``state * multiplier + increment``."""
    upper, lower = pcg[1] >> _BITS, pcg[1] & _WORD
    middle = upper * (_LOW & _WORD) + (lower * (_LOW & _WORD) >> _BITS)
    carried = (
        upper * (_LOW >> _BITS) + (middle >> _BITS) + ((middle & _WORD) + lower * (_LOW >> _BITS) >> _BITS)
    )
    low = pcg[1] * _LOW + pcg[3]
    pcg[0] = pcg[0] * _LOW + pcg[1] * _HIGH + carried + pcg[2] + _u64(low < pcg[3])
    pcg[1] = low


@inlined
def _seed(pcg: np.ndarray, seed: Any) -> None:
    pool, constant = pcg[4:], _u64(0x43B0D7E5)
    for k, word in enumerate((seed & _WORD, seed >> _BITS, _u64(0), _u64(0))):
        pool[k], constant = _hash(word, constant, 0x931E8875)
    for source in range(4):
        for k in range(4):
            if k != source:
                hashed, constant = _hash(pool[source], constant, 0x931E8875)
                pool[k] = _fold(_u64(0xCA01F9DD) * pool[k] - _u64(0x4973F715) * hashed)
    constant = _u64(0x8B51F9DD)
    for k in range(4):
        lower, constant = _hash(pool[2 * k % 4], constant, 0x58F38DED)
        upper, constant = _hash(pool[2 * k % 4 + 1], constant, 0x58F38DED)
        pcg[k] = upper << _BITS | lower
    pcg[2], pcg[3] = pcg[2] << _u64(1) | pcg[3] >> _u64(63), pcg[3] << _u64(1) | _u64(1)
    pcg[1] += pcg[3]
    pcg[0] += pcg[2] + _u64(pcg[1] < pcg[3])
    _advance(pcg)


@inlined
def numpy_uniform(state: Record) -> float:
    """The sub-environment's next number from 0 up to 1. Its first draw seeds the generator."""
    pcg = state.pcg
    if state.draws == 0:
        _seed(pcg, state.seed)
    state.draws += _u64(1)
    _advance(pcg)
    mixed, turn = pcg[0] ^ pcg[1], pcg[0] >> _u64(58)
    bits = mixed >> turn | mixed << (_u64(64) - turn & _u64(63))
    return np.int64(bits >> _u64(11)) * 2.0**-53
