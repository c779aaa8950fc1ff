"""The point robot of Safety-Gymnasium (Ji et al., 2023) in its goal and circle tasks."""
