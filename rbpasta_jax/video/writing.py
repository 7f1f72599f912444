"""The drawn clip: every frame at its own time, with boxes that glide between samples."""

import fractions
import itertools
import pathlib
from collections.abc import Iterable, Iterator

import av
import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw

from rbpasta_jax.inference import lettering
from rbpasta_jax.inference.drawing import COLOURS, draw_pair
from rbpasta_jax.video.events import Moment, Sighting
from rbpasta_jax.video.reading import Frame
from tfds_hicodet.boxes import intersection

_TICK = fractions.Fraction(1, 90_000)
_LABELS_A_PERSON = 3
_BT601 = 6  # which the conversion from RGB uses; players guess otherwise for large pictures


def drawing_to(
    path: pathlib.Path, frames: Iterable[Frame], moments: Iterable[Moment]
) -> Iterator[Moment]:
    """Passes each moment on, once its frames are written. The first frame sets the size."""
    remaining, stream, size, tick = iter(frames), None, None, -1
    lengths: dict[int | None, int] = {}  # of the frames that the encoder holds
    with av.open(f"file:{path}", "w", "mp4", container_options={"movflags": "+faststart"}) as file:

        def mux(packets: list[av.Packet]) -> None:
            for packet in packets:
                packet.duration = lengths.pop(packet.pts)
                file.mux(packet)

        for moment in moments:
            for frame in remaining:
                drawn = draw_moment(frame, moment)
                size = size or drawn.size
                picture = av.VideoFrame.from_image(_letterboxed(drawn, size))
                stream = stream or _h264(file, picture, frame)
                tick = max(round(frame.start / _TICK), tick + 1)
                picture.time_base, picture.pts = _TICK, tick
                lengths[tick] = max(round(frame.end / _TICK) - tick, 1)
                mux(stream.encode(picture))
                if frame.end >= moment.end:
                    break
            yield moment
        mux(stream.encode() if stream else [])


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
    container: av.container.OutputContainer, picture: av.VideoFrame, first: Frame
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
        boxes = {act.object: _boxes_at(frame.start, moment.sightings[act]) for act in shown[::-1]}
        human = boxes[shown[0].object][0]
        for _, thing in boxes.values():
            draw_pair(pen, human, thing, colour, colour)
        lines = [f"{track}: {act.verb} {act.object} {moment.scores[act]:.2f}" for act in shown]
        labels.append((human[:2], colour, lines))
    placed = np.zeros((0, 4))
    for (x, y), colour, lines in labels:  # last, so that no box crosses one
        lines = [" ".join(line.replace("_", " ").split())[:200] for line in lines]
        width = min(max(map(lettering.font(size).getlength, lines)) + 8, picture.width)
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


def _boxes_at(time: float, sightings: list[Sighting]) -> Float[np.ndarray, "2 4"]:
    """An object's box does not glide to that of another object."""
    nearest = min(sightings, key=lambda one: abs(one.time - time))
    same = [one for one in sightings if one.object_track == nearest.object_track]
    return np.array(
        [
            np.interp(time, [one.time for one in own], [one.boxes[side, corner] for one in own])
            for side, own in enumerate((sightings, same))
            for corner in range(4)
        ]
    ).reshape(2, 4)
