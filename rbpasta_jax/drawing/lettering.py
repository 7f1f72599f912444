"""Writes names of any script on a drawing, with whichever installed fonts have their letters."""

import functools
import importlib.util
import itertools
import logging
import pathlib
import unicodedata

from PIL import ImageDraw, ImageFont, features

# Pillow's own font lacks accented letters. Importing Matplotlib takes as long as fifty drawings.
_MATPLOTLIB = pathlib.Path(getattr(importlib.util.find_spec("matplotlib"), "origin", "")).parent
_USUAL = str(_MATPLOTLIB / "mpl-data/fonts/ttf/DejaVuSans.ttf")

log = logging.getLogger(__name__)


def write(
    pen: ImageDraw.ImageDraw, text: str, x: float, y: float, *, size: int, colour: str, room: float
) -> None:
    """Writes one line below (x, y), cut short to fit `room`."""
    text = unicodedata.normalize("NFC", text)
    while len(text) > 1 and (length := width(text, size)) > room:
        text = text[: min(int(len(text) * room / length), len(text) - 2)] + "…"
    baseline = y + font(size).getmetrics()[0]
    for path, run in _runs(text):
        pen.text((x, baseline), run, colour, font(size, path), anchor="ls")
        x += width(run, size)


@functools.lru_cache(1024)
def width(text: str, size: int) -> float:
    return sum(font(size, path).getlength(run) for path, run in _runs(text))


def one_line(text: str) -> str:
    return " ".join(text.replace("_", " ").split())[:200]


@functools.cache
def font(size: int, path: str = _USUAL) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size)


def _runs(text: str) -> list[tuple[str, str]]:
    return [(path, "".join(run)) for path, run in itertools.groupby(text, _font_with)]


@functools.cache
def _font_with(letter: str) -> str:
    if letter.isascii():
        return _USUAL
    script = unicodedata.name(letter, "unnamed").split()[0]
    joins = unicodedata.bidirectional(letter) in ("R", "AL") or unicodedata.category(letter) == "Mc"
    if joins and not features.check("raqm"):
        _warn(f"The drawings cannot lay out {script} letters. Install FriBiDi (libfribidi0).")
    if ord(letter) in _letters(_USUAL):
        return _USUAL
    from matplotlib import font_manager  # slow the first time

    for path in sorted(font_manager.findSystemFonts(), key=lambda path: (len(path), path)):
        if ord(letter) in _letters(path):
            return path
    _warn(
        f"The drawings show {script} letters as boxes, since a font for them is missing. "
        "Install one, such as Noto's (fonts-noto, fonts-noto-cjk)."
    )
    return _USUAL


@functools.cache
def _letters(path: str) -> frozenset[int]:
    from matplotlib import ft2font

    try:
        face = ft2font.FT2Font(path)
    except (OSError, RuntimeError):  # a system has fonts that FreeType cannot open
        return frozenset()
    # A last-resort font has a placeholder for every letter.
    usable = face.scalable and "lastresort" not in face.family_name.lower().replace(" ", "")
    return frozenset(face.get_charmap() if usable else ())


@functools.cache
def _warn(message: str) -> None:
    log.warning(message)
