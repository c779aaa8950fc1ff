"""The training loop: its budget, its choice of snapshot and its logs."""
