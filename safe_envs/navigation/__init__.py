"""The navigation tasks of Safety-Gymnasium (Ji et al., 2023): Point and Car in Goal, Button, Push and Circle.

``tasks`` says what each task holds. ``layout``, ``rules`` and ``lidar`` place, judge and observe it, whatever
moves the robot. That is one of two engines: ``point_engine`` or ``mujoco_engine``.
"""
