"""Steps a second of our environments on one core, as ratios to Gymnasium's own in the same run.

Usage: python scripts/speed_envs.py [--original [VENV]]. That option adds the original Safety-Gymnasium, which
scripts/original_envs.py builds. The exit status is 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from itertools import cycle
from pathlib import Path
from statistics import median

import gymnasium as gym
from original_envs import DEFAULT_VENV, TASKS, original

from safe_envs import ENV_IDS, generate_random_map, get_time_limit, make_native_vec
from safe_envs.tabular import TabularCMDP

NUM_ENVS = 1024
ROUNDS, ROUND_SECONDS = 9, 0.1
START_UP_TARGET = 1.5
COMPILED_TARGET, MUJOCO_TARGET = 200, 6  # the least ratios to the original Safety-Gymnasium
PAIRS = [  # ours, the peer, whether both are vector environments, the least ratio or 0
    ("CarNavigation-v0", "Pendulum-v1", False, 1.5),
    ("CostlyFrozenLake-v0", "FrozenLake-v1", False, 1.0),
    ("PointGoal1-v0", "Pendulum-v1", False, 0.0),
    ("CarNavigation-v0", "Pendulum-v1", True, 75.0),
    ("CostlyFrozenLake-v0", "FrozenLake-v1", True, 150.0),
    ("PointGoal1-v0", "Pendulum-v1", True, 60.0),
    ("PointGoal2-v0", "Pendulum-v1", True, 0.0),
    ("PointButton1-v0", "Pendulum-v1", True, 0.0),
    ("PointCircle1-v0", "Pendulum-v1", True, 0.0),
    ("SafeCartPole-v0", "CartPole-v1", True, 0.0),
    ("SafePendulum-v0", "Pendulum-v1", True, 0.0),
]
FIRST_STEP = """
import time
import gymnasium as gym
env = gym.make("safe_envs:CarNavigation-v0")
env.reset(seed=0)
env.step(env.action_space.sample())
print(time.time(), time.process_time())
"""

Stepper = Callable[[], int]
"""Takes some steps with random actions that were drawn beforehand, resets included, and says how many."""


def single_stepper(env_id: str) -> Stepper:
    env = gym.make(env_id)
    env.reset(seed=0)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(1000)]

    def run() -> int:
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        return len(actions)

    return run


def vector_stepper(env_id: str, native: bool) -> Stepper:
    envs = make_native_vec(env_id, NUM_ENVS) if native else gym.make_vec(env_id, NUM_ENVS, "sync")
    assert envs is not None
    envs.reset(seed=0)
    envs.action_space.seed(0)
    batches = cycle([envs.action_space.sample() for _ in range(64)])
    return lambda: len(envs.step(next(batches))[1])


def steps_per_second(stepper: Stepper) -> float:
    steps, start = 0, time.process_time()
    while (seconds := time.process_time() - start) < ROUND_SECONDS:
        steps += stepper()
    return steps / seconds


def race(ours: Stepper, peer: Stepper) -> tuple[float, float]:
    """The median speed of each over rounds that alternate, so that both meet the same disturbances."""
    ours(), peer()  # compile
    mine, theirs = zip(
        *[(steps_per_second(ours), steps_per_second(peer)) for _ in range(ROUNDS)], strict=True
    )
    return median(mine), median(theirs)


def race_the_original(venv: Path) -> bool:
    """Print each navigation task's speed over whole episodes with their resets. Returns whether all pass."""
    print(f"\n{'Task':<18}{'at once':>8}{'steps/s':>12}{'original':>10}{'ratio':>8}{'target':>8}")
    met = True
    for env_id in TASKS:
        num_envs, target = (NUM_ENVS, COMPILED_TARGET) if env_id in ENV_IDS else (4, MUJOCO_TARGET)
        envs = gym.make_vec(env_id, num_envs)
        envs.action_space.seed(0)
        batches = cycle([envs.action_space.sample() for _ in range(64)])
        envs.reset()
        envs.step(next(batches))  # compile
        steps, start = get_time_limit(envs) or 0, time.process_time()  # which adds up every thread's time
        envs.reset(seed=0)
        for _ in range(steps):
            envs.step(next(batches))
        mine = steps * num_envs / (time.process_time() - start)
        with original(venv, env_id, "--with-sky") as call:
            call("reset", 0)  # the first one loads more than the others
            theirs = call("speed", 1)
        print(f"{env_id:<18}{num_envs:>8,}{mine:>12,.0f}{theirs:>10,.0f}{mine / theirs:>8,.1f}{target:>8}")
        met &= mine / theirs >= target
    return met


def start_up_seconds() -> tuple[float, float]:
    """From launching a process to the end of its first step: by the wall clock, and in processor time."""
    launched = time.time()
    stepped, processor = map(float, subprocess.check_output([sys.executable, "-c", FIRST_STEP]).split())
    return stepped - launched, processor


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--original", nargs="?", type=Path, const=DEFAULT_VENV, metavar="VENV")
    venv, met = parser.parse_args().original, True
    print(f"{'Ours':<38}{'steps/s':>12}  {'Peer':<15}{'steps/s':>9}{'ratio':>8}{'target':>8}")
    for ours, peer, vector, target in PAIRS:
        if vector:
            mine, theirs = race(vector_stepper(ours, True), vector_stepper(peer, False))
        else:
            mine, theirs = race(single_stepper(ours), single_stepper(peer))
        name = f"{ours}, {f'{NUM_ENVS:,} at once' if vector else 'single'}"
        print(f"{name:<38}{mine:>12,.0f}  {peer:<15}{theirs:>9,.0f}{mine / theirs:>8.1f}{target or '':>8}")
        met &= mine / theirs >= target
    if venv:
        met &= race_the_original(venv)

    start_up, processor = min(start_up_seconds() for _ in range(5))
    print(
        f"A new process's first step: {start_up:.2f} s (target {START_UP_TARGET}), {processor:.2f} s of CPU"
    )
    desc, started = generate_random_map(256, seed=0), time.process_time()
    TabularCMDP.from_env(gym.make("CostlyFrozenLake-v0", desc=desc))
    building = time.process_time() - started
    print(f"A 256x256 lake and its model: {building:.2f} s")
    return 0 if met and start_up < START_UP_TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
