"""The peer of the training speed scripts: Stable-Baselines3's PPO with its defaults, on one core."""

import time

import gymnasium as gym


def ppo_steps_per_second(env_id: str, timesteps: int = 10_240) -> float:
    """Steps for each second of processor time, after one rollout of warming up."""
    import stable_baselines3
    import torch

    torch.set_num_threads(1)
    model = stable_baselines3.PPO(
        "MlpPolicy", gym.make(f"safe_envs:{env_id.rpartition(':')[2]}"), seed=0, device="cpu"
    )
    model.learn(model.n_steps)
    start = time.process_time()
    model.learn(timesteps)
    return model.num_timesteps / (time.process_time() - start)
