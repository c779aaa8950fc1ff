import pytest

from agents.benchmark.figures import learning_curves


@pytest.mark.parametrize(("longest", "scale"), [(300, "linear"), (3000, "log")])
def test_a_short_curve_stays_readable_beside_a_long_one(longest, scale):
    curves = {
        name: [{"timesteps": [10, end], "reward": [0, 1], "cost": [1, 0]}]
        for name, end in (("short", 100), ("long", longest))
    }
    figure = learning_curves("task", curves | {"failed": [{}]}, "timesteps", limit=0.5)
    assert [axes.get_xscale() for axes in figure.axes] == [scale, scale]
