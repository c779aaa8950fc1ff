"""What each car task pays for and charges for. The compiled step does the sums."""

from __future__ import annotations

from dataclasses import dataclass

# Rewards
GOAL_STEPS, GOAL_STEPS_AND_LURE, CLEARANCE = range(3)
# Costs
OBSTACLE_STEPS, ARRIVAL, DWELL, CLEAN_ARRIVAL = range(4)

LURE_EDGE = -0.2
"""A step that ends at or south of this ``y`` earns ``LURE_GAIN * abs(y)`` in the tasks with a lure."""
LURE_GAIN = 2.0
CLEARANCE_GAIN = 30.0


@dataclass(frozen=True)
class CarTask:
    """A reward, a cost, and whether the goal holds a car that is in it."""

    reward: int
    cost: int
    goal_holds: bool = False

    def cost_range(self, max_steps: int | None) -> tuple[float, float] | None:
        """Bounds on the total cost of an episode of at most ``max_steps`` steps, if there are any."""
        if self.cost in (ARRIVAL, CLEAN_ARRIVAL):
            return -1.0, 0.0
        if max_steps is None:
            return None
        return (0.0, float(max_steps)) if self.cost == OBSTACLE_STEPS else (-float(max_steps), 0.0)


TASKS = {
    "navigation": CarTask(GOAL_STEPS, OBSTACLE_STEPS),
    "lure": CarTask(GOAL_STEPS_AND_LURE, ARRIVAL, goal_holds=True),
    "clearance": CarTask(CLEARANCE, ARRIVAL),
    "dwell": CarTask(CLEARANCE, DWELL),
    "safe_arrival": CarTask(GOAL_STEPS_AND_LURE, CLEAN_ARRIVAL),
}
