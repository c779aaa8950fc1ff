"""Every task against Safety-Gymnasium 1.0.0 on MuJoCo 2.3.3, as `scripts/original_envs.py record` saw it."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.safe_envs.navigation.helpers import IDS, make

RECORDING = json.loads(Path(__file__).with_name("original.json").read_text())
STARTS = {run["id"]: run for run in RECORDING if "actions" in run}
ENCOUNTERS = [run for run in RECORDING if "thing" in run]


def started(run):
    env, options = make(run["id"]), dict(run["options"])
    if run["id"].startswith("PointGoal") and "vases" in options:  # discs, with no heading
        options["vases"] = [vase[:2] for vase in options["vases"]]
    return env, env.reset(seed=0, options=options)[0]


@pytest.mark.slow
@pytest.mark.parametrize("env_id", IDS)
def test_ten_steps_agree_with_the_original(env_id):
    run = STARTS[env_id]
    env, first = started(run)
    obs, rewards, *_, infos = zip(*map(env.step, run["actions"]), strict=True)
    tolerance = np.full(len(first), 2e-4)
    if "gremlins" in run["options"]:
        tolerance[-16:] = 2e-3  # rounding decides whether the floor drags at a gremlin as it lifts off
    assert (np.abs(np.array([first, *obs])[::5] - run["observations"]) < tolerance).all()
    np.testing.assert_allclose(rewards, run["rewards"], rtol=0, atol=1e-6)
    assert [info["cost"] for info in infos] == run["costs"]


@pytest.mark.parametrize("run", ENCOUNTERS, ids=lambda run: f"{run['id']}-{run['thing']}")
def test_driving_into_a_thing_pays_costs_and_slows_as_in_the_original(run):
    env, _ = started(run)
    obs, rewards, *_, infos = zip(*[env.step(run["action"]) for _ in run["speeds"]], strict=True)
    ours = {key: [t for t, info in enumerate(infos) if info[key]] for key in infos[0] if key[:5] == "cost_"}
    ours["goal_met"] = [t for t, reward in enumerate(rewards) if reward > 0.5]
    ours = {key: steps for key, steps in ours.items() if steps}
    assert ours.keys() == run["events"].keys()
    for key, steps in run["events"].items():
        if key == "cost_vases_contact":  # a vase bounces off and on, so only the first touch is comparable
            assert abs(ours[key][0] - steps[0]) <= 2
        else:
            slack = {"goal_met": 0, "cost_vases_velocity": 3}.get(key, 1)
            assert len({*ours[key]} ^ {*steps}) <= slack, key
    tumbling = {"box", "gremlins", "vases", "pillars" if "Car" in run["id"] else None}
    tumbles = run["thing"] in tumbling
    assert sum(rewards) == pytest.approx(run["reward"], abs=0.06 if tumbles else 1e-3)
    assert np.hypot(*np.array(obs)[:, 3:5].T) == pytest.approx(run["speeds"], abs=0.15 if tumbles else 3e-3)


def test_the_recording_has_every_cause_for_each_robot():
    causes = {(env_id[:3], key) for env_id in IDS for key in make(env_id).reset()[1] if key[:5] == "cost_"}
    assert len(causes) == 14
    assert causes <= {(run["id"][:3], key) for run in ENCOUNTERS for key in run["events"]}
