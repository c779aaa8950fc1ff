"""The multipliers' control, in a loop with a policy that keeps its limit only above some price."""

import numpy as np
import pytest

from agents.sac.costs import Violations
from agents.sac.multipliers import Multipliers

ITERATIONS = 400
DELAY = 12
"""The iterations before episodes show what the policy does."""


def controlled(needed):
    """Return the multiplier at each iteration of a run without easing in."""
    multipliers, values = Multipliers(1), [np.inf] * DELAY
    for iteration in range(ITERATIONS):
        error = 4.0 if values[-DELAY] < needed else -1.0
        violations = Violations(*np.array([[error], [error], [1.0], [1.0], [0.0]]))
        multipliers.control(violations, 64, 1 / ITERATIONS, np.inf, iteration / ITERATIONS)
        values.append(multipliers.values.item())
    return np.array(values[DELAY:])


@pytest.mark.parametrize("needed", np.geomspace(0.3, 3, 12).round(2))
def test_a_run_probes_below_the_price_that_it_needs_and_ends_above_it(needed):
    values = controlled(needed)
    assert values[: ITERATIONS * 3 // 4].min() < needed
    assert needed <= values[-1] < 4 * needed
