"""SAC reaches optima that are known, and keeps each kind of limit."""

import numpy as np
import pytest

from agents import Chance, CVaR, SACLagrangian
from tests.agents.sac.tasks import Gamble, tank
from tests.toys import dials

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::agents.InfeasibleWarning")]


def test_two_limits_are_both_used_and_kept(seed):
    agent = SACLagrangian(lambda: dials(left=3, right=7), seed=seed).learn(total_timesteps=4000)
    left, right = agent.predict(np.ones(1, np.float32))[0]
    assert left <= 3
    assert right <= 7
    assert left + right > 7


def test_with_no_time_limit_the_critics_look_ahead_by_the_length_of_episodes():
    agent = SACLagrangian(lambda: dials(left=3), seed=0).learn(total_timesteps=500)
    assert agent.hyperparameters["gamma"] == pytest.approx(0.9)


def test_a_cvar_is_kept_where_the_mean_cost_points_the_other_way(seed):
    agent = SACLagrangian(Gamble, constraints={"worst": CVaR(0.15, 7)}, validation=0.4, seed=seed)
    agent.learn(total_timesteps=7000)
    stake = agent.predict(np.zeros(1, np.float32))[0].item()
    assert 0.15 < stake < 0.52  # the tail costs 4 + 6 * stake


def test_one_instance_earns_a_certificate_for_a_useful_policy(seed):
    agent = SACLagrangian(tank(), constraints={"spills": Chance(0, 0.1)}, seed=seed)
    agent.learn(total_timesteps=10_000, certify=0.95)
    assert agent.certificate.certified
    assert agent.certificate.reward > 12  # staying where it starts earns 0, and the brim 19
