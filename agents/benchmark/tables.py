"""The standings as cells, and those as Markdown and LaTeX. A name stays text in both."""

import re
from collections.abc import Sequence

from agents.benchmark.statistics import Standing

COLUMNS = (
    "Task",
    "Agent",
    "Reward",
    "Interval",
    "Cost",
    "Limit",
    "Kept",
    "Certified",
    "Training cost",
    "Steps",
    "Seconds",
)
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
} | {character: f"\\{character}" for character in "&%$#_{}"}


def figure(value: float | None) -> str:
    """Three significant digits, and no exponent in a large number."""
    if value is None:
        return "n/a"
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def _named(values: dict[str, float], text: str = "") -> str:
    shown = {name: f"{value:{text}}" if text else figure(value) for name, value in values.items()}
    return shown["cost"] if list(shown) == ["cost"] else ", ".join(f"{k} {v}" for k, v in shown.items())


def cells(row: Standing) -> list[str]:
    unfinished = [f"{n} {word}" for n, word in ((row.failed, "failed"), (row.missing, "not run")) if n]
    return [
        row.task,
        row.agent + (f" ({', '.join(unfinished)})" if unfinished else ""),
        figure(row.reward),
        " to ".join(map(figure, row.reward_interval)) if row.reward_interval else "n/a",
        _named(row.costs) or figure(row.cost),
        _named(row.limits, "g") or "n/a",
        *(f"{seeds}/{row.seeds}" if row.limits else "n/a" for seeds in (row.kept, row.certified)),
        *map(figure, (row.training_cost, row.timesteps, row.seconds)),
    ]


def markdown(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def line(texts: Sequence[str]) -> str:
        escaped = (re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split())) for text in texts)
        return f"| {' | '.join(escaped)} |\n"

    return line(columns) + "|---" * len(columns) + "|\n" + "".join(map(line, rows))


def latex(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A ``tabular`` that needs the booktabs package."""

    def line(texts: Sequence[str]) -> str:
        return (
            " & ".join(" ".join(text.split()).translate(str.maketrans(_LATEX)) for text in texts) + " \\\\\n"
        )

    head = f"\\begin{{tabular}}{{ll{'r' * (len(columns) - 2)}}}\n\\toprule\n{line(columns)}\\midrule\n"
    return head + "".join(map(line, rows)) + "\\bottomrule\n\\end{tabular}\n"
