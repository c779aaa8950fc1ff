"""The pieces of an HTML page. Every text passes through ``escape``; every image is embedded."""

import base64
from collections.abc import Sequence
from html import escape
from pathlib import Path

import numpy as np

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; margin: 0 auto;
       max-width: 78rem; padding: 1rem 1.25rem 3rem; overflow-wrap: anywhere }
h1 { margin-bottom: .25rem } h2 { margin-top: 2.5rem; border-bottom: 1px solid #d5dae1 }
p { max-width: 52rem; color: #445062 } a { color: #0061a0 }
nav a { margin-right: 1rem; display: inline-block }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: .35rem .7rem; text-align: left; vertical-align: top; border-bottom: 1px solid #e6e9ee }
.numbers { width: 100%; white-space: nowrap }
.numbers :is(th, td) + :is(th, td) { text-align: right }
.numbers td:first-child { font-weight: 600; white-space: normal; min-width: 11rem }
tr.flagged { background: #fff4e5 }
.plots, .films { display: grid; gap: 1rem; margin-top: 1.25rem }
.plots { grid-template-columns: repeat(auto-fit, minmax(min(20rem, 100%), 1fr)) }
.films { grid-template-columns: repeat(auto-fill, minmax(min(14rem, 100%), 1fr)) }
.plots figure { max-width: 46rem } .wide { max-width: 58rem } .wide, .full { margin-top: 1.25rem }
figure { margin: 0 } img { max-width: 100% } figcaption { color: #445062; font-size: .9rem }
pre { background: #f4f6f8; padding: .75rem; overflow-x: auto; font-size: .85rem }
.banner { border-left: .5rem solid #8a6d00; background: #fff8e1; padding: .75rem 1rem; margin: 1rem 0 }
.banner strong { font-size: 1.25rem } .banner p { margin: .25rem 0 0; color: inherit }
.certified { border-color: #00795a; background: #e8f6f0 }
.violated { border-color: #b34700; background: #fdece1 }
"""


def element(tag: str, text: str) -> str:
    return f"<{tag}>{escape(text)}</{tag}>"


def percent(share: float) -> str:
    """Return a share with three significant digits, so that a rare event never reads as 0."""
    return f"{np.format_float_positional(100 * share, precision=3, fractional=False, trim='-')}%"


def banner(kind: str, headline: str, text: str) -> str:
    return f'<div class="banner {escape(kind)}">{element("strong", headline)}{element("p", text)}</div>'


def bullets(items: Sequence[str]) -> str:
    return f"<ul>{''.join(element('li', item) for item in items)}</ul>"


def heading(text: str, index: int) -> str:
    return f'<h2 id="part-{index}">{escape(text)}</h2>'


def contents(headings: Sequence[str]) -> str:
    return f"<nav>{''.join(f'<a href=#part-{i}>{escape(text)}</a>' for i, text in enumerate(headings))}</nav>"


def _row(tag: str, texts: Sequence[str], flagged: bool = False) -> str:
    opening = "<tr class=flagged>" if flagged else "<tr>"
    return f"{opening}{''.join(element(tag, text) for text in texts)}</tr>"


def table(columns: Sequence[str], rows: Sequence[Sequence[str]], flagged: Sequence[bool] = ()) -> str:
    """Return a table. With ``flagged`` it is one of numbers, in which those rows are tinted."""
    body = "".join(_row("td", row, bool(flagged) and flagged[i]) for i, row in enumerate(rows))
    content = f"<thead>{_row('th', columns) if columns else ''}</thead><tbody>{body}</tbody>"
    opening = "<table class=numbers>" if flagged else "<table>"
    return f"<div class=scroll>{opening}{content}</table></div>"


def _picture(image: Path | bytes, caption: str) -> str:
    content = image.read_bytes() if isinstance(image, Path) else image
    kind = "gif" if content.startswith(b"GIF") else "png"
    source = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    return f'<figure><img alt="{escape(caption)}" src="{source}">{element("figcaption", caption)}</figure>'


def gallery(kind: str, pictures: Sequence[tuple[Path | bytes, str]]) -> str:
    return f"<div class={kind}>{''.join(_picture(*picture) for picture in pictures)}</div>"


def folded(summary: str, text: str) -> str:
    return f"<details>{element('summary', summary)}{element('pre', text)}</details>"


def document(title: str, parts: Sequence[str]) -> str:
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    body = "\n".join([element("h1", title), *parts])
    return (
        f'<!doctype html>\n<!-- safe-envs -->\n<html lang="en"><head>{head}{element("title", title)}'
        f"<style>{_STYLE}</style></head>\n<body>\n{body}\n</body></html>\n"
    )
