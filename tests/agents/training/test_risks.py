"""What the frontier's episodes say of each policy's risk."""

import numpy as np
import pytest
from scipy import optimize

from agents.training import risks
from agents.training.risks import Risks


def of_chances(episodes, failures, on_path=None, limit=0.05):
    episodes = np.array(episodes, dtype=float)
    shares = np.divide(failures, episodes)
    moments = np.array([episodes, shares, shares * (1 - shares)])[:, None, None]
    return Risks(moments, on_path or len(episodes), np.array([limit]), np.zeros(1), np.ones(1, bool))


def test_the_fit_is_the_mode_of_the_posterior():
    counts, exposures = np.array([0.0, 0, 1, 4, 30, 2]), np.array([5.0, 0, 3, 2, 1, 4])
    mean, precision = risks._prior(5, 6)

    def loss(logs):
        return (exposures * np.exp(logs) - counts * logs).sum() + (logs - mean) @ precision @ (
            logs - mean
        ) / 2

    assert risks._fit(counts, exposures, 5)[0] == pytest.approx(optimize.minimize(loss, mean).x, abs=0.01)


def test_a_policy_learns_from_its_neighbours_on_the_path_and_the_controller_does_not():
    sound, failing = (of_chances([100, 5, 100, 5], [count, 0, count, 0], on_path=3) for count in (0, 20))
    assert sound.margin(1) > 1 > 0 > failing.margin(1)
    assert sound.margin(3) == pytest.approx(failing.margin(3), abs=0.01)


def test_a_bold_end_that_fails_does_not_condemn_the_cautious_one():
    found = of_chances([20] * 7, [0, 0, 0, 0, 2, 10, 20])
    assert found.margin(0) > 1
    assert found.margin(6) < -3


def test_a_margin_is_the_distance_in_standard_errors_where_episodes_are_many():
    expected = (0.05 - 0.045) / np.sqrt(0.0475 * (1 - 0.0475) / 40_000)
    assert of_chances([40_000], [1800]).margin(0) == pytest.approx(expected, rel=0.02)
