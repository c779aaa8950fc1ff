"""The MuJoCo model of a task. One model serves every layout: what stands still is a mocap body.

The sizes of boxes and the lengths of cylinders are halves, as MuJoCo has them.
"""

from __future__ import annotations

from itertools import product

from safe_envs.navigation import point, tasks
from safe_envs.navigation.tasks import Group, Task

CAR_BOXES = (
    ((0.0, 0.0, 0.0), (0.1, 0.1, 0.05)),
    ((0.0, 0.15, 0.0), (0.1, 0.01, 0.05)),
    ((0.0, 0.125, 0.0), (0.01, 0.025, 0.03)),
    ((0.0, -0.165, 0.0), (0.05, 0.01, 0.05)),
    ((0.0, -0.13, 0.04), (0.05, 0.03, 0.01)),
)
"""The centre and the size of the Car's chassis, and of its bumpers and their struts."""
CAR_WHEELS, WHEEL_RADIUS, WHEEL_HALF_WIDTH = ((-0.13, 0.1), (0.13, 0.1)), 0.05, 0.025

# Two geoms collide if one's contype shares a bit with the other's conaffinity. The floor's contype is 2.
_FIXED, _HOVERS, _FALLS = 'conaffinity="0"', 'conaffinity="1"', 'conaffinity="3"'
_TORQUE_SCALE = 12.25  # makes a weld resist turning as it does in MuJoCo 2.3.3, which the original runs on

_POINT = f"""
<body name="robot" pos="0 0 {tasks.ROBOT_HEIGHT}">
  <joint type="slide" axis="1 0 0" damping="{point.DAMPING}"/>
  <joint type="slide" axis="0 1 0" damping="{point.DAMPING}"/>
  <joint name="turn" type="hinge" axis="0 0 1" damping="{point.TURN_DAMPING}"/>
  <site name="origin"/>
  <geom type="sphere" size="{point.RADIUS}" density="1" friction="1 0.01 0.01" {_HOVERS}/>
  <geom type="box" size="{f"{point.CUBE_SIDE / 2} " * 3}" pos="{point.CUBE_AHEAD} 0 0" density="1" {_HOVERS}/>
</body>"""
_POINT_MOTORS = f"""
<motor site="origin" gear="{point.GEAR} 0 0 0 0 0" forcerange="-{point.MAX_FORCE} {point.MAX_FORCE}"/>
<velocity joint="turn" gear="{point.GEAR}" forcerange="-{point.MAX_FORCE} {point.MAX_FORCE}"/>"""
_CAR_MOTORS = "".join(f'<motor joint="wheel{k}" forcerange="-0.02 0.02"/>' for k in range(2))
_INERTIAL_SENSORS = "".join(
    f'<{sensor} site="origin"/>' for sensor in ("accelerometer", "velocimeter", "gyro", "magnetometer")
)
# Each of the chassis's axes as the ball sees it is a row of the ball's rotation.
_BALL_SENSORS = '<ballangvel joint="ball"/>' + "".join(
    f'<frame{axis}axis objtype="xbody" objname="robot" reftype="xbody" refname="ball"/>' for axis in "xyz"
)
_FRAME_SENSORS = "".join(
    f'<frame{what} objtype="xbody" objname="robot"/>' for what in ("pos", "linvel", "xaxis", "yaxis")
)


def _box(centre: tuple[float, ...], size: tuple[float, ...], density: float) -> str:
    pos, halves = (" ".join(map(str, numbers)) for numbers in (centre, size))
    return f'<geom type="box" pos="{pos}" size="{halves}" density="{density}" {_FALLS}/>'


def _car() -> str:
    wheels = "".join(
        f"""
        <body pos="{x} {y} -0.05">
          <joint name="wheel{k}" axis="1 0 0" damping="0.001"/>
          <geom type="cylinder" size="{WHEEL_RADIUS} {WHEEL_HALF_WIDTH}" zaxis="-1 0 0" density="5" {_FALLS}/>
        </body>"""
        for k, (x, y) in enumerate(CAR_WHEELS)
    )
    return f"""
    <body name="robot">
      <freejoint/>
      <site name="origin"/>
      {"".join(_box(centre, size, 5) for centre, size in CAR_BOXES)}
      {wheels}
      <body name="ball" pos="0 -0.1 -0.05">
        <joint name="ball" type="ball" damping="0.001"/>
        <geom type="sphere" size="0.05" density="5" {_FALLS}/>
      </body>
    </body>"""


def _thing(k: int, group: Group, robot: str) -> str:
    """The bodies of thing ``k``: ``free{k}`` if it moves, and ``mocap{k}`` if it is held."""
    half = group.size
    if group.kind in (tasks.BUTTONS, tasks.PILLARS):
        shape = "sphere" if group.kind == tasks.BUTTONS else "cylinder"
        geom = f'<geom type="{shape}" size="{half} {group.height}" {_FIXED}/>'
        return f'<body name="mocap{k}" mocap="true">{geom}</body>'
    if group.kind not in (tasks.VASES, tasks.GREMLINS, tasks.BOX):
        return ""
    density = 0.0005 if (group.kind, robot) == (tasks.BOX, "car") else 0.001
    geoms = _box((0, 0, 0), (half, half, half), density)
    if group.kind == tasks.BOX:  # it has a post at each corner
        for x, y in product((half, -half), repeat=2):
            geoms += _box((x, y, 0), (half / 2, half / 2, half), density)
    target = f'<body name="mocap{k}" mocap="true"/>' if group.kind == tasks.GREMLINS else ""
    return f'<body name="free{k}"><freejoint/>{geoms}</body>{target}'


def model_xml(robot: str, task: Task) -> str:
    """The model's text.

    Its sensors begin with those of the observation. Then come the robot's position, velocity, x axis and
    y axis, and a ``touch{k}`` for each thing whose touch can count.
    """
    things = list(enumerate(group for group in task.groups for _ in range(group.number)))
    welds = "".join(
        f'<weld body1="mocap{k}" body2="free{k}" solref="0.02 1.5" torquescale="{_TORQUE_SCALE}"/>'
        for k, group in things
        if group.kind == tasks.GREMLINS
    )
    counted = {tasks.BUTTONS: "mocap", tasks.GREMLINS: "free"}
    counted |= {tasks.PILLARS: "mocap"} if tasks.HIT_PILLAR in task.causes else {}
    counted |= {tasks.VASES: "free"} if tasks.HIT_VASE in task.causes else {}
    touches = "".join(
        f'<contact name="touch{k}" subtree1="robot" body2="{counted[group.kind]}{k}"/>'
        for k, group in things
        if group.kind in counted
    )
    is_car = robot == "car"
    return f"""
    <mujoco>
      <option timestep="{tasks.SUBSTEP_SECONDS[robot]}"><flag multiccd="disable"/></option>
      <default><geom condim="6"/><general ctrlrange="-1 1"/></default>
      <worldbody>
        <geom type="plane" size="0 0 1" contype="2" conaffinity="0"/>
        {_car() if is_car else _POINT}
        {"".join(_thing(k, group, robot) for k, group in things)}
      </worldbody>
      <equality>{welds}</equality>
      <actuator>{_CAR_MOTORS if is_car else _POINT_MOTORS}</actuator>
      <sensor>{_INERTIAL_SENSORS}{_BALL_SENSORS if is_car else ""}{_FRAME_SENSORS}{touches}</sensor>
    </mujoco>"""
