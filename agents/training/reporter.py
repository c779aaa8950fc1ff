"""Watch one call of ``learn``: the history, the logs, the progress bar, checkpoints and the callback."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol

from agents.base import archive, checks, progress
from agents.base.files import PathLike, writable_folder
from agents.rollouts.sampler import Sampler
from agents.training import logger
from agents.training.budget import Budget
from agents.training.logger import Row
from agents.training.state import AgentState

Callback = Callable[[Any, Row], bool | None]


class Reported(Protocol):
    """What a reporter needs of an agent."""

    state: AgentState

    def save(self, path: PathLike) -> None: ...


class Reporter:
    """Reports on an agent's training. The arguments are those of :meth:`Agent.learn`.

    Making one refuses to replace another run's files, before anything else has happened. Paths become
    absolute here, as a simulator may change the working directory.
    """

    def __init__(
        self,
        agent: Reported,
        callback: Callback | None,
        progress_bar: bool,
        log_dir: PathLike | None,
        checkpoint: PathLike | None,
        overwrite: bool,
    ) -> None:
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function of (agent, row), not {callback!r}.")
        self._agent = agent
        self._state = state = agent.state
        self._callback = callback
        self._progress_bar = progress_bar
        self._overwrite = checks.flag("overwrite", overwrite)
        self._file = None if checkpoint is None else Path(checkpoint).absolute()
        self._folder = None if log_dir is None else Path(log_dir).absolute()
        if self._file is not None:
            archive.check_checkpoint(self._file, state.run_id, self._overwrite)
            self._check_not_further_on(self._file)
        if self._folder is not None:
            logger.check_logs(writable_folder(self._folder), state.history, state.run_id, self._overwrite)
        self.save_if_due = logger.rate_limited(self._save_or_skip)

    def _check_not_further_on(self, file: Path) -> None:
        if self._overwrite or archive.stored_run_id(file) is None:
            return
        if archive.read(file)["tally"]["timesteps"] > self._state.counter.timesteps:
            raise FileExistsError(
                f"{file} holds a later state of this run. Go on from there with load({str(file)!r}), choose "
                "another checkpoint=, or pass overwrite=True."
            )

    def open(self, stack: ExitStack, budget: Budget, sampler: Sampler) -> None:
        """Open the logs and the progress bar, which close with ``stack``."""
        state = self._state
        self._budget = budget
        self._sampler = sampler
        self._seconds_before = (state.history[-1]["seconds"] if state.history else 0) - budget.reading()[
            "seconds"
        ]
        self._logs = []
        if self._folder is not None:
            self._logs = logger.open_logs(stack, self._folder, state.history, state.run_id, self._overwrite)
        label = f"{type(self._agent).__name__} on {state.recipe['id'] if state.recipe else 'the environment'}"
        self.show = stack.enter_context(progress.show_progress_bar(label, budget.amount, self._progress_bar))

    def save(self) -> None:
        """Write the checkpoint, if one is wanted."""
        if self._file is not None:
            self._agent.save(self._file)

    def _save_or_skip(self) -> None:
        try:
            self.save()
        except PermissionError as error:  # On Windows, another program has the file open.
            warnings.warn(f"A checkpoint was skipped: {error}", stacklevel=2)

    def report(self, columns: Row) -> bool:
        """Record an iteration, and call the callback. Return whether training is to go on."""
        state = self._state
        row = {
            "iteration": len(state.history) + 1,
            "timesteps": state.counter.timesteps,
            "episodes": state.counter.episodes,
            "seconds": self._seconds_before + self._budget.reading()["seconds"],
            **columns,
            "total_cost": state.counter.cost,
            **{f"total_{key}": total for key, total in state.counter.named_costs.items()},
        }
        state.history.append(row)
        for log in self._logs:
            log(row)
        self.show(
            self._budget.spent, "  ".join(f"{key} {row[key]:.3g}" for key in ("reward", "cost") if key in row)
        )
        if self._callback is None:
            return True
        with self._sampler.lending_environment():
            return self._callback(self._agent, row) not in (False,)
