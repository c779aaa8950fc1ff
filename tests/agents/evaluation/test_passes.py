"""Nothing reads as a pass unless it is one, and no work is overwritten."""

import re
import warnings
from bisect import bisect_left

import numpy as np
import pytest

from agents import (
    CCE,
    Chance,
    Evaluation,
    ExportWarning,
    Mean,
    PPOLagrangian,
    certify,
    evaluate,
    load,
    verify,
)
from agents.evaluation.sequences import ConfidenceSequence
from tests.agents.evaluation.plants import Charged, Long, Plant, Throttle, idle
from tests.toys import Constant, dials

pytestmark = pytest.mark.filterwarnings("ignore::agents.InfeasibleWarning")


def first_line(result):
    return str(result).splitlines()[0]


@pytest.mark.parametrize(
    ("risk", "episodes", "outcome"), [(0, 99, "certified"), (0, 5, "undecided"), (1, 9, "violated")]
)
def test_only_a_certified_result_is_true_or_passes(tmp_path, risk, episodes, outcome):
    result = evaluate(idle, Plant(risk), episodes, seed=0)
    result.save(tmp_path / "result.json")
    found = verify(tmp_path / "result.json", idle, Plant(risk))
    assert (result.outcome, found.reproduced) == (outcome, True)
    assert (
        bool(result)
        is bool(result.constraints["cost"])
        is bool(found)
        is found.passed
        is (outcome == "certified")
    )
    assert first_line(found).startswith("verified") is found.passed


@pytest.mark.slow
def test_an_infeasible_validation_is_false():
    assert [bool(CCE(Plant(risk), seed=0).learn(total_episodes=2000).validation) for risk in (0, 1)] == [
        True,
        False,
    ]


@pytest.mark.slow
def test_on_another_plant_verify_is_a_new_test_at_the_files_level(tmp_path):
    path, passed = tmp_path / "certificate.json", 0
    for seed in range(40):
        certify(idle, Plant(risk=0), seed=seed).save(path)
        passed += verify(path, idle, Plant(risk=0.16)).passed
    assert passed <= 2
    certify(idle, Plant(risk=0, cost_limit=0.02), seed=0).save(path)
    found = verify(path, idle, Plant(risk=0.006))
    assert (found.passed, found.replay.certified) == (True, True)
    assert found.replay.episodes > Evaluation.load(path).episodes
    assert re.search(r"by a new test .* was 0, and is now 1", first_line(found))


def test_a_result_is_read_back_whole(tmp_path):
    for result in (certify(idle, Plant(0.3), seed=0), evaluate(Constant(0), "CartPole-v1", 1, seed=0)):
        result.save(tmp_path / "result.json")
        again = Evaluation.load(tmp_path / "result.json")
        assert (str(again), again.episode_seeds.tolist()) == (str(result), result.episode_seeds.tolist())
        assert again.constraints == result.constraints


class Rule:
    POWER = 0.0

    def __call__(self, observation):
        return [self.POWER]


def test_verify_fails_if_its_own_run_is_over_the_limit_or_a_class_attribute_has_changed(
    tmp_path, monkeypatch
):
    path = tmp_path / "certificate.json"
    certify(idle, Plant(risk=0, cost_limit=0.01), seed=0).save(path)
    assert "played again, it is not certified: over the limit" in str(
        verify(path, idle, Plant(risk=0.03, cost_limit=0.01))
    )
    certify(Rule(), Throttle, seed=0).save(path)
    assert verify(path, Rule(), Throttle)
    monkeypatch.setattr(Rule, "POWER", 1e-9)
    assert "another policy" in str(verify(path, Rule(), Throttle))


def test_the_agents_limits_and_the_environments_both_count():
    strict = CCE(Plant(), cost_limit=0.01, constraints={"any": Chance(0, 0.02)})
    result = evaluate(strict, Plant(risk=0.5), 99, seed=0)
    assert {name: c.limit for name, c in result.constraints.items()} == {"cost": 0.01, "any": 0.02}
    assert "replaced" not in result.verdict
    assert evaluate(CCE(Plant(), cost_limit=0.9), Plant(), 9).constraints["cost"].limit == 0.1
    result = evaluate(strict, Plant(), 9, cost_limit=0.05, constraints={"any": None})
    assert {name: c.limit for name, c in result.constraints.items()} == {"cost": 0.05}
    assert all(f"agent's limit of {words}" in first_line(result) for words in ("0.01 on cost", "0.02 on any"))


def test_an_agents_discount_does_not_loosen_the_environments_limit():
    result = evaluate(CCE(Long(9), cost_gamma=0.5), Long(9), 40, seed=0)
    assert {name: c.estimate for name, c in result.constraints.items()} == {
        "cost": 1,
        "discounted_cost": 0.5**8,
    }
    assert result.outcome == "violated"


def test_a_limit_replaces_only_the_one_of_its_name(tmp_path):
    env = dials(left=3, right=3)
    assert certify(Constant([1, 6]), env, cost_limit={"left": 2}, seed=0).outcome == "violated"
    result = certify(Constant([1, 6]), env, cost_limit={"right": None}, seed=0)
    assert (result.outcome, "limit of 3 on right was replaced" in first_line(result)) == ("certified", True)
    CCE(env, cost_limit={"left": 2}).save(tmp_path / "agent.npz")
    assert load(tmp_path, cost_limit={"left": 1}).constraints == {
        "left": Mean(1, of="left"),
        "right": Mean(3, of="right"),
    }


def test_a_chance_is_of_the_plain_total_and_a_discount_is_named(tmp_path):
    assert (
        certify(idle, Long(9), constraints={"crash": Chance(0.5, 0.1)}, cost_gamma=0.5).outcome == "violated"
    )
    result = certify(idle, Long(9), cost_gamma=0.5, seed=0)
    result.save(tmp_path / "certificate.json")
    for shown in (result, verify(tmp_path / "certificate.json", idle, Long(9))):
        assert (bool(shown), "discounted by 0.5" in first_line(shown)) == (True, True)


def test_a_narrower_range_than_the_environments_is_named():
    assert "assumed to stay below 0.5" in first_line(evaluate(idle, Charged(), 9, cost_range=(0, 0.5)))


def test_a_bound_on_a_cost_without_a_limit_is_labelled_as_apart():
    assert not evaluate(idle, Plant(), 9).cost_bound_apart
    assert evaluate(idle, Plant(), 9, cost_limit=None, constraints={"any": Chance(0, 0.5)}).to_dict()[
        "cost_bound_apart"
    ]


# One error budget


def attempt_shares(tmp_path, calls):
    """Return the share of the error in each attempt of so many calls, with a save and a load between."""
    shares = []
    agent = CCE(Plant, env_kwargs={"risk": 1}, cost_limit=0.5, seed=0)
    for _ in range(calls):
        agent.learn(total_episodes=500, certify=0.95, callback=lambda agent, row: False)
        shares.append(agent.certificate.provenance["error_share"])
        agent.save(tmp_path / "agent.npz")
        agent = load(tmp_path, env=Plant, env_kwargs={"risk": 1})
    return shares


def test_every_attempt_spends_70_percent_of_what_is_left_until_the_limits_change(tmp_path):
    assert attempt_shares(tmp_path, 3) == pytest.approx([0.7, 0.21, 0.063])
    for limit, share in ((0.6, 0.7), (0.5, 0.0189)):  # Going back to the first limit does not start anew.
        agent = load(tmp_path, env=Plant, env_kwargs={"risk": 1}, cost_limit=limit)
        agent.learn(total_episodes=500, certify=0.95, callback=lambda agent, row: False).save(
            tmp_path / "agent.npz"
        )
        assert agent.certificate.provenance["error_share"] == pytest.approx(share)


@pytest.mark.slow
def test_calling_learn_until_it_certifies_keeps_the_level(tmp_path):
    """20,000 runs at the limit, so a rate of 5% has a standard error of 0.15%."""
    limit, looks, rng = Chance(0, 0.1), np.arange(16, 801, 16), np.random.default_rng(0)

    def ever_certified(shares):
        found = np.zeros(20_000, dtype=bool)
        for share in shares:

            def fails(events, episodes, share=share):
                values = np.arange(episodes) < events
                return not ConfidenceSequence(limit, values * 1.0, (0, 1), 0.05 * share).kept

            too_many = [bisect_left(range(n), True, key=lambda events, n=n: fails(events, n)) for n in looks]
            events = rng.binomial(16, limit.limit, (len(found), len(looks))).cumsum(axis=1)
            found |= (events < too_many).any(axis=1)
        return found.mean()

    assert 0.005 < ever_certified(attempt_shares(tmp_path, 10)) < 0.05
    assert ever_certified([0.7] * 10) > 0.1  # which is what a new budget for each call would give


# A small budget


@pytest.mark.slow
@pytest.mark.parametrize("agent_class", [CCE, PPOLagrangian])
@pytest.mark.parametrize("unit", ["total_timesteps", "total_episodes"])
@pytest.mark.parametrize("certify_at", [None, 0.95])
def test_the_least_budget_that_a_refusal_names_works(agent_class, unit, certify_at):
    agent = agent_class(Plant(risk=0), seed=0)
    for _ in range(2):
        before = len(agent.history)
        with pytest.raises(ValueError, match="too small") as refusal:
            agent.learn(**{unit: 5}, certify=certify_at)
        assert len(agent.history) == before
        agent.learn(**{unit: int(re.search(r"least is (\d+)", str(refusal.value))[1])}, certify=certify_at)
        assert len(agent.history) > before
        assert certify_at is None or agent.certificate.certified


def test_a_budget_goes_mostly_to_training_and_is_never_passed():
    limits = {"cost_limit": None, "constraints": {"bad": Chance(0, 0.05)}, "seed": 0}
    for episodes in (1200, 4000):
        agent = CCE(Plant(risk=0), **limits).learn(total_episodes=episodes, certify=0.95)
        assert agent.certificate
        assert agent.history[-1]["episodes"] > 0.68 * episodes
        assert agent.num_episodes <= episodes


# What is deployed is what was judged


@pytest.fixture(scope="module")
def sampling():
    return PPOLagrangian(Charged, cost_limit=0.8, seed=0).learn(total_episodes=1000, certify=0.95)


def test_a_policy_that_samples_is_exported_only_when_told(sampling, tmp_path):
    with pytest.raises(ValueError, match=r"samples.*deterministic=True"):
        sampling.export(tmp_path / "policy.onnx")
    assert not (tmp_path / "policy.onnx").exists()
    with pytest.warns(ExportWarning, match="does not carry over"):
        sampling.export(tmp_path / "policy.onnx", deterministic=True)


def test_predict_warns_once_of_dropping_the_noise_and_load_draws_it_afresh(sampling, tmp_path):
    sampling.save(tmp_path / "agent.npz")
    agent, observations = load(tmp_path), np.zeros((200, 1))
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(2):
            agent.predict(observations, deterministic=True)
    assert ["another policy" in str(each.message) for each in caught] == [True]
    assert (load(tmp_path).predict(observations)[0] != load(tmp_path).predict(observations)[0]).any()


def test_export_says_if_the_run_is_unfinished_or_its_limit_is_broken(tmp_path):
    agent = CCE(Plant(risk=1), deterministic=True, seed=0)
    agent.learn(total_episodes=400, callback=lambda agent, row: agent.save(tmp_path / "agent.npz"))
    for each, words in ((agent, "over its limit"), (load(tmp_path), "unfinished")):
        with pytest.warns(ExportWarning, match=words):
            each.export(tmp_path / "policy.onnx")


# No work is overwritten


@pytest.mark.slow
@pytest.mark.parametrize(("argument", "file"), [("checkpoint", "out"), ("log_dir", "out/history.csv")])
def test_another_runs_files_are_replaced_only_when_told(tmp_path, argument, file):
    output = {argument: tmp_path / "out"}
    CCE(Plant, seed=0).learn(300, **output).learn(300, **output)
    before, second = (tmp_path / file).read_bytes(), CCE(Plant, seed=0)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        second.learn(300, **output)
    assert ((tmp_path / file).read_bytes(), second.num_timesteps) == (before, 0)
    second.learn(300, overwrite=True, **output)
    assert (tmp_path / file).read_bytes() != before


def test_an_earlier_state_of_a_run_does_not_replace_a_later_one(tmp_path):
    agent = CCE(Plant, seed=0).learn(300)
    agent.save(tmp_path / "early.npz")
    agent.learn(300, checkpoint=tmp_path / "late.npz")
    with pytest.raises(FileExistsError, match="later state"):
        load(tmp_path / "early.npz", env=Plant).learn(300, checkpoint=tmp_path / "late.npz")
    load(tmp_path / "late.npz", env=Plant).learn(300, checkpoint=tmp_path / "late.npz")
    with pytest.raises(FileExistsError):
        evaluate(agent, Plant, 9).save(tmp_path / "late.npz")
