"""What happens around a learner: the budget, the loop, selection, logs, and the agent with its file."""
