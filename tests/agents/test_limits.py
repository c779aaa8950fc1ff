"""What holds for every learner that keeps a limit, and for each published update."""

import inspect
from dataclasses import asdict

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.wrappers import TimeLimit

from agents import FOCOPS, VPG, Chance, PPOLagrangian, SACLagrangian, evaluate
from agents.baselines import CPO
from agents.registry import AGENTS, agent_class
from tests.agents.baselines.tasks import throttle

pytestmark = pytest.mark.filterwarnings("ignore::agents.InfeasibleWarning")
SMALL = {"hidden": (8,), "critic_hidden": (8,)}


class Late(gym.Env):
    """The action is the reward. In the second half of 20 steps, a positive one costs 1."""

    observation_space = action_space = Box(-1, 1, (1,))

    def __init__(self, terminates=False, offset=0.0):
        self.terminates, self.offset, self.actions = terminates, offset, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {"cost": 0.0}

    def step(self, action):
        self.time += 1
        self.actions.append(float(action[0]))
        cost, over = float(self.time > 10 and action[0] > 0), self.terminates and self.time == 20
        return np.zeros(1, np.float32), float(action[0]) + self.offset, over, False, {"cost": cost}


def late(**arguments):
    return TimeLimit(Late(**arguments), 20)


def column(agent, name):
    return np.array([row[name] for row in agent.history])


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "cost_gamma"), [(PPOLagrangian, 0.8), (VPG, 0.8), (CPO, 0.8), (FOCOPS, 1)])
def test_a_chance_beside_a_mean_is_trained_on_the_plain_total_and_kept(kind, cost_gamma, seed):
    limits = {"cost_limit": 100, "constraints": {"risk": Chance(3, 0.1)}, "cost_gamma": cost_gamma}
    agent = kind(late, seed=seed, **limits, **SMALL).learn(25_000)
    assert evaluate(agent, late, 200, seed=1).constraints["risk"].estimate < 0.2


@pytest.mark.parametrize("name", AGENTS)
def test_a_default_in_a_signature_is_what_is_used_under_every_preset(name):
    kind = agent_class(name)
    shown = {
        key: p.default for key, p in inspect.signature(kind).parameters.items() if p.default is not p.empty
    }
    for preset in kind.presets:
        for task in ["CarNavigation-v0", "CostlyFrozenLake-v0"][: 1 if kind is SACLagrangian else 2]:
            used = kind(task, preset=preset).settings
            assert kind(task, **shown | {"preset": preset}).settings == used
            assert all(shown[key] in (value, None) for key, value in asdict(used).items())


def test_a_setting_that_is_given_overrides_the_preset_even_with_the_usual_value():
    assert PPOLagrangian(late, cost_limit=1, preset="paper", activation="relu").settings.activation == "relu"


@pytest.mark.parametrize(("kind", "rescales"), [(PPOLagrangian, False), (FOCOPS, True)])
def test_a_papers_cost_advantage_is_rescaled_only_if_its_authors_did_so(kind, rescales):
    learner = kind(late, cost_limit=1, preset="paper", seed=0).learner
    advantages = learner.standardise(np.random.default_rng(0).normal(3, 50, (5000, 2)), None)
    assert advantages.mean(axis=0) == pytest.approx([0, 0], abs=1e-9)
    assert advantages.std(axis=0) == pytest.approx([1, 1 if rescales else 50], rel=0.03)


@pytest.mark.parametrize("kind", [PPOLagrangian, FOCOPS])
def test_a_papers_update_stops_only_between_epochs(kind):
    sizes = {"batch_steps": 400, "epochs": 6, "minibatches": 7, "learning_rate": 0.05, "target_kl": 1e-4}
    agent = kind(late, cost_limit=1, preset="paper", seed=0, **sizes, **SMALL).learn(500)
    assert agent.learner.actor.network.state()["steps"] == 7


def test_a_papers_critic_has_no_clock_and_bootstraps_at_the_time_limit():
    settings = {
        "gamma": 0.8,
        "batch_steps": 100,
        "minibatches": 4,
        "learning_rate": 0.1,
        "initial_std": 0.01,
    }
    agent = PPOLagrangian(
        lambda: TimeLimit(Late(offset=10), 2), cost_limit=None, preset="paper", seed=0, **settings, **SMALL
    )
    critic = agent.learn(3000).learner.critic
    assert critic.values(np.zeros((1, 4), "f4")).item() == pytest.approx(10 / (1 - 0.8), rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_sacs_noise_is_drawn_anew_at_every_step(preset):
    env = TimeLimit(Late(terminates=True, offset=-5), 50)
    SACLagrangian(env, cost_limit=1, preset=preset, learning_starts=10**6, seed=0, **SMALL).learn(1500)
    actions = np.array(env.unwrapped.actions[50:1000])
    assert abs(np.corrcoef(actions[:-1], actions[1:])[0, 1]) < 0.15


def test_the_papers_replay_buffer_holds_a_million_steps_of_a_humanoids_size():
    env = late()
    env.observation_space = Box(-1, 1, (376,))
    env = gym.wrappers.TransformObservation(env, lambda x: np.zeros(376, "f4"), env.observation_space)
    learner = SACLagrangian(env, cost_limit=1, preset="paper").learner
    assert learner.experience.replay.capacity == 1_000_000


@pytest.mark.slow
@pytest.mark.parametrize("kind", [PPOLagrangian, SACLagrangian])
def test_no_default_depends_on_how_episodes_end_or_on_the_sign_of_the_reward(kind):
    def chosen(terminates, offset):
        agent = kind(lambda: TimeLimit(Late(terminates, offset), 500), cost_limit=None, seed=0, **SMALL)
        return agent.learn(200_000, callback=lambda agent, row: row["timesteps"] < 400).hyperparameters

    assert chosen(False, 5) == chosen(True, 5) == chosen(True, -5)


def test_a_reward_that_never_comes_suspends_the_limit_in_proportion_to_ease_in():
    def unpaid():
        return gym.wrappers.TransformReward(late(), lambda reward: 0.0)

    agent = PPOLagrangian(unpaid, cost_limit=0.1, ease_in=0.05, batch_steps=40, seed=0, **SMALL).learn(4000)
    multipliers = column(agent, "multiplier")
    assert multipliers[0] == multipliers[3] == 0 < multipliers[9] < multipliers[15]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [PPOLagrangian, SACLagrangian])
def test_limits_are_eased_in_only_once(kind):
    agent = kind(late, cost_limit=1, deterministic=True, seed=0, **SMALL)
    assert [agent.learn(600).hyperparameters["ease_in"] for _ in range(2)] == [0.4, 0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "steps"), [(PPOLagrangian, 30_000), (FOCOPS, 30_000), (SACLagrangian, 3000)]
)
def test_one_run_gives_a_path_across_each_of_two_limits(kind, steps, seed):
    """Each lever pays the root of its setting and costs the setting, so every price has its own optimum."""

    class Diminishing(gym.ActionWrapper):
        def step(self, action):
            observation, _, *rest = self.env.step(action)
            return observation, float(np.sqrt(action + 0.1).sum()), *rest

    limits = {"left": 1, "right": 2}
    agent = kind(
        lambda: Diminishing(throttle()),
        cost_limit=limits,
        deterministic=True,
        window=1.5,
        validation=0,
        seed=seed,
    )
    path = agent.learn(steps).learner.path()
    costs = np.array([2 * p.to_actions(p.sample(np.zeros((1, 1), "f4"), None))[0] for p in path])
    assert (costs[0] < [0.7, 1.4]).all()
    assert (costs[-1] > [1, 2]).all()
    assert (np.diff(costs, axis=0) > -0.1).all()
