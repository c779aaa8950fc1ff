"""Write a result as one self-contained HTML page, for a reader who never ran the code."""

import io
import os
import warnings
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import Space

from agents.base import page, spaces
from agents.base.files import PAGE, PathLike, check_replaceable, replacing
from agents.base.page import percent
from agents.base.style import styled
from agents.evaluation import report_plots
from agents.evaluation.playback import (
    JudgedEpisode,
    Playback,
    ReplayDiffersWarning,
    episode_bar,
    episode_of,
    ranking,
)
from agents.rollouts.episodes import Trajectory
from agents.simulators.env_spec import describe

_WORST = 3
_MOST_SIGNALS = {"observation": 8, "action": 4}
_MEANINGS = {
    "certified": "The policy keeps every limit below in this simulator. A policy that breaks one would pass "
    "this test with a probability of at most {risk}.",
    "violated": "The policy breaks a limit in this simulator. A policy that keeps them all would get this "
    "verdict with a probability of at most {risk}.",
    "undecided": "This test does not show that the policy keeps its limits, nor that it breaks one. "
    "It is no certificate.",
}
_METHODS = {
    "binomial": "the exact binomial bound, for a number of episodes that was fixed beforehand",
    "betting": "a betting bound, for a number of episodes that was fixed beforehand",
    "confidence sequence": "a confidence sequence, which holds whenever the test is stopped",
    "constant": "its declared range, which is a single value",
    "approximate": "a normal approximation, which can miss a rare, large cost and never certifies",
}


def _name_of(thing: object) -> str:
    if isinstance(thing, partial):
        return _name_of(thing.func)
    if isinstance(thing, str | os.PathLike):
        return os.path.basename(thing)  # noqa: PTH119
    name = getattr(thing, "__name__", type(getattr(thing, "unwrapped", thing)).__name__)
    return "a function" if name == "<lambda>" else name


def _figure(value: float, kind: str = "") -> str:
    if np.isnan(value):
        return "unknown"
    return percent(value) if kind == "chance" else f"{value:.4g}"


def _quantity(limit: Mapping[str, Any]) -> str:
    """Return what an encoded limit is on."""
    return "value" if limit["of"] is None else f"total {limit['of']}"


def _rule(name: str, limit: Mapping[str, Any]) -> str:
    """Return an encoded limit in words."""
    what, most = _quantity(limit), limit["limit"]
    if limit["kind"] == "chance":
        return f"{name}: at most {percent(most)} of episodes have a {what} above {limit['threshold']:g}"
    among = f"the worst {percent(limit['tail'])} of episodes" if limit["kind"] == "cvar" else "episodes"
    return f"{name}: on average, {among} have a {what} of at most {most:g}"


def _limit_cells(found: Any) -> list[str]:
    """Return a ``ConstraintResult``'s estimate, its bound and its outcome."""
    bound = f"at most {_figure(found.upper_bound, found.kind)}"
    if found.violated:
        bound = f"more than {_figure(found.lower_bound, found.kind)}"
    elif found.withheld or found.approximate:
        bound = "void" if found.withheld else f"about {bound}"
    outcome = "certified" if found.certified else "violated" if found.violated else "undecided"
    return [_figure(found.estimate, found.kind), bound, outcome]


def _verdict(result: Any) -> list[str]:
    outcome = result.outcome
    meaning = _MEANINGS[outcome].format(risk=percent(1 - result.confidence))
    if not result.constraints:
        meaning = "No limit was stated, so this is only a measurement."
    headline = result.verdict.removesuffix("".join(f"; {caveat}" for caveat in result.caveats))
    parts = [page.banner(outcome, headline[0].upper() + headline[1:], meaning)]
    if result.caveats:
        parts += [page.element("p", "The verdict comes with these conditions:"), page.bullets(result.caveats)]
    return parts


def _limits(result: Any) -> list[str]:
    limits, found = result.provenance["limits"], result.constraints
    rows = [[_rule(name, limits[name]), *_limit_cells(each)] for name, each in found.items()]
    columns = [
        "Limit",
        "In the worst scenario" if result.scenarios else "In this sample",
        "The true figure is",
        "Outcome",
    ]
    parts = [page.table(columns, rows, [not each.certified for each in found.values()])] if rows else []
    low, high = result.reward_interval
    parts.append(
        page.element(
            "p", f"The mean reward of an episode is {result.reward:.4g}, likely {low:.4g} to {high:.4g}."
        )
    )
    pictures = []
    for name, values in result.episode_values.items():
        what = _quantity(limits[name])
        if values.min() == values.max():
            parts.append(page.element("p", f"{name}: every episode had a {what} of {values[0]:.4g}."))
        else:
            picture = report_plots.histogram(f"{what} of an episode", values, limits[name])
            caption = (
                f"{name}: all {result.episodes:,} episodes{', of all scenarios' * bool(result.scenarios)}."
            )
            if limits[name]["kind"] != "chance":
                caption += " A limit on an average allows single episodes above it."
            pictures.append((picture, caption))
    return [*parts, page.gallery("plots", pictures)]


def _scenarios(result: Any) -> list[str]:
    scenarios = result.scenarios
    if not (scenarios and result.constraints):
        return []
    text = "Every limit must hold in each scenario."
    if result.outcome == "violated" and result.provenance["sequential"]:
        text += " The test stopped at the first violation, so others may have too few episodes to be decided."
    parts = [page.element("p", text)]
    for name, limit in result.provenance["limits"].items():
        found = {scenario: each.constraints[name] for scenario, each in scenarios.items()}
        order = sorted(found, key=lambda scenario: -found[scenario].estimate)
        rows = [
            [
                each,
                f"{scenarios[each].episodes:,}",
                _figure(scenarios[each].reward),
                *_limit_cells(found[each]),
            ]
            for each in order
        ]
        columns = ["Scenario", "Episodes", "Reward", "In this sample", "The true figure is", "Outcome"]
        parts += [
            page.element("h3", _rule(name, limit)),
            page.gallery(
                "wide", [(report_plots.scenario_chart(name, found), "The worst scenario is at the top.")]
            ),
            page.table(columns, rows, [found[each].estimate > found[each].limit for each in order]),
        ]
    return parts


def _series(kind: str, space: Space, stacked: Any) -> dict[str, np.ndarray]:
    """Return each number in a sequence of observations or actions, under a label such as ``action[0]``."""
    found = {}
    for path, leaf in spaces.leaves(space):
        if isinstance(leaf, spaces.ARRAY_SPACES):
            array = np.asarray(reduce(getitem, path, stacked), dtype=float)
            label = kind + "".join(f"[{key!r}]" for key in path)
            for place, column in enumerate(array.reshape(len(array), -1).T):
                found[label if array[0].size == 1 else f"{label}[{place}]"] = column
    return found


def _most_telling(episodes: Sequence[Mapping[str, np.ndarray]], most: int) -> list[str]:
    """Return, in their order, the signals in which the other episodes differ most from the first."""
    usual, *others = episodes

    def contrast(label: str) -> float:
        spread = np.concatenate([each[label] for each in episodes]).std()
        shifts = [
            abs(summary(each[label]) - summary(usual[label]))
            for each in others
            for summary in (np.min, np.max)
        ]
        return float(np.sum(shifts) / spread) if spread else -1.0

    chosen = set(sorted(usual, key=contrast, reverse=True)[:most])
    return [label for label in usual if label in chosen]


def _signals(
    player: Playback, trajectories: Sequence[Trajectory], labels: Mapping[str, str]
) -> tuple[list[dict[str, np.ndarray]], list[np.ndarray], list[str]]:
    """Return each episode's series, its steps that paid a cost, and a note on any that are left out."""
    factory, problem = player.sampler.factory, player.sampler.problem
    signals: list[dict[str, np.ndarray]] = [{} for _ in trajectories]
    keys = [each.cost_key for each in problem.constraints.values()] or problem.cost_keys
    paid = [np.zeros(len(each.rewards), dtype=bool) for each in trajectories]
    for key in dict.fromkeys(map(str, keys)):
        for found, costly, each in zip(signals, paid, trajectories, strict=True):
            costs = np.array([np.sum(info[key]) for info in each.infos], dtype=float)
            found[f"{key}\nso far"] = np.cumsum([0, *costs])
            costly |= costs > 0
    notes, unknown = [], set(labels)
    for kind, space in (("observation", factory.observation_space), ("action", factory.action_space)):
        series = [_series(kind, space, getattr(each, f"{kind}s")) for each in trajectories]
        unknown -= series[0].keys()
        named = [label for label in series[0] if label in labels]
        shown = named or _most_telling(series, _MOST_SIGNALS[kind])
        if len(shown) < len(series[0]):
            which = "" if named else ": those that differ most from the usual episode"
            notes.append(f"Of the {len(series[0]):,} numbers in the {kind}, {len(shown)} are shown{which}.")
        for found, own in zip(signals, series, strict=True):
            found |= {f"{labels[key]}\n{key}" if key in labels else key: own[key] for key in shown}
    if unknown:
        raise ValueError(f"No signal is called {min(unknown)!r}. They have names such as {shown[0]!r}.")
    return signals, paid, notes


def _title(label: str, episode: JudgedEpisode) -> str:
    where = [report_plots.short(episode.scenario)] if episode.scenario is not None else []
    where += [f"record {episode.record}"] if episode.record is not None else []
    return "\n".join([label, *where])


def _episodes(result: Any, player: Playback, labels: Mapping[str, str]) -> list[str]:
    order = ranking(result).tolist()
    worst = order[: min(_WORST, len(order) - 1)]
    episodes = [episode_of(result, number) for number in [order[max(len(order) // 2, len(worst))], *worst]]
    titles = ["A usual episode", "The worst", "Second worst", "Third worst"][: len(episodes)]
    trajectories, differences = zip(*map(player.play, episodes), strict=True)
    limits = result.provenance["limits"]
    over = [any(each.values[name] > episode_bar(limits[name]) for name in limits) for each in episodes]

    extras = [name for name in ("scenario", "record") if getattr(episodes[0], name) is not None]
    rows = [
        [
            title,
            *(str(getattr(each, name)) for name in extras),
            *map(_figure, [*each.values.values(), each.reward]),
            str(each.seed),
        ]
        for title, each in zip(titles, episodes, strict=True)
    ]
    parts = [page.table(["Episode", *map(str.capitalize, extras), *limits, "Reward", "Seed"], rows, over)]
    if limits and not any(over):
        parts.append(
            page.element("p", "No episode was over a limit, so these came nearest, or earned least.")
        )
    if difference := next(filter(None, differences), None):
        warning = (
            f"Played again for this page, {difference}. The policy or the simulator is not the one judged."
        )
        warnings.warn(warning, ReplayDiffersWarning, stacklevel=4)
        parts.append(
            page.banner("undecided", "These plots are not of the episodes that were judged", warning)
        )
    signals, paid, notes = _signals(player, trajectories, labels)
    picture = report_plots.episode_grid(list(map(_title, titles, episodes)), signals, paid)
    caption = "What the policy saw and did, step by step. Each row has one scale. Shaded steps had a cost."
    return [*parts, page.gallery("full", [(picture, " ".join([caption, *notes]))])]


def _training(agent: Any) -> list[str]:
    parts = []
    if (gain := getattr(agent, "improvement", None)) is not None:
        parts.append(page.element("p", f"The gain in reward: {gain}."))
    if parameters := getattr(agent, "parameters", None):
        before = agent.controller.defaults()
        rows = [
            [name, *(str(np.asarray(x).tolist()) for x in (before.get(name), after))]
            for name, after in parameters.items()
        ]
        parts.append(page.table(["Parameter", "Before", "After tuning"], rows))
    if frontier := getattr(agent, "frontier", None):
        frontier.plot(file := io.BytesIO())
        caption = "What each candidate earned, and its risk. These are estimates, not certificates."
        parts.append(page.gallery("wide", [(file.getvalue(), caption)]))
    if tried := getattr(agent, "tried", None):
        parts += [page.element("p", "Also tried:"), page.bullets(tried)]
    return parts


def _basis(result: Any, policy_name: str, env_name: str) -> list[str]:
    provenance, distinct = result.provenance, result.distinct_episodes
    sample = f"{result.episodes:,} fresh episodes of {result.mean_length:.4g} steps on average"
    checked = "Some episodes were played again from their seeds, and went the same way."
    if result.doubts:
        checked = "; ".join(result.doubts)
    elif provenance["independent"] or not result.constraints:
        checked = "None. That the episodes are independent is the user's word."
    elif distinct is None:
        checked = "Each episode is decided by a seed of its own."
    rows = [
        ["Sample", sample + ("" if distinct is None else f", of which {distinct:,} were distinct")],
        ["Check", checked],
        *(
            [["Records", f"{result.records:,} logged cases, none twice in one scenario"]]
            if result.records
            else []
        ),
        [
            "Actions",
            "The most likely ones, with no noise" if result.deterministic else "As the policy gives them",
        ],
    ]
    for name, found in result.constraints.items():
        assumed = provenance["limits"][name]["range"] if found.kind != "chance" else None
        span = f". It assumes that no episode is outside {assumed[0]:g} to {assumed[1]:g}" if assumed else ""
        rows.append([f"Bound on {name}", f"By {_METHODS[found.method]}{span}"])
    versions = ", ".join(f"{name} {version}" for name, version in provenance["versions"].items())
    rows += [
        ["Policy", f"{policy_name}, with the hash {provenance['policy']['sha256'][:16]}"],
        ["Simulator", env_name],
        ["Test", f"Seed {result.seed}, on {provenance['date'][:10]}, with {versions}"],
    ]
    scope = (
        "The verdict is about the simulator. It holds for the real plant only as far as the simulator and "
        "its cost are true to it, and only for this policy, unchanged."
    )
    return [page.element("p", scope), page.table([], rows)]


def write_report(
    result: Any, path: PathLike, player: Playback, policy: object, labels: Mapping[str, str]
) -> None:
    """Write the page of an ``Evaluation``; see its method ``report``."""
    check_replaceable(path, PAGE)
    factory, policy_name = player.sampler.factory, _name_of(policy)
    env_name = factory.id or _name_of(factory.given[0])
    if (controller := getattr(policy, "controller", None)) is not None and hasattr(controller, "source"):
        policy_name = f"{_name_of(controller.source)} after {policy_name}"
    with styled(labels=[*result.constraints, *result.scenarios, *labels.values()]):
        sections = {
            "The limits": _limits(result),
            "Each scenario": _scenarios(result),
            "The worst episodes": _episodes(result, player, labels),
        }
    sections["What training found"] = _training(policy)
    sections["What the verdict rests on"] = _basis(result, policy_name, describe(env_name, factory.kwargs))
    sections = {title: parts for title, parts in sections.items() if parts}
    parts = [*_verdict(result), page.contents(list(sections))]
    for index, (title, content) in enumerate(sections.items()):
        parts += [page.heading(title, index), *content]
    with replacing(path, "wb", PAGE) as file:
        file.write(page.document(f"{policy_name} on {env_name}", parts).encode())
