"""Time each kind of work beside its peer, in one run on one core, and print the ratios.

    python scripts/speed.py [PART ...] [--original [VENV]]

Rates are for each second of processor time, except in the part ``cores``, which needs idle ones. The part
``commands`` gives seconds of processor time, at a small and a large size. Rows with a peer in JAX are left
out unless ``jax`` and ``rejax`` are installed; rejax 0.1.3 needs ``gymnax==0.0.9``. ``--original`` adds the
original Safety-Gymnasium, which scripts/original_envs.py builds. The exit status is 1 if a ratio misses its
aim.
"""

import argparse
import os
import runpy
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import cycle
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import speed_peers as peers
from original_envs import DEFAULT_VENV, TASKS, original
from threadpoolctl import threadpool_limits

from agents import CCE, VPG, PPOLagrangian, SACLagrangian, evaluate
from safe_envs import ENV_IDS, generate_random_map, get_time_limit

CAR, LAKE, POINT, CART = "CarNavigation-v0", "CostlyFrozenLake-v0", "PointGoal1-v0", "SafeCartPole-v0"
ROUNDS, ROUND_SECONDS = 5, 0.1

Work = Callable[[], float]
"""Does some work, and returns how much: steps, unless the row says otherwise."""


class Row(NamedTuple):
    """Our rate beside a peer's, and the least ratio that is aimed at."""

    work: str
    ours: float
    peer: str
    theirs: float
    aim: float | None = None


class Durations(NamedTuple):
    """The seconds that a command takes at a small size, and at a large one if it has any."""

    work: str
    small: float
    large: float | None


def rate(work: Work, seconds: float = 0, clock: Callable[[], float] = time.process_time) -> float:
    """Repeat the work for at least so long."""
    start, amount = clock(), work()
    while clock() - start < seconds:
        amount += work()
    return amount / (clock() - start)


def race(name: str, ours: Work, peer: str, theirs: Work, aim: float | None = None) -> Row:
    """Take the medians over rounds that alternate, so that both meet the same disturbances."""
    ours(), theirs()  # which compiles
    rates = [(rate(ours, ROUND_SECONDS), rate(theirs, ROUND_SECONDS)) for _ in range(ROUNDS)]
    return Row(name, median(each for each, _ in rates), peer, median(each for _, each in rates), aim)


# Environments, under random actions that were drawn beforehand. Resets are included.


def random_actions(env: Any) -> Iterator[Any]:
    env.reset(seed=0)
    env.action_space.seed(0)
    return cycle([env.action_space.sample() for _ in range(64)])


def stepping(env_id: str, render_mode: str | None = None) -> Work:
    env = gym.make(env_id, render_mode=render_mode)
    actions, steps = random_actions(env), 10 if render_mode else 1000

    def work() -> int:
        for _ in range(steps):
            if any(env.step(next(actions))[2:4]):
                env.reset()
            if render_mode:
                env.render()
        return steps

    return work


def vector_stepping(env_id: str, num_envs: int = 512, mode: str | None = None) -> Work:
    envs = gym.make_vec(env_id, num_envs, mode)
    actions = random_actions(envs)
    return lambda: len(envs.step(next(actions))[1])


def environments() -> Iterator[Row]:
    for ours, peer, aim in ((LAKE, "FrozenLake-v1", 1), (CAR, "Pendulum-v1", 1.5), (POINT, "Pendulum-v1", 1)):
        yield race(ours, stepping(ours), peer, stepping(peer), aim)
    native = vector_stepping("CartPole-v1")
    for ours in (
        LAKE,
        CAR,
        POINT,
        "PointGoal2-v0",
        "PointButton1-v0",
        "PointCircle1-v0",
        CART,
        "SafePendulum-v0",
    ):
        least = 1 / 3 if ours.startswith("Safe") else None
        yield race(f"{ours}, 512 at once", vector_stepping(ours), "CartPole-v1's native form", native, least)

    def starts(env_id: str) -> float:
        code = f"import gymnasium as g; e = g.make({env_id!r}); e.reset(); e.step(e.action_space.sample())"
        work = partial(subprocess.check_call, [sys.executable, "-c", code])
        return max(rate(lambda: work() + 60, clock=time.perf_counter) for _ in range(3))

    yield Row(
        f"New processes a minute, {CAR}", starts(f"safe_envs:{CAR}"), "Pendulum-v1", starts("Pendulum-v1")
    )


def rendering() -> Iterator[Row]:
    pendulum = stepping("Pendulum-v1", "rgb_array")
    for env_id in (LAKE, "CostlyFrozenLake8x8-v0", CAR, POINT, "PointButton2-v0"):
        yield race(f"Frames of {env_id}", stepping(env_id, "rgb_array"), "Pendulum-v1", pendulum, 1)


def original_tasks(venv: Path) -> Iterator[Row]:
    """Each navigation task over whole episodes. Processor time adds up every thread's."""
    for env_id in TASKS:
        num_envs, aim = (1024, 200) if env_id in ENV_IDS else (4, 6)
        step, steps = vector_stepping(env_id, num_envs), get_time_limit(gym.make(env_id)) or 0
        step()
        ours = rate(lambda step=step, steps=steps: sum(step() for _ in range(steps + 1)))  # type: ignore[misc]
        with original(venv, env_id, "--with-sky") as call:
            call("reset", 0)  # the first one loads more than the others
            yield Row(f"{env_id}, {num_envs:,} at once", ours, "Safety-Gymnasium", call("speed", 1), aim)


# Agents


def learning(make: Callable[[], Any], steps: float, clock: Callable[[], float] = time.process_time) -> float:
    """Return the rate of a whole run, once the start of another has compiled code and started workers."""
    make().learn(steps, callback=lambda *_: False)
    agent = make()
    return rate(lambda: agent.learn(steps).num_timesteps, clock=clock)


def training() -> Iterator[Row]:
    from agents.baselines import PPO

    stock = peers.sb3_ppo(CAR)
    runs = [(CCE, CAR, 8e6), (CCE, POINT, 8e6), (CCE, CART, 8e6), (VPG, LAKE, 1e6), (PPOLagrangian, CAR, 2e6)]
    for kind, env_id, steps in [*runs, (PPO, CAR, 3e5)]:
        ours = learning(partial(kind, env_id, seed=0), steps)
        yield Row(f"{kind.__name__} on {env_id}", ours, "SB3's PPO on the car", stock)
    yield Row("SB3's PPO, tuned, on VecEnvAdapter", peers.adapted_sb3_ppo(CAR), "SB3's PPO on the car", stock)

    each, held = (learning(partial(PPOLagrangian, POINT, action_repeat=k, seed=0), 2e6) for k in (1, 4))
    yield Row(f"PPOLagrangian on {POINT}, action_repeat=4", held, "action_repeat=1", each, 3)


def sac() -> Iterator[Row]:
    task = "HalfCheetahVelocity-v0"
    agent = SACLagrangian(task, seed=0, validation=0)
    agent.learn(300)  # which compiles
    ours = rate(lambda: agent.learn(10_000).num_timesteps - 300)
    yield Row(f"SACLagrangian on {task}", ours, "SB3's SAC", peers.sb3_sac(task))
    yield Row("The same", ours, "SB3's SAC at our sizes", peers.sb3_sac(task, agent.hyperparameters))


def jax() -> Iterator[Row]:
    if find_spec("jax"):
        sizes: dict[str, Any] = {"hidden": (32, 16), "population": 64, "episodes": 8}
        ours = learning(partial(CCE, CART, seed=0, **sizes), 2e7)
        theirs = peers.jax_population(**sizes)
        yield Row(f"CCE on {CART}, 64 x 8", ours, "Its episodes alone, in JAX", theirs, 0.5)
    if find_spec("rejax"):
        settings: dict[str, Any] = {"batch_steps": 8192, "epochs": 4, "minibatches": 8, "validation": 0}
        agent = PPOLagrangian(CART, seed=0, **settings)
        agent.learn(1e7, callback=lambda *_: False)  # The budget decides how many environments play.
        start = agent.num_timesteps
        run = partial(agent.learn, 1e7, callback=lambda *_: agent.num_timesteps < 1e6)
        ours = rate(lambda: run().num_timesteps - start)
        theirs = peers.rejax_ppo(agent.hyperparameters["num_envs"])
        yield Row(f"PPOLagrangian on {CART}", ours, "rejax's PPO at our sizes", theirs, 1.8)


class Slow(gym.Wrapper):
    """The car, which keeps the processor busy for a millisecond in every step."""

    def __init__(self) -> None:
        super().__init__(gym.make(f"safe_envs:{CAR}"))

    def step(self, action: Any) -> Any:
        until = time.process_time() + 1e-3
        while time.process_time() < until:
            pass
        return self.env.step(action)


def bare_loop(env: gym.Env, controller: Callable[[Any], Any], episodes: int) -> int:
    """Play as a user's own loop would, with no check."""
    for seed in range(episodes):
        observation, is_over = env.reset(seed=seed)[0], False
        while not is_over:
            observation, _, terminated, truncated, _ = env.step(controller(observation))
            is_over = terminated or truncated
    return episodes


def judging() -> Iterator[Row]:
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples/cold_store.py"))
    store, thermostat, limits = example["ColdStore"], example["thermostat"], example["LIMITS"]
    bare = partial(bare_loop, store(), thermostat, 100)

    def judge() -> int:
        return evaluate(thermostat, store, 300, constraints=limits, seed=0).episodes

    def tune() -> int:
        agent = CCE(store, controller=thermostat, parameters=example["BOUNDS"], constraints=limits, seed=0)
        return agent.learn(50_000).num_episodes

    yield race("Episodes of evaluate on the cold store", judge, "A bare loop", bare, 0.5)
    yield race("Episodes of tuning on the cold store", tune, "A bare loop", bare, 0.5)
    agent = PPOLagrangian(Slow, seed=0)
    evaluate(agent, Slow, 2)  # which compiles
    ours = rate(lambda: evaluate(agent, Slow, 100, seed=0).episodes)
    theirs = rate(partial(bare_loop, Slow(), lambda _: np.zeros(2), 100))
    yield Row("Episodes of evaluate at 1 ms a step", ours, "A bare loop", theirs, 0.9)


def growth() -> Iterator[Row]:
    """A large size beside a small one. Where a step takes the same time at both, the ratio is 1."""

    def compared(name: str, measure: Callable[[int], float], large: int, small: int) -> Row:
        return Row(f"{name} {large:,}", measure(large), f"The same, {small:,}", measure(small))

    def vpg(limit: int) -> float:  # Episodes last about 20 steps under any limit.
        return learning(partial(VPG, LAKE, env_kwargs={"max_episode_steps": limit}, seed=0), 3e5)

    def judge(limit: int) -> float:
        run = partial(evaluate, CCE(CAR, seed=0), CAR, 200, env_kwargs={"max_episode_steps": limit}, seed=0)
        return rate(lambda: run().episodes * limit)

    def population(size: int) -> float:
        return learning(partial(CCE, CAR, seed=0, population=size, episodes=8), 4e6)

    def lake(side: int) -> float:
        desc = generate_random_map(side, 0.97, seed=0)
        return learning(partial(CCE, LAKE, env_kwargs={"desc": desc}, seed=0), 3e5)

    def sac(width: int) -> float:
        sizes: dict[str, Any] = {"hidden": (width, width), "critic_hidden": (width, width)}
        return learning(partial(SACLagrangian, "SafePendulum-v0", seed=0, validation=0, **sizes), 2000)

    def network_vpg(steps: int) -> float:
        return learning(partial(VPG, CAR, seed=0), steps)

    yield compared("SACLagrangian, layers of", sac, 256, 32)
    yield compared("VPG with a network, steps", network_vpg, 1_000_000, 100_000)
    yield compared("Tabular VPG, time limit", vpg, 10_000, 100)
    yield compared("evaluate, time limit", judge, 10_000, 1000)
    yield compared("CCE, population", population, 500, 50)
    yield compared("CCE, lake of side", lake, 128, 8)


def commands() -> Iterator[Durations]:
    """Each command in a new process, with its start. A ``{}`` takes the small size, and then the large one.

    A command with no size of its own reads what the small or the large one before it wrote.
    """
    train = "train ppo-lagrangian {} --eval-episodes 200 --out run"
    few, many = (" ".join(f"--scenario s{n}:max_episode_steps={20 + n}" for n in range(k)) for k in (2, 8))
    cases = f"train cce {CAR} --timesteps 2e5 --eval-episodes 200 --out cases {{}}"
    lines = [
        ("list", "list", "", None),
        (
            "train: 1e5 steps of the car, 1e6 of the point",
            train,
            f"{CAR} --timesteps 1e5",
            f"{POINT} --timesteps 1e6",
        ),
        ("train: 2 scenarios, 8", cases, few, many),
        ("select: 5e4 steps, 1e6", "select run --timesteps {}", "5e4", "1e6"),
        ("evaluate: 100 episodes, 2,000", "evaluate run --episodes {}", "100", "2000"),
        ("The same with --report", "evaluate run --episodes {} --report page.html", "100", "2000"),
        ("certify", "certify run --cost-limit {} --out proof.json", "20", "500"),
        ("verify", "verify proof.json run", "", ""),
        ("export", "export run --deterministic --out policy.onnx", "", ""),
        ("render: one episode", "render run --episodes 1 --out film.gif", "", ""),
        ("solve: 4 x 4, 8 x 8 with a frontier", "solve {}", LAKE, "CostlyFrozenLake8x8-v0 --frontier 10"),
        (
            "benchmark: 1 seed, 3",
            f"benchmark --agent cce --task {CAR} --timesteps 2e5 --workers 1 --out bench --seeds {{}}",
            "1",
            "3",
        ),
        ("report", "report bench", "", ""),
    ]

    def seconds(line: str, folder: str) -> float:
        start, program = sum(os.times()[2:4]), [sys.executable, "-m", "agents.cli"]
        done = subprocess.run([*program, *line.split()], cwd=folder, capture_output=True, text=True)
        if done.returncode not in (0, 3, 4):  # The last two are verdicts.
            raise RuntimeError(f"safe-envs {line} failed:\n{done.stderr}")
        return sum(os.times()[2:4]) - start

    with TemporaryDirectory() as small, TemporaryDirectory() as large:
        for name, line, less, more in lines:
            first = seconds(line.format(less), small)
            yield Durations(name, first, None if more is None else seconds(line.format(more), large))


def cores() -> Iterator[Row]:
    def threads(count: int, make: Callable[[], Any], steps: float) -> float:
        with threadpool_limits(count):
            return learning(make, steps, time.perf_counter)

    runs: dict[str, tuple[Callable[[], Any], float]]
    runs = {f"PPOLagrangian on {CAR}": (partial(PPOLagrangian, CAR, seed=0, batch_steps=15_360), 1e6)}
    runs |= {f"CCE on {env_id}": (partial(CCE, env_id, seed=0), 8e6) for env_id in (CAR, POINT)}
    for name, run in runs.items():
        yield Row(f"{name}, two cores", threads(2, *run), "One core", threads(1, *run))
    for kind in (PPOLagrangian, CCE):
        two, one = (learning(partial(kind, Slow, seed=0, workers=n), 1e4, time.perf_counter) for n in (2, 1))
        yield Row(f"{kind.__name__} at 1 ms a step, two workers", two, "One process", one)


def main() -> int:
    parts: dict[str, Callable[[], Iterator[Row | Durations]]] = {
        part.__name__: part
        for part in (environments, rendering, training, sac, jax, judging, growth, cores, commands)
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(parts)}; by default all")
    parser.add_argument("--original", nargs="?", type=Path, const=DEFAULT_VENV, metavar="VENV")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"unknown part {min(unknown)!r}; the parts are {', '.join(parts)}")
    chosen = [parts[name] for name in options.parts or ([] if options.original else parts)]
    chosen += [partial(original_tasks, options.original)] if options.original else []

    misses = 0
    print(f"{'Work':<50}{'a second':>12}  {'Peer':<28}{'a second':>12}{'ratio':>10}{'aim':>6}")
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        for row in (row for part in chosen for row in part()):
            if isinstance(row, Durations):
                large = "" if row.large is None else f"{row.large:>10.1f} s"
                print(f"{row.work:<50}{row.small:>10.1f} s  {large}", flush=True)
                continue
            ratio = row.ours / row.theirs
            is_miss = ratio < (row.aim or 0)
            aim = "" if row.aim is None else f"{row.aim:>6.3g}{'  missed' * is_miss}"
            print(f"{row.work:<50}{row.ours:>12,.0f}  {row.peer:<28}{row.theirs:>12,.0f}{ratio:>10,.2f}{aim}")
            sys.stdout.flush()
            misses += is_miss
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
