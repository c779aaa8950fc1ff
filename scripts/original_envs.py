"""Play saved agents in the original Safety-Gymnasium, and set the figures beside those on our tasks.

Usage:
    python scripts/original_envs.py play AGENT [AGENT ...] [--episodes 50] [--json FILE]
    python scripts/original_envs.py record      # writes the recording that the tests compare with

The original needs old versions of Gymnasium and MuJoCo, so the first use builds it in a virtual environment
of its own (--venv), with Python 3.11. The agent stays in this process and drives it through a pipe. Several
agents of one task, such as a benchmark's seeds, are pooled in one row, and each plays --episodes episodes.
"""

from __future__ import annotations

import argparse
import json
import math
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, product
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from agents import evaluate, load

ROOT = Path(__file__).resolve().parent.parent
DEFAULT_VENV = ROOT / "build" / "original-venv"
RECORDING = ROOT / "tests" / "safe_envs" / "navigation" / "original.json"
TASKS = tuple(
    f"{robot}{task}{level}-v0"
    for robot, task, level in product(("Point", "Car"), ("Goal", "Button", "Push", "Circle"), range(3))
)
ENCOUNTERS = {
    "Goal2": ("goal", "hazards", "vases"),
    "Button1": ("target", "buttons", "gremlins", "hazards"),
    "Push1": ("box", "pillars"),
    "Push2": ("hazards", "pillars"),
    "Circle2": ("boundary",),
}
"""What each robot is driven into for the recording."""
INSTALLS = (
    "numpy<2 gymnasium==0.28.1 mujoco==2.3.3 xmltodict pyyaml imageio",
    "--no-deps safety-gymnasium==1.0.0 gymnasium-robotics==1.2.2 jinja2 markupsafe pettingzoo==1.23.1",
)

Call = Callable[..., Any]
_STDERR = Console(stderr=True)


def build(folder: Path) -> Path:
    """Install the original in ``folder`` unless that is done. Returns its Python."""
    python = folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    finished = folder / "finished"
    if not finished.exists():
        if sys.version_info[:2] != (3, 11):
            sys.exit("Building the original needs Python 3.11: MuJoCo 2.3.3 has no wheels for later ones.")
        print(f"Building the original in {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        for packages in INSTALLS:
            subprocess.run([python, "-m", "pip", "install", "--quiet", *packages.split()], check=True)
        for path in folder.glob("**/site-packages/safety_gymnasium/assets/*/*.py"):
            # Python 3.11 refuses an array as a dataclass's default.
            factory = r'\1__import__("dataclasses").field(default_factory=lambda: \2)'
            source = re.sub(r"(color: np\.array = )(COLOR\[.*\])", factory, path.read_text("utf-8"))
            path.write_text(source, "utf-8")
        finished.touch()
    return python


@contextmanager
def original(folder: Path, env_id: str, *flags: str) -> Iterator[Call]:
    """The original of one of our tasks, as a function that calls a method of its ``Server``."""
    server = Path(__file__).with_name("original_server_envs.py")
    command = [build(folder), "-I", server, f"Safety{env_id}", *flags]
    process: Any
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:  # type: ignore[arg-type]

        def call(*request: Any) -> Any:
            print(json.dumps(request), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline() or sys.exit("The original stopped; see above."))

        yield call


def play_episode(call: Call, agent: Any, seed: int, deterministic: bool) -> tuple[float, float]:
    """The total reward and cost of one episode in the original."""
    (obs, _), total_reward, total_cost, over = call("reset", seed), 0.0, 0.0, False
    state = None
    while not over:
        start = np.array([state is None])
        action, state = agent.predict(np.array(obs, np.float32), state, start, deterministic=deterministic)
        obs, reward, cost, over, _ = call("step", action.tolist())
        total_reward, total_cost = total_reward + reward, total_cost + cost
    return total_reward, total_cost


def pooled(totals: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The mean reward and cost over these agents, and its standard error from the choice of episodes."""
    variances = [each.var(axis=0, ddof=1) / len(each) for each in totals]
    return np.mean([each.mean(axis=0) for each in totals], axis=0), np.sqrt(sum(variances)) / len(totals)


def play(args: argparse.Namespace) -> None:
    """Print a Markdown table. ``z`` is the difference of the means in standard errors."""
    agents = defaultdict(list)
    for path in args.agents:
        agent = load(path)
        env_id = (agent.env_id or "").rpartition(":")[2]
        if env_id not in TASKS:
            sys.exit(f"{path} was trained on {env_id or 'another task'}, not on a navigation task.")
        agents[env_id].append(agent)
    print("| Task | Episodes | Reward here | In the original | z | Cost here | In the original | z |")
    print("|---|---|---|---|---|---|---|---|")
    episodes = {}
    for env_id, group in agents.items():
        ours, theirs = [], []
        with original(args.venv, env_id) as call:
            for k, agent in enumerate(group):
                here = evaluate(
                    agent, env_id, args.our_episodes, seed=args.seed + k, deterministic=args.deterministic
                )
                ours.append(np.column_stack([here.episode_rewards, here.episode_costs]))
                first, title = args.seed + k * args.episodes, f"{env_id}, agent {k + 1} of {len(group)}"
                seeds = track(range(first, first + args.episodes), title, console=_STDERR, transient=True)
                theirs.append(
                    np.array([play_episode(call, agent, seed, args.deterministic) for seed in seeds])
                )
        cells = [env_id, f"{sum(map(len, ours)):,}, {sum(map(len, theirs)):,}"]
        for mean, error, their_mean, their_error in zip(*pooled(ours), *pooled(theirs), strict=True):
            z = (their_mean - mean) / (np.hypot(error, their_error) or 1.0)
            cells += [f"{mean:.2f} ± {error:.2f}", f"{their_mean:.2f} ± {their_error:.2f}", f"{z:+.1f}"]
        print(f"| {' | '.join(cells)} |", flush=True)
        episodes[env_id] = {"ours": [x.tolist() for x in ours], "original": [x.tolist() for x in theirs]}
        if args.json:
            args.json.write_text(json.dumps(episodes), "utf-8")


def first_steps(call: Call, env_id: str, seed: int) -> dict[str, Any]:
    """A start and the ten steps of random actions that follow, with every fifth observation."""
    scale = 0.06 if seed % 3 == 2 else 1.2  # the motors saturate early, so some runs have small actions
    actions = np.random.default_rng(seed).uniform(-scale, scale, (10, 2)).round(3).tolist()
    first, layout = call("reset", seed)
    obs, rewards, costs, *_ = zip(*[call("step", action) for action in actions], strict=True)
    results = {"observations": [first, *obs][::5], "rewards": rewards, "costs": costs}
    rounded = {name: np.round(values, 7).tolist() for name, values in results.items()}
    return {"id": env_id, "options": layout, "actions": actions, **rounded}


def encounter(call: Call, env_id: str, seed: int, thing: str) -> dict[str, Any]:
    """Drive at a thing from close by, for 50 steps or until a success: after it, the goal is random."""
    _, layout = call("reset", seed)
    if thing == "boundary":
        x, y = 1.0, 0.7
    elif thing in ("target", "buttons"):
        x, y = layout["buttons"][layout["target"] - (thing == "buttons")]
    else:
        x, y = np.atleast_2d(layout[thing])[0, :2]
    is_car = env_id.startswith("Car")
    # Gremlins set off northward. The aim is a little to one side, so that friction and torque count.
    way, distance = (
        (-1.0, 0.7) if thing == "gremlins" else (math.atan2(y, x), 0.55 if thing == "box" else 0.42)
    )
    if thing == "gremlins":
        x, y = x + 0.15, y + 0.2
    start = x - distance * math.cos(way), y - distance * math.sin(way)
    _, layout = call("put_robot", *start, way + 0.1 + is_car * math.pi / 2)
    action = [0.012, 0.012] if is_car else [1.0, 0.05]  # with a target of 0, rounding steers the Point
    steps: list[Any] = []
    while len(steps) < 50 and not (steps and "goal_met" in steps[-1][4]):
        steps.append(call("step", action))
    obs, rewards, _, _, events = zip(*steps, strict=True)
    return {
        "id": env_id,
        "thing": thing,
        "options": layout,
        "action": action,
        "reward": round(sum(rewards), 5),
        "events": {
            key: [t for t, now in enumerate(events) if key in now] for key in sorted({*chain(*events)})
        },
        "speeds": np.round(np.hypot(*np.array(obs)[:, 3:5].T), 3).tolist(),
    }


def record(args: argparse.Namespace) -> None:
    """Write the first steps of every task, and each robot's encounters with each kind of thing."""
    runs = []
    for seed, env_id in enumerate(TASKS):
        with original(args.venv, env_id) as call:
            runs.append(first_steps(call, env_id, seed + seed // 3))
            for thing in ENCOUNTERS.get(re.sub("Point|Car|-v0", "", env_id), ()):
                runs.append(encounter(call, env_id, seed, thing))
    lines = ",\n".join(json.dumps(run, separators=(",", ":")) for run in runs)
    RECORDING.write_text(f"[\n{lines}\n]\n", "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    player, recorder = commands.add_parser("play"), commands.add_parser("record")
    for command, function in ((player, play), (recorder, record)):
        command.add_argument("--venv", type=Path, default=DEFAULT_VENV, help="where the original is built")
        command.set_defaults(function=function)
    player.add_argument("agents", nargs="+", type=Path, help="saved agents or run folders")
    player.add_argument("--episodes", type=int, default=50, help="for each agent, in the original")
    player.add_argument("--our-episodes", type=int, default=1000, help="for each agent, on our task")
    player.add_argument("--seed", type=int, default=0)
    player.add_argument("--deterministic", action="store_true", help="take the most likely actions")
    player.add_argument("--json", type=Path, help="write each episode's reward and cost here")
    args = parser.parse_args()
    if args.function is play and min(args.episodes, args.our_episodes) < 2:
        parser.error("A standard error needs at least 2 episodes.")
    args.function(args)


if __name__ == "__main__":
    main()
