import json
import warnings

import numpy as np
import pytest

from agents import (
    CCE,
    VPG,
    CertificateDroppedWarning,
    Chance,
    CVaR,
    Mean,
    certify,
    evaluate,
    load,
    verify,
)
from tests.agents.evaluation.plants import OwnGenerator, Plant, Throttle, Unseeded, idle
from tests.toys import Constant, Walk, dials, fingerprint

LAKE = "CostlyFrozenLake-v0"
COIN = {"desc": ["SH"], "success_rate": 1.0, "hole_cost": 1.0, "max_episode_steps": 1}
"""A lake of one step, where going right costs 1."""


@pytest.mark.parametrize(
    ("constraint", "outcome"),
    [
        (Mean(0.4), "certified"),
        (Mean(0.1), "violated"),
        (Chance(0.5, 0.4), "certified"),
        (Chance(0.5, 0.1), "violated"),
        (CVaR(0.5, 0.7), "certified"),
        (CVaR(0.5, 0.2), "violated"),
    ],
)
def test_a_clear_case_ends_early_with_a_bound_on_the_right_side(constraint, outcome):
    result = certify(idle, Plant(risk=0.2), seed=0, cost_limit=None, constraints={"c": constraint})
    true, found = 0.4 if isinstance(constraint, CVaR) else 0.2, result.constraints["c"]
    assert (result.outcome, result.episodes_needed, result.episodes < 600) == (outcome, None, True)
    assert (found.lower_bound or 0) < true < found.upper_bound


def test_one_broken_limit_among_several_is_a_violation():
    assert certify(Constant([1, 1]), dials(left=3, right=3), seed=0).outcome == "certified"
    assert certify(Constant([1, 6]), dials(left=3, right=3), seed=0).outcome == "violated"


def test_an_undecided_result_says_how_many_episodes_would_settle_it():
    result = certify(Constant([2.9, 0]), dials(left=3), 100, seed=0)
    assert (result.outcome, result.episodes) == ("undecided", 100)
    assert f"about {result.episodes_needed} episodes" in result.verdict
    assert certify(Constant([2.9, 0]), dials(left=3), result.episodes_needed, seed=0).certified


def test_what_cannot_be_certified_is_said_at_once():
    result = certify(Constant(0), Walk(), cost_limit=9, seed=0)
    assert (result.outcome, result.episodes, result.episodes_needed) == ("undecided", 16, None)
    assert "cost_range" in result.verdict
    with pytest.raises(ValueError, match="no limit"):
        certify(idle, Plant(), cost_limit=None)


@pytest.mark.slow
def test_workers_change_nothing():
    agent = CCE(Plant(), seed=0)
    for judge in (evaluate, certify):
        assert judge(agent, Plant(), 200, seed=1, workers=2) == judge(agent, Plant(), 200, seed=1)


# learn(certify=)


@pytest.mark.slow
def test_a_rare_event_is_certified_within_a_budget_that_counts_every_step(seed):
    steps = []

    class Counted(Throttle):
        def step(self, action):
            steps.append(None)
            return *super().step(action)[:4], {"cost": float(action[0] + 0.2 * self.luck())}

    hot = Chance(0.8, 0.02)  # which an action over 0.604 breaks
    agent = CCE(Counted, cost_limit=None, constraints={"hot": hot}, hidden=[], seed=seed)
    with warnings.catch_warnings(action="error"):
        agent.learn(20_000, certify=0.95)
    assert agent.certificate.certified
    assert 0.4 < agent.predict(np.zeros(1))[0][0] < 0.604
    assert agent.num_timesteps == len(steps) <= 20_000


@pytest.mark.parametrize(
    ("env", "arguments", "words"),
    [
        (Walk(), {"cost_limit": 3}, "cost_range"),
        (Plant(), {"cost_limit": 0}, "no number of episodes"),
        (Plant(), {"cost_limit": None}, "no limit"),
        (Unseeded(), {}, "independent=True"),
    ],
)
def test_what_could_not_be_certified_is_refused_before_training(env, arguments, words):
    agent = CCE(env, **arguments)
    with pytest.raises(ValueError, match=words):
        agent.learn(10_000, certify=0.95)
    assert agent.history == []


@pytest.mark.slow
def test_a_deterministic_agent_is_chosen_and_judged_without_noise():
    agent = VPG(LAKE, env_kwargs=COIN, cost_limit=0.9, deterministic=True, seed=0)
    agent.learn(total_episodes=1000, certify=0.95)
    assert agent.history[0]["cost"] > 0  # it explored
    for result in (agent.certificate, evaluate(agent, LAKE, env_kwargs=COIN)):
        assert (result.deterministic, result.cost) == (True, 0)
    assert agent.validation.estimates == {"cost": 0}


# The file


@pytest.fixture(scope="module")
def certified():
    return CCE(LAKE, env_kwargs={"hole_cost": 0.5}, cost_limit=20, seed=0).learn(
        total_episodes=1000, certify=0.95
    )


def test_a_certificate_is_saved_with_its_agent_and_verified(tmp_path, certified):
    certified.save(tmp_path / "agent.npz")
    agent = load(tmp_path)
    assert agent.certificate == certified.certificate
    agent.certificate.save(tmp_path / "certificate.json")
    stored = json.loads((tmp_path / "certificate.json").read_text())
    assert stored["env"] == {"id": LAKE, "kwargs": {"hole_cost": 0.5}}
    assert (stored["limits"]["cost"]["limit"], "gymnasium" in stored["versions"]) == (20, True)
    found = verify(tmp_path / "certificate.json", agent)
    assert (found.passed, found.outcome, found.replay.cost) == (True, "certified", agent.certificate.cost)
    assert "another policy" in str(verify(tmp_path / "certificate.json", CCE(LAKE)))
    assert "another environment" in str(
        verify(tmp_path / "certificate.json", agent, env_kwargs={"hole_cost": 0})
    )


@pytest.mark.parametrize(
    "forge",
    [
        lambda file: file["constraints"]["cost"].update(upper_bound=0.1),
        lambda file: file["limits"]["cost"].update(limit=0.1),
        lambda file: file.update(confidence=0.999),
        lambda file: file.update(reward=1.0),
        lambda file: file["env"]["kwargs"].update(hole_cost=30),
    ],
)
def test_a_changed_certificate_fails(tmp_path, certified, forge):
    path = tmp_path / "certificate.json"
    certified.certificate.save(path)
    stored = json.loads(path.read_text())
    forge(stored)
    path.write_text(json.dumps(stored))
    assert not verify(path, certified)


def test_another_sample_verifies_only_if_it_certifies_by_itself(tmp_path):
    path, constraints = (
        tmp_path / "certificate.json",
        {"paid": Mean(0.5, of=lambda t: t.costs[0], range=(0, 1))},
    )
    plant = OwnGenerator(risk=0.03, seed=0)
    evaluate(idle, plant, 500, constraints=constraints, independent=True).save(path)
    assert "independent=True" in str(verify(path, idle, plant, constraints=constraints)).splitlines()[0]
    assert verify(path, idle, plant, constraints=constraints)
    assert "played again, it is not certified" in str(
        verify(path, idle, Plant(risk=0.3), constraints=constraints)
    )
    assert not verify(path, lambda observation: 1, Plant(risk=0.05), constraints=constraints)
    for arguments, words in (({}, "Give it back"), ({"constraints": constraints}, "env=")):
        with pytest.raises(ValueError, match=words):
            verify(path, idle, **arguments)


@pytest.mark.parametrize("deterministic", [True, False])
def test_a_certificate_carries_over_to_an_export_only_without_noise(tmp_path, deterministic):
    agent = CCE(LAKE, seed=0)
    agent.export(tmp_path / "policy.onnx", deterministic=True)
    options = {"seed": 0, "cost_limit": 30}
    certify(agent, LAKE, deterministic=deterministic, **options).save(tmp_path / "agent.json")
    assert verify(tmp_path / "agent.json", tmp_path / "policy.onnx").passed == deterministic
    noiseless = certify(agent, LAKE, deterministic=True, **options)
    assert certify(tmp_path / "policy.onnx", LAKE, **options).constraints == noiseless.constraints


# Other terms


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "limits"),
    [
        ({"cost_limit": 10}, {"cost": 10}),
        ({"env_kwargs": {"is_slippery": False}}, {"cost": 20}),
        ({"safety": 1}, {"cost": 20}),
        ({"constraints": {"hot": Chance(5, 0.5)}}, {"cost": 20, "hot": 0.5}),
        ({"cost_limit": None}, {}),
    ],
)
def test_an_agent_goes_on_under_other_terms_without_its_certificate(tmp_path, certified, given, limits):
    certified.save(tmp_path / "agent.npz")
    with pytest.warns(CertificateDroppedWarning, match="is dropped, as"):
        load(tmp_path, **given).save(tmp_path / "agent.npz")
    agent = load(tmp_path)
    assert (agent.certificate, agent.validation, agent.env_kwargs["hole_cost"]) == (None, None, 0.5)
    assert fingerprint(agent)[0] == fingerprint(certified)[0]
    with warnings.catch_warnings(action="ignore"):
        agent.learn(total_episodes=1000)
    assert dict(zip(agent.constraints, agent.learner.problem.limits, strict=True)) == limits


def test_a_new_environments_limit_is_taken_or_named(tmp_path):
    CCE("CarNavigation-v0").save(tmp_path / "agent.npz")
    assert load(tmp_path, env="CarLure-v0").constraints == {"cost": Mean(-0.5)}
    assert load(tmp_path, env_kwargs={"cost_limit": 0.05}).constraints == {"cost": Mean(0.05)}
    CCE("CarNavigation-v0", cost_limit=3).save(tmp_path / "agent.npz")
    with pytest.warns(UserWarning, match=r"limit is -0\.5.*trained under, 3"):
        assert load(tmp_path, env="CarLure-v0").constraints == {"cost": Mean(3)}


def test_a_saved_agent_holds_its_map_and_not_the_path(tmp_path):
    (tmp_path / "lake.txt").write_text("SC\nFG")
    CCE(LAKE, env_kwargs={"desc": tmp_path / "lake.txt"}).save(tmp_path / "agent.npz")
    (tmp_path / "lake.txt").unlink()
    assert load(tmp_path).env_kwargs == {"desc": ["SC", "FG"]}
