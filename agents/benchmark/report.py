"""From a run folder to one HTML page, its figures as files, and its table as Markdown and LaTeX."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from matplotlib.figure import Figure

from agents.base import page
from agents.base.files import PathLike, check_replaceable, replacing, writable_folder
from agents.base.style import save, styled
from agents.benchmark import experiments, figures, tables
from agents.benchmark.curves import EPISODES_PER_ITERATION, WINDOW_SHARE
from agents.benchmark.folder import MANIFEST, BenchmarkFolder, Manifest, Record
from agents.benchmark.specs import Table, slug
from agents.benchmark.summary import SummaryRow, labels, summarise

_FILES = ("report.html", "table.md", "table.tex")
_RECORD = "Settings, seeds and package versions"
_HOW_TO_READ = (
    "On a task, all agents had the same budget and were judged on the same fresh episodes, a random policy "
    "sampling its actions. Figures are interquartile means over seeds, with a t interval. A seed kept the "
    "limit if its mean cost was within it, and is certified if the upper confidence bound was too. Agents "
    "rank by the share of seeds that kept the limit, then by reward, or by the task's utility or objective. "
    "In a tinted row some seeds did not keep it."
)
_HOW_SMOOTHED = (
    f"Training is smoothed in windows: iterations are averaged until they hold {WINDOW_SHARE:.0%} of the "
    f"steps so far, so the first ones stand alone. For an outside agent, {EPISODES_PER_ITERATION} episodes "
    "are an iteration. Excess cost is the cumulative cost over the limit in those windows, with no credit "
    "for being under it. Steps over is the share of training steps in a window over the limit. Kept from is "
    "the step after which none was over, for the median seed."
)
_HOW_TO_COMPARE = (
    "Published figures are quoted from their source, not run here. Their budgets, simulators and ways of "
    "averaging may differ from this run's."
)


def write_report(
    run: PathLike,
    out: PathLike | None = None,
    *,
    style: PathLike | None = None,
    width: float | None = None,
    math: bool = False,
) -> Table:
    """Write ``report.html``, ``figures/``, ``table.md`` and ``table.tex``, by default into the run folder.

    An unfinished run is reported as far as it got.

    Args:
        run: A folder made by :func:`run_suite`.
        out: Another folder. Files of those names in it are replaced only if they are a report's.
        style: A matplotlib style, by its name or as a file.
        width: Each figure's width in inches. Text keeps its size in points.
        math: Set what stands between dollar signs in a name as mathematics. Otherwise names are text.

    Returns:
        The path of the ``page``, and the table's ``columns`` and ``rows`` as text. A comparison of agents
        also has its ``standings`` as numbers and, where there are any, the tables ``violation`` (during
        training) and ``published``.
    """
    folder = BenchmarkFolder(run)
    manifest, records = folder.manifest(), folder.records()
    if manifest is None:
        raise FileNotFoundError(f"{run} has no {MANIFEST}. Give a folder made by safe-envs benchmark.")
    target = Path(run if out is None else out)
    _check_target(target, folder)
    with styled(style, width, math, {name for record in records for name in (record.task, record.agent)}):
        writable_folder(target)
        if manifest.experiment:
            rows, pictures = experiments.read_findings(folder)
            summary: Table = {"columns": experiments.COLUMNS, "rows": rows}
            parts = [
                page.table(experiments.COLUMNS, rows),
                *(page.gallery("plots", [each]) for each in pictures),
            ]
            latex = tables.latex(experiments.COLUMNS, rows)
        else:
            comparison = _Comparison(folder, manifest, records, writable_folder(target / "figures"))
            summary = comparison.summary()
            parts = comparison.parts()
            latex = tables.paper_table(comparison.ranked, comparison.agents, comparison.published, math)
    shown = [summary, *(summary[name] for name in ("violation", "published") if name in summary)]
    markdown = "\n".join(tables.markdown(table["columns"], table["rows"], math) for table in shown)
    html = page.document(manifest.name, [*parts, page.element("h2", "Record"), _what_ran(records)])
    for name, text in zip(_FILES, (html, markdown, latex), strict=True):
        with replacing(target / name) as file:
            file.write(text)
    return {"page": str(target / "report.html"), **summary}


def _check_target(target: Path, folder: BenchmarkFolder) -> None:
    """Refuse to replace a file of the user's, such as the ``table.tex`` in a paper's folder."""
    taken = [target / name for name in _FILES if (target / name).exists()]
    for file in taken:
        check_replaceable(file)
    if not taken or target.samefile(folder.path):
        return
    earlier = target / "report.html"
    if not earlier.exists() or _RECORD.encode() not in earlier.read_bytes():
        raise FileExistsError(f"{taken[0]} exists and is no part of a report. Choose another folder.")


def _what_ran(records: Sequence[Record]) -> str:
    stated: Table = {"tasks": {}, "agents": {}, "seeds": {}, "versions": []}
    for record in records:
        job = record.job
        stated["tasks"][record.task] = job.task.identity() | asdict(job.protocol)
        stated["agents"][record.agent] = job.spec.identity()
        stated["seeds"].setdefault(f"{record.agent} on {record.task}", []).append(job.seed)
        if record.versions and record.versions not in stated["versions"]:
            stated["versions"].append(record.versions)
    return page.folded(_RECORD, json.dumps(stated, indent=2, ensure_ascii=False, default=str))


def _plotted_limit(records: Sequence[Record]) -> float | None:
    """Return the limit on the mean cost that plots show: the plain one, or the sum of the named ones."""
    for record in records:
        bounded = record.evaluation.get("constraints", {})
        means = {name: each["limit"] for name, each in bounded.items() if each["kind"] == "mean"}
        if "cost" in means:
            return means["cost"]
        if means and record.job.task.constraints is None:
            return sum(means.values())
    return None


class _Comparison:
    """The page of a suite of agents and tasks. An agent has one colour in all its figures."""

    def __init__(
        self, folder: BenchmarkFolder, manifest: Manifest, records: Sequence[Record], out: Path
    ) -> None:
        self._folder = folder
        self._manifest = manifest
        self._out = out
        self._label_of = labels(records)
        self._records: dict[str, list[Record]] = {}
        for record in records:
            self._records.setdefault(record.task, []).append(record)
        self._tasks = {record.task: record.job.task for record in records}
        self.ranked = summarise(records)
        self.agents = list(dict.fromkeys(self._label_of.values()))
        self.published = {task: quoted for task in self.ranked if (quoted := manifest.published.get(task))}

    def summary(self) -> Table:
        everyone = [row for rows in self.ranked.values() for row in rows]
        columns, cells = tables.results(everyone)
        summary: Table = {"columns": columns, "rows": cells, "standings": [asdict(row) for row in everyone]}
        if violation := tables.violation(everyone):
            summary["violation"] = {"columns": tables.VIOLATION, "rows": violation}
        if beside := self._beside_published():
            summary["published"] = {"columns": tables.BESIDE_PUBLISHED, "rows": beside}
        return summary

    def _beside_published(self) -> list[list[str]]:
        return [
            line
            for task, quoted in self.published.items()
            for line in tables.beside_published(self.ranked[task], quoted)
        ]

    def parts(self) -> list[str]:
        sections = []
        if beside := self._beside_published():
            content = [page.element("p", _HOW_TO_COMPARE), page.table(tables.BESIDE_PUBLISHED, beside)]
            sections.append(("Beside published results", content))
        swept = dict.fromkeys(task.swept_from for task in self._tasks.values() if task.swept_from)
        sections += [(f"{name}: the frontier", self._frontier(name, i)) for i, name in enumerate(swept, 1)]
        sections += [(task, self._task(task, i)) for i, task in enumerate(self.ranked, 1)]
        parts = [page.element("p", _HOW_TO_READ), page.element("p", _HOW_SMOOTHED)]
        parts.append(page.contents([heading for heading, _ in sections]))
        for index, (heading, content) in enumerate(sections):
            parts += [page.heading(heading, index), *content]
        return parts

    def _finished(self, task: str) -> dict[str, list[Record]]:
        """Return the task's finished seeds under every agent's label."""
        by_label: dict[str, list[Record]] = {label: [] for label in self.agents}
        for record in self._records[task]:
            if record.status == "done":
                by_label[self._label_of[record.key]].append(record)
        return by_label

    def _points(self, task: str) -> dict[str, list[figures.SeedResult]]:
        score = "reward" if self._tasks[task].scored_by == "reward" else "utility"
        return {
            label: [
                figures.SeedResult(
                    r.evaluation["cost"] or 0, r.evaluation[score], r.evaluation["within_limit"]
                )
                for r in own
            ]
            for label, own in self._finished(task).items()
        }

    def _pictures(self, stem: str, drawn: Mapping[str, tuple[Figure, str]]) -> str:
        for name, (figure, _) in drawn.items():
            for suffix in ("pdf", "png"):
                save(figure, self._out / f"{stem}-{name}.{suffix}")
        return page.gallery(
            "plots", [(self._out / f"{stem}-{name}.png", caption) for name, (_, caption) in drawn.items()]
        )

    def _frontier(self, name: str, index: int) -> list[str]:
        tasks = [task for task in self._tasks.values() if task.swept_from == name]
        limits = {
            t.name: limit for t in tasks if (limit := _plotted_limit(self._records[t.name])) is not None
        }
        points = [self._points(task) for task in sorted(limits, key=limits.__getitem__)]
        by_agent = {label: [at_limit[label] for at_limit in points] for label in self.agents}
        best = self._manifest.frontiers.get(name)
        figure = figures.frontier(name, by_agent, list(limits.values()), best, tasks[0].scored_by)
        caption = (
            "Interquartile means at each limit; faint markers are single seeds. All have sampling error."
        )
        return [self._pictures(f"{index}-{slug(name)}", {"frontier": (figure, caption)})]

    def _optimum(self, task: str) -> figures.Optimum | None:
        if (exact := self._manifest.optima.get(task)) is not None:
            return figures.Optimum(exact)
        approximate = self._manifest.approximate_optima.get(task)
        return None if approximate is None else figures.Optimum(approximate, exact=False)

    def _protocol(self, task: str, rows: Sequence[SummaryRow]) -> str:
        protocol, scored_by = self._records[task][0].job.protocol, self._tasks[task].scored_by
        budget = f"{protocol.timesteps:,} steps" if protocol.timesteps else f"{protocol.seconds:g} seconds"
        text = f"At most {budget} of training; {protocol.episodes:,} fresh episodes; "
        text += f"{100 * protocol.confidence:.10g}% confidence."
        if scored_by != "reward":
            text += f" Every agent is scored by the task's {scored_by}, and not by its reward."
        elif own_goal := [row.agent for row in rows if row.utility is not None]:
            text += f" {', '.join(own_goal)} pursued a utility or objective of its own."
            text += " The ranking is by reward. To rank all agents by that goal, state it for the task."
        if optimum := self._optimum(task):
            text += f" The {optimum.name} is a {scored_by} of {optimum.value:.4g}."
            if not optimum.exact:
                text += " It is that of a planner on a grid, which sees the whole state."
        return text

    def _task(self, task: str, index: int) -> list[str]:
        rows, records = self.ranked[task], self._records[task]
        columns, cells = tables.results(rows)
        cells = [[*texts[1:], tables.figure(row.cpu_seconds)] for texts, row in zip(cells, rows, strict=True)]
        parts = [
            page.element("p", self._protocol(task, rows)),
            page.table([*columns[1:], "CPU seconds"], cells, [row.kept < row.seeds for row in rows]),
        ]
        if violation := tables.violation(rows):
            parts.append(page.element("h3", "Violation during training"))
            parts.append(page.table(tables.VIOLATION[1:], [texts[1:] for texts in violation]))
        if methods := [f"{row.agent}: {row.method}" for row in rows if row.method]:
            parts.append(page.element("p", f"What ran. {'; '.join(methods)}."))
        for record in records:
            job = f"{self._label_of[record.key]}, seed {record.job.seed}"
            if record.status == "failed":
                parts.append(page.folded(f"Failed: {job}: {record.error}", record.traceback or ""))
            if record.note:
                parts.append(page.element("p", f"{job}: {record.note}"))
        if any(row.reward is not None for row in rows):
            parts.append(self._pictures(f"{index}-{slug(task)}", self._plots(task)))
        films = [
            (self._folder.job_file(record.key, ".gif"), self._label_of[record.key]) for record in records
        ]
        return [*parts, page.gallery("films", [(file, label) for file, label in films if file.is_file()])]

    def _plots(self, task: str) -> dict[str, tuple[Figure, str]]:
        scored_by = self._tasks[task].scored_by
        curves = {label: [record.curve for record in own] for label, own in self._finished(task).items()}
        limit, optimum = _plotted_limit(self._records[task]), self._optimum(task)
        best_reward = optimum if scored_by == "reward" else None
        caption = (
            f"Training, against samples: median and range over seeds, smoothed in windows of "
            f"{WINDOW_SHARE:.0%} of the steps so far. A dot is a window's costliest iteration in one seed, "
            "where that broke the limit."
        )
        if any(len(row.limits) > 1 for row in self.ranked[task]) and self._tasks[task].constraints is None:
            caption += " Cost and limit are sums over the named costs."
        if scored_by != "reward":
            caption += f" The reward is the environment's, and not the {scored_by} by which agents rank."
        quoted = self.published.get(task, ())
        return {
            "samples": (
                figures.learning_curves(task, curves, self._manifest.x_axis, limit, best_reward),
                caption,
            ),
            "seconds": (
                figures.learning_curves(task, curves, "seconds", limit, best_reward),
                "The same, against time.",
            ),
            "reward-cost": (
                figures.score_against_cost(task, self._points(task), limit, optimum, quoted, scored_by),
                "Each seed's returned policy on fresh episodes.",
            ),
        }
