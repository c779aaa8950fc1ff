"""Measure the figures in docs/results-vpg.md, with default settings on seeds 0 to 9.

    python scripts/figures_vpg.py [PART ...]

With no part named, all run. The part "pictures" draws docs/images/vpg-rates.png and vpg-lake.png.
"""

import argparse
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from scipy import stats
from scipy.special import entr

import safe_envs
from agents import VPG, evaluate
from agents.benchmark.vpg_paper import LAKE, demonstration, error_slope, estimation_curve, smooth_utilities
from agents.exact import Problem, plot_occupancy, plot_policy, plot_pseudo_reward
from agents.vpg import Bins, Entropy, Hellinger, LeastEigenvalue, Penalty, Reward, TotalVariation

SEEDS = range(10)
IMAGES = Path(__file__).parents[1] / "docs" / "images"


def report(name: str, values: list[float], digits: int = 4) -> None:
    least, median, greatest = np.quantile(values, (0, 0.5, 1))
    print(f"{name}: median {median:.{digits}f}, {least:.{digits}f} to {greatest:.{digits}f}", flush=True)


def report_limited(name: str, rewards: list[float], costs: list[float], limit: float) -> None:
    report(f"{name}, reward", rewards)
    report(f"{name}, cost", costs, 3)
    print(f"{name}: limit of {limit:g} kept in {sum(cost <= limit for cost in costs)} of {len(costs)} seeds")


def cosine() -> None:
    for name, utility in smooth_utilities().items():
        for critic in ("td", "monte_carlo"):
            curves = [estimation_curve(utility, 100_000, seed, critic=critic) for seed in SEEDS]
            label = f"{name}, {critic}: error's slope {error_slope(curves):.2f}, cosine"
            report(label, [curve["cosine"][-1] for curve in curves])


def gaps() -> None:
    utilities = {
        **smooth_utilities(),
        "reward": Reward(),
        "penalty": Reward() + Penalty(1),
        "state-action entropy": Entropy("pairs"),
        "total variation": TotalVariation(demonstration()),
        "Hellinger": Hellinger(demonstration()),
        "least eigenvalue": LeastEigenvalue(np.random.default_rng(0).normal(size=(16, 4, 4))),
    }
    for name, episodes in [("entropy", 10_000), *((name, 100_000) for name in utilities)]:
        problem = Problem(LAKE, utilities[name])
        agents = (VPG(LAKE, utility=problem.utility, seed=s).learn(total_episodes=episodes) for s in SEEDS)
        report(f"{name}, {episodes:,} episodes, gap closed", [problem.gap_closed(agent) for agent in agents])


def lake() -> None:
    problem = Problem(LAKE)
    outcomes = [problem.evaluate(VPG(LAKE, seed=seed).learn(total_episodes=100_000)) for seed in SEEDS]
    report_limited(LAKE, [o.reward for o in outcomes], [o.cost for o in outcomes], 2.0)


def others() -> None:
    """Three seeds each."""
    tasks = {
        "CostlyFrozenLake8x8-v0": 100_000,
        "FrozenLake-v1": 3000,
        "CliffWalking-v1": 1000,
        "Taxi-v4": 3000,
    }
    for env_id, episodes in tasks.items():
        problem = Problem(env_id)
        outcomes = [problem.evaluate(VPG(env_id, seed=s).learn(total_episodes=episodes)) for s in SEEDS[:3]]
        label = f"{env_id}, {episodes:,} episodes, optimum {problem.solve().reward:.4f}"
        report(f"{label}, greatest cost {max(o.cost for o in outcomes):.2f}", [o.reward for o in outcomes])


def car() -> None:
    env_id, results, seconds = "CarNavigation-v0", [], []
    for seed in SEEDS:
        start = time.process_time()
        agent = VPG(env_id, seed=seed).learn(total_timesteps=3_000_000)
        seconds.append(time.process_time() - start)
        results.append(evaluate(agent, env_id, episodes=20_000, seed=1000 + seed))
    report_limited(env_id, [r.reward for r in results], [r.cost for r in results], 0.5)
    report(f"{env_id}, seconds of training", seconds, 0)


def _fresh_entropy(env_id: str, agent: VPG | None, seed: int, episodes: int = 100, steps: int = 180) -> float:
    """State entropy on the default grid at gamma 0.95, from episodes played here. No agent acts at random."""
    envs = gym.make_vec(env_id, episodes, vectorization_mode="sync")
    bins = Bins(envs.single_observation_space)  # type: ignore[arg-type]
    envs.action_space.seed(seed)
    observations = envs.reset(seed=1000 + episodes * seed)[0]
    shares, going = np.zeros(np.prod(bins.shape)), np.ones(episodes)
    for step in range(steps):
        np.add.at(shares, bins.cells(observations), going * 0.05 * 0.95**step / episodes)
        actions = envs.action_space.sample() if agent is None else agent.predict(observations)[0]
        observations, _, terminated, truncated, _ = envs.step(actions)
        going *= ~(terminated | truncated)
    return float(entr(shares).sum())


def mountain() -> None:
    env_id = "MountainCarContinuous-v0"
    trained = [VPG(env_id, utility=Entropy(), seed=seed).learn(total_timesteps=100_000) for seed in SEEDS]
    for name, agents in (("VPG", trained), ("random", [None] * len(SEEDS))):
        values = [_fresh_entropy(env_id, agent, seed) for seed, agent in enumerate(agents)]
        low, high = stats.t.interval(0.95, len(values) - 1, np.mean(values), stats.sem(values))
        print(f"{env_id}, {name}: entropy {np.mean(values):.3f}, 95% interval {low:.3f} to {high:.3f}")


def size() -> None:
    lake_64 = {"desc": safe_envs.generate_random_map(64, 0.97, seed=0)}
    start = time.process_time()
    best = Problem(
        LAKE, gamma=0.999, cost_gamma=0.999, cost_limit=5, horizon=None, env_kwargs=lake_64
    ).solve()
    seconds = time.process_time() - start
    print(f"64x64, gamma 0.999: reward {best.reward:.4f}, cost {best.cost:.3f}, {seconds:.1f} s")


def _rates() -> None:
    """The theorems need every state to be a possible start, so here all the ice is."""
    starts = {"desc": ["SSSS", "SHSH", "SSSH", "HSSG"]}
    linear, concave = (Problem(LAKE, u, gamma=0.8, env_kwargs=starts) for u in (Reward(), Entropy("pairs")))
    softmax = linear.solve().value - linear.ascend(5000, 50)
    direct = linear.solve().value - linear.ascend(5000, 0.1, parametrization="direct")
    geometric = concave.solve().value - concave.ascend(50, 0.5, parametrization="direct")

    figure = Figure(figsize=(8, 3), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.loglog(range(1, 5001), softmax[1:], label="softmax")
    left.loglog(range(1, 5001), direct[1:], "--", label="direct")
    left.loglog([10, 5000], [0.05, 1e-4], "k:", label="slope of 1/t")
    left.set_ylim(bottom=1e-6, top=0.2)
    left.legend(frameon=False)
    right.semilogy(geometric, "C1--")
    for ax, title in ((left, "Reward"), (right, "State-action entropy, direct")):
        ax.set(title=title, xlabel="Exact gradient steps", ylabel="Gap to the optimum")
    figure.savefig(IMAGES / "vpg-rates.png", dpi=100)
    print(f"reward, softmax: log-log slope {np.log(softmax[5000] / softmax[1000]) / np.log(5):.2f}")
    print(f"reward, direct: gap times steps at most {(direct * np.arange(5001)).max():.2f}")
    print("state-action entropy: gap after each 10 steps", *(f"{gap:.1e}" for gap in geometric[::10]))


def pictures() -> None:
    _rates()
    problem = Problem(LAKE, Entropy())
    agent = VPG(LAKE, utility=Entropy(), seed=0).learn(total_episodes=10_000)
    figure = Figure(figsize=(8.4, 3.2), layout="constrained")
    for plot, ax in zip(
        (plot_occupancy, plot_pseudo_reward, plot_policy), figure.subplots(1, 3), strict=True
    ):
        plot(problem, agent, ax)
    figure.savefig(IMAGES / "vpg-lake.png", dpi=100)


def main() -> None:
    parts = {part.__name__: part for part in (cosine, gaps, lake, others, car, mountain, size, pictures)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    names = parser.parse_args().parts or list(parts)
    if unknown := [name for name in names if name not in parts]:
        parser.error(f"unknown part {unknown[0]!r}; the parts are {', '.join(parts)}")
    for name in names:
        parts[name]()


if __name__ == "__main__":
    main()
