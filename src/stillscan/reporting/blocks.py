"""The parts of a report. Each function escapes the text that it is given and embeds its pictures."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from markupsafe import Markup
from PIL import Image

_LONGEST_SIDE = 1200


def _join(parts: Iterable[Any]) -> Markup:
    return Markup("").join(parts)


def _cell(value: Any) -> Markup:
    if value is None:
        return Markup("<td>–</td>")
    if isinstance(value, bool | np.bool_):
        return Markup("<td>{}</td>").format("yes" if value else "no")
    if isinstance(value, Real):
        large = isinstance(value, Integral) or abs(float(value)) >= 1000
        return Markup('<td class="number">{}</td>').format(format(float(value), ".0f" if large else ".4g"))
    return Markup("<td>{}</td>").format(value)


def paragraph(text: str) -> Markup:
    return Markup("<p>{}</p>").format(text)


def notice(text: str, *, warning: bool = False) -> Markup:
    """A verdict that stands out."""
    return Markup('<p class="notice{}">{}</p>').format(" warning" if warning else "", text)


def link(text: str, relative_path: str) -> Markup:
    """A link to a file beside the page."""
    from urllib.parse import quote

    return Markup('<a href="{}">{}</a>').format(quote(relative_path, errors="surrogateescape"), text)


def facts(values: Mapping[str, Any]) -> Markup:
    """A table of labels and values."""
    rows = (Markup("<tr><th>{}</th>{}</tr>").format(label, _cell(value)) for label, value in values.items())
    return Markup('<table class="facts">{}</table>').format(_join(rows))


def table(rows: Sequence[Mapping[str, Any]]) -> Markup:
    """A table whose columns are the rows' keys."""
    columns = list(dict.fromkeys(column for entry in rows for column in entry))
    head = _join(Markup("<th>{}</th>").format(column) for column in columns)
    body = _join(Markup("<tr>{}</tr>").format(_join(_cell(entry.get(c)) for c in columns)) for entry in rows)
    return Markup('<div class="wide"><table><tr>{}</tr>{}</table></div>').format(head, body)


def row(*blocks: Markup) -> Markup:
    """Pictures side by side."""
    return Markup('<div class="row">{}</div>').format(_join(blocks))


def _embed(data: io.BytesIO, kind: str, caption: str) -> Markup:
    return Markup(
        '<figure><img alt="{0}" src="data:image/{1};base64,{2}"><figcaption>{0}</figcaption></figure>'
    ).format(caption, kind, base64.b64encode(data.getvalue()).decode())


def picture(array: Any, window: tuple[float, float] | None = None, aspect: float = 1.0) -> Image.Image:
    """A (y, x) array in grey between the ends of ``window``, or a (y, x, 3) uint8 array in colour.

    ``aspect`` is a pixel's height over its width.
    """
    values = np.asarray(array)
    if values.ndim == 2:
        low, high = window or (float(np.nanmin(values)), float(np.nanmax(values)))
        scaled = np.nan_to_num((values.astype(np.float32) - low) / ((high - low) or 1.0))
        values = np.rint(255 * scaled.clip(0, 1)).astype(np.uint8)
    drawn = Image.fromarray(values)
    drawn = drawn.resize((drawn.width, max(1, round(drawn.height * aspect))), Image.Resampling.BILINEAR)
    drawn.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return drawn


def image(array: Any, caption: str, *, window: tuple[float, float] | None = None, aspect: float = 1.0) -> Markup:
    """An array as a lossless picture. The arguments are those of ``picture``."""
    data = io.BytesIO()
    picture(array, window, aspect).save(data, "PNG", compress_level=1)
    return _embed(data, "png", caption)


def cine(
    frames: Iterable[Any], caption: str, *, window: tuple[float, float], aspect: float = 1.0, frame_ms: int = 150
) -> Markup:
    """Arrays as a looping film."""
    first, *rest = (picture(frame, window, aspect) for frame in frames)
    data = io.BytesIO()
    first.save(data, "GIF", save_all=True, append_images=rest, duration=frame_ms, loop=0, optimize=False)
    return _embed(data, "gif", caption)


def figure(plot: Any, caption: str) -> Markup:
    """A ``matplotlib.figure.Figure``. Make it without pyplot, which is slow to load and keeps figures alive."""
    from matplotlib import rc_context

    data = io.BytesIO()
    with rc_context({"svg.hashsalt": "stillscan"}):  # else each run gives the same picture in other bytes
        plot.savefig(data, format="svg", metadata={"Date": None})
    return _embed(data, "svg+xml", caption)
