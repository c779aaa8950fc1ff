"""Drive a lake, a car or a point robot from the keyboard."""

from safe_envs._draw.keyboard import Episode, play

__all__ = ["Episode", "play"]
