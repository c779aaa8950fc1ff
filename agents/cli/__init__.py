"""The ``safe-envs`` command: parsing and printing only. Commands import their work when they run."""

import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

import typer

from agents.cli.benchmark import benchmark, report
from agents.cli.demo import demo
from agents.cli.judge import certify, evaluate, export, render, verify
from agents.cli.tasks import list_tasks, play, solve
from agents.cli.train import select, train

__all__ = ["main"]

_OURS = {"agents", "safe_envs", "gymnasium", "typer", "click", "_frozen_importlib"}

app = typer.Typer(
    help="Constrained reinforcement learning for Gymnasium.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("list")(list_tasks)
for command in (
    demo,
    train,
    select,
    evaluate,
    certify,
    verify,
    export,
    render,
    play,
    solve,
    benchmark,
    report,
):
    app.command()(command)


def _is_bad_input(error: Exception) -> bool:
    """Return whether one of our checks raised the error, and not the user's code or a library."""
    from gymnasium.error import Error

    for frame, _ in traceback.walk_tb(error.__traceback__):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        is_playing = package == "gymnasium" and frame.f_code.co_name == "step"
        if is_playing or package not in _OURS | sys.stdlib_module_names:
            return False
    is_from_worker = hasattr(error, "__notes__")  # which hold its traceback
    return isinstance(error, ValueError | TypeError | OSError | ImportError | Error) and not is_from_worker


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Bad input ends it with one message and status 2."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may not have every user's letters
    if str(Path.cwd()) not in sys.path:  # a user's module:Name may lie there
        sys.path.append(str(Path.cwd()))
    try:
        app(arguments, prog_name="safe-envs")
    except Exception as error:
        if not _is_bad_input(error):
            raise
        # Gymnasium appends the whole call to an error of an environment's constructor.
        message = str(error).partition(" was raised from the environment creator")[0]
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}. Check the path."
        print(f"Error: {message}", file=sys.stderr)
        raise SystemExit(2) from None
