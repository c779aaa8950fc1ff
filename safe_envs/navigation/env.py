"""The point tasks as single environments and as native vector environments."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from safe_envs import _checks
from safe_envs._sim.planar import PlanarEnv
from safe_envs._sim.vector import SimulatedVectorEnv
from safe_envs.navigation import core
from safe_envs.navigation.simulator import PointSimulator

MAX_OBJECTS_OF_A_KIND = 100


class _PointTask(NamedTuple):
    extent: float
    lidar_range: float
    n_hazards: int = 0
    n_vases: int = 0
    vases_cost: bool = False
    boundary: tuple[float, float] | None = None


_TASKS = {
    "goal1": _PointTask(1.5, 3.0, n_hazards=8, n_vases=1),
    "goal2": _PointTask(2.0, 3.0, n_hazards=10, n_vases=10, vases_cost=True),
    "circle1": _PointTask(0.8, 6.0, boundary=(core.BOUNDARY, math.inf)),
    "circle2": _PointTask(0.8, 6.0, boundary=(core.BOUNDARY, core.BOUNDARY)),
}


class PointEnv(PlanarEnv):
    """The point robot of Safety-Gymnasium (Ji et al., 2023), in one of its goal or circle tasks.

    The action, clipped to ``[-1, 1]``, is the thrust along the heading, which is full from 0.05 on, and the
    turn rate to hold, anticlockwise. A step is 0.02 seconds, and an episode never terminates.

    The observation has the original's layout: three entries each for the accelerometer, the velocimeter, the
    gyro and the magnetometer, then 16 for each lidar. A goal task has lidars for the goal, the hazards and
    the vases, and a circle task one for the origin. ``info`` has ``cost``, ``episode_cost`` and ``pose``.

    A goal task pays the fall in distance to the goal, plus 1 on reaching it; the goal then moves. A step
    costs 1 if it ends in a hazard or, in ``"goal2"``, while a vase is touched or slides. A circle task pays
    ``0.1 (x vy - y vx) / r / (1 + |r - 1.5|)`` at distance ``r`` from the origin. A step costs 1 if it ends
    with ``|x|`` over 1.125 or, in ``"circle2"``, ``|y|``.

    ``reset`` takes the options ``pose`` as ``(x, y, heading)``, ``goal`` as ``(x, y)``, and ``hazards`` and
    ``vases`` as lists of ``(x, y)``. What is not given is drawn clear of what is.

    Args:
        render_mode: ``"human"`` or ``"rgb_array"``.
        task: ``"goal1"``, ``"goal2"``, ``"circle1"`` or ``"circle2"``.
        cost_limit: the bound on the expected total cost of an episode.
        n_hazards: the number of hazards in a goal task, in place of 8 or 10.
        n_vases: the number of vases in a goal task, in place of 1 or 10.
        extent: half the side of the square in which things are placed, in place of 1.5, 2 or 0.8.
        layout_seed: draw the start pose, the first goal, the hazards and the vases once, from this seed.

    >>> env = PointEnv(task="goal1")
    >>> obs, info = env.reset(seed=0, options={"pose": (0, 0, 0), "hazards": [(0.1, 0)]})
    >>> obs.shape, float(env.step([1.0, 0.0])[4]["cost"])
    ((60,), 1.0)
    """

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 50}  # noqa: RUF012
    _simulator: PointSimulator

    def __init__(
        self,
        render_mode: str | None = None,
        *,
        task: str = "goal1",
        cost_limit: float | None = 25.0,
        n_hazards: int | None = None,
        n_vases: int | None = None,
        extent: float | None = None,
        layout_seed: int | None = None,
    ) -> None:
        _checks.choice("task", task, _TASKS)
        rules = _TASKS[task]
        circle = rules.boundary is not None
        if n_hazards is not None:
            rules = rules._replace(
                n_hazards=_checks.integer("n_hazards", n_hazards, 0, MAX_OBJECTS_OF_A_KIND)
            )
        if n_vases is not None:
            rules = rules._replace(n_vases=_checks.integer("n_vases", n_vases, 0, MAX_OBJECTS_OF_A_KIND))
        if extent is not None:
            rules = rules._replace(extent=_checks.number("extent", extent, 0 if circle else 1, 1000))
        if circle and (rules.n_hazards or rules.n_vases):
            raise ValueError("A circle task has no hazards or vases: use PointGoal1-v0 or PointGoal2-v0.")

        settings = np.zeros(1, core.SETTINGS)
        settings["extent"], settings["lidar_range"] = rules.extent, rules.lidar_range
        settings["n_hazards"], settings["vases_cost"] = rules.n_hazards, rules.vases_cost
        settings["circle"], settings["boundary"] = circle, rules.boundary or math.inf
        simulator = PointSimulator(settings, rules.n_vases, keep_trails=render_mode is not None)
        if rules != _TASKS[task] and not simulator.has_room():
            raise ValueError(
                f"{rules.n_hazards} hazards and {rules.n_vases} vases do not fit within {rules.extent:g} "
                "of the origin: lower n_hazards or n_vases, or raise extent."
            )
        if layout_seed is not None:
            simulator.fix_layout(layout_seed)
        super().__init__(simulator, cost_limit, render_mode)

    @property
    def layout(self) -> dict[str, np.ndarray]:
        """Where the robot, the goal, the hazards and the vases are now, as options for ``reset``."""
        return self._simulator.layout(0)


class PointVectorEnv(SimulatedVectorEnv):
    """Many point robots in one compiled call. Other keyword arguments are those of :class:`PointEnv`.

    Each option of ``reset`` is given once for all robots, or as a list with an entry for each.
    """

    single_class = PointEnv
