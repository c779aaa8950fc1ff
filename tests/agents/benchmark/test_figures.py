import warnings

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from agents.base.style import styled
from agents.benchmark.figures import Optimum, SeedResult, frontier, learning_curves

RUN = {"timesteps": [10, 100], "reward": [0, 1], "cost": [1, 0]}


def legend(figure):
    return [" ".join(text.get_text().split()) for text in figure.legends[0].get_texts()]


@pytest.mark.parametrize(("longest", "scale"), [(300, "linear"), (3000, "log")])
def test_a_short_curve_stays_readable_beside_a_long_one(longest, scale):
    curves = {"short": [RUN], "long": [RUN | {"timesteps": [10, longest]}], "failed": [{}]}
    figure = learning_curves("task", curves, "timesteps", limit=0.5)
    assert [axes.get_xscale() for axes in figure.axes] == [scale, scale]


def test_a_point_without_a_value_is_left_out_and_an_approximate_optimum_says_so():
    gap = {"timesteps": [10, 50, 100], "reward": [None, 2, 4], "cost": [None, None, None]}
    figure = learning_curves("task", {"a": [gap]}, "timesteps", 1, Optimum(5, exact=False))
    assert figure.axes[0].lines[0].get_xydata().tolist() == [[50, 2], [100, 4]]
    assert legend(figure) == ["a", "limit", "approximate optimum"]


def test_a_peak_over_the_limit_is_drawn_though_its_windows_mean_is_under():
    run = RUN | {"cost": [0.1, 0.2], "peak_cost": [0.3, 1.5]}
    figure = learning_curves("task", {"a": [run]}, "timesteps", 0.5)
    assert [[100, 1.5]] in [line.get_xydata().tolist() for line in figure.axes[1].lines]
    assert "windows of 5%" in " ".join(figure.axes[1].get_xlabel().split())


@pytest.mark.slow
@pytest.mark.parametrize("width", [2.5, 5.2])
@pytest.mark.parametrize(("name", "count"), [("A label of twenty-nine letters", 3), ("W" * 90, 2), ("a", 30)])
def test_long_and_many_labels_stay_inside_the_figure_and_leave_the_plot_its_room(name, count, width):
    with styled(width=width):
        figure = learning_curves(name, {f"{name}{i}": [RUN] for i in range(count)}, "timesteps", 0.5)
        FigureCanvasAgg(figure).draw()
        box = figure.get_tightbbox()
    assert figure.get_figwidth() == width
    assert 0 <= box.x0 < box.x1 <= width
    assert 0 <= box.y0 < box.y1 <= figure.get_figheight()
    assert figure.axes[0].get_position().height * figure.get_figheight() > 0.25 * width


def test_a_letter_gets_a_font_that_has_it_or_one_warning():
    with warnings.catch_warnings(action="error"), styled(labels=["\N{SCRIPT SMALL G}"]):  # not in DejaVu Sans
        assert len(mpl.rcParams["font.family"]) == 2
    with pytest.warns(UserWarning, match="No font") as caught, styled(labels=["a\U0010fff0"]):
        FigureCanvasAgg(learning_curves("\U0010fff0", {"a": [RUN]}, "timesteps", 1)).draw()
    assert len(caught) == 1


def test_the_frontier_joins_the_middle_of_each_limits_seeds():
    def seeds(*points):
        return [SeedResult(cost, reward, True) for cost, reward in points]

    results = {
        "a": [seeds((1, 1), (1, 3)), [], seeds((0, 0), (2, 4), (4, 6), (99, 99))],
        "unrun": [[], [], []],
    }
    figure = frontier("task", results, [1, 2, 3], {"cost": [0, 3], "reward": [0, 7], "exact": True})
    np.testing.assert_allclose(figure.axes[0].lines[0].get_xydata(), [[1, 2], [3, 5]])
    assert legend(figure) == ["a", "exact frontier", "limits"]
