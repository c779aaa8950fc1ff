"""What every algorithm uses: the learner's interface, networks, returns and the constraint core."""
