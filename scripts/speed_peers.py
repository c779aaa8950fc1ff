"""Other people's learners, for scripts/speed.py. Each function gives steps a second of processor time."""

import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import gymnasium as gym


def _rate(steps: float, work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return steps / (time.process_time() - start)


def _sb3(name: str, env: Any, warm_up: int, steps: int, **settings: Any) -> float:
    import stable_baselines3
    import torch

    torch.set_num_threads(1)
    model = getattr(stable_baselines3, name)("MlpPolicy", env, seed=0, device="cpu", **settings)
    model.learn(warm_up)
    return _rate(steps, lambda: model.learn(steps, reset_num_timesteps=False))


def sb3_ppo(env_id: str) -> float:
    """Stable-Baselines3's PPO with its defaults."""
    return _sb3("PPO", gym.make(env_id), 2048, 3 * 2048)


def adapted_sb3_ppo(env_id: str) -> float:
    """The same on our native vector form, with the settings of docs/baselines.md."""
    from agents.baselines import VecEnvAdapter

    settings: dict[str, Any] = {"n_steps": 30, "batch_size": 1920, "n_epochs": 3, "learning_rate": 3e-3}
    return _sb3("PPO", VecEnvAdapter(gym.make_vec(env_id, 128)), 3840, 50 * 3840, gamma=0.95, **settings)


def sb3_sac(env_id: str, like: dict[str, Any] | None = None) -> float:
    """Stable-Baselines3's SAC: with its defaults, or the networks, batches and updates of these settings."""
    if like is None:
        return _sb3("SAC", gym.make(env_id), 200, 300)
    sizes = {
        "policy_kwargs": {"net_arch": {"pi": list(like["hidden"]), "qf": list(like["critic_hidden"])}},
        "batch_size": like["batch_size"],
        "train_freq": 100,
        "gradient_steps": round(100 * like["updates_per_step"]),
    }
    return _sb3("SAC", gym.make(env_id), 200, 1000, **sizes)


def jax_population(hidden: tuple[int, ...], population: int, episodes: int) -> float:
    """A population of ReLU networks on CartPole, in one ``lax.scan`` with no update. Every step counts."""
    import jax
    import jax.numpy as jnp

    cart: Any = gym.make("CartPole-v1").unwrapped
    steps, repeats = 500, 20

    def score(layers: list[Any], start: Any) -> Any:
        def step(state: Any, _: None) -> tuple[Any, Any]:
            x = state
            for weights in layers[:-1]:
                x = jax.nn.relu(x @ weights)
            force = jnp.where(jnp.argmax(x @ layers[-1]), cart.force_mag, -cart.force_mag)
            position, speed, angle, spin = state
            cos, sin = jnp.cos(angle), jnp.sin(angle)
            push = (force + cart.polemass_length * spin**2 * sin) / cart.total_mass
            arm = cart.length * (4 / 3 - cart.masspole * cos**2 / cart.total_mass)
            spin_rate = (cart.gravity * sin - cos * push) / arm
            speed_rate = push - cart.polemass_length * spin_rate * cos / cart.total_mass
            is_over = (abs(position) > cart.x_threshold) | (abs(angle) > cart.theta_threshold_radians)
            moved = state + cart.tau * jnp.stack([speed, speed_rate, spin, spin_rate])
            return jnp.where(is_over, start, moved), is_over

        return jax.lax.scan(step, start, length=steps)[1].sum()

    key = jax.random.PRNGKey(0)
    layers = [jax.random.normal(key, (population, *shape)) for shape in pairwise((4, *hidden, 2))]
    starts = jax.random.uniform(key, (episodes, 4), minval=-0.05, maxval=0.05)
    play = jax.jit(jax.vmap(jax.vmap(score, (None, 0)), (0, None))).lower(layers, starts).compile()
    total = repeats * population * episodes * steps
    return _rate(total, lambda: [play(layers, starts).block_until_ready() for _ in range(repeats)])


def rejax_ppo(num_envs: int) -> float:
    """rejax's PPO on CartPole with two layers of 64, batches of 8,192 and 4 epochs, once it is compiled."""
    import jax
    from rejax import PPO

    steps, key = 120 * 8192, jax.random.PRNGKey(0)
    algorithm = PPO.create(
        env="CartPole-v1",
        agent_kwargs={"hidden_layer_sizes": (64, 64), "activation": "relu"},
        num_envs=num_envs,
        num_steps=8192 // num_envs,
        num_epochs=4,
        num_minibatches=8,
        normalize_observations=True,
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
    )
    train = jax.jit(algorithm.train).lower(key).compile()
    return _rate(steps, lambda: jax.block_until_ready(train(key)))
