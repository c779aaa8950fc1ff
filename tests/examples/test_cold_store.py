import re
import runpy
import sys
from pathlib import Path

import pytest
from gymnasium.utils.env_checker import check_env

from agents import evaluate

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.slow
def test_the_cold_store_gets_a_verified_file_that_beats_its_thermostat(monkeypatch, capsys, tmp_path, seed):
    pytest.importorskip("onnxruntime")

    def saving(seed):
        options = f"--timesteps 1e6 --days 300 --seed {seed} --out".split()
        monkeypatch.setattr(sys, "argv", ["cold_store.py", *options, str(tmp_path / str(seed))])
        runpy.run_path(str(EXAMPLES / "cold_store.py"), run_name="__main__")
        output = capsys.readouterr().out
        assert "verified: certified" in output
        thermostat, agent = map(float, re.findall(r"a bill of ([\d.]+)", output))
        return thermostat - agent

    # About one run in ten is certified with a bill no lower than the thermostat's.
    assert saving(seed) > 0 or saving(seed + 1000) > 0


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
@pytest.mark.parametrize(
    ("file", "env", "rule", "idle"),
    [
        ("cold_store.py", "ColdStore", "thermostat", {"compressor": 0, "fan": 0}),
        ("site_battery.py", "SiteBattery", "price_rule", [-80.0]),
    ],
)
def test_each_rule_nearly_always_keeps_a_limit_that_neglect_breaks(file, env, rule, idle):
    example = runpy.run_path(str(EXAMPLES / file))
    check_env(example[env](), skip_render_check=True)
    ruled, neglected = (
        evaluate(policy, example[env], 30, constraints=example["LIMITS"], seed=0).share_over_limit
        for policy in (example[rule], lambda observation: idle)
    )
    assert ruled < 0.1
    assert neglected > 0.3
