"""Measure CCE's figures in docs/results.md."""

from functools import partial

from seed_table import CARS, Group, main

from agents import CCE
from agents.cce.settings import PRESETS

PAPER = PRESETS["paper"]
BOTH = {"default": partial(CCE), "paper": partial(CCE, preset="paper")}
UNDONE = {
    "default": partial(CCE),
    "paper's update": partial(
        CCE, **{name: PAPER[name] for name in PAPER.keys() - {"hidden", "snapshots", "validation"}}
    ),
    "own starts": partial(CCE, common_starts=False),
    "fixed deviation and step": partial(CCE, final_deviation=0.95, final_step=0.7),
    "paper's network": partial(CCE, hidden=PAPER["hidden"]),
    "no averaging": partial(CCE, averaging=0),
    "no margin or choice": partial(CCE, validation=0),
}
PARTS = {
    "default": [Group(CARS, {"default": CCE}, 24e6, 10)],
    "paper": [Group(CARS, {"paper": BOTH["paper"]}, 6e6, 5)],
    "others": [
        Group(["CarDetour-v0", "CarClutter-v0", "CostlyFrozenLake-v0"], BOTH, 6e6, 3),
        Group(["SafeCartPole-v0", "SafePendulum-v0"], BOTH, 6e6, 3, judged_episodes=5000),
    ],
    "differences": [Group(["CarNavigation-v0"], UNDONE, 4e6, 5)],
}

if __name__ == "__main__":
    main(PARTS, __doc__)
