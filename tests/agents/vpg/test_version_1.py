"""Files of format 1, saved in the fourth iteration of a run."""

from pathlib import Path

import numpy as np
import pytest

from agents import load

FOLDER = Path(__file__).parent / "v1"
pytestmark = pytest.mark.filterwarnings("ignore::agents.InfeasibleWarning")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["table", "table-monte-carlo", "table-paper", "table-saddle-point"])
def test_a_table_keeps_what_it_has_learned_and_finishes_its_run(name):
    agent = load(FOLDER / f"{name}.npz")
    stored = agent.action_probabilities(np.arange(16))
    np.testing.assert_allclose(agent.learner.policy().table, stored)
    history = list(agent.history)
    agent.resume()
    assert agent.history[: len(history)] == history
    assert len(agent.history) > len(history)
    assert not all(np.allclose(policy.table, stored) for policy in agent.state.path)


@pytest.mark.parametrize("name", ["network-bins", "network-paper"])
def test_a_network_acts_the_same_and_finishes_on_the_actor_critic(name):
    agent = load(FOLDER / f"{name}.npz")
    space = agent.observation_space
    observations = np.random.default_rng(0).uniform(-1, 1, (20, *space.shape)).astype(np.float32)
    adopted = agent.learner.policy()
    np.testing.assert_allclose(adopted.outputs(observations), agent.policy.outputs(observations), atol=1e-6)
    assert agent.num_episodes == 40
    assert 90 <= agent.resume().num_episodes <= 100
    assert agent.learn(total_episodes=30).num_episodes > 110
