"""A simulator that replays logged days gets one record for each episode."""

from collections import Counter
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

from agents import CCE, Chance, PPOLagrangian, certify, evaluate, load, verify
from tests.agents.training.scripted import Machine, rule

LIMITS = {"trip": Chance(0, 0.1)}
DAYS = [{"number": number, "load": load} for number, load in enumerate(np.random.default_rng(0).random(1000))]
pytestmark = pytest.mark.filterwarnings("ignore::agents.ControllerKeptWarning")


class Site(gym.Env):
    """Earns its speed, and trips if that and the day's load add up to more than 1.5."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Box(0, 1, (1,))
    played = []  # noqa: RUF012

    def __init__(self, rating=1.5):
        self.rating = rating

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = options["record"]
        return np.zeros(1, np.float32), {"cost": 0.0}

    def step(self, action):
        Site.played.append(self.day["number"])
        trips = action[0] + self.day["load"] > self.rating
        return np.zeros(1, np.float32), float(action[0]), True, False, {"cost": float(trips)}


def tuner(records=DAYS, **options):
    return CCE(
        Site,
        controller=rule,
        parameters={"speed": (0, 1)},
        constraints=LIMITS,
        records=records,
        seed=0,
        **options,
    )


def test_each_record_plays_once_in_a_seeded_order_and_the_verdict_counts_them():
    fast = partial(rule, speed=0.55)
    result = evaluate(fast, Site, 5000, constraints=LIMITS, records=DAYS, seed=0)
    assert sorted(result.episode_records) == list(range(1000)) != result.episode_records.tolist()
    assert result.constraints["trip"].estimate == np.mean([day["load"] > 0.95 for day in DAYS])
    assert (result.records, "1,000 records and assumes" in result.verdict) == (1000, True)
    first, again, other = (
        certify(fast, Site, constraints=LIMITS, records=DAYS, seed=seed) for seed in (0, 0, 1)
    )
    assert first.episode_records.tolist() == again.episode_records.tolist() != other.episode_records.tolist()


def test_few_records_certify_no_rare_limit_and_repeats_are_counted():
    result = certify(rule, Site, constraints={"trip": Chance(0, 0.001)}, records=DAYS[:36], seed=0)
    assert (result.outcome, result.episodes, "at least 2,995 records" in result.verdict) == (
        "undecided",
        36,
        True,
    )
    assert "only 3 of them distinct" in certify(rule, Site, constraints=LIMITS, records=DAYS[:3] * 50).verdict


def test_with_scenarios_each_plays_a_record_once():
    scenarios = {"new": {}, "derated": {"rating": 1.0}}
    result = evaluate(rule, Site, constraints=LIMITS, records=DAYS[:50], scenarios=scenarios, seed=0)
    assert [sorted(each.episode_records) for each in result.scenarios.values()] == [list(range(50))] * 2


def test_verify_needs_the_records_and_notices_others(tmp_path):
    path, fast = tmp_path / "certificate.json", partial(rule, speed=0.5)
    certify(fast, Site, constraints=LIMITS, records=DAYS, seed=0).save(path)
    assert verify(path, fast, Site, records=DAYS)
    assert not verify(path, fast, Site, records=[day | {"load": day["load"] + 0.3} for day in DAYS])
    with pytest.raises(ValueError, match="records="):
        verify(path, fast, Site)


@pytest.mark.parametrize(
    "kind", [tuner, partial(PPOLagrangian, Site, constraints=LIMITS, records=DAYS, seed=0)]
)
def test_training_never_sees_a_held_out_record(kind):
    Site.played.clear()
    agent, seen = kind(), []
    agent.learn(total_episodes=1500, certify=0.95, callback=lambda *_: seen.append(max(Site.played)))
    assert 500 < seen[-1] < 600 <= agent.certificate.episode_records.min()
    assert len(set(agent.certificate.episode_records)) == agent.certificate.episodes
    assert (
        Counter(number for number in Site.played if number >= 600).most_common(1)[0][1] <= 4
    )  # pair, replays


def test_no_later_certificate_uses_a_record_that_was_trained_on_or_spent(tmp_path):
    Site.played.clear()
    tuner().learn(total_episodes=800, certify=0.95).save(tmp_path / "agent.npz")
    used = set(Site.played) | set(range(600))
    agent = load(tmp_path, Site, controller=rule, records=DAYS)
    assert agent.certificate.certified
    shuffled = DAYS[::-1]
    result = evaluate(agent, Site, records=shuffled, seed=0)
    assert {shuffled[place]["number"] for place in result.episode_records} == set(range(1000)) - used

    with pytest.warns(UserWarning, match="dropped"):
        agent = load(tmp_path, Site, controller=rule, records=DAYS, constraints={"trip": Chance(0, 0.2)})
    assert used.isdisjoint(agent.select(total_episodes=600, certify=0.95).certificate.episode_records)
    with pytest.raises(ValueError, match="every one of these records"):
        certify(agent, Site, records=DAYS[:600])
    with pytest.raises(ValueError, match="records="):
        load(tmp_path, Site, controller=rule)


def test_too_few_records_are_refused_before_training_with_the_number_needed():
    agent = tuner(DAYS[:60])
    with pytest.raises(ValueError, match=r"at least \d\d held-out records.* 24 of the 60"):
        agent.learn(total_episodes=5000, certify=0.95)
    assert agent.history == []


@pytest.mark.parametrize(
    ("env", "records", "words"),
    [
        (Machine, DAYS, "ignores its record"),
        (Site, [], "between 1 and"),
        (Site, "days.csv", "a sequence with an entry"),
        (Site, iter(DAYS), "a sequence with an entry"),
    ],
)
def test_bad_records_are_refused_before_any_episode(env, records, words):
    Machine.steps = 0
    for make in (partial(certify, rule), CCE):
        with pytest.raises((ValueError, TypeError), match=words):
            make(env, records=records, constraints=LIMITS)
    assert Machine.steps == 0


def test_a_simulator_that_uses_its_record_up_gets_a_copy():
    class Consuming(Site):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed, options={"record": dict(options.pop("record").pop())})

    records = [[day] for day in DAYS[:80]]
    assert certify(rule, Consuming, constraints=LIMITS, records=records, seed=0)
    assert all(records)
