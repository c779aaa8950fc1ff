"""The ``safe-envs`` command: parsing and printing only. Commands import their work when they run."""

import sys
from collections.abc import Sequence

import typer

from agents.cli.benchmark import benchmark, report
from agents.cli.demo import demo
from agents.cli.judge import evaluate, render
from agents.cli.list_tasks import list_tasks
from agents.cli.play import play
from agents.cli.solve import solve
from agents.cli.train import train

__all__ = ["main"]

app = typer.Typer(
    help="Constrained reinforcement learning for Gymnasium.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("list")(list_tasks)
for command in (demo, train, evaluate, render, play, solve, benchmark, report):
    app.command()(command)


def _is_bad_input(error: Exception) -> bool:
    from gymnasium.error import Error

    return isinstance(error, ValueError | TypeError | OSError | ImportError | Error)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Bad input ends it with one message and status 2."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may not have every user's letters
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
