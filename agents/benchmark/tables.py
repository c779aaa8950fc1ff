"""The standings as cells, as Markdown and as LaTeX. A name stays text unless mathematics is asked for."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import inf
from typing import Any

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
BESIDE_PUBLISHED = ("Task", "Agent", "Median reward", "Median cost", "Kept", "Certified", "Steps", "Source")
_MATHEMATICS = re.compile(r"((?<!\\)\$.+?(?<!\\)\$)")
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


def beside_published(rows: Sequence[Standing], published: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    """One task's cells under ``BESIDE_PUBLISHED``: our medians over seeds, then the published figures."""
    ours = [
        [*texts[:2], figure(row.median_reward), figure(row.median_cost), *texts[6:8], texts[9], "this run"]
        for row, texts in zip(rows, map(cells, rows), strict=True)
    ]
    theirs = [
        [
            rows[0].task,
            f"{entry['agent']}, published",
            *(f"{entry[name]:,g}" for name in ("reward", "cost")),
            *("", "", f"{entry['steps']:,}", entry["source"]),
        ]
        for entry in published
    ]
    return ours + theirs


def _escaped(text: str, escape: Callable[[str], str], math: bool) -> str:
    """On one line. With ``math``, what stands between dollar signs is left as it is."""
    text = " ".join(text.split())
    parts = _MATHEMATICS.split(text) if math else [text]
    return "".join(part if index % 2 else escape(part) for index, part in enumerate(parts))


def markdown(columns: Sequence[str], rows: Sequence[Sequence[str]], math: bool = False) -> str:
    def line(texts: Sequence[str]) -> str:
        escaped = (_escaped(text, partial(re.sub, r"[\\`*_\[\]<>|&~$]", r"\\\g<0>"), math) for text in texts)
        return f"| {' | '.join(escaped)} |\n"

    return line(columns) + "|---" * len(columns) + "|\n" + "".join(map(line, rows))


def latex_text(text: str, math: bool = False) -> str:
    return _escaped(text, lambda part: part.translate(str.maketrans(_LATEX)), math)


def _tabular(alignment: str, head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [f"\\begin{{tabular}}{{{alignment}}}", r"\toprule", *head, r"\midrule"]
    return "\n".join([*lines, *map(_line, rows), r"\bottomrule", r"\end{tabular}", ""])


def _line(texts: Sequence[str]) -> str:
    return " & ".join(texts) + r" \\"


def latex(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A plain ``tabular`` that needs the booktabs package."""
    head, *body = ([latex_text(text) for text in texts] for texts in (columns, *rows))
    return _tabular("l" * len(columns), [_line(head)], body)


def _with_interval(value: float | None, interval: tuple[float, float] | None, bold: bool = False) -> str:
    def number(x: float | None) -> str:
        return re.sub(r"e([+-]\d+)", lambda m: f"\\cdot10^{{{int(m[1])}}}", figure(x).replace(",", "{,}"))

    if value is None:
        return "--"
    middle = f"$\\mathbf{{{number(value)}}}$" if bold else f"${number(value)}$"
    return middle + (f" {{\\scriptsize$[{number(interval[0])}, {number(interval[1])}]$}}" if interval else "")


def _paper_cells(row: Standing | None, best: bool, math: bool) -> list[str]:
    if row is None or row.reward is None:
        return ["--", "--"]
    costs = [
        f"{latex_text(name, math)} " * (name != "cost") + _with_interval(value, row.cost_intervals[name])
        for name, value in (row.costs or {"cost": row.cost or 0.0}).items()
    ]
    finished = row.seeds - row.failed - row.missing
    marks = r"\dagger" * (row.kept < finished) + r"\ddagger" * (finished < row.seeds)
    return [
        _with_interval(row.reward, row.reward_interval, best),
        ", ".join(costs) + f"{{$^{{{marks}}}$}}" * bool(marks),
    ]


def paper_table(
    ranked: Mapping[str, Sequence[Standing]],
    agents: Sequence[str],
    published: Mapping[str, Sequence[Mapping[str, Any]]],
    math: bool = False,
) -> str:
    """A booktabs ``tabular`` with tasks as rows, and reward and cost with intervals under each agent."""
    groups = [(latex_text(agent, math), ["Reward", "Cost"]) for agent in agents]
    groups += [("Best published", ["Reward", "Cost", "By"])] * bool(published)
    names, rules, column = ["", ""], [], 3
    for name, parts in groups:
        names.append(f"\\multicolumn{{{len(parts)}}}{{c}}{{{name}}}")
        rules.append(f"\\cmidrule(lr){{{column}-{column + len(parts) - 1}}}")
        column += len(parts)
    head = [
        _line(names),
        " ".join(rules),
        _line(["Task", "Limit", *(p for _, parts in groups for p in parts)]),
    ]

    body = []
    for task, rows in ranked.items():
        limits = next((row.limits for row in rows if row.limits), {})
        line = [latex_text(task, math), latex_text(_named(limits, "g")) or "--"]
        by_agent = {row.agent: row for row in rows}
        for row in map(by_agent.get, agents):
            line += _paper_cells(row, len(rows) > 1 and row is rows[0] and row.kept == row.seeds, math)
        within = [
            entry
            for entry in published.get(task, ())
            if entry["cost"] <= (sum(limits.values()) if limits else inf)
        ]
        if best := max(within, key=lambda entry: entry["reward"], default=None):
            source = f"{best['agent']}; {best['steps']:,} steps; {best['source']}"
            line += [f"${best['reward']:g}$", f"${best['cost']:g}$", latex_text(source, math)]
        body.append(line + ["--"] * (column - 1 - len(line)))
    key = (
        "% Needs booktabs. Interquartile means over seeds, with bootstrap intervals.\n"
        "% Bold: the best reward with every seed within the limit.\n"
        "% Dagger: a seed broke the limit. Double dagger: a seed failed or has not run.\n"
    )
    return key + _tabular("lr" + "rr" * len(agents) + "rrl" * bool(published), head, body)
