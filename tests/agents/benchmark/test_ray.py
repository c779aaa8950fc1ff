"""A real cluster of two nodes, on loopback."""

import os
import socket

import pytest

from agents import CCE
from agents.benchmark import read_suite, run_suite
from tests.toys import fingerprint

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    # Even with usage statistics off, a head node asks the clouds' metadata addresses where it runs,
    # unless it finds this file.
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("HOME", "USERPROFILE"):
            patch.setenv(name, str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        import ray
        from ray.cluster_utils import Cluster

        node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 10**8}
        cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
        cluster.add_node(**node)
        yield cluster.address
        assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"] * 2
        ray.shutdown()
        cluster.shutdown()


def test_an_address_with_no_cluster_is_refused_at_once(project):
    suite = read_suite(None, agents=["cce"], tasks=["CostlyFrozenLake-v0"], timesteps=8000)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionError, match="No Ray cluster answers"):
            run_suite(suite, "out", ray_address=f"127.0.0.1:{closed.getsockname()[1]}")
    with pytest.raises(ValueError, match="HOST:PORT"):
        run_suite(suite, "out", ray_address="local")
    assert not (project / "out").exists()


@pytest.mark.filterwarnings("ignore::agents.InfeasibleWarning")
def test_cces_workers_on_the_cluster_change_nothing(address):
    runs = [
        CCE("CarNavigation-v0", seed=0, **where).learn(10_000)
        for where in ({}, {"workers": 2, "ray_address": address})
    ]
    assert fingerprint(runs[0]) == fingerprint(runs[1])


def test_the_cluster_gives_the_local_results_though_a_worker_is_killed(address, project):
    own = {"agent": "own_agents:Idle", "settings": {"once": str(project / "killed")}}
    suite = read_suite(
        None, agents=["cce", own], tasks=["CostlyFrozenLake-v0"], seeds=2, timesteps=8000, episodes=200
    )
    remote = run_suite(suite, "remote", ray_address=address)
    assert (project / "killed").exists()
    local = run_suite(suite, "local")
    assert [row["status"] for row in remote] == ["done"] * 4
    assert [{**row, "seconds": 0} for row in remote] == [{**row, "seconds": 0} for row in local]
    assert sorted(os.listdir("remote/jobs")) == sorted(os.listdir("local/jobs"))  # noqa: PTH208
