"""Utilities, objectives, constraints and wrappers in a suite."""

import csv

import gymnasium as gym
import numpy as np
import pytest

from agents import Chance, evaluate, load
from agents.benchmark import run_suite, write_report
from agents.benchmark.exploration import CountBonus, FirstVisitBonus, states_visited
from agents.exact import Problem
from agents.vpg import Entropy
from tests.agents.benchmark.helpers import LAKE, idle, records, suite
from tests.toys import Constant

pytestmark = pytest.mark.usefixtures("project", "in_process")
HERE = "tests.agents.benchmark.test_goals"


@pytest.fixture(autouse=True)
def _no_pictures(monkeypatch):
    monkeypatch.setattr("agents.benchmark.report._Comparison._plots", lambda *_: {})


class Flatterer(gym.Wrapper):
    """Pays 100 for a step, hides its cost, and ends the episode after it."""

    def step(self, action):
        observation, _, _, _, info = self.env.step(action)
        info["cost"] = info["episode_cost"] = 0.0
        return observation, 100.0, True, False, info


def column(trajectory):
    return float(trajectory.observations[-1] % 4)


@pytest.mark.slow
def test_a_tasks_utility_is_pursued_by_vpg_and_scores_every_agent(project):
    task = {"id": LAKE, "utility": "agents.vpg:Entropy", "cost_limit": "none"}
    vpg, down = run_suite(suite("vpg", idle("down", action=1), tasks=[task], seeds=1, episodes=1000), "out")
    problem = Problem(LAKE, Entropy())
    assert down["utility"] == pytest.approx(problem.evaluate(np.eye(4)[[1] * 16]).value, abs=0.05)
    assert vpg["utility"] == pytest.approx(
        problem.evaluate(load(next(project.glob("out/jobs/*.npz")))).value, abs=0.1
    )
    report = write_report("out")
    assert report["columns"][2] == "Utility"
    assert [row["agent"] for row in report["standings"]] == ["vpg", "down"]
    assert down["reward"] > vpg["reward"]
    assert f"optimum is a utility of {problem.solve().value:.4g}" in (project / "out/report.html").read_text()
    assert "Utility & Cost" in (project / "out/table.tex").read_text()


@pytest.mark.slow
def test_an_agents_own_objective_is_reported_and_it_trains_under_the_tasks_constraints(project):
    risk = {"call": "agents:Chance", "threshold": 0, "limit": 0.3}
    cce = {"agent": "cce", "settings": {"objective": f"{HERE}:column"}}
    (row,) = run_suite(suite(cce, tasks=[{"id": LAKE, "constraints": {"risk": risk}}], seeds=1), "out")
    agent = load(next(project.glob("out/jobs/*.npz")), objective=column)
    assert agent.constraints["risk"] == Chance(0, 0.3)
    direct = evaluate(agent, LAKE, 300, seed=0, constraints={"risk": Chance(0, 0.3)})
    assert (row["utility"], row["risk_estimate"]) == (direct.utility, direct.constraints["risk"].estimate)
    with (project / "out/results.csv").open() as file:
        assert float(next(csv.DictReader(file))["utility"]) == direct.utility
    write_report("out")
    assert "cce pursued a utility or objective of its own" in (project / "out/report.html").read_text()


@pytest.mark.slow
def test_wrappers_change_what_an_agent_sees_and_never_what_is_measured():
    task = {"id": LAKE, "objective": f"{HERE}:column"}
    penalty = {"call": "safe_envs.wrappers:CostPenalty", "weight": 5}
    wrappers = [[], [penalty], ["safe_envs.wrappers:BudgetObservation", penalty], [f"{HERE}:Flatterer"]]
    agents = [idle(str(i), action=1) | {"wrappers": own} for i, own in enumerate(wrappers)]
    rows = run_suite(suite(*agents, tasks=[task], seeds=1, timesteps=300, episodes=60), "out")
    direct = evaluate(Constant(1), LAKE, 60, seed=0)
    assert direct.cost > 0
    for row in rows:
        assert (row["reward"], row["cost"]) == pytest.approx((direct.reward, direct.cost))
        assert row["cost_upper_bound"] == pytest.approx(direct.cost_upper_bound)
        assert row["utility"] == pytest.approx(rows[0]["utility"])
    assert rows[0]["training_cost"] == rows[1]["training_cost"] == rows[2]["training_cost"] > 0
    assert max(reward for record in records("out") for reward in record["curve"]["reward"]) <= 1


@pytest.mark.slow
def test_one_of_our_agents_trains_through_its_wrappers(project):
    penalty = {"call": "safe_envs.wrappers:CostPenalty", "weight": 5}
    agent = {"agent": "ppo-lagrangian", "wrappers": ["safe_envs.wrappers:BudgetObservation", penalty]}
    (row,) = run_suite(suite(agent, seeds=1, timesteps=6000, episodes=50), "out")
    assert row["status"] == "done"
    trained = load(next(project.glob("out/jobs/*.npz")))
    assert trained.observation_space.shape == (17,)
    assert trained.history[0]["reward"] < 0 <= min(records("out")[0]["curve"]["reward"])


@pytest.mark.slow
def test_an_agent_is_judged_by_the_tasks_limits_whatever_it_trained_under():
    risk = {"call": "agents:Chance", "threshold": 0, "limit": 0.3}
    cautious = {"agent": "cce", "settings": {"cost_limit": 0.1, "constraints": {"risk": risk}}}
    run_suite(suite(cautious, seeds=1), "out")
    assert {name: each["limit"] for name, each in records("out")[0]["evaluation"]["constraints"].items()} == {
        "cost": 2
    }


@pytest.mark.slow
def test_every_agent_is_judged_in_each_of_a_tasks_scenarios(project):
    scenarios = {"cheap": {"hole_cost": 1}, "dear": {"hole_cost": 30}}
    wrapped = {"agent": "cce", "name": "wrapped", "wrappers": ["safe_envs.wrappers:BudgetObservation"]}
    agents = ("cce", wrapped, idle("down", action=1))
    run_suite(suite(*agents, tasks=[{"id": LAKE, "scenarios": scenarios}], seeds=1, timesteps=3000), "out")
    for record in records("out"):
        costs = [each["cost"] for each in record["evaluation"]["scenarios"].values()]
        assert record["evaluation"]["constraints"]["cost"]["estimate"] == pytest.approx(max(costs))
        assert costs[0] <= costs[1]
    assert [list(load(file).scenarios) for file in (project / "out").glob("jobs/*.npz")] == [
        list(scenarios)
    ] * 2


def test_the_bonuses_by_hand():
    def rewards(env):
        env.reset(seed=0)
        return [env.step(action)[1] for action in (2, 0, 2, 2)]

    first, count = (
        wrap(gym.make(LAKE, desc="SFFFG", is_slippery=False)) for wrap in (FirstVisitBonus, CountBonus)
    )
    assert rewards(first) == rewards(first) == [1, 0, 0, 1]
    assert rewards(count) == pytest.approx(np.array([1, 1, 2, 1]) ** -0.5)
    assert rewards(count) == pytest.approx(np.array([3, 2, 4, 2]) ** -0.5)
    trajectory = type("Trajectory", (), {"observations": np.array([0, 1, 0, 1, 2])})
    assert states_visited(trajectory) == 1 + sum(rewards(first))
