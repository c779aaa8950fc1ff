"""Plumbing that knows nothing of reinforcement learning: checks, spaces, seeds, files and declared state."""
