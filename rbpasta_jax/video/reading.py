"""A clip's frames, upright and timed, one at a time."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import av
import numpy as np
from jaxtyping import UInt8

from rbpasta_jax.video.clips import Clip
from tfds_hicodet import files, images
from tfds_hicodet.errors import InputError

LONG_SIDE = 1280  # about what the detector sees
# FFmpeg picks a format by content. These hold their own pictures, where a playlist or a concat
# script would name other files or addresses. No protocol is allowed either: we open the file.
_LOCAL_ONLY = {
    "format_whitelist": "asf,avi,flv,matroska,mov,mpeg,mpegts,mpegvideo,mxf,ogg",
    "protocol_whitelist": "none",
}
_SHORTFALL = 0.5  # seconds; containers state their length loosely
_LONGEST_FRAME = 3600  # seconds; a longer wait is a broken clock, and MP4 could not hold it
_JITTER = 0.5  # seconds that a frame may be early without the clock having restarted
_USUAL_RATE = 25

Pixels = UInt8[np.ndarray, "height width 3"]
_Stated = tuple[float | None, float, Callable[[], Pixels]]  # time and length, as the file has them


class Frame(NamedTuple):
    start: float  # seconds after the first frame
    end: float
    pixels: Callable[[], Pixels]  # most frames are never asked; a clip's all have one even size


class Reader:
    """Damage does not raise: the frames that can be read are given, and `fault` says why."""

    def __init__(self, clip: Clip, frame_rate: float) -> None:
        self._clip, self._frame_rate = clip, frame_rate
        self.fault: str | None = None
        self.seconds: float | None = None  # as stated; known once a frame has been read

    def __iter__(self) -> Iterator[Frame]:
        """Each frame lasts until the next, which is what a variable rate means."""
        held, offset = None, 0.0
        source = self._numbered() if self._clip.numbered else self._decoded()
        try:
            for stated, length, pixels in source:
                if not held:
                    start, offset = 0.0, -(stated or 0)
                elif stated is None:
                    start = held.end
                elif -_JITTER < stated + offset - held.start <= _LONGEST_FRAME:
                    start = max(stated + offset, held.start + 1e-4)
                else:  # the clock restarts, such as where two clips were joined
                    start, offset = held.end, held.end - stated
                if held:
                    yield held._replace(end=start)
                held = Frame(start, start + min(length, _LONGEST_FRAME), pixels)
        except (av.FFmpegError, OSError) as error:
            self._note(f"it is damaged, or no video in a known format ({error.strerror})")
        if held:
            yield held
        else:
            self._note("it has no picture that can be read")

    def _note(self, fault: str) -> None:
        self.fault = self.fault or fault

    def _numbered(self) -> Iterator[_Stated]:
        first, *_, last = [*self._clip.numbered] * 2
        self.seconds, size = (last + 1 - first) / self._frame_rate, None
        for number, path in self._clip.numbered.items():
            try:
                data = files.read_bytes(path)
                size = size or _fitted(*images.size(data, upright=True))
                pixels = images.decode(data, upright=True, size=size)
            except InputError as error:
                self._note(f"{path.name}: {str(error).rstrip('.')}")
                continue
            yield (number - first) / self._frame_rate, 1 / self._frame_rate, pixels.view

    def _decoded(self) -> Iterator[_Stated]:
        with (
            self._clip.path.open("rb") as file,
            av.open(file, "r", container_options=_LOCAL_ONLY) as container,
        ):
            cover = av.stream.Disposition.attached_pic
            streams = [own for own in container.streams.video if not own.disposition & cover]
            if not streams or not streams[0].codec_context:
                return
            stream, self.seconds = streams[0], (container.duration or 0) / av.time_base or None
            stream.codec_context.options = {"max_pixels": str(images.MAX_PIXELS)}
            step = 1 / float(stream.guessed_rate or _USUAL_RATE)
            convert, unit = None, float(stream.time_base or step)
            for frame in self._frames(container, stream):
                convert = convert or _converter(frame, float(stream.sample_aspect_ratio or 1))
                # AVI stores only when frames are decoded, and FFmpeg's guess is out of order.
                tick = frame.dts if container.format.name == "avi" else frame.pts
                length = frame.duration * unit if frame.duration > 0 else step
                yield tick and tick * unit, length, functools.partial(convert, frame)

    def _frames(
        self, container: av.container.InputContainer, stream: av.VideoStream
    ) -> Iterator[av.VideoFrame]:
        reached = 0.0
        for packet in container.demux():  # the sound's too, which may outlast the pictures
            if (tick := packet.dts if packet.pts is None else packet.pts) is not None:
                reached = max(reached, float((tick + (packet.duration or 0)) * packet.time_base))
            if packet.stream is not stream:
                continue
            try:
                frames = stream.decode(packet)
                damaged = packet.is_corrupt or any(frame.is_corrupt for frame in frames)
            except av.FFmpegError:
                frames, damaged = [], True
            if damaged:
                self._note(f"it is damaged at about {reached:.1f} s")
            yield from frames
        if self.seconds and reached < self.seconds - _SHORTFALL:
            self._note(f"it is cut short at {reached:.1f} of {self.seconds:.1f} s")


def sampled(frames: Reader, fps: float) -> Iterator[Frame]:
    """The first frame of each 1 / fps seconds, lasting until the next such frame."""
    held, turn = None, -1
    for frame in frames:
        # The slack is for clocks that count in milliseconds.
        if (own := math.floor((frame.start + 6e-4) * fps)) > turn:
            yield from [held] if held else []
            held, turn = frame, own
        held = held and held._replace(end=frame.end)
    yield from [held] if held else []


def _converter(first: av.VideoFrame, pixel_aspect: float) -> Callable[[av.VideoFrame], Pixels]:
    """Applies the display matrix, in which a phone says how it was held, and squares the pixels."""
    matrix = first.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5] if matrix else (1, 0, 0, 0, 1)
    turned = abs(b) > abs(a)
    across, down = (-1 if value < 0 else 1 for value in ((c, b) if turned else (a, d)))
    width, height = _fitted(first.width * pixel_aspect, first.height)
    scaler = av.video.reformatter.VideoReformatter()

    def convert(frame: av.VideoFrame) -> Pixels:
        pixels = scaler.reformat(frame, width, height, "rgb24").to_ndarray()
        return np.array(
            (pixels.swapaxes(0, 1) if turned else pixels)[::down, ::across], "B", order="C"
        )

    return convert


def _fitted(width: float, height: float) -> tuple[int, int]:
    """H.264 as players take it needs even sides."""
    half = min(LONG_SIDE / max(width, height), 1) / 2
    return 2 * max(round(width * half), 1), 2 * max(round(height * half), 1)
