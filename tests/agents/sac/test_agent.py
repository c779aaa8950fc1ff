"""The calls that every agent answers, and what SAC refuses."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import agents
from agents import Chance, CVaR, SACLagrangian
from tests.agents.sac.tasks import SMALL, Slope, Tank, tank
from tests.toys import fingerprint

pytestmark = pytest.mark.filterwarnings("ignore::agents.InfeasibleWarning")
QUICK = {**SMALL, "updates_per_step": 0.1, "seed": 0}
LIMITS = {"spills": Chance(2, 0.2), "worst": CVaR(0.3, 4)}


@pytest.mark.parametrize(
    ("space", "remedy"),
    [
        (Discrete(3), "Use PPOLagrangian or CCE"),
        (Dict(valve=Box(0, 1, (1,)), pump=Discrete(2)), "Use PPOLagrangian or CCE"),
        (Box(0, np.inf, (1,)), "finite low and high"),
    ],
)
def test_other_actions_are_refused_with_the_remedy(space, remedy):
    env = Tank()
    env.action_space = space
    with pytest.raises(ValueError, match=remedy):
        SACLagrangian(env, cost_limit=1)


def test_it_acts_without_noise_unless_told_otherwise(tmp_path):
    for arguments, actions in [({}, 1), ({"deterministic": False}, 5)]:
        SACLagrangian(tank, cost_limit=1, **QUICK, **arguments).save(tmp_path / f"{actions}.npz")
        agent = agents.load(tmp_path / f"{actions}.npz")
        assert len({agent.predict(np.zeros(1))[0].item() for _ in range(5)}) == actions


@pytest.mark.slow
@pytest.mark.parametrize("buffer_size", [300, 10_000])
def test_a_resumed_run_is_the_unbroken_one(tmp_path, buffer_size):
    def save_midway(agent, row):
        if row["iteration"] == 25:
            agent.save(tmp_path / "midway.npz")

    agent = SACLagrangian(tank, constraints=LIMITS, buffer_size=buffer_size, **QUICK)
    agent.learn(total_timesteps=1500, callback=save_midway)
    resumed = agents.load(tmp_path / "midway.npz", env=tank)
    assert 300 < resumed.num_timesteps < 1000
    assert repr(fingerprint(resumed.resume())) == repr(fingerprint(agent))  # the history starts with NaN


@pytest.mark.slow
def test_workers_change_nothing():
    runs = [
        SACLagrangian(tank, cost_limit=1, workers=workers, **QUICK).learn(total_timesteps=1500)
        for workers in (1, 2)
    ]
    assert runs[0].hyperparameters["num_envs"] > 1
    assert repr(fingerprint(runs[0])) == repr(fingerprint(runs[1]))


def test_the_exported_file_acts_like_the_agent(tmp_path):
    agent = SACLagrangian(tank, cost_limit=1, **QUICK).learn(total_timesteps=800)
    agent.export(tmp_path / "policy.onnx")
    observations = np.linspace(-1, 1, 9)[:, None]
    (actions,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(
        None, {"observation": observations}
    )
    assert np.ptp(actions) > 0.001
    np.testing.assert_allclose(actions, agent.predict(observations)[0], atol=1e-5)


@pytest.mark.parametrize("budget", [{"total_episodes": 40}, {"total_seconds": 0.2}])
def test_other_budgets_train_too(budget):
    agent = SACLagrangian(tank, cost_limit=1, learning_starts=0, **QUICK).learn(**budget)
    assert agent.num_episodes <= budget.get("total_episodes", np.inf)
    assert agent.predict(np.zeros(1))[0] != 0  # which it is before training


def test_a_vector_environment_and_dict_spaces_train():
    def make():
        env = gym.wrappers.TransformObservation(
            tank(), lambda x: {"level": x}, Dict(level=Tank().observation_space)
        )
        return gym.wrappers.TransformAction(env, lambda a: a["valve"], Dict(valve=Tank.action_space))

    agent = SACLagrangian(gym.vector.SyncVectorEnv([make] * 3), cost_limit=1, **QUICK).learn(
        total_timesteps=800
    )
    assert agent.hyperparameters["num_envs"] == 3
    assert agent.predict({"level": np.zeros(1)})[0]["valve"] != 0


@pytest.mark.slow
def test_the_units_of_a_task_change_nothing():
    def actions(units, offset):
        agent = SACLagrangian(
            lambda: tank(units=units, offset=offset), cost_limit=units, validation=0, **QUICK
        )
        agent.learn(total_timesteps=800)
        return agent.predict(offset + units * np.linspace(-1, 1, 9)[:, None])[0]

    plain = actions(1.0, 0.0)
    assert np.abs(plain).max() > 0.01
    np.testing.assert_allclose(actions(1 / 1024, 1e5), plain, atol=5e-4)


def test_the_paper_preset_is_plain_dual_ascent_on_the_limit_itself():
    agent = SACLagrangian(tank, cost_limit=-1, preset="paper", multiplier_lr=0.01, learning_starts=0, **QUICK)
    agent.learn(total_timesteps=320)
    assert agent.validation is None
    # No episode costs less than 0, so each update adds at least 0.01 * (0 - -1).
    multipliers = [row["multiplier"] for row in agent.history]
    assert multipliers == sorted(multipliers)
    assert multipliers[-1] >= 0.01 * int(0.1 * 280)
    assert (agent.policy.scale == 1).all()


def test_hyperparameters_leave_nothing_open():
    agent = SACLagrangian(tank, cost_limit=1, seed=0).learn(total_timesteps=300)
    assert [name for name, value in agent.hyperparameters.items() if value is None] == ["multiplier_lr"]


@pytest.mark.slow
def test_a_correction_starts_at_zero_and_waits_for_its_critics():
    def hold(observation):
        return np.clip(0.5 - observation, -1, 1).astype(np.float32)

    def corrections(agent, row):
        seen.append(agent.learner.policy().weights[-1].any())

    seen = []
    agent = SACLagrangian(tank, cost_limit=1, controller=hold, correction=0.3, seed=0, **SMALL)
    agent.learn(total_timesteps=2500, callback=corrections)
    assert not any(seen[:30])
    assert seen[-1]
    assert agent.hyperparameters["ease_in"] == 0
    assert agent.improvement.interval[0] > 0  # the level can be higher than the controller holds it


@pytest.mark.slow
def test_a_policy_loaded_under_other_limits_is_not_unlearned(tmp_path):
    agent = SACLagrangian(tank, cost_limit=1, **QUICK).learn(total_timesteps=800)
    agent.save(tmp_path / "agent.npz")
    loaded = agents.load(tmp_path / "agent.npz", env=tank, constraints=LIMITS).learn(total_timesteps=800)
    observations = np.linspace(-1, 1, 9)[:, None]
    # Its new critics have had too few updates to be followed.
    np.testing.assert_array_equal(loaded.predict(observations)[0], agent.predict(observations)[0])
    assert loaded.hyperparameters["ease_in"] == 0


@pytest.mark.slow
def test_a_run_whose_episodes_end_early_resumes_exactly(tmp_path):
    def save_midway(agent, row):
        if row["iteration"] == 12:
            agent.save(tmp_path / "mid.npz")

    whole = SACLagrangian(Slope, cost_limit=1, num_envs=3, **QUICK).learn(2000, callback=save_midway)
    resumed = agents.load(tmp_path / "mid.npz", env=Slope).resume()
    assert str(fingerprint(resumed)) == str(fingerprint(whole))
