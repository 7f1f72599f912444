"""The drawn clip: every frame at its own time, with boxes that glide between samples."""

import fractions
import itertools
import pathlib
from collections.abc import Iterable

import av
import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw

from rbpasta_jax.answers.interactions import Box
from rbpasta_jax.drawing import lettering
from rbpasta_jax.drawing.pictures import COLOURS, draw_pair
from rbpasta_jax.video.events import Moment, Sighting
from rbpasta_jax.video.reading import Frame
from tfds_hicodet.boxes import intersection

_TICK = fractions.Fraction(1, 90_000)
_LABELS_A_PERSON = 3
_BT601 = 6  # which the conversion from RGB uses; players guess otherwise for large pictures


class DrawnClip:
    """Takes `frames` as moments come. The first frame sets the size, and makes the file."""

    def __init__(self, path: pathlib.Path, frames: Iterable[Frame]) -> None:
        self._path, self._frames = path, iter(frames)
        self._stream: av.VideoStream | None = None
        self._tick = -1
        self._lengths: dict[int | None, int] = {}  # of the frames that the encoder holds

    def write(self, moment: Moment) -> None:
        for frame in self._frames:
            drawn = draw_moment(frame, moment)
            if not self._stream:
                options = {"movflags": "+faststart"}
                self._file = av.open(f"file:{self._path}", "w", "mp4", container_options=options)
                self._stream, self._size = _h264(self._file, drawn, frame), drawn.size
            picture = av.VideoFrame.from_image(_letterboxed(drawn, self._size))
            self._tick = max(round(frame.start / _TICK), self._tick + 1)
            picture.time_base, picture.pts = _TICK, self._tick
            self._lengths[self._tick] = max(round(frame.end / _TICK) - self._tick, 1)
            self._mux(self._stream.encode(picture))
            if frame.end >= moment.end:
                break

    def close(self) -> bool:
        """Returns whether there is a file."""
        if self._stream:
            with self._file:
                self._mux(self._stream.encode())
        return bool(self._stream)

    def _mux(self, packets: list[av.Packet]) -> None:
        for packet in packets:
            packet.duration = self._lengths.pop(packet.pts)
            self._file.mux(packet)


def _letterboxed(picture: Image.Image, size: tuple[int, int]) -> Image.Image:
    """`ImageOps.pad` fails where a side rounds to nothing."""
    if picture.size == size:
        return picture
    scale = min(size[0] / picture.width, size[1] / picture.height)
    width, height = (max(round(side * scale), 1) for side in picture.size)
    canvas = Image.new("RGB", size)
    canvas.paste(picture.resize((width, height)), ((size[0] - width) // 2, (size[1] - height) // 2))
    return canvas


def _h264(
    container: av.container.OutputContainer, picture: Image.Image, first: Frame
) -> av.VideoStream:
    # Without B-frames a frame's stated length holds at a variable rate too.
    options = {"preset": "veryfast", "crf": "21", "bf": "0"}
    rate = min(max(round(1 / (first.end - first.start)), 1), 120)  # only a hint
    stream = container.add_stream("h264", rate, options, time_base=_TICK)
    codec = stream.codec_context
    codec.width, codec.height = picture.width, picture.height
    codec.pix_fmt, codec.colorspace = "yuv420p", _BT601
    return stream


def draw_moment(frame: Frame, moment: Moment) -> Image.Image:
    pen = ImageDraw.Draw(picture := Image.fromarray(frame.pixels()))
    size, labels = max(round(max(picture.size) / 55), 12), []
    acts = sorted(moment.scores, key=lambda act: (act.track, -moment.scores[act]))
    for track, own in itertools.groupby(acts, lambda act: act.track):
        shown, colour = list(own)[:_LABELS_A_PERSON], COLOURS[(track - 1) % len(COLOURS)]
        boxes = [_boxes_at(frame.start, moment.sightings[act]) for act in shown]
        human = boxes[0][0]
        things: dict[str, np.ndarray | None] = {}
        for act, (_, thing) in zip(shown, boxes, strict=True):
            if thing is not None:
                things.setdefault(act.object, thing)
        for thing in list(things.values()) or [None]:
            draw_pair(pen, human, thing, colour, colour)
        lines = [f"{track}: {act.phrase} {moment.scores[act]:.2f}" for act in shown]
        labels.append((human[:2], colour, lines))
    placed = np.zeros((0, 4))
    for (x, y), colour, lines in labels:  # last, so that no box crosses one
        lines = list(map(lettering.one_line, lines))
        width = min(max(lettering.width(line, size) for line in lines) + 8, picture.width)
        step = 1.25 * size
        x, y = min(max(x, 0), picture.width - width), max(y - step * len(lines), 0)
        tops = itertools.chain(np.arange(y, 0, -step), itertools.count(y, step))  # above, if it can
        for y in tops:
            box = np.array([x, y, x + width, y + step * len(lines)])
            if intersection(placed, box).max(initial=0) < 1:
                break
        placed = np.vstack([placed, box])
        pen.rectangle(box.tolist(), colour)
        for row, line in enumerate(lines):
            room = max(width - 4, 2 * size)
            lettering.write(pen, line, x + 4, y + row * step, size=size, colour="black", room=room)
    return picture


def _boxes_at(
    time: float, sightings: list[Sighting]
) -> tuple[Float[np.ndarray, "4"], Float[np.ndarray, "4"] | None]:
    """An object's box does not glide to that of another, nor blink where one sample missed it."""
    human = _glided(time, {one.time: one.human_box for one in sightings})
    if not (boxed := [one for one in sightings if one.object_box]):
        return human, None
    track = min(boxed, key=lambda one: abs(one.time - time)).object_track
    same = {one.time: box for one in boxed if one.object_track == track and (box := one.object_box)}
    return human, _glided(time, same)


def _glided(time: float, boxes: dict[float, Box]) -> Float[np.ndarray, "4"]:
    corners = np.transpose(list(boxes.values()))
    return np.array([np.interp(time, list(boxes), corner) for corner in corners])
