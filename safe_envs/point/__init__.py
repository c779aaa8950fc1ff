"""The point robot of Safety-Gymnasium (Ji et al., 2023) and its goal and circle tasks, with no physics engine."""
