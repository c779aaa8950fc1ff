"""The navigation tasks as single environments and as native vector environments."""

from __future__ import annotations

from typing import Any

from safe_envs import _checks
from safe_envs._sim.planar import PlanarEnv
from safe_envs._sim.vector import SimulatedVectorEnv
from safe_envs.navigation import tasks
from safe_envs.navigation.point_engine import PointSimulator
from safe_envs.navigation.simulator import NavigationSimulator

MAX_THINGS_OF_A_KIND = 100


class NavigationEnv(PlanarEnv):
    """The Point or the Car of Safety-Gymnasium (Ji et al., 2023), in one of its navigation tasks.

    The action is clipped to ``[-1, 1]``. The Point's is the thrust along its heading, which is full from 0.05
    on, and the turn rate to hold, anticlockwise. The Car's is the torque of each wheel, which is full from
    0.02 on. A step is 0.02 seconds for the Point and 0.04 for the Car. An episode never terminates.

    The observation has the original's layout: three entries each for the accelerometer, the velocimeter, the
    gyro and the magnetometer, twelve for the Car's ball, and then 16 for the lidar of each kind of thing.

    A goal, button or push task pays the fall in distance to the goal, plus 1 on reaching it; the goal then
    moves. A push task measures from the box, and also pays the robot's approach to it. A circle task pays
    ``0.1 (x vy - y vx) / r / (1 + |r - 1.5|)`` at distance ``r`` from the origin.

    ``info`` has ``cost``, ``episode_cost`` and ``pose``, and a 0 or 1 for each cause that the task charges
    for, such as ``cost_hazards``. A step costs 1 if any of them holds.

    ``reset`` takes as options whichever of these the task has: ``pose`` as ``(x, y, heading)``; ``goal`` and
    ``box`` as ``(x, y)``; ``hazards``, ``vases``, ``buttons``, ``gremlins`` and ``pillars`` as lists of
    ``(x, y)``; and ``target``, the index of a button. What is not given is drawn clear of what is.

    Args:
        render_mode: ``"human"`` or ``"rgb_array"``.
        robot: ``"point"`` or ``"car"``. The Car, and every push task, needs the ``[mujoco]`` extra.
        task: ``"goal"``, ``"button"``, ``"push"`` or ``"circle"``, followed by the level: 0, 1 or 2.
        cost_limit: the bound on the expected total cost of an episode.
        n_hazards, n_vases, n_gremlins, n_pillars: how many there are, in a task that has some.
        extent: half the side of the square in which things are placed.
        layout_seed: draw the start pose, the first goal and all the things once, from this seed.

    >>> env = NavigationEnv(task="goal1")
    >>> obs, info = env.reset(seed=0, options={"pose": (0, 0, 0), "hazards": [(0.1, 0)]})
    >>> obs.shape, float(env.step([1.0, 0.0])[4]["cost_hazards"])
    ((60,), 1.0)
    """

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 50}  # noqa: RUF012
    _simulator: NavigationSimulator

    def __init__(
        self,
        render_mode: str | None = None,
        *,
        robot: str = "point",
        task: str = "goal1",
        cost_limit: float | None = 25.0,
        n_hazards: int | None = None,
        n_vases: int | None = None,
        n_gremlins: int | None = None,
        n_pillars: int | None = None,
        extent: float | None = None,
        layout_seed: int | None = None,
    ) -> None:
        known = tasks.tasks_of(_checks.choice("robot", robot, tasks.ROBOTS))
        standard = known[_checks.choice("task", task, known)]
        name = f"{robot.title()}{task.title()}-v0"
        numbers = {"hazards": n_hazards, "vases": n_vases, "gremlins": n_gremlins, "pillars": n_pillars}
        own = _changed(name, standard, numbers, extent)

        engine: type[NavigationSimulator] = PointSimulator
        if tasks.needs_mujoco(robot, own):
            _checks.require("mujoco", "mujoco", name)
            from safe_envs.navigation.mujoco_engine import MujocoSimulator

            engine = MujocoSimulator
        simulator = engine(robot, own, keep_trails=render_mode is not None)
        if own != standard and not simulator.has_room():
            counts = [
                f"n_{tasks.KINDS[g.kind]}={g.number}" for g in own.groups if tasks.KINDS[g.kind] in numbers
            ]
            advice = f"lower {' or '.join(counts)}, or raise extent" if counts else "raise extent"
            raise ValueError(
                f"The things of {name} do not fit within {own.extent:g} of the origin: {advice}."
            )
        if layout_seed is not None:
            simulator.fix_layout(layout_seed)
        self.metadata = self.metadata | {
            "render_fps": round(1 / (tasks.SUBSTEPS * tasks.SUBSTEP_SECONDS[robot]))
        }
        super().__init__(simulator, cost_limit, render_mode)

    @property
    def layout(self) -> dict[str, Any]:
        """Where the robot and the things are now, as options for ``reset``."""
        return self._simulator.layout(0)


class NavigationVectorEnv(SimulatedVectorEnv):
    """Many robots in one call. Other keyword arguments are those of :class:`NavigationEnv`.

    Each option of ``reset`` is given once for all robots, or as a list with an entry for each. The MuJoCo
    tasks use every core, or as many as ``NUMBA_NUM_THREADS`` says.
    """

    single_class = NavigationEnv


def _changed(name: str, task: tasks.Task, numbers: dict[str, int | None], extent: float | None) -> tasks.Task:
    """The task with a user's numbers of things and extent."""
    groups = {tasks.KINDS[group.kind]: group for group in task.groups}
    for kind, number in numbers.items():
        if number is not None:
            number = _checks.integer(f"n_{kind}", number, 0, MAX_THINGS_OF_A_KIND)
            if kind in groups:
                groups[kind] = groups[kind]._replace(number=number)
            elif number:
                raise ValueError(f"{name} has no {kind}, nor a lidar for them: choose a task that has.")
    if extent is not None:
        least = 0 if task.family == tasks.CIRCLE_TASK else 1
        task = task._replace(extent=_checks.number("extent", extent, least, 1000))
    return task._replace(groups=tuple(groups.values()))
