"""What ``learn`` and ``select`` return: the incumbent, the challenger and the frontier."""

import re
import warnings
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import stats

from agents import (
    CCE,
    VPG,
    Chance,
    ControllerKeptWarning,
    InfeasibleWarning,
    PPOLagrangian,
    evaluate,
    load,
)
from agents.vpg import Entropy
from tests.agents.training.scripted import LIMITS, Machine, Tuner, rule, tuner

pytestmark = pytest.mark.filterwarnings(
    "ignore::agents.InfeasibleWarning", "ignore::agents.ControllerKeptWarning"
)
PATH = (0.2, 0.4, 0.5, 0.6, 0.8, 1.0)
STEEP = {"risk": 0.4, "power": 8}
"""Chances of 0.7% at a speed of 0.6, and 6.7% at 0.8."""


class Meter(Machine):
    """Costs its speed, with no luck."""

    def step(self, action):
        return *super().step(action)[:4], {"cost": float(action[0])}


@pytest.mark.slow
def test_a_policy_over_its_limit_is_seldom_called_feasible_by_luck():
    """At a chance of 51%, the estimate is within 50% in four runs of ten."""

    def called_feasible(risk):
        limits = {"hot": Chance(0, 0.5)}
        agents = (
            tuner([1.0], seed, partial(rule, speed=1.0), constraints=limits, risk=risk) for seed in range(40)
        )
        return sum(agent.learn(total_episodes=600).validation.feasible for agent in agents)

    assert called_feasible(0.51) < 10
    assert called_feasible(0.1) == 40


@pytest.mark.slow
@settings(max_examples=20)
@given(speeds=st.lists(st.sampled_from(np.arange(0.15, 1, 0.1).round(2).tolist()), min_size=1, max_size=8))
def test_the_best_policy_within_the_limit_is_returned(speeds):
    Tuner.speeds = speeds
    agent = Tuner(Meter, controller=rule, cost_limit=0.5, seed=0, validation=0.3).learn(total_episodes=700)
    assert agent.speed == max([0.1, *(speed for speed in speeds if speed < 0.5)])


@pytest.mark.slow
def test_the_boldest_policy_that_can_be_certified_is_returned_with_its_frontier(seed):
    agent = tuner(PATH, seed, **STEEP).learn(total_episodes=4000, certify=0.95)
    assert (agent.certificate.certified, agent.speed in (0.5, 0.6)) == (True, True)
    assert agent.improvement.episodes >= 100
    assert [point.parameters["speed"] for point in agent.frontier] == list(PATH)
    for point in agent.frontier:
        speed, (low, high) = point.parameters["speed"], point.intervals["hot"]
        assert point.reward == pytest.approx(10 * speed, abs=np.ptp(point.reward_interval))
        assert 2 * low - high <= 0.4 * speed**8 <= 2 * high
        assert point.chosen == (speed == agent.speed)
    assert "the controller: shown to earn less" in str(agent.certificate)


@pytest.mark.slow
def test_a_failed_challenger_is_followed_by_a_more_cautious_one():
    class Deceptive(Machine):
        """Fails at high speed, but only once the frontier has been measured."""

        def step(self, action):
            self.risk = float(action[0] > 0.7 and min(agent.state.error_left.values()) < 1)
            return super().step(action)

    agent = tuner((0.3, 0.8), env=Deceptive)
    agent.learn(total_episodes=20_000, certify=0.95, callback=lambda *_: False)
    assert (agent.speed, agent.certificate.certified) == (0.3, True)
    assert agent.certificate.provenance["error_share"] == pytest.approx(0.7 * 0.3)
    assert "violated after" in agent.tried[0]


@pytest.mark.slow
def test_all_attempts_of_all_calls_together_keep_the_level():
    """Safe policies pass their share on to ones just over the limit. At a half, few runs show the level."""
    limits, false = {"hot": Chance(0, 0.3)}, 0

    class Edge(Machine):
        def step(self, action):
            return *super().step(action)[:4], {"cost": float(action[0] > 0.5 and self.flaw < 0.3001)}

    for seed in range(40):
        agent = tuner((0.2, 0.6, 0.7, 0.8, 0.9), seed, env=Edge, constraints=limits)
        agent.learn(total_episodes=300, certify=0.5).select(total_episodes=200, certify=0.5)
        false += agent.speed > 0.5 and agent.certificate.certified
    assert 0 < false <= stats.binom.ppf(0.95, 60, 0.5)


@pytest.mark.slow
def test_a_gain_that_a_rare_loss_outweighs_is_not_claimed():
    """At full speed it earns 5 more, and loses 300 in 5% of episodes."""
    present = partial(rule, speed=0.5)
    runs = [tuner((0.7, 1.0), seed, present, risk=0, scrap=0.1) for seed in range(12)]
    assert sum(agent.learn(total_episodes=800, certify=0.95).speed != 0.5 for agent in runs) <= 1


@pytest.mark.slow
def test_a_controller_near_its_limit_never_gives_way_to_a_worse_policy_without_a_certificate():
    for seed in range(12):
        agent = tuner((0.3, 0.45), seed, partial(rule, speed=0.5), risk=0.08).learn(
            total_episodes=1200, certify=0.95
        )
        assert agent.certificate is not None
        assert agent.speed == 0.5 or agent.certificate.certified or "controller: violated" in str(agent.tried)


def test_a_violated_controller_gives_way_to_a_safer_policy_and_the_result_says_so():
    agent = tuner((0.2, 0.4), controller=partial(rule, speed=1.0), **STEEP).learn(
        total_episodes=1500, certify=0.95
    )
    assert (agent.certificate.certified, agent.speed) == (True, 0.4)
    assert "less than the controller" in str(agent.improvement)
    assert "the controller: violated" in agent.tried[-1]


def test_a_kept_controller_has_its_own_certificate_and_says_what_lost():
    with pytest.warns(ControllerKeptWarning):
        agent = tuner((0.2, 0.3), controller=partial(rule, speed=0.4), risk=0).learn(
            total_episodes=800, certify=0.95
        )
    assert (agent.speed, agent.certificate.certified) == (0.4, True)
    assert "earned no more than the controller" in str(agent.certificate)


@pytest.mark.slow
@pytest.mark.parametrize("confidence", [None, 0.95])
def test_a_certified_policy_stays_until_a_better_one_takes_over(tmp_path, confidence):
    file = tmp_path / "agent.npz"
    agent = tuner((0.5,), risk=0).learn(total_episodes=1000, certify=0.95, checkpoint=file)
    first = agent.certificate

    def check_file(agent, row):
        agent.save(tmp_path / "midway.npz")
        assert load(tmp_path / "midway.npz", controller=rule).certificate == first

    Tuner.speeds = (0.3, 0.5)
    agent.learn(total_episodes=700, certify=confidence, checkpoint=file, callback=check_file)
    assert (agent.speed, agent.certificate, load(file, controller=rule).certificate) == (0.5, first, first)

    Tuner.speeds = (0.8,)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        agent.learn(total_episodes=2000, certify=confidence)
    assert (agent.speed, bool(agent.certificate)) == (0.8, bool(confidence))
    assert any("has no certificate" in str(each.message) for each in said) == (not confidence)
    assert agent.improvement.mean == pytest.approx(7, abs=1)  # over the controller


@pytest.mark.slow
@pytest.mark.parametrize("when", ["between calls", "in a callback"])
@pytest.mark.parametrize("form", ["class", "object"])
def test_a_certificate_is_about_the_plant_as_it_is_now(when, form):
    setting = {"risk": 0.0}
    plant = Machine(**setting)

    def harshen(*_):
        setting["risk"] = plant.risk = 9.0

    Tuner.speeds = (0.5,)
    env = plant if form == "object" else lambda: Machine(**setting)
    agent = Tuner(env, controller=rule, constraints=LIMITS, seed=0).learn(total_episodes=1000, certify=0.95)
    assert agent.certificate
    if when == "between calls":
        harshen()
    with pytest.warns(UserWarning, match="certificate is dropped: in episode"):
        agent.learn(total_episodes=1000, certify=0.95, callback=harshen)
    assert agent.certificate.outcome == "violated"


def test_a_policy_that_gives_the_task_up_does_not_win_for_being_clearly_safe():
    class Lumpy(Machine):
        def step(self, action):
            return *super().step(action)[:4], {"cost": 4.0 * (self.flaw < 0.12 * action[0])}

    Tuner.speeds, chosen = (0.0, 0.9, 1.0), []
    for seed in range(10):
        agent = Tuner(Lumpy, controller=partial(rule, speed=0), cost_limit=1, seed=seed)
        chosen.append(agent.learn(total_episodes=500).speed)
    assert np.count_nonzero(chosen) >= 7


def test_with_no_frontier_a_certified_policy_is_still_challenged():
    Tuner.speeds = (0.3,)
    agent = Tuner(Machine, env_kwargs={"risk": 0}, controller=rule, constraints=LIMITS, seed=0, validation=0)
    assert agent.learn(total_episodes=1000, certify=0.95).speed == 0.3
    Tuner.speeds = (0.8,)
    assert agent.learn(total_episodes=2000, certify=0.95).speed == 0.8


class Interrupted(Machine):
    at = None

    def step(self, action):
        if Machine.steps + 1 == Interrupted.at:
            Interrupted.at = None
            raise KeyboardInterrupt
        return super().step(action)


@pytest.mark.slow
@pytest.mark.parametrize("share", [0, 0.25, 0.5, 0.7, 0.99])
def test_a_run_that_is_interrupted_in_selection_ends_as_the_unbroken_one(tmp_path, share):
    def result(agent):
        return agent.speed, agent.certificate, agent.improvement, agent.frontier, agent.num_timesteps

    Machine.steps, Interrupted.at = 0, None
    whole = tuner(PATH, env=Interrupted, **STEEP).learn(total_episodes=1500, certify=0.95)
    trained = whole.history[-1]["timesteps"]
    Machine.steps, Interrupted.at = 0, trained + int(share * (whole.num_timesteps - trained)) + 1
    agent = tuner(PATH, env=Interrupted, **STEEP)
    with pytest.raises(KeyboardInterrupt):
        agent.learn(total_episodes=1500, certify=0.95)
    agent.save(tmp_path / "agent.npz")
    loaded = load(tmp_path, env=Interrupted, env_kwargs=STEEP, controller=rule)
    assert result(loaded.resume()) == result(agent.resume()) == result(whole)


@pytest.mark.slow
@settings(max_examples=6)
@given(
    budget=st.integers(250, 900),
    unit=st.sampled_from(["total_episodes", "total_timesteps"]),
    confidence=st.sampled_from([None, 0.9]),
    risk=st.sampled_from([0, 0.1, 1]),
)
def test_every_call_counts_its_steps_and_keeps_to_its_budget(budget, unit, confidence, risk):
    Machine.steps = 0
    agent = tuner(PATH, budget, constraints={"hot": Chance(0, 0.1)}, risk=risk)
    for call in (agent.learn, agent.learn, agent.select):
        before = agent.num_episodes if unit == "total_episodes" else agent.num_timesteps
        call(**{unit: budget}, certify=confidence)
        assert (agent.num_episodes if unit == "total_episodes" else agent.num_timesteps) <= before + budget
    assert agent.num_timesteps == Machine.steps


def test_parameters_with_which_the_simulator_diverges_lose():
    class Stiff(Machine):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, np.nan if action[0] > 0.9 else reward, *rest

    agent = tuner((0.4, 1.0, 0.3), env=Stiff, risk=0).learn(total_episodes=1000, certify=0.95)
    assert (agent.speed, agent.certificate.certified, "NaN" in agent.tried[0]) == (0.4, True, True)


# select


@pytest.mark.slow
def test_select_chooses_again_under_another_limit_with_no_training(tmp_path):
    Tuner.speeds = PATH
    Tuner(Meter, controller=rule, cost_limit=0.55, seed=0).learn(total_episodes=1500).save(
        tmp_path / "agent.npz"
    )
    stored = load(tmp_path, controller=rule)
    assert (stored.speed, len(stored.frontier)) == (0.5, len(PATH))
    Tuner.speeds = (0.0,)  # The path comes from the file.
    for limit, speed in ((0.3, 0.2), (0.9, 0.8)):
        agent = load(tmp_path, env=Meter, controller=rule, cost_limit=limit).select(total_episodes=600)
        assert (agent.speed, agent.history) == (speed, stored.history)
        assert 0 < agent.num_episodes - stored.num_episodes <= 600


class Flawed(Machine):
    """Fails in 3% of episodes, whatever is done."""

    def step(self, action):
        return *super().step(action)[:4], {"cost": float(self.flaw < 0.03)}


@pytest.mark.slow
def test_select_finishes_a_certificate_that_ran_out_of_episodes():
    agent = tuner((0.1,), 0, partial(rule, speed=0.3), env=Flawed).learn(total_episodes=400, certify=0.95)
    first = agent.certificate
    assert (first.outcome, first.within_limit) == ("undecided", True)
    last = agent.select(total_episodes=6000, certify=0.95).certificate
    assert (last.certified, last.provenance["error_share"]) == (True, first.provenance["error_share"])
    assert last.episode_seeds[: first.episodes].tolist() == first.episode_seeds.tolist()


@pytest.mark.parametrize("confidence", [None, 0.95])
def test_select_refuses_a_budget_that_holds_nothing_and_keeps_the_policy(confidence):
    agent = tuner(PATH, **STEEP).learn(total_episodes=1500)
    before = agent.speed, agent.frontier
    with pytest.raises(ValueError, match="The least is") as refusal:
        agent.select(total_episodes=3, certify=confidence)
    assert (agent.speed, agent.frontier) == before
    agent.select(total_episodes=int(re.search(r"least is (\d+)", str(refusal.value))[1]), certify=confidence)


def test_select_names_what_it_lacks():
    with pytest.raises(ValueError, match="Call learn first"):
        tuner(PATH).select(total_episodes=100)
    with pytest.raises(ValueError, match="no limit"):
        CCE("CostlyFrozenLake-v0", cost_limit=None).learn(total_episodes=100).select(total_episodes=100)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: CCE("CarNavigation-v0", seed=0),
        lambda: PPOLagrangian("CarNavigation-v0", seed=0, action_repeat=2),
        lambda: VPG("CostlyFrozenLake-v0", utility=Entropy(), cost_limit=5, seed=0),
    ],
)
def test_every_kind_of_learner_has_a_frontier_that_is_saved_plotted_and_selected_from(tmp_path, make):
    agent = make().learn(total_episodes=4000)
    agent.save(tmp_path / "agent.npz")
    risks = [point.estimates["cost"] for point in agent.frontier]
    assert (len(risks) > 3, load(tmp_path).frontier) == (True, agent.frontier)
    assert isinstance(agent, PPOLagrangian) or risks[0] <= risks[-1]  # A window's path keeps its own order.
    agent.frontier.plot(tmp_path / "frontier.png")
    assert Image.open(tmp_path / "frontier.png").width > 600
    again = load(tmp_path, cost_limit=12).select(total_episodes=5000, certify=0.95)
    assert again.certificate.certified
    assert evaluate(again, again.env_id, 500, cost_limit=12).cost <= 12
    assert again.select(total_episodes=2000, certify=0.95).certificate.certified


def test_named_costs_each_have_a_total_in_the_history():
    class Named(Machine):
        def step(self, action):
            return *super().step(action)[:4], {"cost_wear": 2.0}

    with pytest.warns(InfeasibleWarning):
        row = tuner((0.5,), env=Named, constraints={"wear": Chance(0, 0.5, of="wear")}).learn(500).history[-1]
    assert row["total_cost_wear"] == pytest.approx(2 * row["timesteps"], abs=4)


@pytest.mark.parametrize("confidence", [None, 0.95])
def test_a_day_longer_than_the_cap_is_refused_before_training_and_works_with_a_larger_one(confidence):
    class Day(Machine):
        def reset(self, **arguments):
            self.minute = 0
            return super().reset(**arguments)

        def step(self, action):
            self.minute += 1
            return np.ones(1, np.float32), 0.0, self.minute == 1440, False, {"cost": 0.0}

    agent = tuner((0.5,), env=Day, constraints={"hot": Chance(0, 0.9)})
    with pytest.raises(ValueError, match="episode_cap"):
        agent.learn(total_episodes=200, certify=confidence)
    assert agent.history == []
    longer = Tuner(Day, controller=rule, constraints=agent.constraints, episode_cap=1440)
    longer.check_budget(total_episodes=200, certify=confidence)
