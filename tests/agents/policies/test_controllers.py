"""A controller is a policy: judged, corrected, saved, and returned unchanged unless it is beaten."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from scipy import stats

from agents import (
    VPG,
    CertificateDroppedWarning,
    Chance,
    ControllerKeptWarning,
    PPOLagrangian,
    certify,
    load,
    verify,
)
from agents.learning.learner import Learner
from agents.policies.controllers import Correction
from agents.policies.network import NetworkPolicy
from agents.rollouts.sampler import draw_seeds
from agents.training.agent import Agent
from safe_envs import CMDPWrapper
from tests.agents.evaluation.plants import Charged
from tests.toys import Dials

LIMITS = {"hot": Chance(0, 0.1)}


class Heater(gym.Env):
    """Three steps. The power is the reward, give or take the day's luck, and over 6 it is too hot."""

    observation_space, action_space = Box(0, 1, (1,)), Box(0, 10, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.luck = 0, self.np_random.random(1, np.float32)
        return self.luck.copy(), {}

    def step(self, action):
        self.time += 1
        reward = float(action[0] * self.luck[0] + 50 * self.luck[0])
        return self.luck.copy(), reward, False, self.time == 3, {"cost": float(action[0] > 6)}


class Ramp:
    """Gives ``start``, and one more at each further step."""

    def __init__(self, start=2.0):
        self.power = start - 1

    def __call__(self, observation):
        self.power += 1
        return np.float32([self.power])


class Resetting(Ramp):
    def reset(self):
        self.power = 1.0


class Pushing(Learner):
    def iteration_episodes(self, plan):
        return max(plan.episodes // 2, 1)

    def iterate(self, plan, progress):
        return self.problem.summary(
            self.sampler.run(self.policy(), draw_seeds(self.rng, self.iteration_episodes(plan)))
        )

    def policy(self):
        layers = [np.zeros((2, 1), np.float32)], [np.float32([self.push])]
        return NetworkPolicy(
            self.problem.observation_space, self.problem.action_space, *layers, "tanh", "gaussian"
        )

    def adopt(self, policy):
        pass


class Pusher(Agent):
    """Its correction is a constant, whatever happens."""

    name, takes_controller, push = "pusher", True, 0.0

    def _make_learner(self, sampler, rng):
        learner = Pushing(sampler, rng)
        learner.push = self.push
        return learner


def pusher(push, monkeypatch, controller=Ramp, **options):
    monkeypatch.setattr(Pusher, "push", push)
    return Pusher(Heater, controller=controller, correction=0.6, constraints=LIMITS, seed=0, **options)


def episode(agent):
    action, state = agent.predict(np.ones(1), episode_start=True)
    actions = [action[0]]
    for _ in range(2):
        action, state = agent.predict(np.ones(1), state)
        actions.append(action[0])
    return actions


@pytest.mark.parametrize("controller", [Ramp, Resetting(), partial(Ramp, start=2.0)])
def test_each_episode_gets_a_fresh_controller(controller):
    result = certify(controller, Heater, constraints=LIMITS, seed=0)
    assert (result.outcome, result.cost) == ("certified", 0)
    assert certify(partial(Ramp, start=5.0), Heater, constraints=LIMITS, seed=0).cost == 1


@pytest.mark.slow
@pytest.mark.parametrize("confidence", [None, 0.95])
@pytest.mark.parametrize("controller", [Ramp, Resetting()])
def test_a_better_policy_is_returned_with_its_paired_gain(monkeypatch, confidence, controller):
    agent = pusher(0.5, monkeypatch, controller).learn(3000, certify=confidence)
    gain = agent.improvement
    assert episode(agent) == [3.5, 4.5, 5.5]  # 0.5 of 0.6 of the half-range of 5
    assert gain.interval == pytest.approx(
        stats.ttest_rel(gain.rewards, gain.controller_rewards).confidence_interval()
    )
    assert 0 < gain.interval[0] < 3 * 1.5 / 2 + 0.3
    assert gain.interval[1] - gain.interval[0] < 1.5  # Unpaired, the day's luck would make it about 40.
    assert agent.num_timesteps <= 3000
    if confidence:
        assert (agent.certificate.certified, str(gain) in str(agent.certificate)) == (True, True)


@pytest.mark.slow
@pytest.mark.parametrize("confidence", [None, 0.95])
@pytest.mark.parametrize("push", [-0.3, 0.0, 1.0])  # worse, the same, and better but too hot
def test_the_controller_is_returned_unless_something_safe_beats_it(monkeypatch, push, confidence):
    with pytest.warns(ControllerKeptWarning, match="returned unchanged") as caught:
        agent = pusher(push, monkeypatch).learn(3000, certify=confidence)
    assert (episode(agent), agent.improvement.mean, len(caught)) == ([2, 3, 4], 0, 1)
    if confidence:
        assert (agent.certificate.certified, "returned unchanged" in str(agent.certificate)) == (True, True)


@pytest.mark.parametrize("confidence", [None, 0.95])
def test_a_controller_that_breaks_the_limit_gives_way_to_a_safe_policy_that_earns_less(
    monkeypatch, confidence
):
    agent = pusher(-0.5, monkeypatch, partial(Ramp, start=5.0)).learn(3000, certify=confidence)
    assert (episode(agent), agent.improvement.interval[1] < 0) == ([3.5, 4.5, 5.5], True)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::agents.ControllerKeptWarning")
@pytest.mark.parametrize("steps", [6000, 12_000])
def test_the_controller_is_certified_after_a_winner_has_failed_its_certificate(monkeypatch, steps, seed):
    class Risky(Heater):
        def step(self, action):
            *rest, _ = super().step(action)
            return *rest, {"cost": float(action[0] > 5 and self.luck[0] < 0.12)}

    monkeypatch.setattr(Pusher, "push", 0.5)
    agent = Pusher(Risky, controller=Ramp, correction=0.6, constraints=LIMITS, seed=seed, validation=0)
    agent.learn(steps, certify=0.95)
    assert (episode(agent), agent.certificate.certified) == ([2, 3, 4], True)


def test_memory_needs_a_state_or_a_start_and_each_row_has_its_own(monkeypatch):
    agent = pusher(0.0, monkeypatch)
    with pytest.raises(ValueError, match="episode_start=True"):
        agent.predict(np.ones(1))
    _, states = agent.predict(np.ones((2, 1)), episode_start=np.array([True, True]))
    assert agent.predict(np.ones((2, 1)), states, np.array([False, True]))[0].tolist() == [[3], [2]]
    assert pusher(0.0, monkeypatch, lambda _: [4.0]).predict(np.ones(1)) == ([4], None)


def test_the_controller_is_part_of_the_file_and_of_the_certificate(monkeypatch, tmp_path):
    agent = pusher(0.5, monkeypatch).learn(3000, certify=0.95)
    agent.save(tmp_path / "agent.npz")
    agent.certificate.save(tmp_path / "certificate.json")
    with pytest.raises(ValueError, match="controller="):
        load(tmp_path)
    same = load(tmp_path, controller=partial(Ramp, start=2.0))
    with pytest.warns(CertificateDroppedWarning, match="controller's source has changed, or a number"):
        other = load(tmp_path, controller=partial(Ramp, start=2.1))
    assert (episode(same), same.certificate, same.improvement) == (
        episode(agent),
        agent.certificate,
        agent.improvement,
    )
    assert (other.certificate, other.improvement) == (None, None)
    assert verify(tmp_path / "certificate.json", same, Heater)
    assert "another policy" in str(verify(tmp_path / "certificate.json", other, Heater))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_correction_may_differ_by_part_and_by_entry():
    actions = Dict(fans=Box(0, 10, (3,)), mode=Discrete(2), valve=Box(-1, 1, ()))
    correction = Correction(Discrete(1), actions, {"fans": [0.2, 0, 1], "valve": 0.5})
    assert correction.action_space["fans"].shape == (2,)
    base = {"fans": np.float32([5, 5, 5]), "mode": 0, "valve": np.float32(0)}
    action = correction.apply(base, {"fans": np.float32([1, -0.5]), "mode": 1, "valve": np.float32(-1)})
    assert (action["fans"].tolist(), action["mode"], action["valve"]) == ([6, 5, 2.5], 1, -0.5)
    with pytest.raises(ValueError, match=r"correction\['valve'\] must be a number"):
        Correction(Discrete(1), actions, {"fans": 0.2})


def middle(observation):
    return np.float32([5, 5])


@pytest.mark.slow
def test_an_entry_with_no_correction_stays_the_controllers_in_training_and_in_the_file(tmp_path):
    env = CMDPWrapper(Dials(), cost=lambda t: t.action[0] != 5, cost_limit=1)
    agent = PPOLagrangian(env, controller=middle, correction=np.array([0, 0.4]), seed=0)
    agent.learn(3000).save(tmp_path / "agent.npz")
    left, right = load(tmp_path / "agent.npz", controller=middle).predict([1.0])[0]
    assert (agent.total_cost, left) == (0, 5)
    assert 5 < right <= 7


@pytest.mark.slow
def test_a_correction_resumes_exactly_and_is_the_same_with_workers(tmp_path):
    def train(callback=None, **options):
        agent = PPOLagrangian(Heater, controller=Ramp, correction=0.3, constraints=LIMITS, seed=0, **options)
        return agent.learn(4000, callback=callback)

    def outcome(agent):
        return episode(agent), [row["reward"] for row in agent.history], agent.improvement

    whole = train(lambda agent, row: agent.save(tmp_path / "agent.npz") if row["iteration"] == 3 else None)
    assert outcome(load(tmp_path, env=Heater, controller=Ramp).resume()) == outcome(whole)
    assert outcome(train(workers=2)) == outcome(whole)


def test_a_controller_that_keeps_its_memory_between_episodes_is_refused_before_training(monkeypatch):
    calls = iter(range(10**6))
    agent = pusher(0.0, monkeypatch, lambda _: [next(calls) % 5])
    with pytest.raises(ValueError, match="the policy differed first"):
        agent.learn(3000, certify=0.95)
    assert agent.history == []


class Unbounded(Heater):
    action_space = Box(0, np.inf, (1,))


@pytest.mark.parametrize(
    ("agent_class", "env", "arguments", "words"),
    [
        (PPOLagrangian, Heater, {"controller": Ramp}, "needs correction="),
        (PPOLagrangian, Heater, {"correction": 0.3}, "goes with controller="),
        (PPOLagrangian, Heater, {"controller": Ramp, "correction": -1}, "correction"),
        (PPOLagrangian, Heater, {"controller": Ramp, "correction": [0]}, "nothing to learn"),
        (PPOLagrangian, Heater, {"controller": Ramp, "correction": [0.3, 0]}, r"shape of action, \(1,\)"),
        (PPOLagrangian, Heater, {"controller": Ramp, "correction": "0.3"}, "a number from 0 to 2"),
        (PPOLagrangian, Heater, {"controller": Ramp, "correction": [np.nan]}, "a number from 0 to 2"),
        (PPOLagrangian, Heater, {"controller": lambda _: [1, 2], "correction": 0.3}, r"shape \(1,\)"),
        (PPOLagrangian, Heater, {"controller": 3, "correction": 0.3}, "function of the observation"),
        (PPOLagrangian, Unbounded, {"controller": Ramp, "correction": 0.3}, "bounds"),
        (PPOLagrangian, Charged, {"controller": lambda _: 0, "correction": 0.3}, "no correction="),
        (VPG, Charged, {"controller": lambda _: 0}, "takes no controller"),
    ],
)
def test_bad_input_is_refused_with_its_remedy(agent_class, env, arguments, words):
    with pytest.raises((ValueError, TypeError), match=words):
        agent_class(env, constraints=LIMITS, **arguments)
