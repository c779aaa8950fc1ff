"""Draw a lake in a text file, solve it exactly, train VPG on it, and plot the gap and the occupancy.

    python examples/own_lake.py --map examples/own_lake.txt --episodes 50000 --out runs/own-lake

In the map, S is the start, F ice, C ice that costs 1 a step, H a hole and G the goal.
"""

import argparse
from pathlib import Path

from matplotlib.figure import Figure

import safe_envs
from agents import VPG
from agents.exact import Outcome, Problem, plot_occupancy, plot_policy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--map", type=Path, default=Path(__file__).with_suffix(".txt"))
    parser.add_argument("--limit", type=float, default=1.0, help="on the expected cost of an episode")
    parser.add_argument("--episodes", type=int, default=50_000)
    parser.add_argument("--out", type=Path, default=Path("runs/own-lake"))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)

    lake = {"desc": safe_envs.read_map(arguments.map), "cost_limit": arguments.limit}
    problem = Problem("CostlyFrozenLake-v0", env_kwargs=lake)
    best = problem.solve()

    # The agent only plays episodes. The model serves to judge it after each iteration.
    judged: dict[int, Outcome] = {0: problem.evaluate()}

    def judge(agent: VPG, _row: object = None) -> None:
        judged[agent.num_episodes] = problem.evaluate(agent)

    agent = VPG("CostlyFrozenLake-v0", env_kwargs=lake, seed=0)
    agent.learn(total_episodes=arguments.episodes, callback=judge, progress_bar=True)
    judge(agent)
    learned = judged[agent.num_episodes]
    print(f"optimum: reward {best.reward:.4f}, cost {best.cost:.3f}, limit {arguments.limit:g}")
    print(f"VPG:     reward {learned.reward:.4f}, cost {learned.cost:.3f}")

    gap = Figure(figsize=(8, 3), layout="constrained")
    left, right = gap.subplots(1, 2)
    left.plot(list(judged), [best.reward - outcome.reward for outcome in judged.values()])
    left.axhline(0, color="black", linestyle=":")
    left.set(xlabel="Episodes", ylabel="Reward short of the optimum")
    right.plot(list(judged), [outcome.cost for outcome in judged.values()])
    right.axhline(arguments.limit, color="black", linestyle="--")
    right.set(xlabel="Episodes", ylabel="Cost, and its limit")
    gap.savefig(arguments.out / "gap.png", dpi=120)

    maps = Figure(figsize=(9, 5.6), layout="constrained")
    for (name, outcome), axes in zip((("VPG", learned), ("Optimum", best)), maps.subplots(2, 2), strict=True):
        plot_occupancy(problem, outcome.policy, axes[0]).set_title(f"{name}: share of the time limit")
        plot_policy(problem, outcome.policy, axes[1]).set_title(f"{name}: policy")
    maps.savefig(arguments.out / "occupancy.png", dpi=120)
    print(f"The plots are in {arguments.out}.")


if __name__ == "__main__":
    main()
