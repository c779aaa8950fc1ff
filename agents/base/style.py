"""How figures look: a matplotlib style, a width, fonts that have the labels' letters, and files for print."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import matplotlib as mpl
import matplotlib.style
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.mathtext import MathTextParser
from matplotlib.rcsetup import cycler

from agents.base import checks
from agents.base.files import PathLike, replacing

WIDTH = 5.2
# Okabe and Ito's colours, which stay apart under colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
_OURS: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
}
# Publishers refuse Type 3 fonts, and a tight box would change the width that was asked for.
_ALWAYS = {"pdf.fonttype": 42, "ps.fonttype": 42, "savefig.bbox": "standard"}
_PIXELS = 780


@contextmanager
def styled(
    style: PathLike | None = None, width: float | None = None, math: bool = False, labels: Iterable[str] = ()
) -> Iterator[None]:
    """Make and save figures in this block. The arguments are those of :func:`write_report`.

    Warns:
        UserWarning: No installed font has some letter of the ``labels``.
    """
    width = WIDTH if width is None else checks.number("width", width, at_least=2, at_most=40)
    labels = list(labels)
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcParams.update({**_OURS, "font.size": 10 if width >= 4.5 else 8})
        if style is not None:
            _use(style)
        chosen: Any = {
            **_ALWAYS,
            "figure.figsize": (width, width),
            "text.parse_math": checks.flag("math", math),
        }
        mpl.rcParams.update(chosen | {"text.usetex": math and mpl.rcParams["text.usetex"]})
        if not math:  # ticks must then do without it too
            mpl.rcParams["axes.formatter.use_mathtext"] = False
        elif not mpl.rcParams["text.usetex"]:
            _check_mathematics(labels)
        _add_fonts_for(labels)
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # said once, above
        yield


def _use(style: PathLike) -> None:
    if Path(style).is_file():
        matplotlib.style.use(Path(style).resolve())
    elif Path(style).suffix == ".mplstyle":
        raise FileNotFoundError(f"There is no style file at {style}.")
    else:
        known = ["default", *(name for name in matplotlib.style.available if not name.startswith("_"))]
        matplotlib.style.use(checks.choice("style", str(style), known))


def _check_mathematics(labels: Sequence[str]) -> None:
    for label in filter(mpl.cbook.is_math_text, labels):
        try:
            MathTextParser("path").parse(label)
        except ValueError as error:
            reason = str(error).strip().splitlines()[-1]
            raise ValueError(
                f"The label {label} is not mathematics that matplotlib can set: {reason}"
            ) from error


def _add_fonts_for(labels: Sequence[str]) -> None:
    """Put installed fonts behind the style's own, until every letter has one."""
    own = font_manager.findfont(font_manager.FontProperties())
    lacking = {ord(letter) for label in labels for letter in label if not letter.isspace()}
    lacking -= font_manager.get_font(own).get_charmap().keys()
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: font.name) if lacking else ():
        if "lastresort" in font.name.lower().replace(" ", "") or (font.style, font.weight) != ("normal", 400):
            continue
        with suppress(OSError, RuntimeError):  # matplotlib's list outlives a font that was removed
            if found := lacking & FT2Font(font.fname).get_charmap().keys():
                mpl.rcParams["font.family"] = [*mpl.rcParams["font.family"], font.name]
                lacking -= found
    if lacking:
        warnings.warn(
            f"No font that matplotlib knows has the letters {''.join(map(chr, sorted(lacking)))}, so the "
            "figures show boxes for them. Install one that does, such as Noto Sans CJK, and delete the font "
            f"list in {mpl.get_cachedir()}. The tables are right as they are.",
            stacklevel=2,
        )


def save(figure: Figure, path: Path, pixels: int = _PIXELS) -> None:
    """Write a PNG that is ``pixels`` wide, or a PDF, by the suffix."""
    with replacing(path, "wb") as file:
        figure.savefig(file, format=path.suffix[1:], dpi=pixels / figure.get_figwidth())
