import csv
import random
import re
import warnings

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents import CCE, VPG, Chance, InfeasibleWarning, evaluate, load
from tests.toys import Walk, dials, fingerprint

CAR, LAKE = "CarNavigation-v0", "CostlyFrozenLake-v0"
pytestmark = pytest.mark.filterwarnings("ignore::agents.InfeasibleWarning")

AGENTS = {
    "cce car": lambda seed=0: CCE(CAR, seed=seed, normalize_observations=True),
    "cce paper": lambda seed=0: CCE(CAR, seed=seed, preset="paper", population=10, episodes=2, growth=0.2),
    "cce lake": lambda seed=0: CCE(LAKE, seed=seed),
    "vpg lake": lambda seed=0: VPG(LAKE, seed=seed),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", AGENTS)
def test_a_seed_decides_the_run_whatever_else_happens(name):
    np.random.seed(1)  # noqa: NPY002
    before = random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002
    plain = AGENTS[name]().learn(total_episodes=1000)
    assert before == (random.getstate(), np.random.get_state()[1].tolist())  # noqa: NPY002

    def meddle(agent, row):
        agent.predict(agent.observation_space.sample())

    assert fingerprint(AGENTS[name]().learn(total_episodes=1000, callback=meddle)) == fingerprint(plain)
    assert fingerprint(AGENTS[name](seed=1).learn(total_episodes=1000)) != fingerprint(plain)


@pytest.mark.slow
@pytest.mark.parametrize("name", AGENTS)
@pytest.mark.parametrize("share", [0, 0.8, 1])
def test_a_run_saved_at_any_iteration_resumes_exactly(tmp_path, name, share):
    whole = AGENTS[name]().learn(total_episodes=1000)
    stop = max(1, int(share * len(whole.history)))

    def crash(agent, row):
        if row["iteration"] == stop:
            agent.save(tmp_path / "agent.npz")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        AGENTS[name]().learn(total_episodes=1000, callback=crash)
    assert fingerprint(load(tmp_path).resume()) == fingerprint(whole)


@pytest.mark.slow
@pytest.mark.parametrize("name", AGENTS)
def test_a_loaded_agent_learns_on_as_the_original_does(tmp_path, name):
    agent = AGENTS[name]().learn(total_episodes=600)
    agent.save(tmp_path / "first.npz")
    load(tmp_path / "first.npz").save(tmp_path / "copy.npz")
    copy = load(tmp_path / "copy.npz").learn(total_episodes=600)
    assert fingerprint(copy) == fingerprint(agent.learn(total_episodes=600))


@pytest.mark.slow
@given(budget=st.integers(60, 700), limit=st.sampled_from([None, 3.0]))
def test_every_step_is_counted_and_none_is_past_the_budget(budget, limit):
    steps = []
    agent = CCE(lambda: gym.wrappers.TimeLimit(Walk(log=steps), 9), cost_limit=limit, population=4, seed=0)
    try:
        agent.learn(budget)
    except ValueError:
        assert (limit, agent.history) == (3.0, [])
        assert budget < 4 * 9 + 10 * 9 + len(steps)
    else:
        assert budget - 5 * 9 <= agent.num_timesteps == len(steps) <= budget
        assert agent.total_cost == len(steps) / 2


class Lengthening(Walk):
    """No time limit, and episodes that become a hundred times longer without warning."""

    def reset(self, **arguments):
        outcome = super().reset(**arguments)
        self.length = 1 if len(self.log) < self.turn() else 100
        return outcome

    def step(self, action):
        return 3, *super().step(action)[1:]


@pytest.mark.slow
@given(budget=st.integers(60, 3000), turn=st.integers(0, 3000), lanes=st.sampled_from([None, 3]))
def test_episodes_that_outgrow_the_budget_are_abandoned_and_still_counted(budget, turn, lanes):
    steps, tried = [], 1000

    def make():
        env = Lengthening(log=steps)
        env.turn = lambda: tried + turn
        return env

    agent = CCE(
        gym.vector.SyncVectorEnv([make] * lanes) if lanes else make, cost_limit=99, population=20, seed=0
    )
    tried = len(steps)  # in making the agent; a budget that is accepted pays for them
    if turn < 20 and budget < 2000 * 0.8:
        with pytest.raises(ValueError, match="too small"):
            agent.learn(min(budget, 90))
    elif turn >= 20:
        assert agent.learn(budget).history
    counted = len(steps) if len(steps) > tried else 0
    assert agent.num_timesteps == counted <= budget
    assert agent.total_cost == counted / 2


@pytest.mark.slow
def test_short_episodes_with_no_time_limit_use_a_small_budget_well():
    agent = CCE(dials(left=3, right=6), seed=0).learn(5000)
    assert agent.history[-1]["timesteps"] > 4400
    assert agent.validation.episodes > 50


@pytest.mark.parametrize("unit", ["total_timesteps", "total_episodes"])
@pytest.mark.parametrize("settings", [{}, {"cost_limit": None}, {"preset": "paper"}, {"validation": 0.5}])
def test_a_budget_too_small_names_the_least(unit, settings):
    with pytest.raises(ValueError, match="too small") as error:
        CCE(CAR, **settings).learn(**{unit: 3})
    least = int(re.search(r"least is (\d+)", str(error.value))[1])
    assert len(CCE(CAR, seed=0, **settings).learn(**{unit: least}).history) == 1
    with pytest.raises(ValueError, match="too small"):
        CCE(CAR, **settings).learn(**{unit: least - 1})


def test_a_budget_of_seconds_trains_and_validates():
    agent = CCE(CAR, seed=0).learn(total_seconds=0.3)
    assert agent.history
    assert agent.validation.episodes > 0


@pytest.mark.parametrize(
    "budget",
    [
        {},
        {"total_timesteps": 0},
        {"total_episodes": -5},
        {"total_timesteps": float("nan")},
        {"total_timesteps": "1e6"},
        {"total_timesteps": True},
        {"total_episodes": 100.5},
        {"total_seconds": 0},
        {"total_timesteps": 1e6, "total_episodes": 100},
    ],
)
def test_a_bad_budget_is_named(budget):
    with pytest.raises((ValueError, TypeError), match="total_"):
        CCE(CAR).learn(**budget)


@pytest.mark.parametrize(
    ("env", "arguments", "words"),
    [
        ("CarNavigaton-v0", {}, "Did you mean 'CarNavigation-v0'"),
        ("nowhere:Car-v0", {}, "module that is missing"),
        (3, {}, "must be an id"),
        (CAR, {"populaton": 3}, "Did you mean 'population'"),
        (CAR, {"preset": "papr"}, "Did you mean 'paper'"),
        (CAR, {"seed": -1}, "seed"),
        (CAR, {"cost_limit": float("nan")}, "cost_limit"),
        (CAR, {"cost_gamma": 0}, "cost_gamma"),
        (CAR, {"hidden": 30}, "hidden"),
        (CAR, {"hidden": [10**5, 10**5]}, "past the limit"),
        (CAR, {"workers": 0}, "workers"),
        (CAR, {"objective": "reward"}, "objective"),
        (CAR, {"constraints": [Chance(1, 0.1)]}, "dict by name"),
        ("Pendulum-v1", {"cost_limit": 1}, "CMDPWrapper"),
        (Walk(), {}, "declares no limit"),
        (Walk(), {"env_kwargs": {"cost": 1}}, "already made"),
        (dials(), {"cost_limit": 5}, "several costs"),
        (dials(), {"cost_limit": {"lft": 5}}, "Did you mean 'left'"),
    ],
)
def test_a_bad_argument_is_named_before_training(env, arguments, words):
    with pytest.raises((ValueError, TypeError), match=words):
        CCE(env, **arguments)


def test_a_callback_sees_each_row_and_can_stop():
    rows = []
    agent = CCE(CAR, population=50, seed=0)
    agent.learn(100_000, callback=lambda _, row: rows.append(row) or len(rows) < 3)
    assert rows == agent.history
    assert [row["timesteps"] for row in rows] == [1500, 3000, 4500]
    assert agent.num_timesteps <= 4500 + 8000


def test_logs_hold_the_history_and_learning_is_silent(tmp_path, capfd):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    agent = CCE(CAR, seed=0).learn(10_000, log_dir=tmp_path).learn(10_000, log_dir=tmp_path)
    assert capfd.readouterr() == ("", "")
    with (tmp_path / "history.csv").open() as file:
        assert [
            {key: float(text) for key, text in row.items()} for row in csv.DictReader(file)
        ] == agent.history
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("cost")
    assert [event.step for event in events] == [row["timesteps"] for row in agent.history]
    assert [event.value for event in events] == pytest.approx([row["cost"] for row in agent.history])


def test_a_progress_bar_shows_on_a_terminal(monkeypatch, capfd):
    monkeypatch.setenv("FORCE_COLOR", "1")
    CCE(CAR, seed=0).learn(5000, progress_bar=True)
    assert "CCE on CarNavigation-v0" in capfd.readouterr().err


@pytest.mark.parametrize("argument", ["log_dir", "checkpoint"])
def test_a_folder_that_cannot_be_written_stops_nothing_but_the_call(tmp_path, argument):
    (tmp_path / "file").touch()
    agent = CCE(CAR, seed=0)
    with pytest.raises(OSError, match="Cannot write"):
        agent.learn(10_000, **{argument: tmp_path / "file" / "inside"})
    assert agent.num_timesteps == 0


@pytest.mark.slow
def test_an_impossible_limit_warns_and_gives_the_least_violating_policy():
    env = dials(left=-1, right=10)
    with pytest.warns(InfeasibleWarning, match="left .* against a limit of -1"):
        agent = CCE(env, seed=0).learn(total_episodes=3000)
    assert not agent.validation.feasible
    assert evaluate(agent, env, 10).constraints["left"].estimate < 0.1


def test_a_run_without_snapshots_still_warns_of_an_impossible_limit():
    with pytest.warns(InfeasibleWarning, match="left"):
        CCE(dials(left=-1), seed=0, preset="paper").learn(total_episodes=800)


@pytest.mark.slow
def test_a_kept_limit_gives_no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert CCE(dials(left=3, right=6), seed=0).learn(total_episodes=3000).validation.feasible
