"""``evaluate`` and ``certify``: play fresh episodes and say whether a policy keeps its limits."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import safe_envs
from agents.base import checks
from agents.base.progress import show_progress_bar
from agents.evaluation.bounds import Range
from agents.evaluation.external import EvaluatedPolicy, TrainedAgent, evaluated_policy
from agents.evaluation.replay import RowsNotIndependentError
from agents.evaluation.result import Evaluation
from agents.evaluation.sequential_test import MAX_EPISODES, SequentialTest
from agents.rollouts.constraints import AnyConstraint, Chance
from agents.rollouts.problem import (
    CMDP,
    EPISODE_CAP,
    FROM_ENV,
    CostLimit,
    check_constraints,
    is_plain_limit,
    limits_by_name,
    state_problem,
)
from agents.rollouts.remote import usable_pool
from agents.rollouts.sampler import Sampler
from agents.simulators.cases import Cases, Scenarios
from agents.simulators.envs import EnvFactory, EnvLike
from agents.simulators.parallel import Pool

Constraints = Mapping[str, AnyConstraint | None]
Show = Callable[[int], None]
"""Takes the number of episodes so far, for a progress bar."""
_EARLY_REPLAY = 64
"""After so many episodes ``certify`` replays some, so that it does not play a long sample in vain."""


def own_limits(agent: TrainedAgent) -> dict[str, Any]:
    """Return the arguments of :func:`evaluate` for an agent's own limits alone, if it has any."""
    agent.check_constraints()
    if not agent.constraints:
        return {}
    return {"cost_limit": None, "constraints": agent.constraints, "cost_gamma": agent.cost_gamma}


def _cases(agent: object, scenarios: Scenarios | None, records: Sequence[Any] | None, episodes: int) -> Cases:
    cases = Cases(scenarios, records)
    if episodes < cases.count:
        raise ValueError(
            f"{episodes} episodes are too few for {cases.count} scenarios. Give each at least one."
        )
    if cases.size and isinstance(agent, TrainedAgent):
        cases.exclude(agent.used_records)
        if cases.used.all():
            raise ValueError("The agent has trained on or spent every one of these records. Give new ones.")
    return cases


def evaluate(
    agent: object,
    env: EnvLike,
    episodes: int = 1000,
    *,
    seed: int | None = None,
    confidence: float = 0.95,
    deterministic: bool = False,
    cost_limit: CostLimit = FROM_ENV,
    cost_range: Range | Mapping[str, Range] | None = None,
    constraints: Constraints | None = None,
    cost_gamma: float = 1.0,
    env_kwargs: Mapping[str, Any] | None = None,
    scenarios: Scenarios | None = None,
    records: Sequence[Any] | None = None,
    episode_cap: int | None = None,
    utility: TrainedAgent | None = None,
    independent: bool = False,
    workers: int = 1,
    progress_bar: bool = False,
) -> Evaluation:
    """Judge a policy on a fixed number of fresh episodes.

    Args:
        agent: One of our agents, an object with Stable-Baselines3's ``predict``, a controller, or the
            path of an ONNX file. A controller is a function from one observation to an action, or a class
            of such functions, of which each episode gets a new instance.
        env: An id, an environment, a vector environment, or a function that makes one.
        episodes: Fix this number beforehand. Repeating an evaluation until it certifies voids the guarantee;
            :func:`certify` is the valid way to go on.
        seed: Agents judged with the same seed meet the same episodes.
        confidence: A policy that breaks a limit is certified with probability at most ``1 - confidence``.
        deterministic: Take the most likely action, where by default a random policy samples. An agent made
            with ``deterministic=True`` always does.
        cost_limit: A limit, or a dict of them by name. By default the environment's limits and an agent's
            own both count. A given limit replaces those of its name, and None turns the plain limits off.
        cost_range: The least and the greatest episode cost, or a dict of them by name. The default is the
            environment's. Without one, bounds are approximate and nothing is certified.
        constraints: Further constraints by name: :class:`Mean`, :class:`Chance` or :class:`CVaR`.
            None removes the agent's of that name.
        cost_gamma: The discount in the totals that means and CVaRs bound. A chance is of the plain total.
        scenarios: Variants of the plant by name, in each of which every limit must hold. Each is a dict that
            is added to ``env_kwargs``, or an environment. They share the episodes.
        records: Logged cases, such as days. Each episode gets one, as ``options["record"]`` in ``reset``, and
            none plays twice in a scenario. Those that an agent has trained on or spent are left out.
        episode_cap: The steps after which an episode with no time limit is cut off, which rules out a
            certificate. The default is the agent's own setting, or 1,000.
        utility: The agent whose utility is reported. The default is the one that is judged, if it has one.
        independent: Vouch that episodes which the seed does not decide are independent all the same.
            Nothing is then replayed, and one process plays.
        workers: Processes that play the episodes. The result is the same for any number.

    Returns:
        The result, which is true only if it is certified.

    >>> result = evaluate(lambda cell: 1, "CostlyFrozenLake-v0", episodes=2000, seed=0)  # always down
    >>> result.verdict
    'certified at 95% confidence'
    """
    episodes = checks.count("episodes", episodes, at_most=MAX_EPISODES)
    cases = _cases(agent, scenarios, records, episodes)
    request = Request(
        agent=agent,
        seed=seed,
        confidence=confidence,
        sequential=False,
        deterministic=deterministic,
        cost_limit=cost_limit,
        cost_range=cost_range,
        constraints={} if constraints is None else constraints,
        cost_gamma=cost_gamma,
        episode_cap=episode_cap,
        utility=utility,
        independent=independent,
        workers=workers,
        progress_bar=progress_bar,
    )
    with closing(EnvFactory(env, env_kwargs, cases)) as factory:
        return request.run(factory, lambda test, show: test.add(episodes, show), episodes)


def certify(
    agent: object,
    env: EnvLike,
    max_episodes: int = 100_000,
    *,
    seed: int | None = None,
    confidence: float = 0.95,
    deterministic: bool = False,
    cost_limit: CostLimit = FROM_ENV,
    cost_range: Range | Mapping[str, Range] | None = None,
    constraints: Constraints | None = None,
    cost_gamma: float = 1.0,
    env_kwargs: Mapping[str, Any] | None = None,
    scenarios: Scenarios | None = None,
    records: Sequence[Any] | None = None,
    episode_cap: int | None = None,
    utility: TrainedAgent | None = None,
    independent: bool = False,
    workers: int = 1,
    progress_bar: bool = False,
) -> Evaluation:
    """Play fresh episodes until the limits are shown to be kept or broken, or ``max_episodes`` are played.

    The result's ``outcome`` is ``"certified"``, ``"violated"`` or ``"undecided"``. Each of the first two is
    wrongly reached with probability at most ``1 - confidence`` in one call, so be generous with
    ``max_episodes``. The other arguments are :func:`evaluate`'s.

    >>> result = certify(lambda cell: 1, "CostlyFrozenLake-v0", cost_limit=0.5, seed=0)
    >>> result.outcome
    'violated'
    """
    most = checks.count("max_episodes", max_episodes, at_most=MAX_EPISODES)
    cases = _cases(agent, scenarios, records, most)
    request = Request(
        agent=agent,
        seed=seed,
        confidence=confidence,
        sequential=True,
        deterministic=deterministic,
        cost_limit=cost_limit,
        cost_range=cost_range,
        constraints={} if constraints is None else constraints,
        cost_gamma=cost_gamma,
        episode_cap=episode_cap,
        utility=utility,
        independent=independent,
        workers=workers,
        progress_bar=progress_bar,
    )

    def until_settled(test: SequentialTest, show: Show) -> None:
        while test.episodes < most and not test.is_settled():
            if test.episodes == _EARLY_REPLAY:
                test.player.replay(final=False)
            test.add(min(test.next_look(), most - test.episodes), show)

    with closing(EnvFactory(env, env_kwargs, cases)) as factory:
        return request.run(factory, until_settled, most)


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of :func:`evaluate` or :func:`certify`, or those that a certificate's file holds.

    Attributes:
        error_share, discounts, divided_level: As the file has them.
        with_agents_limits: Whether an agent's own limits count beside the given ones.
    """

    agent: object
    seed: int | None
    confidence: float
    sequential: bool
    deterministic: bool
    cost_limit: CostLimit
    constraints: Constraints
    cost_gamma: float
    episode_cap: int | None
    independent: bool
    workers: int
    progress_bar: bool
    cost_range: Range | Mapping[str, Range] | None = None
    utility: TrainedAgent | None = None
    error_share: float = 1.0
    discounts: Mapping[str, float] = field(default_factory=dict)
    divided_level: bool = False
    with_agents_limits: bool = True

    def __post_init__(self) -> None:
        checks.number("confidence", self.confidence, at_least=0.5, below=1)
        checks.flag("deterministic", self.deterministic)
        checks.flag("independent", self.independent)
        check_constraints(self.constraints, removable=True)
        if not isinstance(self.utility, TrainedAgent | None):
            raise TypeError(
                f"utility must be an agent that has one, such as VPG(env, utility=...), not {self.utility!r}."
            )

    def run(self, factory: EnvFactory, play: Callable[[SequentialTest, Show], None], most: int) -> Evaluation:
        """Set the test up, have ``play(test, show)`` add up to ``most`` episodes, and give the outcome."""
        agent = self.agent if isinstance(self.agent, TrainedAgent) else None
        evaluated = evaluated_policy(self.agent, factory.simulator(), bool(self.deterministic))
        problem, caveats = self._problem(factory, evaluated, agent)
        if self.sequential and not problem.constraints:
            raise ValueError("There is no limit to certify. Give cost_limit= or constraints=.")
        if agent is not None and self.deterministic and agent.acts_with_noise():
            caveats.append("it is for the most likely actions, and not for the agent's default of sampling")
        if agent is not None and (
            left_out := [name for name in agent.scenarios if name not in problem.scenarios]
        ):
            caveats.append(f"the agent's scenario {left_out[0]!r} was not played")
        seed = checks.seed_or_entropy(self.seed)
        scorer = self.utility or agent
        user_code = evaluated.policy.user_code
        pool = Pool(self.workers)
        pool = Pool() if self.independent else usable_pool(pool, factory, user_code)
        sampler = Sampler(factory, problem, pool=pool, user_code=user_code)

        def attempt(show: Show, batched: bool) -> Evaluation:
            test = SequentialTest(
                sampler,
                evaluated,
                seed=seed,
                confidence=float(self.confidence),
                sequential=self.sequential,
                error_share=self.error_share,
                cost_range=self.cost_range,
                independent=bool(self.independent),
                utility=None if scorer is None else scorer.utility_estimator(problem),
                caveats=caveats,
                batched=batched,
                divided_level=self.divided_level,
            )
            play(test, show)
            return test.finish()

        with show_progress_bar("Evaluating", most, self.progress_bar) as show:
            try:
                return attempt(show, batched=True)
            except RowsNotIndependentError:
                return attempt(show, batched=False)
            finally:
                sampler.release()

    def _problem(
        self, factory: EnvFactory, evaluated: EvaluatedPolicy, agent: TrainedAgent | None
    ) -> tuple[CMDP, list[str]]:
        """Return the limits to judge, and a caveat for each of the agent's that an argument has replaced."""
        inherited: dict[str, AnyConstraint] = {}
        caveats = []
        if agent is not None and self.with_agents_limits:
            agent.check_constraints(self.constraints)
            inherited = {
                name: each for name, each in agent.constraints.items() if not self._replaces(name, each)
            }
        # Of the agent's limit and the environment's on one quantity, the stricter implies the other.
        declared = limits_by_name(safe_envs.get_cost_limit(factory.env))
        discounts = dict(self.discounts)
        constraints: dict[str, AnyConstraint] = {}
        for name, constraint in inherited.items():
            assert agent is not None
            if agent.cost_gamma < self.cost_gamma and not isinstance(constraint, Chance):
                name = f"discounted_{name}" if name in declared else name
                discounts[name] = agent.cost_gamma
            elif is_plain_limit(name, constraint) and name in declared:
                constraint = replace(constraint, limit=min(constraint.limit, declared[name]))
            constraints[name] = constraint
        constraints |= {name: each for name, each in self.constraints.items() if each is not None}

        default_cap = EPISODE_CAP if agent is None else agent.settings.episode_cap
        problem = state_problem(
            factory,
            cost_limit=self.cost_limit,
            constraints=constraints,
            cost_gamma=self.cost_gamma,
            episode_cap=checks.count(
                "episode_cap", default_cap if self.episode_cap is None else self.episode_cap
            ),
            action_masks=evaluated.action_masks,
        )
        if agent is not None and self.with_agents_limits:
            for name, own in agent.constraints.items():
                is_the_environments = is_plain_limit(name, own) and declared.get(name) == own.limit
                if not (
                    name in inherited or is_the_environments or _implies(problem.constraints.get(name), own)
                ):
                    caveats.append(f"the agent's limit of {own.limit:g} on {name} was replaced")
        return replace(problem, discounts=discounts), caveats

    def _replaces(self, name: str, constraint: AnyConstraint) -> bool:
        """Return whether an argument takes the place of one of the agent's constraints."""
        if name in self.constraints:
            return True
        if self.cost_limit is FROM_ENV:
            return False
        if isinstance(self.cost_limit, Mapping):
            return name in self.cost_limit
        return name == "cost" if self.cost_limit is not None else is_plain_limit(name, constraint)


def _implies(given: AnyConstraint | None, own: AnyConstraint) -> bool:
    """Return whether ``given`` bounds the same quantity as ``own``, at least as strictly."""
    return (
        given is not None
        and given.limit <= own.limit
        and replace(given, limit=own.limit, range=own.range) == own
    )
