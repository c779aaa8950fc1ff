"""Spend training's episodes on the scenarios that bind, and aim the worst of them at the target.

A learner keeps its limit on the pool of its episodes. Drawing the risky scenarios more often gives each its
own price, as a multiplier for each would, while the policy cannot tell from its multiplier which one it is
in.
"""

from typing import ClassVar

import numpy as np

from agents.base.state import Declaration, Stateful

_FOCUS = 0.7
"""The most of the episodes that are drawn by risk. The rest are spread evenly, to notice a change."""
_SHARPNESS = 4
"""The power of its risk to which a scenario's part of those is proportional."""
_BINDING = 0.3
"""The share of a limit that the worst scenario has to use for the focus to be whole."""


class Balance(Stateful):
    """Fading sums of each constraint's terms in each scenario."""

    saved: ClassVar[Declaration] = {"episodes": "_episodes", "sums": "_sums", "squares": "_squares"}

    def __init__(self, limits: np.ndarray, scenarios: int) -> None:
        self._limits = limits
        self._episodes = np.zeros(scenarios)
        self._sums, self._squares = np.zeros((2, len(limits), scenarios))

    def add(self, scenarios: np.ndarray, terms: np.ndarray) -> None:
        """Count episodes of these scenarios, whose terms are (constraints, episodes)."""
        np.add.at(self._episodes, scenarios, 1)
        np.add.at(self._sums.T, scenarios, terms.T)
        np.add.at(self._squares.T, scenarios, terms.T**2)

    def fade(self, memory: float) -> None:
        """Keep this share of the weight of the episodes so far."""
        self._episodes, self._sums, self._squares = (
            memory * x for x in (self._episodes, self._sums, self._squares)
        )

    def _means(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each constraint's mean over the pool, and in each scenario.

        The latter are shrunk towards the pool as far as noise explains their spread (James and Stein, 1961).
        """
        episodes, total = np.maximum(self._episodes, 1e-9), max(self._episodes.sum(), 1e-9)
        pooled = self._sums.sum(axis=1, keepdims=True) / total
        gaps = np.where(self._episodes > 0, self._sums / episodes - pooled, 0)
        between = (episodes * gaps**2).sum(axis=1, keepdims=True) / total
        within = np.maximum(self._squares.sum(axis=1, keepdims=True) / total - pooled**2 - between, 0)
        real = np.maximum(between - within * len(episodes) / total, 0.1 * between)
        return pooled[:, 0], pooled + gaps * real / (real + within / episodes + 1e-30)

    def weights(self) -> np.ndarray:
        """Return the probability with which each scenario is drawn."""
        _, means = self._means()
        lows = np.minimum(means.min(axis=1, keepdims=True), 0)
        risks = ((means - lows) / np.maximum(self._limits[:, None] - lows, 1e-12)).max(axis=0, initial=0)
        focus = _FOCUS * min(risks.max() / _BINDING, 1)
        by_risk = (risks / risks.max()) ** _SHARPNESS if focus else np.ones_like(risks)
        return (1 - focus) / len(risks) + focus * by_risk / by_risk.sum()

    def pooled_target(self, targets: np.ndarray) -> np.ndarray:
        """Return the cost of the pool at which the worst scenario would be on these targets."""
        pooled, means = self._means()
        lows, worst = np.minimum(means.min(axis=1), np.minimum(targets, 0)), means.max(axis=1)
        shares = np.divide(pooled - lows, worst - lows, out=np.ones_like(worst), where=worst > lows)
        return lows + (targets - lows) * shares
