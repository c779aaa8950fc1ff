"""``action_repeat``: learners see decisions, and everything else counts and acts in the task's own steps."""

from functools import partial
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given
from hypothesis import strategies as st

from agents import CCE, VPG, Mean, PPOLagrangian, SACLagrangian, certify, evaluate, load, read_onnx, verify
from agents.baselines import PPO
from agents.policies.onnx import export_digest
from agents.policies.table import TablePolicy
from agents.rollouts.collector import Collector
from agents.rollouts.decisions import DecisionSampler
from agents.rollouts.problem import state_problem
from agents.rollouts.sampler import Sampler
from agents.simulators.envs import EnvFactory
from safe_envs.wrappers import ActionRepeat
from tests.toys import fingerprint

pytestmark = pytest.mark.filterwarnings("ignore::agents.InfeasibleWarning")


class Corridor(gym.Env):
    """Ends at random within 11 steps. Rewards and costs depend on time and action, and masks are random."""

    observation_space = Discrete(12)
    action_space = Discrete(3, start=1)

    def __init__(self, masked=False):
        self.masked = masked

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.length = 0, self.np_random.integers(1, 12)
        return 0, self.info(0.0)

    def step(self, action):
        assert self.mask[action - 1]
        self.time += 1
        return self.time, float(action * self.time), self.time == self.length, False, self.info(action / 2)

    def info(self, cost):
        self.mask = np.arange(3) != (self.np_random.integers(6) if self.masked else -1)
        return {"cost": cost, "time": self.time} | ({"action_mask": self.mask} if self.masked else {})


UNIFORM = TablePolicy(Corridor.observation_space, Corridor.action_space, np.full((12, 3), 1 / 3))
BY_TIME = TablePolicy(
    Corridor.observation_space, Corridor.action_space, np.random.default_rng(0).dirichlet([1] * 3, 12)
)


def sampler_of(env, masked=False):
    factory = EnvFactory(env)
    return Sampler(factory, state_problem(factory, episode_cap=12, action_masks=masked))


@given(repeat=st.integers(2, 5), masked=st.booleans(), seed=st.integers(0, 99))
def test_a_learners_episodes_are_those_of_the_wrapped_environment(repeat, masked, seed):
    task = sampler_of(partial(Corridor, masked), masked)
    wrapped = sampler_of(lambda: ActionRepeat(Corridor(masked), repeat), masked)
    ours, theirs = (
        sampler.run(BY_TIME, seed + np.arange(5), record=True, deterministic=True)
        for sampler in (DecisionSampler(task, repeat), wrapped)
    )
    assert ours.lengths.tolist() == theirs.lengths.tolist()
    assert np.array_equal(ours.rewards, theirs.rewards)
    assert np.array_equal(ours.costs["cost"], theirs.costs["cost"])
    assert np.array_equal(ours.raw_actions[ours.active], theirs.raw_actions[ours.active])
    assert np.array_equal(ours.observations[1:][ours.active], theirs.observations[1:][ours.active])
    steps = [len(each.rewards) for each in ours.trajectories()]
    assert steps == [each.infos[-1]["time"] for each in theirs.trajectories()]
    assert task.counter.timesteps == sum(steps)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["single", "masked", *AutoresetMode])
@given(repeat=st.integers(2, 5), seed=st.integers(0, 99))
def test_a_learners_rollouts_are_those_of_the_wrapped_environment(form, repeat, seed):
    def make(single):
        if isinstance(form, str):
            return single
        return type("Whole", (SyncVectorEnv,), {})([single] * 3, autoreset_mode=form, copy=False)

    masked = form == "masked"
    task = sampler_of(make(partial(Corridor, masked)), masked)
    decisions = DecisionSampler(task, repeat)
    wrapped = sampler_of(make(lambda: ActionRepeat(Corridor(masked), repeat)), masked)
    wrapped.problem = decisions.problem
    ours, theirs = (
        Collector(sampler, np.random.default_rng(seed)).collect(UNIFORM, 3, 12)
        for sampler in (decisions, wrapped)
    )
    for name in ("observations", "raw_actions", "rewards", "totals", "ended", "final_observations"):
        assert np.array_equal(getattr(ours, name), getattr(theirs, name)), name
    assert task.counter.timesteps == (ours.next_observations() - ours.observations[:-1]).sum()


class Tank(gym.Env):
    """Ten steps, and a register of the actions of every episode."""

    observation_space = Box(-1, 1, (2,))
    action_space = Box(-1, 1, (1,))
    cost_limit, cost_range = 8.0, (0, 10)
    episodes: ClassVar[list] = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.actions = []
        self.episodes.append(self.actions)
        return self.observe(), {"cost": 0.0}

    def step(self, action):
        self.actions.append(float(action[0]))
        over = len(self.actions) == 10
        return self.observe(), -abs(float(action[0])), False, over, {"cost": float(action[0] > 0.9)}

    def observe(self):
        return self.np_random.uniform(-1, 1, 2).astype(np.float32)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [CCE, VPG, PPOLagrangian, SACLagrangian, PPO])
def test_every_agent_holds_in_training_and_counts_the_tasks_steps(kind, monkeypatch, tmp_path):
    monkeypatch.setattr(Tank, "episodes", [])
    agent = kind(lambda: gym.wrappers.TimeLimit(Tank(), 10), action_repeat=4, seed=0)
    tried = len(Tank.episodes)
    agent.learn(4000, certify=0.9)
    played = [actions for actions in Tank.episodes[tried:] if len(actions) == 10]
    assert all(actions == np.repeat(actions[::4], 4)[:10].tolist() for actions in played)
    assert any(actions[3] != actions[4] for actions in played)
    assert 2000 < sum(map(len, Tank.episodes)) == agent.num_timesteps <= 4000
    assert agent.certificate.certified
    agent.save(tmp_path / "agent.npz")
    agent.certificate.save(tmp_path / "proof.json")
    assert verify(tmp_path / "proof.json", load(tmp_path / "agent.npz"), gym.wrappers.TimeLimit(Tank(), 10))


def test_a_function_of_the_trajectory_sees_every_step():
    lengths = set()
    steps = Mean(99, of=lambda trajectory: lengths.add(len(trajectory.actions)) or 0.0)
    CCE(Tank, constraints={"steps": steps}, action_repeat=4, seed=0).learn(total_episodes=200)
    assert lengths == {10}


@pytest.mark.slow
def test_a_run_resumes_exactly(tmp_path):
    def save_once(agent, row):
        if row["iteration"] == 2:
            agent.save(tmp_path / "midway.npz")

    whole = PPOLagrangian("SafeCartPole-v0", action_repeat=3, seed=0).learn(20_000, callback=save_once)
    assert str(fingerprint(load(tmp_path / "midway.npz").resume())) == str(fingerprint(whole))


def test_predict_carries_the_hold_of_each_row_in_its_state():
    agent = PPOLagrangian(Tank, action_repeat=3, seed=0)
    observations = np.zeros((2, 2), np.float32)
    for wrong in ({}, {"episode_start": [True, False]}, {"episode_start": False}):
        with pytest.raises(ValueError, match=r"holds each action for 3 steps.*episode_start=True"):
            agent.predict(observations, **wrong)
    state, actions = None, []
    for t in range(6):
        action, state = agent.predict(observations, state, [t == 0, t in (0, 1)])
        actions.append(action[:, 0])
    changes = np.diff(actions, axis=0) != 0
    assert changes.T.astype(int).tolist() == [[0, 0, 1, 0, 0], [1, 0, 0, 1, 0]]
    first, state = agent.predict(observations[0], episode_start=True)
    kept = first.copy()
    first[:] = 9  # as a simulator may
    assert agent.predict(observations[0], state)[0] == kept


class Mixed(Tank):
    action_space = Dict(fan=MultiDiscrete([3, 2], start=[1, 0]), valve=Box(0, 10, (1,)))

    def action_masks(self):
        return [1] * 5

    def step(self, action):
        return super().step(action["valve"])


@pytest.mark.slow
def test_an_exported_file_holds_as_predict_does(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    agent = CCE(Mixed, action_repeat=3, action_masks=True, deterministic=True, seed=0)
    agent.learn(total_episodes=200).export(tmp_path / "held.onnx")
    session = runtime.InferenceSession(tmp_path / "held.onnx")
    rng, state, file_state, decided = np.random.default_rng(0), None, np.zeros((8, 4)), []
    for t in range(12):
        observations = rng.uniform(-1, 1, (8, 2)).astype(np.float32)
        masks = np.arange(5) != rng.integers(12, size=(8, 1))
        actions, state = agent.predict(observations, state, t == 0, action_masks=masks)
        inputs = {"observation": observations, "action_mask": masks, "state": file_state}
        fan, valve, file_state = session.run(["action.fan", "action.valve", "next_state"], inputs)
        assert np.array_equal(fan, actions["fan"])
        assert np.allclose(valve, actions["valve"], atol=1e-4)
        assert np.take_along_axis(masks, fan + np.array([-1, 3]), axis=1).all()
        decided.append(state.steps_left == 2)
    assert 1 / 3 < np.mean(decided) < 2 / 3
    file = read_onnx(tmp_path / "held.onnx")
    assert file.independent_rows
    assert file.digest == export_digest(agent.policy, True) != export_digest(agent.policy.policy, True)
    rewards = [evaluate(policy, Mixed, 3, seed=0).reward for policy in (agent, file)]
    assert rewards[0] == pytest.approx(rewards[1], abs=1e-3)


@pytest.mark.slow
def test_a_native_task_is_judged_side_by_side_with_the_result_of_the_plain_loop(tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    agent = CCE("CarNavigation-v0", action_repeat=4, cost_limit=29, deterministic=True, seed=0).learn(10_000)
    agent.export(tmp_path / "held.onnx")
    plain = evaluate(agent, gym.Wrapper(gym.make("CarNavigation-v0")), 16, seed=0)
    monkeypatch.setattr(Sampler, "run_plain", None)
    for policy in (agent, tmp_path / "held.onnx"):
        together = evaluate(policy, "CarNavigation-v0", 16, seed=0)
        assert (together.reward, together.cost) == pytest.approx((plain.reward, plain.cost))
    certify(agent, "CarNavigation-v0", cost_limit=29, seed=0).save(tmp_path / "proof.json")
    assert verify(tmp_path / "proof.json", tmp_path / "held.onnx", "CarNavigation-v0")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"controller": lambda observation: np.zeros(1), "correction": 0.3}, "controller=.*ActionRepeat"),
        ({"cost_gamma": 0.9}, "cost_gamma.*ActionRepeat"),
        ({"action_repeat": 0}, "action_repeat must be"),
    ],
)
def test_what_cannot_be_held_is_refused(arguments, words):
    with pytest.raises(ValueError, match=words):
        PPOLagrangian(Tank, **{"action_repeat": 4} | arguments)
