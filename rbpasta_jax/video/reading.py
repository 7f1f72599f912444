"""A clip's frames, upright and timed, one at a time."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import av

from rbpasta_jax.video.clips import Clip
from rbpasta_jax.video.pictures import Converter, Pixels, Sizes
from tfds_hicodet import files, images
from tfds_hicodet.errors import InputError

# FFmpeg picks a format by content. These hold their own pictures, where a playlist or a concat
# script would name other files or addresses. No protocol is allowed either: we open the file.
_CONTAINERS = "asf,avi,dv,flv,ivf,matroska,mov,mpeg,mpegts,mxf,nut,ogg,rm,yuv4mpegpipe"
_BARE = "av1,h263,h264,hevc,jpeg_pipe,m4v,mjpeg,mpegvideo,mpjpeg,obu,vvc"  # which have no clock
_LOCAL_ONLY = {"format_whitelist": f"{_CONTAINERS},{_BARE}", "protocol_whitelist": "none"}
_SHORTFALL = 0.5  # seconds; containers state their length loosely
_LONGEST_FRAME = 3600  # seconds; a longer wait is a broken clock, and MP4 could not hold it
_JITTER = 0.5  # seconds that a frame may be early without the clock having restarted

_Stated = tuple[float | None, float, Callable[[], Pixels]]  # time and length, as the file has them


class Frame(NamedTuple):
    start: float  # seconds after the first frame
    end: float
    pixels: Callable[[], Pixels]  # most frames are never asked; sides are even, and may change


class Reader:
    """Damage does not raise: the frames that can be read are given, and `fault` says why.

    `frame_rate` is for a clip that states none.
    """

    def __init__(self, clip: Clip, frame_rate: float) -> None:
        self._clip, self._frame_rate = clip, frame_rate
        self._read_until = 0.0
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
                self._read_until = held.end
        except PermissionError:
            self._note("you have no permission to read it")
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
        self.seconds, sizes = (last + 1 - first) / self._frame_rate, Sizes()
        for number, path in self._clip.numbered.items():
            try:
                data = files.read_bytes(path)
                size = sizes.of(*images.size(data, upright=True))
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
            stream, bare = streams[0], container.format.name in _BARE.split(",")
            codec, converter = stream.codec_context, None
            codec.options = {"max_pixels": str(images.MAX_PIXELS)}
            self.seconds = None if bare else (container.duration or 0) / av.time_base or None
            rate = codec.framerate if bare else stream.guessed_rate
            step = 1 / float(rate or self._frame_rate)
            unit = float(stream.time_base or step)
            # A container's pixel shape overrules the codec's, which a broadcast may change.
            overruled = stream.sample_aspect_ratio != codec.sample_aspect_ratio
            for frame in self._frames(container, stream):
                converter = converter or Converter(frame)
                aspect = (stream if overruled else codec).sample_aspect_ratio
                try:
                    pixels = converter.deferred(frame, float(aspect or 1))
                except (av.FFmpegError, OSError):
                    self._note("it has frames whose colours FFmpeg cannot convert to RGB")
                    continue
                # AVI stores only when frames are decoded, and FFmpeg's guess is out of order.
                tick = None if bare else frame.dts if container.format.name == "avi" else frame.pts
                timed = frame.duration > 0 and (rate or not bare)  # else FFmpeg made it up
                yield tick and tick * unit, frame.duration * unit if timed else step, pixels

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
                self._note(f"it is damaged at about {self._read_until:.1f} s")
            yield from frames
        if self.seconds and reached < self.seconds - _SHORTFALL:
            self._note(f"it is cut short at {reached:.1f} of {self.seconds:.1f} s")
