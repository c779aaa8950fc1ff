"""Files that the first release saved at the fourth iteration, and the tables that those runs ended with."""

import json
from pathlib import Path

import numpy as np
import pytest

from agents import load

FOLDER = Path(__file__).parent / "v1"
RESULTS = json.loads((FOLDER / "results.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore::agents.InfeasibleWarning")


@pytest.mark.parametrize("name", RESULTS)
def test_a_table_resumes_with_the_result_that_it_had(name):
    agent = load(FOLDER / f"{name}.npz").resume()
    assert agent.num_timesteps == RESULTS[name]["timesteps"]
    np.testing.assert_allclose(agent.action_probabilities(np.arange(16)), RESULTS[name]["table"], atol=1e-9)


@pytest.mark.parametrize("name", ["network-bins", "network-paper"])
def test_a_network_acts_the_same_and_finishes_on_the_actor_critic(name):
    agent = load(FOLDER / f"{name}.npz")
    space = agent.observation_space
    observations = np.random.default_rng(0).uniform(-1, 1, (20, *space.shape)).astype(np.float32)
    adopted = agent._ready_learner().policy()
    np.testing.assert_allclose(adopted.outputs(observations), agent.policy.outputs(observations), atol=1e-6)
    assert agent.num_episodes == 40
    assert 90 <= agent.resume().num_episodes <= 100
    assert agent.learn(total_episodes=30).num_episodes > 110
