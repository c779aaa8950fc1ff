"""Install the project as a stranger would, in a clean environment outside the checkout, and use it.

By default: a built wheel with no extras, a short run, and the tasks' quick tests on the oldest Gymnasium
admitted.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PINNED = ("--constraint", ROOT / "scripts" / "constraints.txt")
MAKE = """
import importlib.resources, sys, gymnasium
env = gymnasium.make("safe_envs:CarNavigation-v0")
env.reset(seed=0)
assert isinstance(env.step(env.action_space.sample())[4]["cost"], float)
assert not {"torch", "pygame", "agents"} & set(sys.modules)
assert all((importlib.resources.files(name) / "py.typed").is_file() for name in ("safe_envs", "agents"))
from agents.benchmark import read_suite
read_suite("quick")
"""


def oldest(package: str) -> str:
    """Return a requirement for the oldest version of a package that pyproject.toml admits."""
    declared = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
    version = re.findall(rf'"{package}>=([\d.]+)', declared)[0]
    return f"{package}=={version}"


def check(scratch: Path, source: str, extras: bool, thorough: bool) -> None:
    builder = venv.EnvBuilder(with_pip=True)
    builder.create(scratch / "venv")
    python = Path(builder.ensure_directories(scratch / "venv").env_exe)

    def run(*command: object, folder: Path = scratch) -> str:
        done = subprocess.run([str(part) for part in command], cwd=folder, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def install(*arguments: object) -> None:
        run(python, "-m", "pip", "install", "--no-compile", *arguments)

    if source == "wheel":
        run(python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", scratch, ROOT)
        url = next(scratch.glob("*.whl")).as_uri()
    else:
        url = ROOT.as_uri().replace("file://", "git+file://localhost", 1)  # older pips demand a host
    if extras:
        install(*PINNED, "torch==2.13.0")
    install(*PINNED, f"safe-envs[all] @ {url}" if extras else f"safe-envs @ {url}")
    installed = {package["name"] for package in json.loads(run(python, "-m", "pip", "list", "--format=json"))}
    run(python, "-c", MAKE)
    command = python.with_name("safe-envs")
    run(command, "train", "cce", "CostlyFrozenLake-v0", "--timesteps", "5000", "--eval-episodes", "100")
    if ("torch" in installed) != extras:
        sys.exit(f"The wrong packages were installed: {sorted(installed)}")
    print(f"Installed from {source}{' with [all]' if extras else ''}: gym.make and training run.")
    if thorough:
        demo = json.loads(run(command, "demo", "--scale", "0.02", "--json"))
        if bool(demo["left_out"]) == extras or not (scratch / demo["page"]).is_file():
            sys.exit(f"The demo ran the wrong parts, or did not finish its page: {demo}")
        print("The demo runs.")
    if source != "wheel" or extras:
        return

    install(*PINNED, "pytest", "pytest-xdist", "hypothesis")
    install(oldest("gymnasium"))
    run(
        python,
        "-m",
        "pytest",
        "--quiet",
        "-m",
        "" if thorough else "not slow",
        "tests/safe_envs",
        folder=ROOT,
    )
    print(f"The environments' tests pass on {oldest('gymnasium')}.")
    if thorough:  # That runtime was built for NumPy 1.
        install("--upgrade", "gymnasium", *map(oldest, ("onnxruntime", "onnx", "numpy", "numba", "scipy")))
        run(python, "-m", "pytest", "--quiet", "tests/agents/policies/test_export.py", folder=ROOT)
        print(f"The exported files' tests pass on {oldest('onnxruntime')}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", choices=("wheel", "git"), default="wheel")
    parser.add_argument("--all", action="store_true", help="install the [all] extra too")
    parser.add_argument("--thorough", action="store_true", help="run the demo, and the oldest ONNX runtime")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        check(Path(temporary), options.source, options.all, options.thorough)
