"""The ``safe-envs`` command."""
