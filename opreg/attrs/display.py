"""Attrs as a table in a notebook."""

import html
from typing import TYPE_CHECKING

from opreg.attrs.fields import format_value
from opreg.base.text import printable

if TYPE_CHECKING:
    from opreg.attrs.base import Attrs


def to_html(attrs: "Attrs") -> str:
    """Return a row for each field, with the values that are not defaults in bold."""

    def cell(text: str, tag: str = "span") -> str:
        return f'<td style="text-align: left"><{tag}>{html.escape(printable(text))}</{tag}></td>'

    described = {info.name: info.description for info in attrs.list_field_info()}
    changed = attrs.non_default_values()
    rows = [
        cell(name, "code")
        + cell(format_value(value), "b" if name in changed else "span")
        + cell(described.get(name, ""))
        for name, value in attrs.field_values().items()
    ]
    caption = f"<caption>{html.escape(type(attrs).__name__)}</caption>"
    # The classes keep MathJax from reading a "$" as the start of a formula.
    return f'<table class="tex2jax_ignore mathjax_ignore">{caption}{"".join(f"<tr>{row}</tr>" for row in rows)}</table>'
