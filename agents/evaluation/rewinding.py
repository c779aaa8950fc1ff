"""Notice a simulator whose ``reset(seed=)`` rewinds a record, so that no seed ever reaches its later days.

Its episodes are functions of their seeds, so no replay differs. But plain resets, which a user's own loop
makes, then give episodes that lie outside the range of all seeded ones.
"""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import flatten
from gymnasium.utils import seeding
from gymnasium.vector import SyncVectorEnv
from scipy import special

from agents.base.seeds import evaluation_seeds, seed_globals
from agents.rollouts.plain_loop import isolated
from agents.simulators.case_env import CaseEnv
from agents.simulators.simulator import Simulator

REWOUND = (
    "a plain reset() gives episodes that no seed gives, so the seed may be rewinding a record; "
    "draw the day or the case from self.np_random in reset"
)
STRIDE = 3
"""The plain resets for each episode that is played, so that few episodes reach far into a record."""
_STARTS = 32
_FALSE_ALARM = 1e-6


def enter_scenario(simulator: Simulator, seed: int) -> None:
    """Have plain resets play this seed's scenario, if there are any."""
    if isinstance(simulator.env, CaseEnv):
        simulator.env.turn_to(seed)


def skip_ahead(simulator: Simulator, seed: int | None = None) -> None:
    """Make a few plain resets. With a seed, then set Gymnasium's generator as ``reset(seed=)`` would."""
    with isolated(simulator):
        seed_globals(0, simulator.action_space)
        for _ in range(STRIDE - 1):
            simulator.reset(None)
    base = simulator.env.unwrapped
    for env in base.envs if isinstance(base, SyncVectorEnv) else [base]:
        if seed is not None and isinstance(env, gym.Env):
            env.unwrapped.np_random, _ = seeding.np_random(seed)


def lie_outside(seeded: np.ndarray, plain: np.ndarray) -> bool:
    """Return whether more plain figures lie beyond all seeded ones than chance explains.

    Both are (figures, episodes). Of exchangeable values, the k greatest are all among the m plain ones with
    probability ``C(m, k) / C(m + n, k)``. Plain resets that all give one episode count once.
    """
    m, n = plain.shape[1], seeded.shape[1]
    if (plain == plain[:, :1]).all():
        return False
    beyond = [plain > seeded.max(axis=1, keepdims=True), plain < seeded.min(axis=1, keepdims=True)]
    k = int(np.sum(beyond, axis=2).max())
    log_chance = special.gammaln([m + 1, m - k + 1, m + n + 1, m + n - k + 1]) @ [1, -1, -1, 1]
    return bool(log_chance < np.log(_FALSE_ALARM / (2 * len(plain))))


def starts_differ(simulator: Simulator, wide_seeds: bool) -> bool:
    """Return whether plain resets give first observations unlike those of seeded ones. It takes no step."""
    space = simulator.observation_space
    if not space.is_np_flattenable:
        return False
    starts: list[Any] = []
    with isolated(simulator):
        for seed in [*evaluation_seeds([0, 4], _STARTS, wide_seeds).tolist(), *[None] * _STARTS]:
            if seed is not None:
                seed_globals(seed, simulator.action_space)
            simulator.reset(seed)
            starts.append(flatten(space, simulator.observation))
    return lie_outside(*np.split(np.transpose(starts), 2, axis=1))
