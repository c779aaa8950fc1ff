"""A vector environment's ``info``: an array for each key, and under ``_key`` a mask of who has it."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

Info: TypeAlias = dict[str, Any]


def with_masks(values: dict[str, np.ndarray], mask: np.ndarray) -> Info:
    """New entries that only the masked sub-environments have. The other sub-environments read zero."""
    entries, unmasked = {}, np.flatnonzero(~mask)
    for key, each in values.items():
        entries[key], entries[f"_{key}"] = each.copy(), mask.copy()
        if len(unmasked):
            entries[key][unmasked] = 0
    return entries
