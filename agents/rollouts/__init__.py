"""The constrained MDP, and the loops in which a policy plays it."""
