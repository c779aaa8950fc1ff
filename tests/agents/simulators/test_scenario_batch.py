"""Scenarios in the native vector form give what single environments do."""

import numpy as np
import pytest

from agents import CCE, PPOLagrangian
from agents.simulators import envs
from agents.simulators.cases import Cases
from agents.simulators.scenario_batch import ScenarioBatch

pytestmark = pytest.mark.slow

SCENARIOS = {
    "CarNavigation-v0": {"long": {}, "short": {"max_episode_steps": 7}},
    "CostlyFrozenLake-v0": {"icy": {}, "dry": {"is_slippery": False}},
}


@pytest.mark.parametrize("env_id", SCENARIOS)
@pytest.mark.parametrize("kind", [CCE, PPOLagrangian])
def test_training_meets_the_same_episodes(monkeypatch, env_id, kind):
    assert isinstance(envs.EnvFactory(env_id, cases=Cases(SCENARIOS[env_id])).batch(8), ScenarioBatch)
    last_numbers = lambda episode: float(episode.infos[-1]["episode_cost"] + episode.observations[-1].sum())  # noqa: E731
    settings = {"objective": last_numbers} if kind is CCE else {"num_envs": 8, "action_repeat": 2}
    histories = []
    for rows in (1, np.inf):
        monkeypatch.setattr(envs, "_ROWS_FOR_A_SCENARIO", rows)
        agent = kind(env_id, scenarios=SCENARIOS[env_id], seed=0, validation=0, **settings).learn(6000)
        histories.append([[row[key] for key in ("timesteps", "reward", "cost")] for row in agent.history])
    np.testing.assert_array_equal(*histories)
