"""Measure the baselines' figures in docs/results.md."""

from seed_table import Group, main

from agents.baselines import CPO, PPOLagrangian

PARTS = {"car": [Group(["CarNavigation-v0"], {"PPO-Lagrangian": PPOLagrangian, "CPO": CPO}, 2e6, 5)]}

if __name__ == "__main__":
    main(PARTS, __doc__)
