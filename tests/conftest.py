import gc
import os
import sys

import pytest
from hypothesis import settings

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # keeps Ray on loopback, on any system
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, default=0, help="the first seed of the tests that train")
    parser.addoption("--seeds", type=int, default=1, help="run those tests alone, over so many seeds")


def pytest_generate_tests(metafunc):
    """``seed`` is the seed of a test that trains, unless the test lists its own."""
    listed = [
        name for mark in metafunc.definition.iter_markers("parametrize") for name in _names(mark.args[0])
    ]
    drawn = hasattr(metafunc.function, "hypothesis")
    if "seed" in metafunc.fixturenames and "seed" not in listed and not drawn:
        first, count = map(metafunc.config.getoption, ("seed", "seeds"))
        seeds = [
            pytest.param(n, id=f"seed{n}", marks=pytest.mark.trains) for n in range(first, first + count)
        ]
        metafunc.parametrize("seed", seeds)


def pytest_collection_modifyitems(config, items):
    if config.getoption("seeds") > 1:
        items[:] = [item for item in items if item.get_closest_marker("trains")]


def pytest_collection_finish():
    """Keep the size of the suite from slowing each test down."""
    # A worker process that needs a package gets its attributes, and every imported submodule is one of those.
    # It would import all the tests, and with them torch and Ray.
    for name in list(sys.modules):
        package, _, module = name.rpartition(".")
        if name.startswith("tests."):
            vars(sys.modules[package]).pop(module, None)
    gc.freeze()  # what has been imported stays, so later collections need not go through it


def _names(names):
    return names.replace(",", " ").split() if isinstance(names, str) else names
