import csv
import json

import numpy as np
import pytest

from agents.benchmark import vpg_paper
from agents.exact import Problem
from agents.vpg import LogBarrier, Reward


@pytest.mark.slow
def test_a_small_run_writes_its_figures_and_judges_claims_by_its_own_numbers(tmp_path):
    summary = vpg_paper.run(tmp_path, scale=0.003)
    assert json.loads((tmp_path / "claims.json").read_text()) == summary
    assert len(summary["figures"]) == 5
    for figure in summary["figures"]:
        assert (tmp_path / figure["file"]).read_bytes().startswith(b"\x89PNG")

    with (tmp_path / "figure-1-gradient.csv").open(newline="") as file:
        cosine = [float(row["cosine"]) for row in csv.DictReader(file) if row["series"] == "barrier"][-1]
    first, *others = summary["claims"]
    assert not first["held"]  # 300 episodes are too few
    assert f"barrier {cosine:.4f}" in first["evidence"]
    rates = [claim for claim in others if "Theorem 4." in claim["claim"]]
    assert [claim["held"] for claim in rates] == [True] * 3  # exact gradients need no episodes


@pytest.mark.slow
def test_the_budget_tells_the_betas_apart():
    utilities = [
        Reward() + LogBarrier(vpg_paper.BUDGET, beta) if beta else Reward() for beta in vpg_paper.BETAS
    ]
    costs = [Problem(vpg_paper.LAKE, utility).solve().occupancy.cost() for utility in utilities]
    assert (np.diff(costs) < -0.1).all()


def test_the_slope_of_a_known_curve():
    episodes = np.arange(100, 100_001, 100)
    assert vpg_paper.error_slope([{"episodes": episodes, "squared_error": 7 / episodes}]) == pytest.approx(-1)


def test_the_checks_of_a_rate_tell_rates_apart():
    k = np.arange(1, 401.0)
    assert vpg_paper.falls_as_one_over_k(5 / k**1.01)
    assert not vpg_paper.falls_as_one_over_k(0.001 / k**0.9)
    assert vpg_paper.falls_geometrically(0.99**k)
    assert not vpg_paper.falls_geometrically(1 / k**8)
    assert not vpg_paper.falls_geometrically(np.ones(400))


@pytest.mark.parametrize("scale", [0, -1, float("nan")])
def test_a_bad_scale_is_refused(scale, tmp_path):
    with pytest.raises(ValueError, match="scale must be"):
        vpg_paper.run(tmp_path, scale=scale)
