"""PPO's training steps a second on the car, on one core, against SB3's defaults in the same run."""

import time
from typing import Any

import gymnasium as gym
import stable_baselines3
from speed_peer import ppo_steps_per_second
from threadpoolctl import threadpool_limits

from agents import evaluate
from agents.baselines import PPO, VecEnvAdapter

TASK, STEPS = "CarNavigation-v0", 384_000


def adapted_ppo() -> stable_baselines3.PPO:
    """SB3's own class and collector, with the settings of docs/baselines.md."""
    env = VecEnvAdapter(gym.make_vec(f"safe_envs:{TASK}", 128))
    settings: dict[str, Any] = {"n_steps": 30, "batch_size": 1920, "n_epochs": 3, "learning_rate": 3e-3}
    return stable_baselines3.PPO("MlpPolicy", env, gamma=0.95, seed=0, device="cpu", **settings)


if __name__ == "__main__":
    with threadpool_limits(1):
        peer = ppo_steps_per_second(TASK)
        print(f"SB3's defaults: {peer:,.0f} steps/s")
        for name, model in (("SB3 with the adapter", adapted_ppo()), ("baselines.PPO", PPO(TASK, seed=0))):
            start = time.process_time()
            ours = model.learn(STEPS).num_timesteps / (time.process_time() - start)
            reward = evaluate(model, TASK, 5000, seed=1).reward
            print(f"{name}: {ours:,.0f} steps/s, {ours / peer:.1f} times, reaching a reward of {reward:.1f}")
