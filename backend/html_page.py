"""The frame of our two plain HTML pages. Every text is escaped here."""

from collections.abc import Iterable, Sequence
from html import escape

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 70rem; margin: 2rem auto; padding: 0 1rem; color: #1c1f24 }
h2 { font-size: 1.1rem; margin: 1.8rem 0 .4rem }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: .3rem .9rem .3rem 0; border-bottom: 1px solid #dde1e6 }
td:last-child { overflow-wrap: anywhere }
th, .none, figcaption { color: #626a75; font-weight: 500 }
figure { display: inline-block; vertical-align: top; margin: 0 1rem 1rem 0; max-width: 33rem }
img { max-width: 100% }
"""


def page(title: str, parts: Iterable[str], refresh_s: int | None = None) -> str:
    """`parts` are HTML from the functions here."""
    refresh = f'<meta http-equiv="refresh" content="{refresh_s}">' if refresh_s else ""
    head = (
        '<meta charset="utf-8"><meta name="viewport" '
        f'content="width=device-width">{refresh}<title>{escape(title)}</title>'
    )
    return (
        f'<!doctype html><html lang="en">{head}<style>{_STYLE}</style><h1>{escape(title)}</h1>{"".join(parts)}</html>'
    )


def heading(text: str) -> str:
    return f"<h2>{escape(text)}</h2>"


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def table(title: str, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = f"<table>{row('th', columns)}{''.join(row('td', cells) for cells in rows)}</table>"
    return heading(title) + (body if rows else '<p class="none">None.</p>')


def figure(content_html: str, caption: str) -> str:
    return f"<figure>{content_html}<figcaption>{escape(caption)}</figcaption></figure>"
