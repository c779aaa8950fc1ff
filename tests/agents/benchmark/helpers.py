import json
from html.parser import HTMLParser
from pathlib import Path

from agents.benchmark import read_suite

LAKE = "CostlyFrozenLake-v0"


def suite(*agents, **changes):
    return read_suite(
        None,
        **{
            "agents": list(agents),
            "tasks": [LAKE],
            "seeds": 2,
            "timesteps": 8000,
            "episodes": 300,
            "gifs": False,
        }
        | changes,
    )


def idle(name, **settings):
    return {"agent": "own_agents:Idle", "name": name, "settings": settings}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.sources = set(), [], []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data)


def records(folder):
    return [json.loads(file.read_text()) for file in sorted(Path(folder).glob("jobs/*.json"))]
