"""Reproduce the figures and rates of Zhang, Koppel, Bedi, Szepesvari and Wang (2020).

Figures 1 to 4 use the 4x4 lake with gamma 0.95. Gradients and policies are judged exactly, where the paper
uses further samples. The paper steps after every episode; here a step averages a batch, and the step size
is the paper's times the batch. Every claim about the paper's method is judged with Q from Monte Carlo returns
and no baseline. VPG's default, which counts transitions and plugs in the gradient, is shown beside it.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from agents.base import checks
from agents.base.files import replacing, writable_folder, write_csv, write_json
from agents.base.progress import show_progress_bar
from agents.exact import Problem, plot_map, plot_occupancy, plot_pseudo_reward
from agents.vpg import KL, VPG, Entropy, LogBarrier, Occupancy, Reward, Utility, gradient_estimates

LAKE, GAMMA = "CostlyFrozenLake-v0", 0.95
BUDGET = 40.0
"""The barrier's C, which the paper does not give. At 40 the four betas have four different optima."""
BETAS = (0, 1, 2, 4)
ALGORITHM_1: dict[str, Any] = {"estimator": "saddle_point", "critic": "monte_carlo", "baseline": False}
EVERY_START = ["SSSS", "SHSH", "SSSH", "HSSG"]
"""The lake for the convergence rates. The theorems need every state in which one acts to be a start."""
RATES_GAMMA = 0.8
"""The time limit then changes nothing, and a few thousand steps show the rates."""

_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7")
_DASHES = ("-", "--", "-.", (0, (4, 1, 1, 1, 1, 1)))
_CURVE_POINTS = 40

Curve = dict[str, np.ndarray]


def demonstration() -> np.ndarray:
    """Return the shares of time of the best policy under a discounted limit, with 10% random actions."""
    problem = Problem(LAKE, gamma=GAMMA, cost_gamma=GAMMA)
    return problem.occupancy(0.9 * problem.solve().policy + 0.1 / 4).states


def smooth_utilities() -> dict[str, Utility]:
    """Return the paper's three examples."""
    return {"entropy": Entropy(), "KL": KL(demonstration()), "barrier": Reward() + LogBarrier(2, beta=0.05)}


def estimation_curve(utility: Utility, episodes: int, seed: int, **options: Any) -> Curve:
    """Compare the estimate of the gradient at the uniform policy with the exact one, batch by batch."""
    exact = Problem(LAKE, utility).gradient().ravel()
    batch = int(np.clip(episodes // 100, 10, 200))
    running = gradient_estimates(
        LAKE, None, utility, episodes=episodes, batch_episodes=batch, seed=seed, **options
    )
    counts, estimates = zip(*running, strict=True)
    x = np.reshape(estimates, (len(counts), -1))
    size = np.linalg.norm(exact)
    return {
        "episodes": np.array(counts),
        "cosine": x @ exact / (size * np.maximum(np.linalg.norm(x, axis=1), 1e-300)),
        "squared_error": np.square(x - exact).sum(axis=1) / size**2,
        "change": np.linalg.norm(np.diff(x, axis=0, prepend=0), axis=1) / size,
    }


def error_slope(curves: Sequence[Curve]) -> float:
    """Return the slope of log mean squared error against log episodes, over the last two decades."""
    counts = curves[0]["episodes"]
    points = np.unique(np.searchsorted(counts, np.geomspace(counts[-1] / 100, counts[-1] - 0.5, 20)))
    errors = np.mean([curve["squared_error"] for curve in curves], axis=0)
    return float(np.polyfit(np.log(counts[points]), np.log(errors[points]), 1)[0])


def _learning_curve(problem: Problem, episodes: int, seed: int, **settings: Any) -> Curve:
    agent = VPG(LAKE, utility=problem.utility, seed=seed, **settings)
    tables = {0: agent.action_probabilities(np.arange(16))}

    def note(agent: VPG, row: object) -> None:
        if agent.num_episodes >= len(tables) * episodes / _CURVE_POINTS:
            tables[agent.num_episodes] = agent.action_probabilities(np.arange(16))

    agent.learn(total_episodes=episodes, callback=note)
    tables[agent.num_episodes] = agent.action_probabilities(np.arange(16))
    outcomes = [problem.evaluate(table) for table in tables.values()]
    figures = {name: np.array([getattr(o, name) for o in outcomes]) for name in ("value", "reward", "cost")}
    return {"episodes": np.array(list(tables)), **figures, "policy": outcomes[-1].policy}


def _last(curves: Sequence[Curve], name: str) -> float:
    return float(np.median([curve[name][-1] for curve in curves]))


def _typical_policy(curves: Sequence[Curve]) -> np.ndarray:
    return sorted(curves, key=lambda curve: curve["value"][-1])[len(curves) // 2]["policy"]


def _draw(ax: Axes, groups: dict[str, list[Curve]], name: str, label: str) -> None:
    """Draw each group's median over seeds, in a band from the least to the greatest."""
    for (group, curves), colour, dashes in zip(groups.items(), _COLOURS, _DASHES, strict=False):
        x = curves[0]["episodes"]
        values = np.array([curve[name] for curve in curves])
        ax.plot(x, np.median(values, axis=0), color=colour, linestyle=dashes, label=group)
        ax.fill_between(x, values.min(axis=0), values.max(axis=0), color=colour, alpha=0.15, linewidth=0)
    ax.set(xlabel="Episodes", ylabel=label)
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)


class _Study:
    """Collects the figures, the numbers behind them and the claims."""

    def __init__(self, out: Path, scale: float) -> None:
        self.out = out
        self.scale = scale
        self.seeds = range(int(np.clip(round(5 * scale), 1, 5)))
        self.figures: list[dict[str, str]] = []
        self.claims: list[dict[str, Any]] = []

    def episodes(self, full: int) -> int:
        return max(round(full * self.scale), 200)

    def repeat(
        self, curve: Callable[..., Curve], goal: Utility | Problem, episodes: int, **options: Any
    ) -> list[Curve]:
        return [curve(goal, episodes, seed, **options) for seed in self.seeds]

    def claim(self, claim: str, held: bool | np.bool_, evidence: str) -> None:
        self.claims.append({"claim": claim, "held": bool(held), "evidence": evidence})

    def save(self, stem: str, figure: Figure, caption: str, rows: list[dict[str, Any]]) -> None:
        with replacing(self.out / f"{stem}.png", "wb") as file:
            figure.savefig(file, format="png", dpi=110)
        write_csv(self.out / f"{stem}.csv", rows)
        self.figures.append({"file": f"{stem}.png", "caption": caption})

    def rows(self, groups: dict[str, list[Curve]]) -> list[dict[str, Any]]:
        return [
            {"series": group, "seed": seed, **{name: curve[name][i] for name in curve if name != "policy"}}
            for group, curves in groups.items()
            for seed, curve in zip(self.seeds, curves, strict=True)
            for i in range(len(curve["episodes"]))
        ]


def _gradient_figure(study: _Study) -> None:
    episodes = study.episodes(100_000)
    ours = {
        name: study.repeat(estimation_curve, utility, episodes, **ALGORITHM_1)
        for name, utility in smooth_utilities().items()
    }
    reinforce = study.repeat(estimation_curve, Reward(), episodes, **ALGORITHM_1)
    groups = {**ours, "reward (REINFORCE)": reinforce}

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    _draw(left, groups, "cosine", "Cosine to the exact gradient")
    _draw(right, groups, "squared_error", "Relative squared error")
    counts = reinforce[0]["episodes"]
    right.plot(counts, 3 / counts, color="black", linestyle=":", label="slope of 1/n")
    left.set(xscale="log", ylim=(0, 1.02))
    right.set(xscale="log", yscale="log")
    figure.legend(*right.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    caption = "Figure 1. Algorithm 1, with Q from Monte Carlo returns, and REINFORCE, at the uniform policy."
    study.save("figure-1-gradient", figure, caption, study.rows(groups))

    cosines = {name: _last(curves, "cosine") for name, curves in groups.items()}
    study.claim(
        "Algorithm 1's Monte Carlo estimate comes to a cosine near 1 (0.99) for entropy, KL and the barrier.",
        min(cosines[name] for name in ours) >= 0.99,
        f"After {episodes:,} episodes: " + ", ".join(f"{name} {x:.4f}" for name, x in cosines.items()) + ".",
    )
    slopes = {name: error_slope(curves) for name, curves in ours.items()}
    study.claim(
        "Its squared error falls as 1/n (Theorem 3.2; a log-log slope of -0.8 or steeper).",
        max(slopes.values()) <= -0.8,
        "Slopes: " + ", ".join(f"{name} {slope:.2f}" for name, slope in slopes.items()) + ".",
    )


def _entropy_figure(study: _Study) -> None:
    problem = Problem(LAKE, Entropy())
    episodes = study.episodes(100_000)
    paper: dict[str, Any] = {"preset": "paper", "batch_episodes": 100, "step_size": 100 * 0.001}
    groups = {
        "paper's ascent": study.repeat(_learning_curve, problem, episodes, **paper),
        "model-based default": study.repeat(_learning_curve, problem, episodes),
    }
    uniform, best = problem.evaluate(), problem.solve()
    ascended, default = (_typical_policy(curves) for curves in groups.values())

    figure = Figure(figsize=(9.5, 5.6), layout="constrained")
    axes = figure.subplot_mosaic([["curve", "curve", "map", "z"], ["uniform", "paper", "default", "best"]])
    _draw(axes["curve"], groups, "value", "State entropy")
    axes["curve"].axhline(best.value, color="black", linestyle=":", label="optimum")
    axes["curve"].axhline(uniform.value, color="grey", linestyle=":", label="uniform policy")
    axes["curve"].legend(frameon=False, loc="center right", bbox_to_anchor=(1, 0.7), ncols=2, fontsize=9)
    plot_map(problem, axes["map"])
    plot_pseudo_reward(problem, ascended, axes["z"]).set_title("Pseudo-reward (paper's)")
    for name, title, policy in (
        ("uniform", "Uniform policy", None),
        ("paper", "Paper's ascent", ascended),
        ("default", "Model-based default", default),
        ("best", "Optimum", best.policy),
    ):
        plot_occupancy(problem, policy, axes[name], top=0.3).set_title(title)
    caption = (
        "Figure 2. Entropy in training, the pseudo-reward, and each policy's share of time in each cell."
    )
    study.save("figure-2-entropy", figure, caption, study.rows(groups))

    least = min(curve["value"][-1] for curve in groups["paper's ascent"])
    study.claim(
        "Ascent on entropy covers the lake better than the uniform policy.",
        least > uniform.value,
        f"Entropy {least:.3f} in the worst seed of the paper's ascent, against {uniform.value:.3f}.",
    )
    z = problem.pseudo_reward(ascended)[~problem.model.terminal]
    study.claim(
        "The entropy's pseudo-reward is positive wherever the agent acts.",
        z.min() > 0,
        f"From {z.min():.3f} to {z.max():.3f}. It is negative in a cell with a share of time above 1/e.",
    )
    for name, curves in groups.items():
        share = (_last(curves, "value") - uniform.value) / (best.value - uniform.value)
        study.claim(
            f"The {name} reaches the greatest entropy (99% of the gap from the uniform policy).",
            share >= 0.99,
            f"{share:.1%} of the gap after {episodes:,} episodes.",
        )


def _barrier_figure(study: _Study) -> None:
    episodes = study.episodes(10_000)
    problems = {
        f"beta = {beta}": Problem(
            LAKE, Reward() + LogBarrier(BUDGET, beta) if beta else Reward(), cost_gamma=GAMMA
        )
        for beta in BETAS
    }
    optima = [problem.solve() for problem in problems.values()]
    variants: dict[str, dict[str, Any]] = {
        "paper's ascent": {"preset": "paper", "batch_episodes": 10, "step_size": 10 * 0.1},
        "model-based default": {},
    }
    figure = Figure(figsize=(12, 5.8), layout="constrained")
    everything: dict[str, list[Curve]] = {}
    for (variant, settings), axes in zip(
        variants.items(), figure.subplots(2, 4, width_ratios=(4, 4, 3, 3)), strict=True
    ):
        groups = {
            name: study.repeat(_learning_curve, p, episodes, **settings) for name, p in problems.items()
        }
        everything |= {f"{variant}, {name}": curves for name, curves in groups.items()}
        for ax, name in zip(axes, ("reward", "cost"), strict=False):
            _draw(ax, groups, name, f"Discounted {name}")
            ax.set_title(variant.capitalize())
            for optimum, colour in zip(optima, _COLOURS, strict=True):
                ax.axhline(getattr(optimum, name), color=colour, linestyle=":", linewidth=1)
        for ax, name in zip(axes[2:], ("beta = 0", "beta = 2"), strict=True):
            plot_occupancy(problems[name], _typical_policy(groups[name]), ax, top=0.3).set_title(
                f"Occupancy, {name}"
            )
        _barrier_claims(study, variant, groups, problems)
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    caption = (
        f"Figure 3. Reward + beta * log({BUDGET:g} - cost). The paper's ascent with beta = 0 is REINFORCE. "
        "Dotted lines are the exact optima."
    )
    study.save("figure-3-barrier", figure, caption, study.rows(everything))


def _barrier_claims(
    study: _Study, variant: str, groups: dict[str, list[Curve]], problems: dict[str, Problem]
) -> None:
    rewards, costs = ([_last(curves, name) for curves in groups.values()] for name in ("reward", "cost"))
    shares = [problems[name].gap_closed(_typical_policy(curves)) for name, curves in groups.items()]

    def listed(values: list[float], form: str) -> str:
        return f"{', '.join(format(value, form) for value in values)} at beta = {', '.join(map(str, BETAS))}."

    for claim, held, evidence in (
        ("a larger beta pays less cost", all(a > b for a, b in pairwise(costs)), listed(costs, ".2f")),
        ("a larger beta earns less reward", all(a > b for a, b in pairwise(rewards)), listed(rewards, ".3f")),
        ("the policies are optimal (99% of the gap)", min(shares) >= 0.99, listed(shares, ".1%")),
    ):
        study.claim(f"With the {variant}, {claim}.", held, evidence)


def _monte_carlo_figure(study: _Study) -> None:
    episodes = study.episodes(100_000)
    brute = ALGORITHM_1 | {"estimator": "plug_in"}
    groups = {"entropy": study.repeat(estimation_curve, Entropy(), episodes, **brute)}

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    labels = {"change": "Relative change in one batch", "squared_error": "Relative squared error"}
    for ax, (name, label) in zip(figure.subplots(1, 2), labels.items(), strict=True):
        _draw(ax, groups, name, label)
        ax.set(xscale="log", yscale="log")
    caption = (
        "Figure 4. The chain-rule Monte Carlo estimate of the entropy's gradient, the paper's ground truth."
    )
    study.save("figure-4-monte-carlo", figure, caption, study.rows(groups))

    change, cosine = (_last(groups["entropy"], name) for name in ("change", "cosine"))
    study.claim(
        "The Monte Carlo estimate settles (a last change under 1%) and can serve as the truth (cosine 0.99).",
        change < 0.01 and cosine >= 0.99,
        f"After {episodes:,} episodes: a last change of {change:.2%}, and a cosine of {cosine:.4f}.",
    )


class _SquaredDistance(Utility):
    """Smooth and strongly concave in the occupancy measure. Its optimum is 0 if a policy has the target."""

    def __init__(self, target: np.ndarray) -> None:
        self._target = target

    def value(self, occupancy: Occupancy) -> float:
        return -np.square(occupancy.measure - self._target).sum() / 2

    def gradient(self, occupancy: Occupancy) -> np.ndarray:
        return self._target - occupancy.measure


def _smoothness(problem: Problem, rng: np.random.Generator) -> float:
    """Estimate Assumption 4.3's L: the Hessian's greatest norm at a few policies, by power iteration."""
    norms = []
    for _ in range(6):
        policy = 0.9 * np.eye(4)[rng.integers(4, size=16)] + 0.1 / 4
        gradient = problem.gradient(policy, "direct")
        vector = rng.normal(size=policy.shape)
        vector -= vector.mean(axis=1, keepdims=True)
        for _ in range(8):
            nearby = policy + 1e-6 * vector / np.linalg.norm(vector)
            vector = (problem.gradient(nearby, "direct") - gradient) / 1e-6
        norms.append(float(np.linalg.norm(vector)))
    return max(norms)


def falls_as_one_over_k(gaps: np.ndarray) -> bool:
    """Return whether ``(k + 1) * gap`` stays, in the second half of a run, under its peak in the first."""
    first, second = np.array_split(gaps * np.arange(1, len(gaps) + 1), 2)
    return bool(second.max() <= first.max())


def falls_geometrically(gaps: np.ndarray) -> bool:
    """Return whether a run's last quarter gains over half the decades of its second. No power of k does."""
    logs = np.log(gaps[np.linspace(0, len(gaps) - 1, 5).astype(int)])
    _, second, _, last = -np.diff(logs)
    return bool(last > second / 2 > 0)


def _rates_figure(study: _Study) -> None:
    """Run update 4.1 on the probabilities, with exact gradients and the theorems' step size of 1 / L."""
    rng = np.random.default_rng(0)
    steps = max(round(3000 * study.scale), 100)
    terms: dict[str, Any] = {"gamma": RATES_GAMMA, "env_kwargs": {"desc": EVERY_START}}
    reward, entropy = Problem(LAKE, Reward(), **terms), Problem(LAKE, Entropy(), **terms)
    target = reward.occupancy(rng.dirichlet(np.full(4, 2), 16)).measure
    runs = {
        "reward": (reward, reward.solve().value),
        "state entropy": (entropy, entropy.solve().value),
        "squared distance": (Problem(LAKE, _SquaredDistance(target), **terms), 0.0),
    }
    smoothness, gaps = {}, {}
    for name, (problem, optimum) in runs.items():
        smoothness[name] = _smoothness(problem, rng)
        gaps[name] = optimum - problem.ascend(steps, 1 / smoothness[name], parametrization="direct")
    geometric = gaps["squared distance"][gaps["squared distance"] > 1e-24]  # rounding ends it soon after

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    k = np.arange(1, steps + 2)
    for name, colour, dashes in zip(("reward", "state entropy"), _COLOURS, _DASHES, strict=False):
        left.loglog(k, gaps[name], color=colour, linestyle=dashes, label=name)
    left.loglog(k, 1 / k, color="black", linestyle=":", label="1 / (k + 1)")
    left.set(title="Concave", xlabel="Exact gradient steps, k + 1", ylim=(1e-7, 9))  # the solver's precision
    right.semilogy(geometric, color=_COLOURS[2], label="squared distance")
    right.set(title="Strongly concave", xlabel="Exact gradient steps, k")
    for ax in (left, right):
        ax.set_ylabel("Gap to the optimum")
        ax.legend(frameon=False, loc="upper right")
        ax.spines[["top", "right"]].set_visible(False)
    rows = [{"series": name, "step": i, "gap": gap} for name in gaps for i, gap in enumerate(gaps[name])]
    study.save("figure-5-rates", figure, "Figure 5. Convergence of exact projected gradient ascent.", rows)

    starts = reward.model.start > 0
    mismatch = (reward.solve().occupancy.states[starts] / reward.model.start[starts]).max()
    bound = 20 * smoothness["reward"] * starts.sum() * mismatch**2 / (1 - RATES_GAMMA) ** 2
    peaks = {name: (k * gaps[name]).max() for name in gaps}
    study.claim(
        "For a concave utility the gap falls at least as 1/k (Theorem 4.4).",
        falls_as_one_over_k(gaps["state entropy"]),
        f"For state entropy, (k + 1) * gap is at most {peaks['state entropy']:.2f} over {steps:,} steps.",
    )
    study.claim(
        "For a strongly concave utility it falls geometrically (Theorem 4.4).",
        falls_geometrically(geometric),
        f"Squared distance: from {geometric[0]:.0e} to {geometric[-1]:.0e} in {len(geometric) - 1} steps.",
    )
    study.claim(
        "For the reward it falls at least as 1/k, within the bound of Theorem 4.5.",
        falls_as_one_over_k(gaps["reward"]) and peaks["reward"] <= bound,
        f"(k + 1) * gap is at most {peaks['reward']:.2f} over {steps:,} steps; the bound is {bound:,.0f}.",
    )


def run(out: Path, *, scale: float = 1.0, progress: bool = False) -> dict[str, Any]:
    """Write each figure as PNG with its numbers as CSV, and the summary as ``claims.json``.

    ``scale`` multiplies every count of episodes and steps, and below 1 also the five seeds.
    """
    scale = checks.number("scale", scale, above=0)
    checks.require("cvxpy", "convex", "The vpg-paper suite")
    folder = writable_folder(out)
    study = _Study(folder, scale)
    parts = (_gradient_figure, _entropy_figure, _barrier_figure, _monte_carlo_figure, _rates_figure)
    with show_progress_bar("vpg-paper", len(parts), progress) as show:
        for done, part in enumerate(parts):
            show(done, f"Figure {done + 1}")
            part(study)
        show(len(parts))
    summary = {"scale": scale, "seeds": list(study.seeds), "figures": study.figures, "claims": study.claims}
    write_json(folder / "claims.json", summary)
    return summary
