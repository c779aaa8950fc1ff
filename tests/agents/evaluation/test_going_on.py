"""A test can be interrupted, saved and extended, and its episodes can be played again."""

from dataclasses import asdict

import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv, VectorWrapper

from agents import CCE, Chance, Evaluation, certify, load
from agents.base import archive
from agents.evaluation.external import evaluated_policy
from agents.evaluation.repetition import plays_the_same
from agents.evaluation.sequential_test import SequentialTest
from agents.rollouts.problem import state_problem
from agents.rollouts.sampler import Sampler
from agents.simulators.envs import EnvFactory
from tests.agents.evaluation.plants import Plant, idle
from tests.fixtures.v3.plant.heater import PI, Heater
from tests.test_release import PLANT, V2

LAKE = "CostlyFrozenLake-v0"


def setting(policy, env, **limits):
    factory = EnvFactory(env)
    sampler = Sampler(factory, state_problem(factory, **limits))
    return sampler, evaluated_policy(policy, factory.simulator(), False)


def until_settled(test):
    while not test.is_settled():
        test.add(test.next_look())
    return test.finish()


class Interrupted(Plant):
    steps_left = np.inf

    def step(self, action):
        Interrupted.steps_left -= 1
        if Interrupted.steps_left == 0:
            raise KeyboardInterrupt
        return np.float32([self.np_random.random()]), *super().step(action)[1:]


@pytest.mark.slow
@pytest.mark.parametrize("env", [Interrupted, lambda: VectorWrapper(SyncVectorEnv([Interrupted] * 4))])
@pytest.mark.parametrize("share", [0.01, 0.45, 0.9, 0.995])
def test_a_test_that_is_interrupted_and_saved_gives_the_unbroken_result(env, share, tmp_path, monkeypatch):
    agent = CCE(Plant(), seed=0)

    def new_test():
        sampler, evaluated = setting(agent, env, cost_limit=0.025)
        return sampler, SequentialTest(sampler, evaluated, seed=1, confidence=0.95, sequential=True)

    unbroken, test = new_test()
    whole = until_settled(test)
    first, test = new_test()
    monkeypatch.setattr(Interrupted, "steps_left", int(share * unbroken.counter.timesteps))
    with pytest.raises(KeyboardInterrupt):
        until_settled(test)
    archive.write(tmp_path / "test.npz", test.state())
    second, test = new_test()
    test.restore(archive.read(tmp_path / "test.npz"))
    result = until_settled(test)
    assert (result, result.provenance["looks"]) == (whole, whole.provenance["looks"])
    assert result.episode_digests.tolist() == whole.episode_digests.tolist()
    assert first.counter.timesteps + second.counter.timesteps == unbroken.counter.timesteps


@pytest.mark.parametrize(("policy", "env", "limit"), [(idle, Plant, 0.02), (CCE(LAKE, seed=0), LAKE, 1.2)])
def test_an_undecided_result_goes_on_to_that_of_a_larger_budget(policy, env, limit):
    short, whole = (certify(policy, env, most, seed=0, cost_limit=limit) for most in (64, 100_000))
    stored = Evaluation.from_fields(asdict(short))
    result = until_settled(SequentialTest.continuing(*setting(policy, env, cost_limit=limit), stored))
    assert (short.outcome, result.outcome, result.constraints) == (
        "undecided",
        "certified",
        whole.constraints,
    )
    assert result.episode_seeds.tolist() == whole.episode_seeds.tolist()


def test_another_plant_is_found_by_its_episodes_and_the_costliest_comes_first():
    result = certify(idle, Plant(risk=0.02), seed=0, cost_limit=0.04)
    sampler, evaluated = setting(idle, Plant(risk=0.02))
    assert plays_the_same(sampler, evaluated, result, 10**6) is None
    assert sampler.counter.episodes == result.episodes
    costliest = result.episode_seeds[result.episode_costs.argmax()]
    found = plays_the_same(*setting(idle, Plant(risk=0)), result, 1)
    assert found.endswith(f"(seed {costliest}) the value of 'cost' was 1, and is now 0")


def test_a_policy_with_noise_plays_the_same_side_by_side():
    agent = CCE(LAKE, seed=0)
    result = certify(agent, LAKE, 700, seed=0, cost_limit=0.7)
    sampler, evaluated = setting(agent, LAKE)
    assert plays_the_same(sampler, evaluated, result, 200) is None
    assert 64 <= sampler.counter.episodes <= 200
    assert "is now" in plays_the_same(
        *setting(agent, lambda: EnvFactory(LAKE, {"is_slippery": False}).env), result, 200
    )


def test_the_episodes_of_older_files_are_played_again():
    for agent, env in (
        (load(PLANT / "tuned.npz", controller=PI), Heater),
        (load(V2 / "cce-certified.npz"), None),
    ):
        sampler, evaluated = setting(agent, env or agent.env_id, constraints=agent.constraints)
        assert plays_the_same(sampler, evaluated, agent.certificate, 10**6) is None
        assert sampler.counter.episodes == agent.certificate.episodes


def test_only_violations_share_the_level():
    def result(risk, limits):
        constraints = {str(number): Chance(0, 0.1) for number in range(limits)}
        return certify(idle, Plant(risk), seed=0, cost_limit=None, constraints=constraints).constraints["0"]

    assert result(0, 10) == result(0, 1)
    assert result(1, 10).lower_bound < result(1, 1).lower_bound
