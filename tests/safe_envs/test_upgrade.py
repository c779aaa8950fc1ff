"""An upgrade runs the new code, although pip leaves Numba's cache in place."""

import importlib
import inspect
import os
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

import safe_envs
from safe_envs._sim.jit import source_files

KERNEL = """
from safe_envs._sim.jit import compiled
from probe.motion import moved

@compiled
def step(x):
    return moved(x)
"""
MOTION = """
from safe_envs._sim.jit import inlined

@inlined
def moved(x):
    return x + {speed}
"""
# The second kernel is the same function compiled anew, and shows that the cache is still used.
RUN = """
import importlib, probe.kernel
first = probe.kernel.step(10)
step = importlib.reload(probe.kernel).step
print(first, step(10), sum(step.stats.cache_hits.values()), step.__qualname__)
"""


def build_wheel(folder, version):
    info = f"probe-{version}.dist-info"
    files = {
        "probe/__init__.py": "",
        "probe/kernel.py": KERNEL,
        "probe/motion.py": MOTION.format(speed=version),
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: probe\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    path = folder / f"probe-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return path


@pytest.mark.slow
def test_a_wheel_that_differs_in_an_inlined_function_is_compiled_again(tmp_path):
    pytest.importorskip("pip")
    builder = venv.EnvBuilder()
    builder.create(tmp_path / "venv")
    python = builder.ensure_directories(tmp_path / "venv").env_exe
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-index"]
    paths = [next(tmp_path.glob("venv/**/site-packages")), Path(safe_envs.__file__).parents[1]]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    for version in (1, 2):
        subprocess.run([*install, build_wheel(tmp_path, version)], check=True, cwd=tmp_path)
        output = subprocess.check_output([sys.executable, "-c", RUN], env=environment, text=True)
        assert output.split() == [str(10 + version), str(10 + version), "1", "step"]


@pytest.mark.parametrize("name", ["car.core", "lake.rules", "navigation.rules", "navigation.contacts"])
def test_a_kernels_hash_covers_each_function_that_its_module_can_reach(name):
    name = f"safe_envs.{name}"
    module = importlib.import_module(name)
    covered = source_files(Path(module.__file__), name)
    reached = [vars(module)]
    for namespace in reached:
        assert Path(namespace["__file__"]) in covered
        for value in namespace.values():
            home = inspect.getmodule(value)
            if home and home.__name__.startswith("safe_envs.") and all(vars(home) is not x for x in reached):
                reached.append(vars(home))
    assert len(reached) > 1


def test_a_kernels_hash_covers_constants_however_they_are_imported(tmp_path):
    sources = {
        "kernel": "import numpy, probe.a\nfrom . import b\ntry:\n from .c import MASS\nfinally: pass",
        "a": "from probe.d import GRAVITY",
        **dict.fromkeys(["b", "c", "d", "unused"], ""),
    }
    (tmp_path / "probe").mkdir()
    for name, text in sources.items():
        (tmp_path / f"probe/{name}.py").write_text(text)
    found = source_files(tmp_path / "probe/kernel.py", "probe.kernel")
    assert {path.stem for path in found} == sources.keys() - {"unused"}
