"""Writes names of any script on a drawing, with whichever installed fonts have their letters."""

import functools
import itertools
import logging
import pathlib
import unicodedata

import matplotlib
from matplotlib import ft2font
from PIL import ImageDraw, ImageFont, features

# Pillow's own font lacks accented letters.
_USUAL = str(pathlib.Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"))

log = logging.getLogger(__name__)


def write(
    pen: ImageDraw.ImageDraw, text: str, x: float, y: float, *, size: int, colour: str, room: float
) -> None:
    """Writes one line below (x, y), cut short to fit `room`."""
    text = unicodedata.normalize("NFC", text)
    while sum(font(size, path).getlength(run) for path, run in _runs(text)) > room:
        text = text[:-2] + "…"
    baseline = y + font(size).getmetrics()[0]
    for path, run in _runs(text):
        pen.text((x, baseline), run, colour, font(size, path), anchor="ls")
        x += font(size, path).getlength(run)


@functools.cache
def font(size: int, path: str = _USUAL) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size)


def _runs(text: str) -> list[tuple[str, str]]:
    return [(path, "".join(run)) for path, run in itertools.groupby(text, _font_with)]


@functools.cache
def _font_with(letter: str) -> str:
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
