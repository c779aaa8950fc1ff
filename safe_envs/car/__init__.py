"""The car that senses only what is near it, and its worlds."""

from safe_envs.car.layout import Layout, Rect, read_layout

__all__ = ["Layout", "Rect", "read_layout"]
