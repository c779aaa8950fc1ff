"""A released import path. New code imports from :mod:`agents.toolkit`."""

from agents.core.rollout.sampler import Sampler, draw_seeds

__all__ = ["Sampler", "draw_seeds"]
