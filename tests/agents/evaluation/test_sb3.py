import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from agents import InfeasibleWarning, baselines, evaluate, verify
from safe_envs import CMDPWrapper
from tests.agents.evaluation.plants import Charged, Throttle

SMALL = {"policy_kwargs": {"net_arch": []}, "seed": 0}


def set_layer(layer, weights, biases):
    with torch.no_grad():
        layer.weight[:], layer.bias[:] = torch.tensor(weights)[:, None], torch.tensor(biases)


@pytest.mark.slow
def test_dqn_explores_in_each_episode_by_itself_and_repeatably(tmp_path):
    model = DQN("MlpPolicy", Charged(), buffer_size=1, **SMALL)
    set_layer(model.q_net.q_net[0], [0.0, 0.0], [1.0, 0.0])
    model.exploration_rate = 0.05
    result = evaluate(model, Charged(cost_limit=0.015), 3200, seed=0)
    assert result == evaluate(model, Charged(cost_limit=0.015), 3200, seed=0)
    assert (result.cost, result.certified) == (pytest.approx(0.025, abs=0.008), False)
    assert result.episode_costs.reshape(-1, 64).sum(axis=1).max() < 10  # one coin a batch would give about 32
    assert evaluate(model, Charged(), 64, deterministic=True).cost == 0

    result.save(tmp_path / "result.json")
    model.exploration_rate = 0.04
    assert "another policy" in str(verify(tmp_path / "result.json", model, Charged()))


def test_noise_that_is_drawn_once_for_all_episodes_is_named():
    model = PPO("MlpPolicy", Throttle(), use_sde=True, **SMALL)
    assert "deterministic=True" in evaluate(model, Throttle(), 100, seed=0).verdict
    assert evaluate(model, Throttle(), 100, seed=0, deterministic=True).certified


@pytest.mark.slow
def test_plain_ppo_gets_one_attempt_at_the_environments_limit():
    agent = baselines.PPO(Charged(cost_limit=0.01), seed=0)
    with pytest.warns(InfeasibleWarning, match="over the limit"):
        agent.learn(total_episodes=600, certify=0.95)
    assert (agent.certificate.outcome, agent.certificate.provenance["error_share"]) == ("violated", 0.7)


class Masked(Charged):
    def action_masks(self):
        return np.array([False, True])


def test_maskable_ppo_is_judged_with_its_masks():
    model = MaskablePPO("MlpPolicy", Masked(), **SMALL)
    assert evaluate(model, Masked(cost_limit=0.6), 100, seed=0).cost == 1
    with pytest.raises(ValueError, match="masks"):
        evaluate(model, Charged(), 100)


def test_vec_normalize_is_frozen_and_used_or_else_named(tmp_path):
    scaled = VecNormalize(DummyVecEnv([Charged]))
    model = PPO("MlpPolicy", scaled, n_steps=2, batch_size=2, n_epochs=1, **SMALL).learn(2)
    scaled.obs_rms.mean[:], scaled.obs_rms.var[:] = 1, 1
    set_layer(model.policy.action_net, [0.0, 40.0], [0.0, 20.0])  # it pays at 0, and not at -1
    result = evaluate(model, Charged(), 100, seed=0)
    assert (result.cost, result.certified, scaled.obs_rms.mean[0]) == (0, True, 1)

    model.save(tmp_path / "model.zip")
    result = evaluate(PPO.load(tmp_path / "model.zip"), Charged(), 100, seed=0, cost_limit=2)
    assert (result.certified, "VecNormalize" in result.verdict) == (False, True)


def test_an_off_policy_model_is_taken_for_normalised_only_if_it_was(tmp_path):
    options = {"buffer_size": 10, "learning_starts": 99, **SMALL}
    DQN("MlpPolicy", Charged(), **options).learn(4).save(tmp_path / "plain.zip")
    assert evaluate(DQN.load(tmp_path / "plain.zip"), Charged(), 16, deterministic=True).doubts == ()
    scaled = VecNormalize(DummyVecEnv([lambda: gym.make("MountainCar-v0")]))
    DQN("MlpPolicy", scaled, **options).learn(8).save(tmp_path / "scaled.zip")
    env = CMDPWrapper(gym.make("MountainCar-v0", max_episode_steps=2), lambda t: 0.0, cost_limit=1)
    assert "VecNormalize" in evaluate(DQN.load(tmp_path / "scaled.zip"), env, 2).verdict


@pytest.mark.parametrize(
    ("name", "value"), [("epsilon", 0.5), ("norm_obs_keys", ["level"]), ("clip_obs", 1.0)]
)
def test_every_setting_of_vec_normalize_is_in_the_hash(tmp_path, name, value):
    scaled = VecNormalize(DummyVecEnv([Charged]))
    model = PPO("MlpPolicy", scaled, n_steps=2, batch_size=2, **SMALL)
    evaluate(model, Charged(), 4, seed=0).save(tmp_path / "result.json")
    assert verify(tmp_path / "result.json", model, Charged()).reproduced
    setattr(scaled, name, value)
    assert "another policy" in str(verify(tmp_path / "result.json", model, Charged()))
