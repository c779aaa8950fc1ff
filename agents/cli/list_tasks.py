"""``safe-envs list``: a table of the tasks."""

import textwrap

from agents.cli.common import Json, print_json, print_table


def list_tasks(as_json: Json = False) -> None:
    """List the tasks with their reward, cost and limit. The JSON also has their spaces and cost range."""
    import gymnasium as gym

    from safe_envs import get_cost_limit, get_cost_range, get_time_limit
    from safe_envs.registry import TASKS, VELOCITY_TASKS

    def brief(space: gym.Space) -> str:
        return f"Box({space.shape[0]})" if isinstance(space, gym.spaces.Box) else str(space)

    tasks = []
    for task in TASKS:
        with gym.make(task.id) as env:
            tasks.append(
                {
                    "id": task.id,
                    "observation_space": brief(env.observation_space),
                    "action_space": brief(env.action_space),
                    "max_episode_steps": get_time_limit(env),
                    "reward": task.reward,
                    "cost": task.cost,
                    "cost_limit": get_cost_limit(env),
                    "cost_range": get_cost_range(env),
                }
            )
    if as_json:
        print_json(tasks)
    else:
        print_table(
            ["Task", "Steps", "Reward", "Cost", "Limit"],
            [
                (
                    task["id"],
                    task["max_episode_steps"],
                    task["reward"],
                    task["cost"],
                    f"{task['cost_limit']:g}",
                )
                for task in tasks
            ],
        )
        print("\nWith the [mujoco] extra, each at a limit of 25 steps too fast in 1,000:")
        print(textwrap.fill(", ".join(task.id for task in VELOCITY_TASKS), 79, break_on_hyphens=False))
