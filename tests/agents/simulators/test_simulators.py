"""A user's object is the simulator, what the library makes it closes, and a broken contract is named."""

import gc
import os
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Text, Tuple
from gymnasium.vector import SyncVectorEnv

from agents import CCE, Mean, PPOLagrangian, certify, evaluate, load
from agents.simulators.envs import EnvFactory
from tests.agents.evaluation.plants import Charged, Long, Plant, Throttle, idle

pytestmark = pytest.mark.filterwarnings("ignore::agents.InfeasibleWarning")


class Licensed(Long):
    """Keeps a register of its instances. Like many a client, it cannot be copied."""

    made: ClassVar[list] = []
    seats = 99

    def __init__(self):
        super().__init__(length=3)
        self.cost_limit, self.is_open, self.steps = 1.0, True, 0
        if sum(env.is_open for env in self.made) == self.seats:
            raise RuntimeError("no seat is free")
        self.made.append(self)

    def __deepcopy__(self, memo):
        raise AssertionError("it was copied")

    def step(self, action):
        assert self.is_open
        self.steps += 1
        return super().step(action)

    def close(self):
        self.is_open = False


@pytest.fixture
def made(monkeypatch):
    monkeypatch.setattr(Licensed, "made", [])
    return Licensed.made


@pytest.mark.slow
@pytest.mark.parametrize("agent_class", [CCE, PPOLagrangian])
@pytest.mark.parametrize("handed_out", [False, True])
def test_an_object_plays_every_step_and_is_never_copied_or_closed(made, agent_class, handed_out):
    env = Licensed()
    with agent_class((lambda: env) if handed_out else env, seed=0) as agent:
        agent.learn(1500, certify=0.95)
    assert agent.num_timesteps == env.steps <= 1500
    assert evaluate(agent, (lambda: env) if handed_out else env, 5).certified
    assert (made, env.is_open) == ([env], True)


@pytest.mark.slow
def test_what_a_factory_made_is_closed_and_made_again_to_learn_on(made):
    evaluate(idle, Licensed, 5)
    with CCE(Licensed, seed=0) as agent:
        agent.learn(1000)
        assert any(env.is_open for env in made)
    assert not any(env.is_open for env in made)
    agent.predict(np.zeros(1))
    agent.learn(1000)
    del agent
    gc.collect()
    assert not any(env.is_open for env in made)


def test_a_simulator_with_one_seat_is_judged_as_a_class(made, monkeypatch):
    monkeypatch.setattr(Licensed, "seats", 1)
    assert evaluate(idle, Licensed, 5).certified


@pytest.mark.parametrize("refuses", ["reset", "step"])
def test_a_simulator_with_one_open_run_in_a_process_trains_and_is_certified(refuses):
    class Engine(Long):
        running = None

        def reset(self, **arguments):
            assert refuses != "reset" or Engine.running in (None, self), "a run is open"
            Engine.running = self
            return super().reset(**arguments)

        def step(self, action):
            assert Engine.running is self, "another run was opened"
            return super().step(action)

        def close(self):
            if Engine.running is self:
                Engine.running = None

    with PPOLagrangian(lambda: Engine(length=3), cost_limit=2, seed=0) as agent:
        assert agent.learn(1500, certify=0.95).certificate.certified


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_training_meets_a_change_that_a_callback_makes(workers):
    env = Plant(risk=0)
    agent = CCE(env, seed=0, workers=workers)
    agent.learn(total_episodes=600, certify=0.95, callback=lambda agent, row: setattr(env, "risk", 1))
    assert [row["cost"] for row in agent.history[:2]] == [0, 1]
    assert agent.certificate.outcome == "violated"


def test_a_change_to_one_of_our_tasks_is_met_or_refused():
    lake = gym.make("CostlyFrozenLake-v0")
    agent = CCE(lake, seed=0).learn(
        total_episodes=200, callback=lambda agent, row: evaluate(agent, lake, 1) and None
    )
    lake.unwrapped.cost_limit = 7.0
    assert (agent.env_id, agent.learn(total_episodes=200).env_id) == ("CostlyFrozenLake-v0", None)
    lake = gym.make("CostlyFrozenLake-v0")
    with pytest.raises(ValueError, match=r"gymnasium\.Wrapper"):
        CCE(lake).learn(
            total_episodes=200, callback=lambda agent, row: setattr(lake.unwrapped, "cost_limit", 7.0)
        )


def test_a_callback_may_play_on_the_object_in_the_middle_of_an_episode():
    class Strict(Long):
        def step(self, action):
            assert self.time < self.length, "it was stepped after its end"
            return super().step(action)

    env = Strict(length=37)
    PPOLagrangian(env, seed=0).learn(2000, callback=lambda agent, row: bool(evaluate(agent, env, 1).episodes))


def test_the_users_wrapper_gets_the_statistics_and_hidden_ones_are_refused():
    env = gym.wrappers.NormalizeObservation(Plant())
    agent = CCE(env, seed=0).learn(total_episodes=200)
    assert env.obs_rms.count > agent.num_timesteps
    with pytest.raises(ValueError, match=r"NormalizeObservation.*as an object"):
        CCE(lambda: gym.wrappers.NormalizeObservation(Plant()))


def test_instances_that_share_a_simulator_train_one_at_a_time():
    engine = {}

    class Client(Long):
        time = property(lambda self: engine["time"], lambda self, now: engine.update(time=now))

    for env, width in (
        (lambda: Client(4), 1),
        (SyncVectorEnv([lambda: Client(4)] * 3), 1),
        (lambda: Long(4), None),
    ):
        factory = EnvFactory(env)
        factory.prepare_training(workers=1, masked=False)
        assert factory.num_envs == width


def test_paths_are_fixed_when_they_are_given(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scratch").mkdir()
    agent = CCE(Plant, seed=0)
    agent.learn(300, checkpoint="a.npz", log_dir="logs", callback=lambda *_: os.chdir(tmp_path / "scratch"))
    assert load(tmp_path / "a.npz").num_timesteps == agent.num_timesteps
    assert ((tmp_path / "logs" / "history.csv").exists(), list((tmp_path / "scratch").iterdir())) == (
        True,
        [],
    )


# What a policy sees and gives


def reading(space, value, action_space=Discrete(2)):  # noqa: B008
    class Reads(Plant):
        def reset(self, **arguments):
            return value, super().reset(**arguments)[1]

        def step(self, action):
            return value, 0.0, True, False, {"cost": 0.0}

    Reads.observation_space, Reads.action_space = space, action_space
    return Reads


@pytest.mark.parametrize(
    ("space", "value"),
    [
        (Box(0, 5, (1,), np.int32), np.array([0.7])),
        (Discrete(3), 5),
        (Dict(task=Text(9)), {"task": "go left"}),
    ],
)
def test_a_controller_sees_the_observation_as_it_was_returned(space, value):
    seen = []
    limits = {"none": Mean(1, of=lambda t: 0.0, range=(0, 1))}
    assert evaluate(
        lambda observation: seen.append(observation) or 0, reading(space, value), 40, constraints=limits
    )
    assert all(observation is value for observation in seen)


def test_an_agent_does_in_training_what_its_predict_does():
    seen = []
    env = reading(Box(0, 5, (1,), np.int32), np.array([0.7]))
    CCE(env, objective=lambda t: seen.append(t.observations[0, 0]) or 0.0).learn(total_episodes=200)
    assert set(seen) == {0.7}
    for call in (lambda agent: agent.predict(5), lambda agent: agent.learn(total_episodes=200)):
        with pytest.raises(ValueError, match="5 is outside Discrete"):
            call(CCE(reading(Discrete(3), 5)()))


def test_a_tuple_of_unlike_actions_is_judged():
    env = reading(Box(0, 1, (1,)), np.zeros(1), Tuple([Discrete(3), Box(-1, 1, (2,))]))
    assert certify(lambda _: (0, [0, 0]), env)
    assert CCE(env, seed=0).learn(total_episodes=400, certify=0.95).certificate


def test_an_action_is_recorded_as_it_was_given():
    class Clipping(Throttle):
        def step(self, action):
            return super().step(np.clip(action, 0, 0.1, out=action))

    limits = {"push": Mean(0.2, of=lambda t: t.actions[0, 0], range=(0, 1))}
    assert (
        evaluate(lambda _: np.float32([0.5]), Clipping, 9, constraints=limits).constraints["push"].estimate
        == 0.5
    )
    assert CCE(Clipping, objective=lambda t: t.actions[0, 0], seed=0).learn(400).validation.objective > 0.2


def test_the_parts_of_a_dict_are_matched_by_name(tmp_path):
    parts, value = [("level", Box(0, 1, (1,))), ("clock", Box(0, 9, (1,)))], {"level": [0.3], "clock": [7.0]}
    actions = Box(-1, 1, (1,))
    agent = PPOLagrangian(reading(Dict(parts), value, actions), deterministic=True, seed=0).learn(300)
    agent.save(tmp_path / "agent.npz")
    results = []
    for order in (parts, parts[::-1]):
        load(tmp_path, env=reading(Dict(order), value, actions)).learn(300).save(tmp_path / "again.npz")
        results.append(load(tmp_path / "again.npz").predict(value)[0])
    assert results[0] == results[1]


def test_a_certificate_stays_only_with_the_simulator_that_it_is_for(tmp_path):
    CCE(Plant, seed=0).learn(total_episodes=600, certify=0.95).save(tmp_path / "agent.npz")
    assert load(tmp_path).certificate
    assert load(tmp_path, env=Plant).certificate
    for other in ({"env": Plant, "env_kwargs": {"risk": 1}}, {"env": Charged}, {"env": Plant(risk=1)}):
        assert load(tmp_path, **other).certificate is None


# The contract


def breaking(reset=None, step=None):
    class Broken(Plant):
        def reset(self, *, seed=None, options=None):
            return (reset or (lambda *parts: parts))(*super().reset(seed=seed))

        def step(self, action):
            return (step or (lambda *parts: parts))(*super().step(action))

    return Broken


class Seedless(Plant):
    def reset(self):
        return np.zeros(1, np.float32)


BROKEN = {
    "truncated, info.*4 values.*old Gym": breaking(step=lambda o, r, done, _, info: (o, r, done, info)),
    "truncated, info.*old Gym": lambda: gym.wrappers.TimeLimit(breaking(step=lambda *parts: parts[:4])(), 5),
    "6 values.*FromSafetyGymnasium": breaking(step=lambda o, r, *rest: (o, r, 0.0, *rest)),
    r"return \(observation, info\), not one ndarray": breaking(reset=lambda o, info: o),
    "reset must take seed=": Seedless,
    r"observation has shape \(2,\).*shape \(1,\)": breaking(step=lambda o, *rest: (np.zeros(2), *rest)),
    r"inf as observation\[0\].*finite number": breaking(reset=lambda o, info: (o + np.inf, info)),
    "reward must be a number": breaking(step=lambda o, r, *rest: (o, np.zeros(2), *rest)),
    "NaN as the reward": breaking(step=lambda o, r, *rest: (o, np.nan, *rest)),
    "DictInfoToList": lambda: gym.wrappers.vector.DictInfoToList(SyncVectorEnv([Plant] * 2)),
}


@pytest.mark.parametrize("words", BROKEN)
def test_a_broken_contract_gets_its_cause_and_its_remedy(words):
    with pytest.raises(ValueError, match=words):
        evaluate(idle, BROKEN[words], 2)
    with pytest.raises(ValueError, match=words):
        CCE(BROKEN[words]).learn(total_episodes=200)


def test_an_error_names_its_step_and_its_seed():
    class Late(Long):
        def step(self, action):
            observation, *rest = super().step(action)
            return observation + (np.inf if self.time == 3 else 0), *rest

    with pytest.raises(ValueError, match=r"step 3 of the episode from reset\(seed=\d+\)"):
        evaluate(idle, Late, 2)


def test_a_reward_of_one_entry_is_a_number():
    env = breaking(step=lambda o, r, *rest: (o, np.array([2.5]), *rest))
    assert evaluate(idle, env, 2).reward == CCE(env).learn(total_episodes=200).history[0]["reward"] == 2.5


@pytest.mark.slow
def test_an_object_that_cannot_be_read_back_plays_in_this_process():
    class Delegating:
        def __getattr__(self, name):
            return getattr(self.inner, name)

    env = Plant()
    env.part = Delegating()
    env.part.inner = []
    with pytest.warns(UserWarning, match="played in one process"):
        assert evaluate(idle, env, 99, seed=0, workers=2) == evaluate(idle, env, 99, seed=0)
