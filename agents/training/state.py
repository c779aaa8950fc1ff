"""The state of an agent: all that its file holds. ``docs/formats.md`` describes the keys."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Discrete

from agents.base import checks, spaces
from agents.learning.settings import Settings
from agents.policies.controllers import Controller, PlainLoopPolicy
from agents.policies.policy import Policy, decode_policy, encode_policy
from agents.rollouts import constraints as constraint_kinds
from agents.rollouts.constraints import AnyConstraint
from agents.rollouts.sampler import StepCounter
from agents.simulators.cases import HELD_OUT, Cases, Scenarios, restored_scenarios
from agents.simulators.env_spec import Recipe
from agents.training.candidates import Candidate
from agents.training.logger import Row

Encoded = dict[str, dict[str, Any]]
"""Constraints by name, as a file holds them."""


@dataclass(kw_only=True)
class AgentState:
    """What an agent is, apart from its simulator and its live learner.

    Attributes:
        controller, constraints: The user's code among these is in no file, and is given back on loading.
        stored_constraints: After loading, every constraint, including those that still lack their function.
        recipe, env_limit: The environment's id and arguments, if it has any, and the limit that it declared.
        env_digest, controller_digest, function_digests: Hashes of the text of the user's code.
        recording: A few episodes with the controller's actions; see :mod:`agents.training.user_code`.
        change: How the user's code or plant was found to differ from the file's. It is not saved.
        cases: The scenarios and the records. After loading, None until they are needed or given back.
        scenarios: Each one's arguments, or None where no file can hold it.
        held_out: That share of the records, or None if there are no records.
        used_records: The key of each record that was trained on, or spent on an attempt at a certificate.
        returned: The policy that ``learn`` returned, with its reports. None while the learner's own acts.
        path: The policies that the last training left to choose from, as deployed, from cautious to bold.
        error_left: For each set of limits, the share of the error budget that certificates have not spent.
        trial_costs: The steps that tried the environment out, as their costs, until a budget pays for them.
        learner: After loading, the learner's state, until a learner is built. None if a new one is to start.
        run: The state of a call of ``learn`` that has not finished.
    """

    seed: int
    rng: np.random.Generator
    observation_space: Space
    action_space: Space
    deterministic: bool
    action_masks: bool
    correction: Any
    controller: Controller | None = None
    run_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    settings: Settings = field(default_factory=Settings)
    hyperparameters: dict[str, Any] = field(default_factory=dict)
    constraints: dict[str, AnyConstraint] = field(default_factory=dict)
    stored_constraints: Encoded = field(default_factory=dict)
    cost_gamma: float = 1.0
    recipe: Recipe | None = None
    env_limit: Any = None
    env_digest: str | None = None
    controller_digest: str | None = None
    function_digests: dict[str, str] = field(default_factory=dict)
    recording: dict[str, Any] | None = None
    change: str | None = None
    cases: Cases | None = None
    scenarios: dict[str, Any] = field(default_factory=dict)
    held_out: float | None = None
    used_records: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    returned: Candidate | None = None
    path: list[Policy] = field(default_factory=list)
    error_left: dict[str, float] = field(default_factory=dict)
    counter: StepCounter = field(default_factory=StepCounter)
    trial_costs: list[float] = field(default_factory=list)
    history: list[Row] = field(default_factory=list)
    learner: dict[str, Any] | None = None
    run: dict[str, Any] | None = None

    def check_constraints(self, given: Mapping[str, object] | None = None) -> None:
        """Raise if a constraint's function was lost in a file, unless that constraint is ``given``."""
        if lost := self.stored_constraints.keys() - self.constraints.keys() - (given or {}).keys():
            raise ValueError(
                f"No file can hold the function in the constraint {min(lost)!r}. "
                "Give it back in Python: load(path, constraints=...)."
            )

    def whole_cases(self, scenarios: Scenarios | None = None, records: Sequence[Any] | None = None) -> Cases:
        """Return the cases. A loaded agent makes them from its file, and from what is given back."""
        if self.cases is None:
            if records is None and self.held_out is not None:
                raise ValueError(
                    "No file can hold this agent's records. Give them back: load(path, records=...)."
                )
            if records is not None and self.held_out is None:
                self.held_out = HELD_OUT
            scenarios = restored_scenarios(self.scenarios) if scenarios is None else scenarios
            self.cases = Cases(scenarios, records, self.held_out or 0)
            self.scenarios = self.cases.stored_scenarios()
        return self.cases

    def use_records(self, numbers: Any) -> None:
        """Keep the records of these numbers out of every later certificate."""
        if (cases := self.whole_cases()).size:
            self.used_records = np.union1d(self.used_records, cases.keys[numbers])
            cases.exclude(self.used_records)

    def check_spaces(self, observation_space: Space, action_space: Space) -> None:
        """Refuse an environment in which the agent cannot act."""
        if not (
            spaces.compatible(self.observation_space, observation_space)
            and spaces.same_actions(self.action_space, action_space, self.action_masks)
        ):
            raise ValueError(
                f"The agent was made for {self.recipe['id'] if self.recipe else 'an environment'} with "
                f"observation space {self.observation_space} and action space {self.action_space}, but this "
                f"environment has {observation_space} and {action_space}. Use the one it was trained on."
            )
        # Files of format 1 do not hold a Discrete's dtype, so it is taken from the environment.
        stored_dtype = np.dtype(self.action_space.dtype)
        if isinstance(action_space, Discrete) and not np.can_cast(stored_dtype, action_space.dtype):
            self.action_space = action_space
            if self.returned is not None:
                self.returned = replace(
                    self.returned, policy=self.decode_policy(encode_policy(self.returned.policy))
                )

    def decode_policy(self, stored: Mapping[str, Any]) -> Policy:
        """Rebuild a stored policy for this agent's spaces, with its controller."""
        return decode_policy(stored, self.observation_space, self.action_space).with_user_code(
            self.controller
        )

    def encode(self) -> dict[str, Any]:
        """Return the state as arrays and JSON values."""
        assert self.returned is not None
        constraints = {name: constraint_kinds.encode(each) for name, each in self.constraints.items()}
        return {
            "run_id": self.run_id,
            "settings": asdict(self.settings),
            "hyperparameters": self.hyperparameters,
            "seed": self.seed,
            "env": self.recipe,
            "env_sha256": self.env_digest,
            "env_limit": self.env_limit,
            "observation_space": spaces.encode(self.observation_space),
            "action_space": spaces.encode(self.action_space),
            "constraints": self.stored_constraints | constraints,
            "cost_gamma": self.cost_gamma,
            "deterministic": self.deterministic,
            "action_masks": self.action_masks,
            "controller_sha256": self.controller_digest,
            "function_sha256": self.function_digests,
            "recording": self.recording,
            "correction": self.correction,
            **self.returned.state(),
            "scenarios": self.scenarios,
            "held_out": self.held_out,
            "used_records": self.used_records,
            "path": list(map(encode_policy, self.path)),
            "error_left": self.error_left,
            "tally": asdict(self.counter),
            "trial_costs": self.trial_costs,
            "history": self.history,
            "random": self.rng.bit_generator.state,
            "learner": self.learner,
            "run": self.run,
        }

    @classmethod
    def decode(cls, stored: dict[str, Any], settings_type: type[Settings]) -> Self:
        """Invert :meth:`encode`. A stored setting that no longer exists is dropped."""
        observation_space = spaces.decode(stored["observation_space"])
        action_space = spaces.decode(stored["action_space"])
        returned = Candidate.from_state(
            stored, lambda policy: decode_policy(policy, observation_space, action_space)
        )
        if (stored["controller_sha256"] is None) == isinstance(returned.policy, PlainLoopPolicy):
            raise ValueError("its policy does not fit its controller")
        rng = np.random.default_rng(stored["seed"]).spawn(1)[0]
        rng.bit_generator.state = stored["random"]
        known = {each.name for each in fields(settings_type)}
        shares = stored["error_left"].items()
        return cls(
            seed=stored["seed"],
            rng=rng,
            observation_space=observation_space,
            action_space=action_space,
            deterministic=checks.flag("deterministic", stored["deterministic"]),
            action_masks=checks.flag("action_masks", stored["action_masks"]),
            correction=stored["correction"],
            run_id=stored["run_id"],
            settings=settings_type(**{name: x for name, x in stored["settings"].items() if name in known}),
            hyperparameters=dict(stored["hyperparameters"]),
            constraints=whole_constraints(stored["constraints"], {}),
            stored_constraints=dict(stored["constraints"]),
            cost_gamma=checks.number("cost_gamma", stored["cost_gamma"]),
            recipe=stored["env"],
            env_limit=stored["env_limit"],
            env_digest=stored["env_sha256"],
            controller_digest=stored["controller_sha256"],
            function_digests=dict(stored["function_sha256"]),
            recording=stored["recording"],
            scenarios=dict(stored["scenarios"]),
            held_out=stored["held_out"],
            used_records=stored["used_records"],
            returned=returned,
            path=[decode_policy(each, observation_space, action_space) for each in stored["path"]],
            error_left={key: checks.number("error_left", x, at_least=0, at_most=1) for key, x in shares},
            counter=StepCounter(**stored["tally"]),
            trial_costs=list(stored["trial_costs"]),
            history=list(stored["history"]),
            learner=None if stored["learner"] is None else dict(stored["learner"]),
            run=stored["run"],
        )


def whole_constraints(stored: Encoded, given: Mapping[str, AnyConstraint | None]) -> dict[str, AnyConstraint]:
    """Return the constraints that lack no function."""
    decoded = {name: given.get(name) or constraint_kinds.decode(each) for name, each in stored.items()}
    return {name: constraint for name, constraint in decoded.items() if constraint is not None}
