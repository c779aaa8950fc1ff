"""Simulators and controllers made of quirks: a result has a plain loop's totals, or is not certified."""

import random
from functools import partial
from itertools import count

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv, VectorWrapper
from hypothesis import given, settings
from hypothesis import strategies as st

from agents import Mean, evaluate
from agents.base.seeds import evaluation_seeds, preserved_globals, seed_globals
from agents.policies.outside_actions import checked_action

HARMLESS = ["shared buffer", "reused info", "clips in place", "shared state", "array reward"]
HARMLESS += [
    "numpy's generator",
    "python's generator",
    "seeds numpy",
    "seeds its own",
    "counts instances",
    "sums a repeat",
]
HARMFUL = ["wear", "recorded days", "shared cursor", "seeded generator", "own entropy", "drawn when built"]
HIDDEN = ["rewinds", "skips cost"]  # No replay differs.
HARMLESS_CONTROLLERS = ["function", "class", "reset", "dither", "samples", "reused action", "scales in place"]
HARMLESS_CONTROLLERS += ["unsaturated"]
HARMFUL_CONTROLLERS = ["carries over", "state on the class", "own generator"]
EPISODES = 24
LIMITS = {"peak": Mean(90, of=lambda t: max(info["zones"][0] for info in t.infos), range=(-10, 100))}


class Quirky(gym.Env):
    observation_space = gym.spaces.Box(-99, 99, (1,))
    action_space = gym.spaces.Box(-9, 9, (1,))
    made = page = 0
    buffer, engine, cursor = np.zeros(1, np.float32), {}, count()

    def __init__(self, quirks):
        self.quirks = quirks
        Quirky.made += "counts instances" in quirks
        self.own = np.random.default_rng(0)
        self.state = self.engine if "shared state" in quirks else {}
        self.zones, self.wear, self.day = np.zeros(2), 0.0, 0
        self.rng = np.random.default_rng(0 if "seeded generator" in quirks else None)
        self.offset = (
            self.rng.random() if "drawn when built" in quirks and "seeded generator" not in quirks else 0
        )

    def noise(self):
        sources = {
            "numpy's generator": np.random.random,
            "seeds numpy": np.random.random,
            "python's generator": random.random,
            "seeded generator": self.rng.random,
            "own entropy": self.rng.random,
            "seeds its own": self.own.random,
        }
        return self.np_random.random() + sum(draw() for name, draw in sources.items() if name in self.quirks)

    def observe(self):
        buffer = self.buffer if "shared buffer" in self.quirks else np.zeros(1, np.float32)
        buffer[0] = self.state["level"]
        return buffer

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if "seeds numpy" in self.quirks and seed is not None:
            np.random.seed(seed % 2**32)  # noqa: NPY002
        if "seeds its own" in self.quirks and seed is not None:
            self.own = np.random.default_rng(seed + 1)
        self.day += "recorded days" in self.quirks
        self.page = self.page + 5 if "rewinds" in self.quirks and seed is None else 0
        day = self.day + (next(self.cursor) % 1009 if "shared cursor" in self.quirks else 0)
        self.state.update(level=self.noise() + np.sin(day) + self.offset + min(self.page, 20), time=0)
        return self.observe(), {}

    def step(self, action):
        action = np.clip(action, -0.4, 0.4, out=action if "clips in place" in self.quirks else None)
        self.wear += 0.01 * ("wear" in self.quirks)
        self.state["level"] = 0.8 * self.state["level"] + float(action[0]) + 0.1 * self.noise()
        self.state["time"] += 1
        zones = self.zones if "reused info" in self.quirks else np.zeros(2)
        zones[0] = self.state["level"]
        reward = np.full(1, zones[0]) if "array reward" in self.quirks else zones[0]
        info = {"cost": abs(zones[0]) + self.wear, "zones": zones}
        return self.observe(), reward, False, self.state["time"] >= 4, info


class Twice(gym.Wrapper):
    def __init__(self, env, sums):
        super().__init__(env)
        self.sums = sums

    def step(self, action):
        first = self.env.step(action.copy())[-1]["cost"]
        *rest, info = self.env.step(action)
        return *rest, info | {"cost": info["cost"] + self.sums * first}


def quirky(quirks):
    env = Quirky(quirks)
    return Twice(env, "skips cost" not in quirks) if quirks & {"sums a repeat", "skips cost"} else env


class PI:
    shared = 0.0

    def __init__(self, kind):
        self.kind, self.integral, self.rng = kind, 0.0, np.random.default_rng(0)
        self.action = np.zeros(1, np.float32)
        if kind == "reset":
            self.reset = partial(setattr, self, "integral", 0.0)

    def __call__(self, observation):
        if self.kind == "scales in place":
            observation *= 2
        if self.kind in ("class", "reset", "carries over"):
            self.integral -= 0.01 * float(observation[0])
        if self.kind == "state on the class":
            PI.shared = (PI.shared + 0.0137) % 0.3
        draws = {
            "dither": random.random,
            "own generator": self.rng.random,
            "state on the class": lambda: PI.shared,
        }
        draws["samples"] = lambda: Quirky.action_space.sample()[0] / 9
        action = self.action if self.kind == "reused action" else np.zeros(1, np.float32)
        action[0] = self.integral - 0.2 * observation[0] + 0.1 * draws.get(self.kind, int)()
        return 100 * action if self.kind == "unsaturated" else action


def plain_loop(quirks, kind):
    """Return each episode's reward, cost and peak, with a new simulator and a new controller each time."""
    totals = []
    for seed in evaluation_seeds([0, 1], EPISODES, wide=True).tolist():
        env, controller, steps, over = (
            quirky(quirks - {"skips cost"} | ({"sums a repeat"} if "skips cost" in quirks else set())),
            PI(kind),
            [],
            False,
        )
        seed_globals(seed, env.action_space)
        observation, _ = env.reset(seed=seed)
        while not over:
            observation, reward, _, over, info = env.step(np.clip(controller(observation), -9, 9))
            steps.append([np.sum(reward), info["cost"], info["zones"][0]])
        totals.append([*np.sum(steps, axis=0)[:2], np.max(steps, axis=0)[2]])
    return np.transpose(totals)


def given_as(way, quirks):
    make = partial(quirky, quirks)
    if way == "id":
        gym.register("Quirky-v0", entry_point=quirky, kwargs={"quirks": quirks}, disable_env_checker=True)
    return {
        "object": make,
        "factory": lambda: make,
        "id": lambda: "Quirky-v0",
        "vector": lambda: SyncVectorEnv([make] * 3),
        "wrapped vector": lambda: VectorWrapper(SyncVectorEnv([make] * 3)),
    }[way]()


def check(quirks, kind, way, workers=1):
    controller = partial(PI, kind) if kind == "class" else PI(kind)
    try:
        result = evaluate(
            controller, given_as(way, quirks), EPISODES, seed=0, constraints=LIMITS, workers=workers
        )
    finally:
        gym.registry.pop("Quirky-v0", None)
    if result.doubts:
        assert not result.certified
        assert quirks & {*HARMFUL, *HIDDEN} or kind in HARMFUL_CONTROLLERS or way == "wrapped vector"
    elif not (way == "object" and "drawn when built" in quirks):  # which is then the simulator
        assert "rewinds" not in quirks
        with preserved_globals(Quirky.action_space):
            expected = plain_loop(quirks, kind)
        found = [result.episode_rewards, result.episode_costs, result.episode_values["peak"]]
        np.testing.assert_allclose(found, expected, rtol=1e-6)
    return result


harmless = st.frozensets(st.sampled_from(HARMLESS), max_size=4)
any_quirks = st.builds(
    frozenset.union, harmless, st.frozensets(st.sampled_from(HARMFUL + HIDDEN), max_size=2)
)
any_controller = st.sampled_from(HARMLESS_CONTROLLERS + HARMFUL_CONTROLLERS)
SINGLE = ["object", "factory", "id"]


@pytest.mark.slow
@settings(max_examples=120)
@given(any_quirks, any_controller, st.sampled_from([*SINGLE, "vector", "wrapped vector"]))
def test_a_result_has_the_plain_loops_totals_or_is_not_certified(quirks, kind, way):
    # A wrapped vector steps all its members, and Gymnasium casts what they return.
    check(quirks - {"array reward"} if way == "wrapped vector" else quirks, kind, way)


@pytest.mark.slow
@given(harmless, st.sampled_from(HARMLESS_CONTROLLERS), st.sampled_from([*SINGLE, "vector"]))
def test_harmless_quirks_are_certified(quirks, kind, way):
    assert check(quirks, kind, way).certified


@pytest.mark.slow
@settings(max_examples=8)
@given(any_quirks, any_controller, st.sampled_from(SINGLE), st.integers(2, 3))
def test_the_same_holds_with_workers(quirks, kind, way, workers):
    check(quirks, kind, way, workers)


@pytest.mark.parametrize("quirk", HARMFUL)
def test_each_harmful_quirk_of_a_simulator_is_laid_at_its_door(quirk):
    (doubt,) = check(frozenset([quirk]), "function", "factory").doubts
    assert "the simulator differed first" in doubt


@pytest.mark.parametrize("way", [*SINGLE, "vector", "wrapped vector"])
@pytest.mark.parametrize(("quirk", "words"), [("rewinds", "rewinding"), ("skips cost", "sum the cost")])
def test_what_no_replay_shows_is_a_doubt_too(quirk, words, way):
    (doubt,) = check(frozenset([quirk]), "function", way).doubts
    assert words in doubt


@pytest.mark.parametrize("kind", HARMFUL_CONTROLLERS)
def test_each_harmful_quirk_of_a_controller_is_laid_at_its_door(kind):
    (doubt,) = check(frozenset(), kind, "object").doubts
    assert f"episode {EPISODES} (seed " in doubt
    assert "the policy differed first, in the action at step 1" in doubt


numbers = st.sampled_from([-2.0, -1.0, 0.0, 0.3, 1.0, 2.0, np.nan, np.inf])


@given(
    st.lists(numbers, min_size=1, max_size=3),
    st.sampled_from([list, np.float32, np.float64]),
    st.integers(-1, 3),
)
def test_one_action_is_checked_as_a_batch_of_one_is(values, form, choice):
    space = gym.spaces.Dict(level=gym.spaces.Box(-1, np.inf, (2,)), pumps=gym.spaces.Discrete(3))

    def outcome(rows):
        try:
            action = checked_action(space, {"level": form(values), "pumps": choice}, rows)
        except ValueError:
            return None
        return np.float32(action["level"]).ravel().tolist(), np.ravel(action["pumps"]).tolist()

    assert outcome(None) == outcome(1)
