"""The arrays that the navigation tasks' compiled functions share, by the names of their arguments.

- ``states``: a ``STATE`` for each sub-environment.
- ``settings``: one ``SETTINGS``.
- ``things``: a ``THING`` for each thing of the task, in the order of its groups.
- ``places``: shape ``(sub-environments, things, 2)``, where each thing's centre is now.
- ``bodies``: shape ``(sub-environments, things)``, a ``BODY`` with the rest of each thing's state.
- ``given``: shape ``(sub-environments, things + 1, 3)``, the ``(x, y, heading)`` of the things and last the
  robot as ``reset`` was told to place them, with NaN for what is to be drawn. In a button task the goal's row
  ends in the target's index. It has no rows if nothing was given.
"""

from __future__ import annotations

import math

import numpy as np

from safe_envs._sim.jit import Record, inlined
from safe_envs._sim.state import state_dtype
from safe_envs.navigation.tasks import BUTTONS, CAUSES, GREMLIN_ORBIT

ABSENT = 1e9
"""Both coordinates of a thing that is left out: too far away to be seen or touched."""


def _floats(*names: str) -> list[tuple[str, type]]:
    return [(name, np.float64) for name in names]


STATE = state_dtype(
    # What an engine tells the rules after a step.
    *_floats("x", "y", "z", "heading", "cos", "sin", "vx", "vy"),
    ("x_axis", np.float64, 3),  # the robot's axes in the world
    ("y_axis", np.float64, 3),
    ("touched_kinds", np.int64),  # a bit for each kind of thing
    ("touched_buttons", np.int64),  # a bit for each button
    ("vases_move", np.bool_),
    # The rules' own.
    *_floats("last_cost", "goal_distance", "box_distance"),
    ("goals", np.int64),  # reached in this episode
    ("target", np.int64),  # the button to press
    ("timer", np.int64),  # for how many more steps the buttons are hidden and free to touch
    # The point engine's own.
    *_floats("turn_rate", "thrust", "steer", "ax", "ay"),
    ("vase_steps", np.int64),  # for how many more steps a vase slides
)
SETTINGS = np.dtype(
    [
        *_floats("extent", "lidar_range", "substep_seconds"),
        ("boundary", np.float64, 2),
        ("family", np.int64),
        ("goal", np.int64),  # the goal's index among the things. Buttons come first, and the box last
        ("n_causes", np.int64),
        ("causes", np.int64, len(CAUSES)),
    ],
    align=True,
)
THING = np.dtype(
    [
        ("kind", np.int64),
        ("column", np.int64),  # of the observation, at which its lidar begins
        *_floats("keepout", "size", "height"),
        ("has_heading", np.int64),
    ]
)
BODY = np.dtype(_floats("z", "heading", "start_x", "start_y", "vx", "vy", "ax", "ay"))


@inlined
def note_touch(state: Record, kind: int, k: int) -> None:
    """Tell the rules that the robot touches thing ``k``."""
    state.touched_kinds |= 1 << kind
    if kind == BUTTONS:
        state.touched_buttons |= 1 << k


@inlined
def gremlin_offset(seconds: float) -> tuple[float, float]:
    """From each gremlin's start to the point that it is drawn toward, at this time of the episode."""
    return GREMLIN_ORBIT * math.sin(seconds), GREMLIN_ORBIT * math.cos(seconds)
