import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.quiver import Quiver

import safe_envs
from agents.exact import Problem, plot_map, plot_occupancy, plot_policy, plot_pseudo_reward
from agents.vpg import Entropy

LAKE = "CostlyFrozenLake-v0"
WIDE = {"desc": ["SCF", "HFG"], "is_slippery": False}


def test_heat_maps_put_each_state_in_its_cell_and_leave_out_the_ends():
    problem = Problem(LAKE, Entropy(), env_kwargs=WIDE)
    shares = problem.occupancy().states.reshape(2, 3)
    occupancy = plot_occupancy(problem, None, Figure().subplots()).images[-1].get_array()
    assert occupancy.mask.tolist() == [[False, False, False], [True, False, True]]
    np.testing.assert_allclose(occupancy.filled(0), shares)
    z = plot_pseudo_reward(problem, None, Figure().subplots()).images[-1].get_array()
    np.testing.assert_allclose(z[0], 0.05 * (-np.log(shares[0]) - 1))


def test_arrows_point_where_the_actions_go():
    policy = np.eye(4)[[2, 1, 0, 0, 3, 0]]
    ax = plot_policy(Problem(LAKE, env_kwargs=WIDE), policy, Figure().subplots())
    (arrows,) = (collection for collection in ax.collections if isinstance(collection, Quiver))
    drawn = np.column_stack([arrows.X, arrows.Y, np.sign(arrows.U), np.sign(arrows.V)]).tolist()
    assert drawn == [[0, 0, 1, 0], [1, 0, 0, 1], [2, 0, -1, 0], [1, 1, 0, -1]]
    assert ax.yaxis_inverted()


@pytest.mark.slow
@pytest.mark.parametrize("plot", [plot_occupancy, plot_pseudo_reward, plot_policy])
def test_a_large_lake_and_a_timed_policy_are_drawn(plot, tmp_path):
    problem = Problem(LAKE, cost_limit=None, env_kwargs={"desc": safe_envs.generate_random_map(25, seed=0)})
    plot(problem, problem.solve().policy, Figure().subplots()).figure.savefig(tmp_path / "lake.png")
    assert (tmp_path / "lake.png").stat().st_size > 2000


def test_only_a_lake_has_a_map():
    assert len(plot_map(Problem("FrozenLake-v1"), Figure().subplots()).texts) == 6
    with pytest.raises(ValueError, match="Only a lake"):
        plot_map(Problem("Taxi-v4"))
