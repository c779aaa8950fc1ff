import re
import shlex
from pathlib import Path

import gymnasium as gym
import pytest
import typer

from agents.cli import app

ROOT = Path(__file__).parents[1]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)


@pytest.mark.slow
# Short examples choose on a dozen episodes, which may not tell that a policy is inside its limit.
@pytest.mark.filterwarnings("error::agents.InfeasibleWarning", "ignore:.*so near its limit")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    registered = set(gym.registry)
    namespace = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(compile(block, page, "exec"), namespace)
    for added in set(gym.registry) - registered:
        del gym.registry[added]


@pytest.mark.parametrize("page", PAGES)
def test_links_and_commands_exist(page):
    links = [
        link.partition("#")[0] for link in re.findall(r"\]\(([^)]+)\)", PAGES[page]) if "://" not in link
    ]
    assert [link for link in links if not ((ROOT / page).parent / link).exists()] == []

    commands = typer.main.get_command(app).commands
    for line in "\n".join(blocks(page, "(?:sh|bash|console)")).splitlines():
        words = shlex.split(line.removeprefix("$ ").removesuffix("\\"), comments=True)
        if words and words[0] in ("safe-envs", "scripts/run"):
            known = {
                name
                for option in commands[words[1]].params
                for name in [*option.opts, *option.secondary_opts]
            }
            assert {word for word in words if word.startswith("--")} <= known | {"--help"}, line
