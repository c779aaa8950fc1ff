from itertools import repeat

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from safe_envs import generate_random_map, read_map
from safe_envs.lake import parse_map
from tests.safe_envs.helpers import LAKE

CLEAN = ["SFC", "HFG"]
TYPED = [
    "SFC\nHFG",
    "sfc\nhfg\n",
    "S F C\nH F G",
    "S, F, C,\nH, F, G,\n,,,\n",
    "S;F;C\nH;F;G",
    ",S,F,C,,\n,H,F,G,,",
    "S\tF\tC\nH\tF\tG",
    '"S","F","C"\n"H","F","G"',
    "\n\n  SFC  \n\n  HFG\n \n",
    "\ufeffSFC\r\nHFG\r\n",
    "SFC\rHFG",
    "S\xa0F\xa0C\nH\xa0F\xa0G",
    "# My lake\nSFC  # the top row\nHFG",
    "[\n  'SFC',\n  'HFG',\n]",
    '["SFC", "HFG"]',
]


@pytest.mark.parametrize("text", TYPED)
def test_a_map_reads_the_same_however_it_was_typed(text, tmp_path):
    path = tmp_path / "lake.txt"
    path.write_bytes(text.encode())
    assert parse_map(text) == read_map(str(path)) == CLEAN
    for desc in (path, str(path)):
        assert gym.make(LAKE, desc=desc).unwrapped.desc.tobytes() == b"SFCHFG"


@pytest.mark.parametrize(
    "desc", [tuple(CLEAN), ["s f c", "", "h f g"], [list(row) for row in CLEAN], np.array(CLEAN, dtype="c")]
)
def test_rows_come_in_any_container(desc):
    assert parse_map(desc) == CLEAN


@pytest.mark.parametrize(
    ("desc", "message"),
    [
        ("SFF\nFF\nFFG", "ragged at row 2, column 3"),
        ("SF\n\nFFG", r"ragged at row 2 \(line 3\), column 3"),
        ("S F F\nF X G", "'X' in row 2, column 2"),
        ("S\u017fG", "row 1, column 2"),  # a long s, whose capital is S
        ("My lake\nSG", "Start a title with #"),
        ("FF\nFG", "no start"),
        (" \n", "empty"),
        ("lake.txt", "no map file at .*lake.txt"),
        ("S..G", "'.' in row 1, column 2"),
        ("S,,C,F\nF,,F,G", "empty cell in line 1"),
        ("S;F;C\nF; ;F;G", "empty cell in line 2"),
        ('"S","","C"\n"F","","G"', "empty cell in line 1"),
        ("S\t\tC\nF\t\tG", "empty cell in line 1"),
        ("S,F,\n,F,G", "empty cell in line 2"),
        ([["S", "", "C"], ["F", "", "G"]], "empty cell in line 1"),
        ("SFC HFG", "Put each row on its own line"),
        ("SFC,HFG", "Put each row on its own line"),
    ],
)
def test_a_mistake_is_placed_and_named(desc, message):
    with pytest.raises(ValueError, match=message):
        gym.make(LAKE, desc=desc)


def test_a_files_error_names_the_file(tmp_path):
    path = tmp_path / "lake.txt"
    for content, message in [(b"SF\nF?", "lake.txt: Unknown letter"), ("SG".encode("utf-16"), "as UTF-8")]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            read_map(path)


def test_a_map_past_the_size_limit_is_refused():
    assert len(parse_map(["S" * 512] * 512)) == 512
    for desc in (["S" * 512] * 513, "S" * 10**7, repeat("S" * 100)):
        with pytest.raises(ValueError, match="at most 262,144 cells"):
            parse_map(desc)
    with pytest.raises(ValueError, match="at most 262,144 cells"):
        generate_random_map(10**6)


@pytest.mark.slow
@settings(max_examples=300)
@given(st.text("SFCHGsg ,\"'[]#\n\r\t\ufeffX\0", max_size=14) | st.text(max_size=8) | st.binary(max_size=8))
def test_any_text_is_a_lake_that_steps_or_a_value_error(text):
    try:
        rows = parse_map(text)
    except ValueError:
        return
    assert len(set(map(len, rows))) == 1
    assert {"S"} <= set("".join(rows)) <= set("SFCHG")
    assert parse_map(rows) == rows
    env = gym.make(LAKE, desc=text).unwrapped
    env.reset(seed=0)
    assert env.step(1)[0] in env.observation_space


@given(st.integers(1, 12), st.integers(2, 12), st.sampled_from([0, 0.3, 0.8, 1]), st.integers(0, 2**32))
def test_a_random_map_is_repeatable_and_its_goal_reachable(nrow, ncol, p, seed):
    rows = generate_random_map((nrow, ncol), p, seed)
    assert rows == generate_random_map([nrow, ncol], p, seed) == parse_map(rows)
    cells = np.array([list(row) for row in rows])
    assert (cells.shape, cells[0, 0], cells[-1, -1]) == ((nrow, ncol), "S", "G")
    regions, _ = ndimage.label(cells != "H")
    assert regions[0, 0] == regions[-1, -1]


def test_a_random_map_has_the_asked_shares_of_ice_and_cost():
    letters = "".join(generate_random_map(200, p=0.7, seed=0, costly=0.5))
    assert [letters.count(letter) / len(letters) for letter in "HC"] == pytest.approx([0.3, 0.35], abs=0.015)


@pytest.mark.parametrize("kwargs", [{"size": 1}, {"size": 2.5}, {"p": 1.5}, {"costly": -1}, {"seed": -1}])
def test_a_bad_argument_of_the_generator_is_named(kwargs):
    with pytest.raises((TypeError, ValueError), match=f"^{next(iter(kwargs))} must"):
        generate_random_map(**kwargs)
