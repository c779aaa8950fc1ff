"""The layers of ``agents``: each imports only those below it, and no files import each other."""

import ast
import dataclasses
import graphlib
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

from agents.registry import AGENTS, agent_class
from agents.training.agent import Agent

ROOT = Path(__file__).parents[1]
LAYERS = ["base", "simulators", "policies", "rollouts", "evaluation", "learning", "training"]
LEARNERS = ["cce", "actor_critic", "vpg", "sac", "baselines"]
ORDER = [
    "safe_envs",
    *LAYERS,
    *LEARNERS,
    "toolkit",
    "registry",
    "exact",
    "benchmark",
    "demo",
    "agents",
    "cli",
]
PUBLIC = ("actor_critic", "baselines", "benchmark", "cce", "exact", "toolkit", "vpg")
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted([*ROOT.glob("safe_envs/**/*.py"), *ROOT.glob("agents/**/*.py")])
}


def part(module):
    top, *inner = module.split(".")
    return inner[0] if top == "agents" and inner else top


def imported(source):
    """Return our modules that this text imports anywhere: in functions and under TYPE_CHECKING too."""
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            found |= {name if name in SOURCES else node.module for name in names}
    return found & SOURCES.keys()


def upward(graph):
    return [
        (module, other)
        for module, others in graph.items()
        for other in others
        if ORDER.index(part(other)) > ORDER.index(part(module))
    ]


def cycle(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


@pytest.fixture(scope="module")
def graph():
    return {module: imported(path.read_text(encoding="utf-8")) for module, path in SOURCES.items()}


@pytest.mark.slow
def test_each_part_imports_only_those_below_it(graph):
    assert upward(graph) == []


def test_no_files_import_each_other(graph):
    assert cycle(graph) is None


def test_a_wrong_import_is_noticed(graph):
    hidden = "if TYPE_CHECKING:\n    from agents.training import agent"
    changed = graph | {"agents.base.checks": imported(hidden)}
    assert upward(changed) == [("agents.base.checks", "agents.training.agent")]
    assert "agents.base.checks" in cycle(changed)


def test_learners_know_environments_through_gymnasium_alone(graph):
    inner = {other for module in graph if part(module) in LEARNERS for other in graph[module]}
    assert [module for module in inner if module.startswith("safe_envs.")] == []


@pytest.mark.parametrize("name", ["optimizer", "elites"])
def test_the_optimisers_know_nothing_of_rl(graph, name):
    assert {part(module) for module in graph[f"agents.cce.{name}"]} <= {"base", "learning", "cce"}


@pytest.mark.slow
def test_no_extra_is_imported_until_it_is_needed():
    script = (
        "import sys, safe_envs, agents.cce, agents.vpg, agents.exact, agents.baselines, agents.benchmark;"
        "import agents.toolkit;"
        "print(*{'torch', 'cvxpy', 'ray', 'pygame', 'onnx', 'mujoco'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


@pytest.mark.parametrize(
    "package", ["agents", "safe_envs", "safe_envs.wrappers", *(f"agents.{name}" for name in PUBLIC)]
)
def test_every_public_name_exists(package):
    module = importlib.import_module(package)
    assert all(getattr(module, name) is not None for name in module.__all__)


@pytest.mark.parametrize("name", AGENTS)
def test_a_constructor_lists_every_setting_with_its_type_and_its_default(name):
    cls = agent_class(name)
    arguments = inspect.signature(cls).parameters
    assert [each.name for each in arguments.values() if each.annotation in (each.empty, Any)] == []
    for setting in dataclasses.fields(cls.settings_type):
        assert setting.name in arguments
        assert arguments[setting.name].default in (setting.default, None)
    common = inspect.signature(Agent).parameters.keys() - {
        "settings",
        "controller",
        "correction",
        "action_masks",
    }
    assert common <= arguments.keys()


@pytest.mark.slow
def test_nothing_outside_an_agent_uses_its_private_members():
    private = {name for cls in Agent.__mro__[:2] for name in vars(cls) if re.fullmatch(r"_[a-z]\w+", name)}
    used = [
        (module, node.attr)
        for module, path in SOURCES.items()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Attribute)
        and node.attr in private | {"_runtime"}
        and ast.unparse(node.value) not in ("self", "cls", "super()")
        and module != Agent.__module__
    ]
    assert used == []
