"""From a decoded frame to the picture that a player shows: upright, in proportion and in SDR."""

import fractions
from collections.abc import Callable

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import ColorTrc, VideoReformatter
from jaxtyping import UInt8

LONG_SIDE = 1280  # about what the detector sees
_HDR = ColorTrc.ARIB_STD_B67, ColorTrc.SMPTE2084  # HLG and PQ
# The scaler's own tone maps either darken the whole picture or clip all above white. So it only
# brings both kinds to PQ in SDR's primaries. The curve's points are 0, 2, 10, 26, 60, 100, 203
# (white), 1,000 and 10,000 nits: SDR's levels up to 60, then a shoulder for the highlights.
_TONE_MAP = (
    ("scale", "out_transfer=smpte2084:out_primaries=bt709"),
    ("format", "rgb48"),
    (
        "curves",
        "interp=pchip:all=0/0 .188/.146 .3/.285 .381/.425 .457/.602 .508/.735 .581/.92 .752/1 1/1",
    ),
    ("format", "rgb24"),
)

Pixels = UInt8[np.ndarray, "height width 3"]


class Sizes:
    """Gives each picture of a clip its own proportions, and the long side of the first.

    So boxes stay where they are when only the resolution changes.
    """

    def __init__(self) -> None:
        self._long_side = 0.0

    def of(self, width: float, height: float) -> tuple[int, int]:
        """H.264 as players take it needs even sides."""
        self._long_side = self._long_side or min(max(width, height), LONG_SIDE)
        half = self._long_side / max(width, height) / 2
        return 2 * max(round(width * half), 1), 2 * max(round(height * half), 1)


class Converter:
    """For one clip, whose frames may change in size, shape and kind of colour."""

    def __init__(self, first: av.VideoFrame) -> None:
        matrix = first.side_data.get("DISPLAYMATRIX")  # in which a phone says how it was held
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5] if matrix else (1, 0, 0, 0, 1)
        self._turned = abs(b) > abs(a)
        self._across, self._down = (
            -1 if x < 0 else 1 for x in ((c, b) if self._turned else (a, d))
        )
        self._sizes, self._kind = Sizes(), tuple[object, ...]()

    def deferred(self, frame: av.VideoFrame, pixel_aspect: float) -> Callable[[], Pixels]:
        """Raises now, and not when the pixels are asked for, if FFmpeg cannot convert them."""
        size = self._sizes.of(frame.width * pixel_aspect, frame.height)
        colours = frame.colorspace, frame.color_range, frame.color_trc, frame.color_primaries
        if (kind := (size, frame.width, frame.height, frame.format.name, colours)) != self._kind:
            to_rgb = (_tone_mapper if frame.color_trc in _HDR else _scaler)(frame, size)
            to_rgb(frame)
            self._kind, self._to_rgb = kind, to_rgb
        to_rgb = self._to_rgb
        return lambda: self._upright(to_rgb(frame).to_ndarray())

    def _upright(self, pixels: np.ndarray) -> Pixels:
        pixels = pixels.swapaxes(0, 1) if self._turned else pixels
        return np.array(pixels[:: self._down, :: self._across], "B", order="C")


def _scaler(_: av.VideoFrame, size: tuple[int, int]) -> Callable[[av.VideoFrame], av.VideoFrame]:
    scaler = VideoReformatter()
    return lambda frame: scaler.reformat(frame, *size, "rgb24")


def _tone_mapper(
    like: av.VideoFrame, size: tuple[int, int]
) -> Callable[[av.VideoFrame], av.VideoFrame]:
    graph = Graph()
    graph.link_nodes(
        graph.add_buffer(like, time_base=fractions.Fraction(1)),
        graph.add("scale", f"{size[0]}:{size[1]}"),  # first, since colours cost by the pixel
        *(graph.add(*step) for step in _TONE_MAP),
        graph.add("buffersink"),
    ).configure()

    def tone_map(frame: av.VideoFrame) -> av.VideoFrame:
        graph.vpush(frame)
        return graph.vpull()

    return tone_map
