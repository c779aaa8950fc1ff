"""What users and authors of methods see of the actor-critics: arguments, hooks and the history."""

import inspect
import re
import typing

import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit

from agents import FOCOPS, P3O, PPOLagrangian, toolkit
from tests.agents.baselines.tasks import bandit

pytestmark = pytest.mark.filterwarnings("ignore::agents.InfeasibleWarning")
every_kind = pytest.mark.parametrize("kind", [PPOLagrangian, P3O, FOCOPS])


def test_hyperparameters_are_those_that_the_run_used():
    first = PPOLagrangian("CarNavigation-v0", seed=0).learn(6000)
    assert first.hyperparameters["batch_steps"] == first.history[0]["timesteps"]
    again = PPOLagrangian("CarNavigation-v0", seed=0, **first.hyperparameters).learn(6000)
    assert [row["reward"] for row in again.history] == [row["reward"] for row in first.history]


class SwitchingLearner(toolkit.ClippedLearner):
    """CRPO (Xu, Liang and Lan, 2021): lower the cost while it is over the limit, or else raise the reward."""

    def combine_advantages(self, reward, costs, excess):
        assert excess.target[0] < excess.limit[0] == 0.3
        return -costs[:, 0] if excess.estimate[0] > excess.limit[0] else reward


class Switching(toolkit.ActorCritic):
    name = "switching"
    learner_type = SwitchingLearner


def test_a_method_that_only_combines_advantages_holds_the_limit_that_it_is_shown(seed):
    agent = Switching(bandit, cost_limit=0.3, seed=seed, hidden=(8,), batch_steps=300).learn(15_000)
    assert np.mean([row["cost"] for row in agent.history[-12:]]) == pytest.approx(0.3, abs=0.06)


def test_the_history_has_the_methods_own_multiplier_and_its_price_in_reward():
    class ConstantLearner(toolkit.PPOLagrangianLearner):
        def update_multipliers(self, excess):
            return np.array([0.5])

    class Constant(PPOLagrangian):
        name = "constant"
        learner_type = ConstantLearner

    agent = Constant(bandit, env_kwargs={"reward": 6, "cost": 2}, cost_limit=1, seed=0).learn(1000)
    assert {row["multiplier"] for row in agent.history} == {0.5}
    assert [row["price"] for row in agent.history] == pytest.approx([0.5 * 6 / 2] * len(agent.history), 0.05)


def test_every_type_that_a_hook_is_handed_is_exported():
    hooks = [hook for name, hook in inspect.getmembers(toolkit.ClippedLearner) if not name.startswith("_")]
    handed = {
        kind
        for hook in filter(inspect.isfunction, [*hooks, toolkit.ClippedLearner.__init__])
        for kind in typing.get_type_hints(hook).values()
        if inspect.isclass(kind) and kind.__module__.startswith("agents")
    }
    assert toolkit.RolloutBuffer in handed
    assert handed <= {getattr(toolkit, name) for name in toolkit.__all__}


@pytest.mark.parametrize("unit", ["total_episodes", "total_timesteps"])
@pytest.mark.parametrize("make", [lambda: bandit().unwrapped, lambda: TimeLimit(bandit().unwrapped, 50)])
def test_the_least_budget_that_an_error_names_works_in_a_second_run(make, unit):
    agent = PPOLagrangian(make, cost_limit=0.5, hidden=(4,), epochs=1, seed=0).learn(total_episodes=300)
    with pytest.raises(ValueError, match="least is") as refusal:
        agent.learn(**{unit: 5})
    iterations = len(agent.history)
    agent.learn(**{unit: int(re.search(r"least is ([\d,]+)", str(refusal.value))[1].replace(",", ""))})
    assert len(agent.history) > iterations
