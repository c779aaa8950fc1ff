"""The calls that every agent answers, the state that they leave, and bad input."""

import random
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, MultiBinary, MultiDiscrete
from gymnasium.wrappers import TransformAction

import agents
from agents import PPOLagrangian
from agents.base import archive
from agents.baselines import CPO, PPO, TRPO
from agents.rollouts.constraints import Mean
from agents.rollouts.sampler import draw_seeds
from safe_envs import CMDPWrapper
from tests.agents.baselines.tasks import QUICK, Throttle, bandit, throttle

pytestmark = pytest.mark.filterwarnings("ignore::agents.InfeasibleWarning")
every_kind = pytest.mark.parametrize("kind", [PPO, TRPO, PPOLagrangian, CPO])
CAR, LAKE = "CarNavigation-v0", "CostlyFrozenLake-v0"
SMALL = {**QUICK, "epochs": 1}


def pendulum():
    costs = {"speed": lambda t: abs(t.next_obs[2]) > 4, "torque": lambda t: abs(t.action[0]) > 1}
    base = gym.make("Pendulum-v1", max_episode_steps=20)
    return CMDPWrapper(base, cost=costs, cost_limit={"speed": 3, "torque": 5})


def outcome(agent):
    history = [{key: value for key, value in row.items() if key != "seconds"} for row in agent.history]
    return [weight.tolist() for weight in agent.policy.weights], str(history), agent.num_timesteps


@pytest.mark.slow
@every_kind
@pytest.mark.parametrize("env", [LAKE, pendulum])
def test_a_resumed_run_ends_as_an_unbroken_one_and_learns_on_alike(kind, env, tmp_path):
    def save_midway(agent, row):
        if row["iteration"] == 3:
            agent.save(tmp_path / "mid.npz")

    given = {} if env == LAKE else {"env": env}
    short = {"max_episode_steps": 12} if env == LAKE else None
    whole = kind(env, env_kwargs=short, seed=0, **SMALL).learn(1400, callback=save_midway)
    resumed = agents.load(tmp_path / "mid.npz", **given).resume()
    assert type(resumed) is kind
    assert outcome(resumed) == outcome(whole)
    resumed.save(tmp_path / "end.npz")
    assert outcome(agents.load(tmp_path / "end.npz", **given).learn(1400)) == outcome(whole.learn(1400))


@pytest.mark.slow
@every_kind
def test_global_state_is_neither_read_nor_changed(kind):
    kind(CAR, **SMALL)  # importing Stable-Baselines3 draws from the global generator, once

    def state():
        numpy_state = np.random.get_state()[1:3]  # noqa: NPY002
        return random.getstate(), str(numpy_state), torch.get_rng_state().tolist(), torch.get_num_threads()

    outcomes = []
    for noise, seed in [(1, 0), (2, 0), (2, 1)]:
        random.seed(noise), np.random.seed(noise), torch.manual_seed(noise)  # noqa: NPY002
        before = state()
        with torch.set_grad_enabled(noise == 1):
            outcomes.append(outcome(kind(CAR, seed=seed, **SMALL).learn(1000)))
        assert state() == before
    assert outcomes[0] == outcomes[1] != outcomes[2]


@pytest.mark.slow
def test_a_saved_baseline_acts_without_torch_and_says_what_training_needs(tmp_path):
    agent = CPO(CAR, seed=0, **SMALL).learn(1000)
    agent.save(tmp_path / "cpo.npz")
    code = """
import sys
sys.modules["torch"] = None
import agents, agents.baselines, numpy
agent = agents.load(sys.argv[1])
print(agent.predict(numpy.ones(62), deterministic=True)[0].tolist())
for call in (lambda: agent.learn(1000), lambda: agents.baselines.VecEnvAdapter):
    try:
        call()
    except ImportError as error:
        print(error)
"""
    run = subprocess.run([sys.executable, "-c", code, tmp_path / "cpo.npz"], capture_output=True, text=True)
    action, *errors = run.stdout.splitlines()
    assert action == str(agent.predict(np.ones(62), deterministic=True)[0].tolist())
    assert ["[baselines]" in error for error in errors] == [True, True]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "settings"), [(CAR, {}), (CAR, {"squash": True}), (LAKE, {}), (pendulum, {})]
)
def test_the_numpy_policy_samples_from_the_distribution_that_torch_trains(env, settings):
    learner = PPO(env, seed=0, learning_rate=0.05, **SMALL, **settings).learn(3000).learner
    rollouts = learner.sampler.run(learner.policy(), draw_seeds(learner.rng, 40), record=True)
    batch, policy = learner._experience(rollouts), learner.policy()
    distribution = learner.network.get_distribution(batch.inputs).distribution
    observations = rollouts.observations[:-1][rollouts.active]
    if env == LAKE:
        assert policy.probabilities(observations) == pytest.approx(
            distribution.probs.detach().numpy(), abs=1e-5
        )
    else:
        assert policy.sample(observations, None) == pytest.approx(
            distribution.mean.detach().numpy(), abs=1e-5
        )
        scores = (batch.raw_actions - distribution.mean) / distribution.stddev
        assert scores.std().item() == pytest.approx(1, abs=0.1)


@pytest.mark.slow
def test_nothing_is_added_past_the_time_limit():
    """Two steps that pay 2 and cost 1 each on average. A critic that bootstrapped would grow without end."""
    agent = CPO(throttle, cost_limit={"left": 9}, initial_std=0.01, target_kl=1e-6, seed=0, **QUICK)
    learner = agent.learn(6000).learner
    rollouts = learner.sampler.run(learner.policy(), np.arange(1), record=True)
    batch = learner._experience(rollouts)
    reward, cost = rollouts.rewards[0, 0], rollouts.costs["cost_left"][0, 0]
    expected = np.array([[2 * reward, 2 * cost], [reward, cost]])
    assert batch.values * learner.memory["return_sizes"] == pytest.approx(expected, rel=0.15)


@pytest.mark.slow
@every_kind
def test_budgets_are_kept_and_every_step_is_counted(kind):
    paid = []

    class Counted(gym.Wrapper):
        def step(self, action):
            step = self.env.step(action)
            paid.append(step[4]["cost"])
            return step

    agent = kind(lambda: Counted(gym.make(LAKE)), seed=0, epochs=1).learn(2000)
    assert 1000 < agent.num_timesteps == len(paid) <= 2000
    assert agent.total_cost == sum(paid)
    assert 40 < kind(LAKE, seed=0, epochs=1).learn(total_episodes=50).num_episodes <= 50


@every_kind
def test_the_least_budget_that_the_error_names_is_enough(kind):
    agent = kind(CAR, seed=0)
    with pytest.raises(ValueError, match="The least is") as error:
        agent.learn(100)
    assert len(agent.learn(int(str(error.value).split()[-1].rstrip("."))).history) == 1


@pytest.mark.parametrize("kind", [PPO, TRPO])
def test_only_a_penalty_brings_in_the_environments_limit(kind):
    assert kind(CAR).constraints == {}
    assert kind(CAR, penalty=1).constraints["cost"].limit == 0.5


@pytest.mark.parametrize("kind", [TRPO, CPO])
def test_the_papers_settings(kind):
    agent = kind(CAR, preset="paper", seed=0).learn(7000)
    assert (agent.history[0]["timesteps"], agent.history[0]["episodes"]) == (6000, 200)
    assert 0 < agent.history[0]["kl"] <= 0.01
    assert sum(part.size for part in [*agent.policy.weights, *agent.policy.biases]) == 2882
    assert (agent.policy.activation, agent.policy.head, agent.settings.gamma) == ("relu", "tanh", 0.999)


def unbounded():
    env = throttle()
    env.action_space = Box(-np.inf, np.inf, (2,))
    return env


@pytest.mark.slow
@pytest.mark.parametrize("kind", [TRPO, PPOLagrangian, CPO])
@pytest.mark.parametrize(
    ("env", "arguments"),
    [
        *((f"Car{task}-v0", {}) for task in ("Lure", "Clearance", "Dwell", "SafeArrival")),
        (lambda: gym.make_vec(LAKE, 3), {}),
        (lambda: gym.wrappers.TimeAwareObservation(gym.make(LAKE), flatten=False), {}),
        ("Blackjack-v1", {"episode_cap": 5}),
        (Throttle, {"episode_cap": 9, "cost_limit": {"left": 1}}),  # no episode ever ends
        (unbounded, {"squash": True, "cost_limit": {"left": 1}}),
        (bandit, {"batch_steps": 2, "minibatches": 9, "hidden": (), "cost_limit": 0.5, "validation": 0.9}),
        (CAR, {"learning_rate": 1, "initial_std": 0.01, "epochs": 4}),
    ],
)
def test_unusual_tasks_and_settings_train_to_finite_numbers(kind, env, arguments):
    budget = 100 if env is bandit else 1300
    agent = kind(env, seed=0, **{**SMALL, **arguments}).learn(budget)
    assert np.isfinite(list(agent.history[-1].values())).all()
    assert all(np.isfinite(weight).all() for weight in agent.policy.weights)


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        *((PPO, "penalty", value) for value in (-1, np.nan, "2", True, {}, {1: 2}, {"cost": -1})),
        *((PPO, "hidden", value) for value in (64, [0], "64,64", [10**6, 10**6])),
        *((PPO, "batch_steps", value) for value in (0, 2.5, 10**9)),
        *((PPO, name, 0) for name in ("gamma", "epochs", "minibatches", "learning_rate", "clip_range")),
        *((PPO, name, -1) for name in ("gae_lambda", "entropy", "initial_std")),
        *((TRPO, name, 0) for name in ("target_kl", "cg_steps", "cg_damping", "backtracks")),
        *((TRPO, name, "false") for name in ("squash", "anneal", "normalize", "activation")),
        *((PPOLagrangian, name, np.inf) for name in ("proportional", "integral", "penalty")),
        (CPO, "margin_rate", 2),
        (PPO, "preset", "paper"),
        (PPO, "n_steps", 2048),
    ],
)
def test_a_bad_setting_is_named(kind, name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        kind(CAR, **{name: value})


def acting_in(space):
    env = throttle()
    env.action_space = space
    return env


def mixed_actions():
    space = Dict(a=MultiBinary(2), b=Box(0, 1, (1,)))
    return TransformAction(throttle(), lambda action: action["a"], space)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [PPO, TRPO, CPO])
@pytest.mark.parametrize(
    ("space", "best"), [(MultiBinary(2), [1, 1]), (MultiDiscrete([2, 3], start=[1, 0]), [2, 2])]
)
def test_baselines_take_the_actions_that_sb3_takes(kind, space, best, seed):
    agent = kind(lambda: acting_in(space), cost_limit=None, seed=seed, **QUICK).learn(1200)
    assert agent.predict(np.zeros(1), deterministic=True)[0].tolist() == best


def test_trpo_keeps_the_kl_summed_over_action_dimensions_within_its_bound():
    def measure(agent, row):
        old, new = policies[-1], agent.policy
        policies.append(new)
        shift = new.sample(np.zeros((1, 1)), None) - old.sample(np.zeros((1, 1)), None)
        change = new.log_std - old.log_std
        divergences.append(
            (np.exp(2 * change) / 2 - change - 0.5 + (shift / np.exp(old.log_std)) ** 2 / 2).sum()
        )

    agent = TRPO(throttle, cost_limit=None, target_kl=0.01, anneal=False, seed=0, **QUICK)
    policies, divergences = [agent.policy], []
    agent.learn(2400, callback=measure)
    assert 0.005 < max(divergences) <= 0.01001
    assert divergences == pytest.approx([row["kl"] for row in agent.history], abs=1e-5)


@pytest.mark.parametrize(
    ("kind", "env", "arguments", "message"),
    [
        (PPO, "CartPole-v1", {"penalty": 1}, "CMDPWrapper"),
        (CPO, "CartPole-v1", {"cost_limit": 1}, "CMDPWrapper"),
        (PPO, pendulum, {"penalty": 1}, "add them up"),
        (PPO, throttle, {"penalty": 1, "cost_limit": None}, "add them up"),
        (PPO, pendulum, {"penalty": {"sped": 1}}, "Did you mean 'speed'"),
        (PPOLagrangian, pendulum, {"cost_limit": 1}, "add them up"),
        (PPOLagrangian, CAR, {"constraints": {"own": Mean(1, of=lambda episode: 0)}}, "'own'.*CCE"),
        (PPO, "Taxi-v4", {"action_masks": True}, "no action masks"),
        (CPO, CAR, {"constraints": {"own": Mean(1, of=lambda episode: 0)}}, "'own'.*CCE"),
        (CPO, CAR, {"constraints": {str(i): Mean(i) for i in range(8)}}, "at most 8"),
        (TRPO, mixed_actions, {}, "mix real numbers and choices"),
    ],
)
def test_what_a_baseline_cannot_do_is_refused_at_once(kind, env, arguments, message):
    with pytest.raises(ValueError, match=message):
        kind(env, **arguments)


@pytest.mark.parametrize("part", ["moments", "parameters"])
def test_a_damaged_network_in_a_file_is_reported(part, tmp_path):
    PPO(CAR, seed=0, **SMALL).learn(300).save(tmp_path / "ppo.npz")
    stored = archive.read(tmp_path / "ppo.npz")
    network = stored["learner"]["network"]
    arrays, key = (network[part]["1"], "exp_avg") if part == "moments" else (network[part], "log_std")
    arrays[key] = np.zeros(1, np.float32)
    archive.write(tmp_path / "ppo.npz", stored)
    with pytest.raises(archive.SavedFileError, match="damaged"):
        agents.load(tmp_path / "ppo.npz").learn(300)
