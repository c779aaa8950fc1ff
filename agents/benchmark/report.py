"""From a run folder to one HTML page, its figures as files, and its table as Markdown and LaTeX."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from agents.benchmark import figures, page, tables
from agents.benchmark.folder import RunFolder
from agents.benchmark.jobs import slug
from agents.benchmark.statistics import Standing, standings
from agents.core.io.files import PathLike, replacing, writable_folder


def write_report(run: PathLike, out: PathLike | None = None) -> dict[str, Any]:
    """Write ``report.html``, ``figures/``, ``table.md`` and ``table.tex``, by default into the run folder.

    An unfinished run is reported as far as it got. Returns the page's path, and the table's ``columns``
    and ``rows`` as text; for a comparison of agents also its ``standings`` as numbers.
    """
    folder = RunFolder(run)
    manifest = folder.manifest()
    target = writable_folder(folder.path if out is None else out)
    if "experiment" in manifest:
        parts, summary = _experiment(folder, manifest["experiment"])
    else:
        parts, summary = _comparison(folder, manifest, writable_folder(target / "figures"))
    recorded = json.dumps({key: manifest[key] for key in ("suite", "versions")}, indent=2)
    parts += [page.element("h2", "Record"), page.folded("Settings, seeds and package versions", recorded)]
    for name, text in (
        ("report.html", page.document(manifest["suite"]["name"], parts)),
        ("table.md", tables.markdown(summary["columns"], summary["rows"])),
        ("table.tex", tables.latex(summary["columns"], summary["rows"])),
    ):
        with replacing(target / name) as file:
            file.write(text)
    return {"page": str(target / "report.html"), **summary}


def _experiment(folder: RunFolder, experiment: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
    columns = ("Claim", "Held", "Evidence")
    rows = [[c["claim"], "yes" if c["held"] else "no", c["evidence"]] for c in experiment["claims"]]
    pictures = [(folder.path / Path(item["file"]).name, item["caption"]) for item in experiment["figures"]]
    parts = [page.table(columns, rows), *(page.gallery("plots", [picture]) for picture in pictures)]
    return parts, {"columns": columns, "rows": rows}


def _method(suite: dict[str, Any]) -> str:
    rules = suite["rules"]
    budget = f"{rules['timesteps']:,} steps" if rules["timesteps"] else f"{rules['seconds']:g} seconds"
    seeds = "1 seed" if len(suite["seeds"]) == 1 else f"{len(suite['seeds'])} seeds"
    return (
        f"Each agent trained with {seeds} for at most {budget}, and was judged on "
        f"the same {rules['episodes']:,} fresh episodes, a random policy sampling its actions. Figures are "
        f"interquartile means over seeds; the interval is a {rules['confidence']:.0%} bootstrap. A seed "
        "kept the limit if its mean cost was within it, and is certified if the upper confidence bound was "
        "too. Agents rank by the seeds that kept the limit, then by reward. In a tinted row some did not."
    )


def _comparison(folder: RunFolder, manifest: dict[str, Any], out: Path) -> tuple[list[str], dict[str, Any]]:
    suite, records = manifest["suite"], folder.records()
    ranked = standings(suite, records)
    parts = [page.element("p", _method(suite)), page.contents(list(ranked))]
    for index, (task, rows) in enumerate(ranked.items()):
        own = [record for record in records if record["task"] == task]
        optimum = manifest["optima"].get(task)
        flagged = [row.kept < row.seeds for row in rows]
        parts += [
            page.heading(task, index),
            page.table(tables.COLUMNS[1:], [tables.cells(r)[1:] for r in rows], flagged),
        ]
        if optimum is not None:
            parts.append(
                page.element("p", f"The exact optimum under the limit is a reward of {optimum:.4g}.")
            )
        parts += [
            page.folded(
                f"Failed: {record['agent']}, seed {record['seed']}: {record['error']}", record["traceback"]
            )
            for record in own
            if record["status"] == "failed"
        ]
        done = [record for record in own if record["status"] == "done"]
        if done:
            parts.append(
                page.gallery("plots", _plots(suite, rows, done, optimum, out / f"{index + 1}-{slug(task)}"))
            )
        films = [(folder.job_file(record["key"], ".gif"), record["agent"]) for record in done]
        parts.append(page.gallery("films", [film for film in films if film[0].is_file()]))
    everyone = [row for rows in ranked.values() for row in rows]
    rows_as_text = [tables.cells(row) for row in everyone]
    return parts, {
        "columns": tables.COLUMNS,
        "rows": rows_as_text,
        "standings": [asdict(row) for row in everyone],
    }


def _plots(
    suite: dict[str, Any],
    rows: Sequence[Standing],
    done: list[dict[str, Any]],
    optimum: float | None,
    stem: Path,
) -> list[tuple[Path, str]]:
    task, limits = rows[0].task, next(row.limits for row in rows if row.reward is not None)
    limit = sum(limits.values()) if limits else None
    note = " Cost and limit are sums over the named costs." * (len(limits) > 1)

    def by_agent(part: str) -> dict[str, list[Any]]:
        return {a["name"]: [r[part] for r in done if r["agent"] == a["name"]] for a in suite["agents"]}

    drawn = {
        "samples": (
            figures.learning_curves(task, by_agent("curve"), suite["x_axis"], limit, optimum),
            f"Training, against samples: median and range over seeds.{note}",
        ),
        "seconds": (
            figures.learning_curves(task, by_agent("curve"), "seconds", limit, optimum),
            "The same, against time.",
        ),
        "reward-cost": (
            figures.reward_against_cost(task, by_agent("evaluation"), limit, optimum),
            "Each seed's returned policy on fresh episodes.",
        ),
    }
    pictures = []
    for name, (figure, caption) in drawn.items():
        for suffix in ("pdf", "png"):
            figures.save(figure, Path(f"{stem}-{name}.{suffix}"))
        pictures.append((Path(f"{stem}-{name}.png"), caption))
    return pictures
