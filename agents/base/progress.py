"""A progress bar for the terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def show_progress_bar(label: str, total: float, enabled: bool = True) -> Iterator[Callable[..., None]]:
    """Yield ``show(done, note="")``, which moves a progress bar. It is drawn only on a terminal."""
    if not enabled:
        yield lambda done, note="": None
        return
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=24),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False),
    )
    quiet = not (console.is_terminal or console.is_jupyter)
    with progress.Progress(*columns, console=console, disable=quiet, refresh_per_second=4) as bar:
        task = bar.add_task(label, total=total, note="")
        yield lambda done, note="": bar.update(task, completed=done, **({"note": note} if note else {}))
