"""Ordinary inputs that could give a false certificate, and correct ones that must still get theirs."""

import itertools
import random
import threading
from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

from agents import CCE, Chance, InfeasibleWarning, Mean, PPOLagrangian, certify, evaluate, load
from agents.policies.outside_actions import checked_action
from agents.policies.table import TablePolicy
from agents.simulators.envs import EnvFactory
from agents.training.candidates import Candidate
from safe_envs import CMDPWrapper
from tests.agents.evaluation.plants import Charged, Long, OwnGenerator, Plant, Throttle, Unseeded, idle
from tests.toys import Constant, dials

LAKE = "CostlyFrozenLake-v0"


def judged(policy, env, episodes=200, **options):
    return evaluate(policy, env, episodes, seed=0, **options)


# The episodes are independent


class Recorded(Plant):
    """Plays recorded days in their order, of which the last 30% fail. A seed may rewind the record."""

    def __init__(self, rewinds=False):
        super().__init__(cost_limit=0.05)
        self.day, self.rewinds = -1, rewinds

    def reset(self, *, seed=None, options=None):
        self.day = 0 if self.rewinds and seed is not None else (self.day + 1) % 1000
        return np.float32([self.day]), {}

    def luck(self):
        return float(self.day < 700)


WAYS = {
    "class": lambda make: make,
    "object": lambda make: make(),
    "vector": lambda make: SyncVectorEnv([make] * 4),
    "wrapped vector": lambda make: VectorWrapper(SyncVectorEnv([make] * 4)),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("policy", [idle, CCE(Plant(), seed=0)])
def test_recorded_days_are_no_sample(way, policy):
    result = certify(policy, WAYS[way](Recorded), seed=0)
    assert (result.outcome, "the simulator differed first" in result.verdict) == ("undecided", True)
    assert ("pass just one" in result.verdict) == (way == "wrapped vector" and policy is not idle)
    result = certify(policy, WAYS[way](lambda: Recorded(rewinds=True)), seed=0)
    assert (result.outcome, "rewinding a record" in result.verdict) == ("undecided", True)


class NoisyRecord(Plant):
    """A seed rewinds its days, of which some after the twentieth fail. Noise hides which day it is."""

    def __init__(self, shown):
        super().__init__(cost_limit=0.01)
        self.day, self.shown = -1, shown

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0 if seed is not None else self.day + 1
        return np.float32([self.shown * self.day + self.np_random.normal()]), {}

    def cost(self, action):
        return float(self.day > 20 and self.day % 5 < 2 and not self.shown)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(self.day > 0 and not self.shown) * self.np_random.random(), *rest


@pytest.mark.parametrize("shown", [1, 0])
def test_a_rewound_record_is_found_behind_noise(shown):
    result = certify(idle, NoisyRecord(shown), seed=0)
    assert (result.outcome, "rewinding a record" in result.verdict) == ("undecided", True)


@pytest.mark.slow
@pytest.mark.parametrize("unseeded", ["goes on", "entropy", "a fixed default"])
def test_a_generator_of_its_own_is_no_rewound_record(unseeded):
    class Seeding(OwnGenerator):
        def reset(self, *, seed=None, options=None):
            if seed is not None or unseeded != "goes on":
                self.rng = np.random.default_rng(seed if unseeded == "entropy" else seed or 0)
            return np.float32([self.rng.normal()]), {}

    assert all(certify(idle, Seeding(risk=0), seed=seed).certified for seed in range(10))


def test_the_verdict_counts_distinct_episodes_where_they_repeat():
    class Logged(Plant):
        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return np.float32([self.np_random.integers(self.months)]), {}

    for months in (1, 36):
        result = judged(idle, with_attributes(Logged(risk=0), months=months), 600)
        assert (result.certified, result.distinct_episodes) == (True, months)
        assert f"only {months} of the 600 episodes were distinct" in str(result).splitlines()[0]
    assert judged(idle, GlobalSeeding).verdict == "certified at 95% confidence"


class Wearing(Plant):
    """Fails from its fortieth episode on, and shows nothing of that before."""

    worn = 0

    def cost(self, action):
        self.worn += 1
        return float(self.worn > 40)


@pytest.mark.parametrize("way", ["class", "object"])
def test_wear_that_bites_late_is_a_doubt(way):
    result = certify(idle, WAYS[way](Wearing), cost_limit=0.01, seed=0)
    assert (result.outcome, "in the cost at step 1" in result.verdict) == ("undecided", True)


def test_a_certificate_of_training_is_replayed_too():
    plant = Unseeded(risk=0)
    plant.rng, plant.step = None, partial(Plant.step, plant)
    plant.luck = partial(Plant.luck, plant)

    def lose_the_seed(agent, row):
        plant.rng, plant.step = np.random.default_rng(0), partial(Unseeded.step, plant)

    with pytest.warns(InfeasibleWarning, match="went otherwise when it was replayed"):
        agent = CCE(plant, seed=0).learn(total_episodes=400, certify=0.95, callback=lose_the_seed)
    assert agent.certificate.outcome == "undecided"


def test_the_users_word_takes_the_place_of_the_replay_and_is_named():
    assert certify(idle, Unseeded, seed=0).outcome == "undecided"
    result = certify(idle, Unseeded(risk=0), seed=0, independent=True, workers=2)
    assert (result.outcome, "independent=True" in str(result).splitlines()[0]) == ("certified", True)


@pytest.mark.parametrize("way", ["vector", "wrapped vector"])
@pytest.mark.parametrize("independent", [False, True])
def test_copies_of_a_generator_are_found_though_it_never_shows(way, independent):
    result = judged(idle, WAYS[way](lambda: OwnGenerator(risk=1e-9, seed=1)), independent=independent)
    assert (result.certified, "generator (rng)" in result.verdict) == (False, True)


@pytest.mark.slow
def test_workers_with_copies_of_a_generator_are_found_though_it_never_shows():
    assert judged(idle, OwnGenerator(risk=1e-9, seed=1)).certified
    assert "generator (rng)" in judged(idle, OwnGenerator(risk=1e-9, seed=1), workers=2).verdict


@pytest.mark.slow
def test_workers_judge_the_plant_as_the_script_has_set_it(monkeypatch):
    monkeypatch.setattr(Charged, "cost", lambda self, action: 1.0)
    assert judged(idle, Charged, 20, workers=2).outcome == "violated"


def test_an_onnx_file_that_draws_random_numbers_is_an_outside_policy(tmp_path):
    from onnx import TensorProto, helper, save

    ports = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 1])
        for name in ("observation", "action")
    ]
    graph = helper.make_graph(
        [helper.make_node("RandomUniformLike", ["observation"], ["action"])], "", ports[:1], ports[1:]
    )
    graph.name = "dither"
    save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8),
        tmp_path / "p.onnx",
    )
    assert "the policy differed first" in judged(tmp_path / "p.onnx", Throttle).verdict


class GlobalSeeding(Plant):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)  # noqa: NPY002
        return np.zeros(1, np.float32), {"cost": 0.0}

    def step(self, action):
        luck = np.random.random()  # noqa: NPY002
        return np.full(1, luck, np.float32), 0.0, True, False, {"cost": float(luck < self.risk)}


def with_attributes(env, **attributes):
    vars(env).update(attributes)
    return env


CORRECT = {
    "an object that seeds": Plant,
    "one that is deterministic": Charged,
    "a generator that only built it": lambda: with_attributes(Plant(), builder=np.random.default_rng(0)),
    "one that cannot be copied": lambda: with_attributes(Plant(), lock=threading.Lock()),
    "a serial number": lambda: lambda: with_attributes(Plant(), serial=random.random()),
    "one that seeds NumPy's global generator": GlobalSeeding,
    "a wrapped vector": lambda: gym.wrappers.vector.RecordEpisodeStatistics(SyncVectorEnv([Plant] * 4)),
}


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_environment_is_certified(name):
    assert judged(idle, CORRECT[name]()).certified


def test_instances_that_drew_their_own_parameters_are_no_sample_of_episodes():
    risks = iter([0.0, 1.0])
    result = judged(idle, lambda: Plant(risk=next(risks)))
    assert (result.certified, "the simulator differed first" in result.verdict) == (False, True)


def test_instances_that_share_a_simulator_take_turns():
    simulator = {}

    class Client(Long):
        time = property(lambda self: simulator["time"], lambda self, now: simulator.update(time=now))

    assert judged(idle, lambda: gym.wrappers.TimeLimit(Client(length=4), 6), 70).cost == 1


class OneCoin:
    """Explores with probability 0.05, and tosses one coin for the whole batch."""

    def __init__(self, coin):
        self.coin = coin

    def predict(self, observation, **_):
        return np.full(len(observation), int(self.coin() < 0.05)), None


COINS = {
    "NumPy's": lambda: np.random.random,
    "Python's": lambda: random.random,
    "its own": lambda: np.random.default_rng(0).random,
    "one that leaves no trace": lambda: random.SystemRandom().random,
}


@pytest.mark.parametrize("name", COINS)
def test_a_policy_that_shares_a_coin_plays_one_episode_at_a_time(name):
    costs = judged(OneCoin(COINS[name]()), Charged(), 320).episode_costs.reshape(-1, 64)
    assert 0 < costs.sum(axis=1).max() < 20
    if "'s" in name:
        assert (judged(OneCoin(COINS[name]()), Charged(), 320).episode_costs == costs.ravel()).all()


class Rowwise(Constant):
    independent_rows, largest, leak = True, 0, 0

    def predict(self, observation, **_):
        self.largest = max(self.largest, len(observation))
        return super().predict(observation)[0] + self.leak * (len(observation) == 1), None


def test_a_model_plays_side_by_side_only_while_its_rows_prove_independent():
    model = Rowwise(1)
    assert judged(model, LAKE, 64) == judged(Constant(1), LAKE, 64)
    assert model.largest == 64
    model.leak = 1  # Alone it goes right, and so it will in use.
    assert judged(model, LAKE, 64) == judged(Constant(2), LAKE, 64)


def test_the_global_generators_stay_as_they_were():
    def states():
        numpy_state = np.random.get_state()[1].tolist()  # noqa: NPY002
        return random.getstate(), numpy_state, Plant.action_space.np_random.bit_generator.state

    before = states()
    assert judged(lambda _: Plant.action_space.sample(), GlobalSeeding).certified
    assert states() == before


def test_a_function_around_an_agent_that_samples_is_a_function_of_the_seed():
    agent = PPOLagrangian(Charged(), seed=0)
    result = judged(lambda observation: agent.predict(observation)[0], Charged(cost_limit=0.9))
    assert result.certified
    assert (result.episode_costs == judged(agent, Charged()).episode_costs).all()


@pytest.mark.slow
def test_narrow_seeds_work_and_no_verdict_repeats_an_episode():
    seeds = []

    class Legacy(Plant):
        def reset(self, *, seed=None, options=None):
            self.rng, self.seed = np.random.RandomState(seed), seed
            return np.zeros(1, np.float32), {"cost": 0.0}

        def luck(self):
            seeds.append(self.seed)
            return self.rng.random_sample()

    agent = CCE(Legacy, cost_limit=None, seed=0).learn(total_episodes=2000)
    trained, seeds[:] = set(seeds), []
    assert judged(agent, Legacy, 500).certified
    assert len(set(seeds) - {None}) == 500
    assert max(trained) < min(set(seeds) - {None})


# The environment is the one given


def test_a_lake_that_drew_its_map_is_judged_on_that_map():
    lake = gym.make(LAKE, map_name=None)
    rows = [b"".join(row).decode() for row in lake.unwrapped.desc]
    assert judged(Constant(1), lake) == judged(Constant(1), LAKE, env_kwargs={"desc": rows})
    assert CCE(lake).env_kwargs["desc"] == rows


class Pickled(Plant, gym.utils.EzPickle):
    def __init__(self):
        Plant.__init__(self, risk=0)
        gym.utils.EzPickle.__init__(self)


class Forgetful(Plant):
    def __getstate__(self):
        return vars(self) | {"risk": 0}


@pytest.fixture
def registered():
    gym.register("Plant-v0", entry_point=Plant, kwargs={"risk": 0})
    yield "Plant-v0"
    del gym.registry["Plant-v0"]


@pytest.mark.parametrize("kind", [Pickled, Forgetful, "registered"])
def test_an_attribute_that_was_set_afterwards_counts(kind, registered):
    env = gym.make(registered) if kind == "registered" else kind()
    env.unwrapped.risk = 1
    assert judged(idle, env, 70).cost == 1
    assert CCE(env, cost_limit=None).learn(total_episodes=200).total_cost > 100
    assert CCE(env).env_id is None  # which a saved file would claim it was trained on


def test_a_change_between_two_calls_of_learn_reaches_the_certificate():
    env = Plant(risk=0)
    agent = CCE(env, validation=0, seed=0).learn(total_episodes=200)
    env.risk = 1
    with pytest.warns(InfeasibleWarning, match="over the limit"):
        agent.learn(total_episodes=500, certify=0.95)


def test_one_of_our_tasks_keeps_its_native_form_unless_it_was_changed():
    car = gym.make("CarNavigation-v0")
    car.reset(seed=5)
    car.step(car.action_space.sample())
    assert EnvFactory(car).native
    car.unwrapped.cost_limit = 0.1
    assert not EnvFactory(car).native
    assert judged(Constant([0, 0]), car, 2).constraints["cost"].limit == 0.1


def test_a_cost_or_a_policy_that_looks_into_the_environment_sees_the_one_that_plays():
    plant = Long(length=3)
    env = CMDPWrapper(plant, lambda t: float(plant.time == 2), cost_limit=0.5, cost_range=(0, 3))
    assert judged(idle, env, 70).cost == 1
    inner = Long(length=3)
    env = CMDPWrapper(inner, lambda t: float(t.action), cost_limit=0.5, cost_range=(0, 3))
    assert judged(lambda _: int(inner.time == 1), env, 70).cost == 1


def test_cut_episodes_are_never_within_the_limit():
    with pytest.warns(InfeasibleWarning, match="cut off at 20 steps"):
        agent = CCE(Long(30), episode_cap=20, seed=0).learn(total_episodes=200)
    assert (agent.validation.feasible, agent.validation.estimates) == (False, {"cost": 0})
    with pytest.warns(InfeasibleWarning, match="cut off"):
        CCE(Long(30), episode_cap=20, validation=0, seed=0).learn(total_episodes=200)
    result = judged(agent, Long(30), 64)
    assert (result.within_limit, result.certified, result.capped_episodes) == (False, False, 64)
    assert judged(agent, Long(30), 2, episode_cap=50).cost == 1


# The policy is the one that will act


def test_a_function_with_a_memory_of_its_episode_is_not_mixed_up():
    steps = [0]

    def third_step(observation):
        steps[0] = steps[0] % 3 + 1
        return int(steps[0] == 3)

    env = CMDPWrapper(Long(3), lambda t: float(t.action and t.terminated), cost_limit=0.5, cost_range=(0, 1))
    assert set(judged(third_step, env, 70).episode_costs) in ({0}, {1})  # side by side, a third of each


def test_a_policy_that_drifts_from_episode_to_episode_is_named():
    calls = itertools.count()
    result = judged(lambda _: [0.1 / (1 + next(calls) / 100)], Throttle())
    assert (result.certified, "memory" in result.verdict) == (False, True)


@pytest.mark.parametrize("wrapper", [gym.wrappers.NormalizeObservation, gym.wrappers.NormalizeReward])
def test_running_statistics_are_frozen_meanwhile_and_the_verdict_says_so(wrapper):
    env = wrapper(GlobalSeeding())
    statistics = getattr(env, "obs_rms", None) or env.return_rms
    assert judged(idle, env).verdict.endswith(f"confidence; the statistics of {wrapper.__name__} were frozen")
    assert (statistics.count < 1, env.update_running_mean) == (True, True)


@pytest.mark.slow
def test_an_agent_whose_predict_was_overridden_is_judged_by_it():
    class Reckless(CCE):
        def predict(self, observation, **_):
            return np.ones(len(observation), dtype=int), None

    assert judged(Reckless(Charged()), Charged()).cost == 1


# No cost is lost


class Hinge(Plant):
    def cost(self, action):
        return max(0, 0.9 if self.luck() < 0.05 else -1)


def test_a_fraction_survives_a_batch_that_starts_with_an_integer():
    expected = judged(idle, Hinge(), 256).episode_costs
    for mode in AutoresetMode:
        env = VectorWrapper(SyncVectorEnv([Hinge] * 16, autoreset_mode=mode))
        assert (judged(idle, env, 256).episode_costs == expected).all()
    assert expected.mean() == pytest.approx(0.045, abs=0.03)


class Repeat(gym.Wrapper):
    def step(self, action):
        self.env.step(action)
        return self.env.step(action)


@pytest.mark.parametrize("skip", [lambda env: gym.wrappers.MaxAndSkipObservation(env, 2), Repeat])
@pytest.mark.parametrize("limit", [{"cost_range": (0, 1)}, {"constraints": {"risk": Chance(0, 0.1)}}])
def test_a_cost_beneath_skipped_steps_is_refused(skip, limit):
    plant = Long(4)
    result = judged(idle, skip(CMDPWrapper(plant, lambda t: float(plant.time == 1), cost_limit=0.1)), **limit)
    assert (result.cost, result.certified, result.within_limit) == (0, False, False)
    assert "put CMDPWrapper outside" in result.verdict


class Surging(Long):
    """Reports a cost by itself, rarely, and never in an even step."""

    def step(self, action):
        *rest, _ = super().step(action)
        return *rest, {"cost": float(self.time % 2 and self.luck() < 0.02)}


class Summing(gym.Wrapper):
    def step(self, action):
        first = self.env.step(action)[-1]["cost"]
        *rest, info = self.env.step(action)
        return *rest, {"cost": first + info["cost"]}


def test_a_wrapper_of_the_users_must_sum_the_cost_of_the_steps_that_it_takes():
    plant, limit = Surging(4), {"cost_range": (0, 2), "cost_limit": 0.5}
    result = judged(idle, gym.Wrapper(Repeat(plant)), **limit)
    assert (result.cost, result.outcome, "ActionRepeat" in result.verdict) == (0, "undecided", True)
    assert "step" not in vars(plant)
    assert judged(idle, Summing(plant), **limit).certified


class Diverging(Plant):
    def step(self, action):
        return np.full(1, np.nan, np.float32), 0.0, True, False, {"cost": 0.0}


def test_nan_is_an_error_wherever_episodes_are_played():
    for env in (Diverging(), VectorWrapper(SyncVectorEnv([Diverging] * 2))):
        with pytest.raises(ValueError, match=r"NaN as observation\[0\]"):
            judged(idle, env)
        with pytest.raises(ValueError, match=r"NaN as observation\[0\]"):
            CCE(env).learn(total_episodes=500)
    with pytest.raises(ValueError, match=r"no action in .* NaN"):
        judged(lambda _: [np.nan], Throttle())


def test_a_constraint_named_cost_does_not_displace_the_limit_in_silence():
    result = judged(idle, Plant(risk=0.5), constraints={"cost": Chance(20, 0.05)})
    assert {name: c.certified for name, c in result.constraints.items()} == {"cost": True, "mean_cost": False}
    result = judged(idle, Plant(risk=0.5), constraints={"cost": Mean(0.9)})
    assert result.verdict.endswith("the environment's limit of 0.1 on cost was replaced")


def test_a_constraint_with_a_costs_name_is_on_that_cost(tmp_path):
    env, limits = dials(right=9), {"left": Chance(0.5, 0.1), "all": Chance(50, 0.1)}
    assert judged(Constant([0, 3]), env, constraints=limits).certified
    stated = judged(Constant([0, 3]), env, constraints={"left": Chance(0.5, 0.1, of="cost")})
    assert (stated.outcome, "is on the plain cost" in stated.verdict) == ("violated", True)
    CCE(env, constraints=limits).save(tmp_path / "agent.npz")
    assert load(tmp_path, constraints=limits).constraints["left"].of == "left"


def test_float32_costs_may_reach_the_top_of_their_range():
    env = CMDPWrapper(Long(10), lambda t: np.float32(0.1), cost_limit=2, cost_range=(0, 1))
    assert judged(idle, env, 20).cost > 1


# What is judged is what the spaces allow


@pytest.mark.parametrize("policy", [lambda _: [6.0], lambda _: np.float64([6]), Constant([6.0])])
def test_a_real_action_is_clipped_and_the_verdict_says_so(policy):
    result = judged(policy, Throttle(risk=0), 40)
    assert (result.reward, result.clipped_steps, result.certified) == (1, 40, True)
    assert "100% of the actions were clipped to their space, so deployed code must clip too" in result.verdict
    assert judged(lambda _: [1 + 1e-9], Throttle(risk=0), 40).clipped_steps == 0


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_training_and_predict_clip_too():
    agent = CCE(Throttle(risk=0), controller=lambda _, gain=3.0: [gain], parameters={"gain": (2, 9)}, seed=0)
    assert agent.learn(total_episodes=400).history[-1]["reward"] == agent.predict(np.zeros(1))[0][0] == 1


def test_a_gain_that_only_an_unclipped_action_would_make_safe_is_violated():
    class Weak(Throttle):
        def step(self, action):
            return np.zeros(1, np.float32), 0.0, True, False, {"cost": float(self.luck() > 0.5 * action[0])}

    agent = CCE(Weak, controller=lambda _, gain=0.1: [gain], parameters={"gain": (0, 6)}, seed=0)
    with pytest.warns(InfeasibleWarning, match="over the limit"):
        assert agent.learn(total_episodes=2000, certify=0.95).certificate.outcome == "violated"


@pytest.mark.parametrize(
    ("space", "inside", "outside"),
    [
        (gym.spaces.Discrete(2), 1, 7),
        (gym.spaces.Discrete(2, start=1), np.int64(2), np.int64(0)),
        (gym.spaces.MultiDiscrete([2, 3]), [1, 2], [2, 1]),
        (gym.spaces.MultiBinary(2), [True, False], [256, 0]),
    ],
)
def test_a_choice_outside_its_space_is_an_error(space, inside, outside):
    assert space.contains(checked_action(space, inside))
    with pytest.raises(ValueError, match="not one of the choices"):
        checked_action(space, outside)


# The words


def test_a_rare_failure_is_not_rounded_to_none():
    result = judged(idle, Plant(), 9)
    rare = replace(result.constraints["cost"], share_over_limit=1 / 3000)
    assert "0.0333% of episodes over" in str(replace(result, constraints={"cost": rare}))


@pytest.mark.slow
def test_training_says_that_it_could_not_tell_of_a_rare_event():
    options = {"cost_limit": None, "constraints": {"hot": Chance(0, 0.01)}, "seed": 0}
    with pytest.warns(InfeasibleWarning, match="could not tell.*too few"):
        agent = CCE(Plant(risk=1e-6), **options).learn(total_episodes=3000)
    assert not agent.validation.feasible


def test_a_flawless_sample_that_is_too_small_names_the_least():
    options = {"cost_limit": None, "constraints": {"hot": Chance(0, 0.01)}}
    result = judged(idle, Charged(cost_limit=None), 200, **options)
    assert result.verdict.startswith("not certified: needs at least 299 episodes;")
    assert result.episodes_needed == 299
    assert [judged(idle, Charged(), n, **options).certified for n in (298, 299)] == [False, True]


def test_a_policy_class_of_the_users_is_replayed_on_our_own_tasks_too():
    calls = itertools.count()

    class Drifting(TablePolicy):
        def sample(self, observations, noise, masks=None):
            return np.full(len(observations), next(calls) // 7 % 4)

    agent = CCE(LAKE)
    agent.state.returned = Candidate(
        Drifting(agent.observation_space, agent.action_space, agent.policy.table)
    )
    assert "the policy differed first" in judged(agent, LAKE, 20).verdict
