"""Fixed experiments: reproductions of a paper's figures and claims, which are no grid of agents and tasks."""

import json
import pkgutil
from pathlib import Path

from agents.base.files import PathLike, locked_folder
from agents.benchmark.folder import BenchmarkFolder, Manifest

EXPERIMENTS = {"vpg-paper": "agents.benchmark.vpg_paper:run"}
"""Each is a function ``run(out, progress=)``. It writes ``figure-*`` files, and last ``claims.json``."""
COLUMNS = ("Claim", "Held", "Evidence")
_CLAIMS = "claims.json"


def run_experiment(name: str, out: PathLike, *, progress_bar: bool = False) -> None:
    """Run one of :data:`EXPERIMENTS` into a folder, unless that holds its results already."""
    folder = BenchmarkFolder(out)
    folder.check_usable(
        [path.name for pattern in ("figure-*", _CLAIMS) for path in folder.path.glob(pattern)]
    )
    with locked_folder(folder.path):
        earlier = folder.manifest()
        if folder.records() or (earlier is not None and (earlier.name, earlier.experiment) != (name, True)):
            raise FileExistsError(f"{out} holds the results of another suite. Choose another folder.")
        if earlier is None or not (folder.path / _CLAIMS).exists():
            folder.write_manifest(Manifest(name, experiment=True))
            pkgutil.resolve_name(EXPERIMENTS[name])(folder.path, progress=progress_bar)


def read_findings(folder: BenchmarkFolder) -> tuple[list[list[str]], list[tuple[Path, str]]]:
    """Return a row under :data:`COLUMNS` for each claim, and each figure's file and caption."""
    if not (folder.path / _CLAIMS).exists():
        return [], []
    found = json.loads((folder.path / _CLAIMS).read_text(encoding="utf-8-sig"))
    rows = [
        [claim["claim"], "yes" if claim["held"] else "no", claim["evidence"]] for claim in found["claims"]
    ]
    return rows, [(folder.path / Path(item["file"]).name, item["caption"]) for item in found["figures"]]
