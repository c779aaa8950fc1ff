"""The lander of ``scripts/plants.py``: a simulator that other people wrote."""

import runpy
from pathlib import Path

import pytest

from agents import Chance, SACLagrangian, evaluate

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::agents.InfeasibleWarning")]
plants = runpy.run_path(str(Path(__file__).parents[3] / "scripts" / "plants.py"))
LIMIT = {"bad": Chance(threshold=0, limit=0.05)}


def crashes(policy):
    result = evaluate(policy, plants["make_lander"], 15, seed=9000, constraints=LIMIT)
    return result.constraints["bad"].estimate


def test_the_controller_mostly_lands():
    assert crashes(plants["lander_controller"]) < 0.3


def test_sac_learns_to_stay_in_the_air(seed):
    agent = SACLagrangian(plants["make_lander"](), constraints=LIMIT, seed=seed)
    assert crashes(agent) == 1
    assert crashes(agent.learn(total_timesteps=24_000)) < 0.7
