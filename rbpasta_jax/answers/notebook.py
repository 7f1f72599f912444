"""How a notebook shows a prediction: its drawing above a table of its answers."""

from __future__ import annotations

import base64
import html
import io
from typing import TYPE_CHECKING

from tfds_hicodet.errors import InputError

if TYPE_CHECKING:  # whose `_repr_html_` calls this module
    from rbpasta_jax.answers.interactions import Prediction

_ROWS = 20


def as_html(prediction: Prediction) -> str:
    try:
        prediction.draw().save(picture := io.BytesIO(), "JPEG", quality=85)
        address = f"data:image/jpeg;base64,{base64.b64encode(picture.getvalue()).decode()}"
        top = f'<img src="{address}" alt="The photograph with its answers" style="max-width:100%">'
    except InputError as error:  # the answers outlast the photograph's file
        top = f"<p>{html.escape(str(error))}</p>"
    rows = [
        f"<tr><td>{found.person}</td><td>{html.escape(found.phrase)}</td>"
        f"<td>{found.score:.2f}</td></tr>"
        for found in prediction.interactions[:_ROWS]
    ]
    if (more := len(prediction.interactions) - _ROWS) > 0:
        rows.append(f'<tr><td colspan="3">and {more:,} more</td></tr>')
    head = "<tr><th>person</th><th>phrase</th><th>score</th></tr>"
    table = f"<table>{head}{''.join(rows)}</table>" if rows else ""
    # The classes keep MathJax from reading a phrase with dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{top}{table}</div>'
