import fractions
import io
import itertools

import av
import numpy as np
import pytest
from PIL import Image

from rbpasta_jax.video.clips import split_inputs
from rbpasta_jax.video.reading import Reader
from rbpasta_jax.video.watcher import Watcher
from tests.video.test_video import RED, Riders, decoded, events, film, pan, predict, scene
from tfds_hicodet.errors import InputError


def reader(path, frame_rate=25):
    (clip,), _ = split_inputs([path])
    return Reader(clip, frame_rate)


def encode(path, pictures, codec="h264", muxer=None, rate=10, options=None, **settings):
    frames = [av.VideoFrame.from_ndarray(p) if isinstance(p, np.ndarray) else p for p in pictures]
    with av.open(str(path), "w", muxer) as container:
        stream = container.add_stream(codec, rate, options or {})
        for name, value in {
            "width": frames[0].width,
            "height": frames[0].height,
            **settings,
        }.items():
            setattr(stream.codec_context, name, value)
        for number, frame in enumerate(frames):
            frame.time_base, frame.pts = fractions.Fraction(1, rate), number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def joined(path, *parts):
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


def square(width, height, side=40):
    pixels = np.full((height, width, 3), 96, np.uint8)
    pixels[side : 2 * side, side : 2 * side] = RED
    return pixels


def red_shape(pixels):
    height, width = np.ptp(np.nonzero(np.abs(pixels - np.int16(RED)).max(-1) < 40), axis=1) + 1
    return width / height


@pytest.mark.parametrize(
    ("times", "fps", "expected"),
    [
        ([0, 0.04, 2.04, 2.08], 2, [0, 0.04, 2.08]),
        ([0, 0.98, 1.02, 1.06, 5], 1, [0, 0.98, 1.06, 5]),
        ([0, 0.333, 0.667, 1.0004, 1.333, 1.667], 1, [0, 1.0004, 1.667]),
        ([0, 1, 2], 30, [0, 1, 2]),
        ([100.1, 100.2, 100.4, 100.6, 100.8], 2, [100.1, 100.6, 100.8]),
    ],
)
def test_the_frame_on_show_is_the_one_sampled(times, fps, expected):
    moments, asked = [], []
    watcher = Watcher(Riders(), fps=fps, on_moment=moments.append)
    for time in times[:-1]:
        watcher.see(lambda time=time: asked.append(time) or scene(), time)
    watcher.finish(times[-1])
    assert [moment[:2] for moment in moments] == list(itertools.pairwise(expected))
    assert asked == expected[:-1]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize(("until", "expected"), [(4, [["1.040", "4.000"]]), (1.08, [])])
def test_a_picture_counts_for_as_long_as_it_is_shown(tmp_path, name, until, expected):
    def picture(time):
        return scene((50, RED)) if time == 1.04 else scene()

    clip = film(tmp_path / name, picture, [0, 1.01, 1.04, until, 6, 6.04])
    assert [row[4:6] for row in predict([clip], tmp_path)] == expected
    assert len(decoded(tmp_path / "a.interactions.mp4")) == 6


def test_a_gap_in_the_numbers_holds_the_frame_before_it(tmp_path):
    for number, riders in (0, []), (25, []), (26, [(50, RED)]), (75, []), (100, []):
        Image.fromarray(scene(*riders)).save(tmp_path / f"{number}.png")
    assert predict([tmp_path / "%d.png"], tmp_path / "out")[0][4:6] == ["1.040", "3.000"]


@pytest.mark.parametrize("numbered", [False, True])
@pytest.mark.parametrize(
    "shapes", [[(320, 180), (180, 320)], [(180, 320), (320, 180)], [(320, 180), (160, 160)]]
)
def test_a_clip_that_changes_shape_keeps_its_proportions(tmp_path, shapes, numbered):
    pictures = [square(*shape) for shape in shapes]
    if numbered:
        for number, picture in enumerate(pictures):
            Image.fromarray(picture).save(tmp_path / f"{number}.png")
        clip = tmp_path / "%d.png"
    else:
        parts = [encode(tmp_path / f"{i}.h264", [one] * 5) for i, one in enumerate(pictures)]
        clip = joined(tmp_path / "call.h264", *parts)
    predict([clip], tmp_path / "out", Riders(lambda _: 0))
    drawn = [pixels for _, pixels in decoded(*(tmp_path / "out").glob("*.mp4"))]
    assert {pixels.shape for pixels in drawn} == {pictures[0].shape}
    seen = [frame.pixels() for frame in list(reader(clip))]
    assert len(seen) == len(drawn) == (2 if numbered else 10)
    assert [*map(red_shape, seen + drawn)] == pytest.approx([1] * 2 * len(seen), abs=0.15)


def test_a_sliver_of_a_frame_is_drawn_too(tmp_path):
    for number, size in enumerate([(64, 640), (640, 2)]):
        Image.new("RGB", size).save(tmp_path / f"{number}.png")
    predict([tmp_path / "%d.png"], tmp_path / "out")
    assert len(decoded(*(tmp_path / "out").glob("*.mp4"))) == 2


def test_a_change_of_resolution_moves_no_box(tmp_path):
    parts = [encode(tmp_path / f"{n}.264", [square(160 * n, 96 * n, 20 * n)] * 20) for n in (2, 1)]
    rows = predict([joined(tmp_path / "a.264", *parts)], tmp_path, riders := Riders(), draw=False)
    assert [row[4:6] for row in rows] == [["0.000", "4.000"]] and set(riders.sizes) == {(320, 192)}


def test_a_broadcast_may_change_the_shape_of_its_pixels(tmp_path):
    narrow = square(320, 180)[:, ::2].repeat(2, 1)
    wide = square(640, 180)[:, ::2].copy()
    parts = [
        encode(tmp_path / f"{n}.ts", [one] * 10, sample_aspect_ratio=fractions.Fraction(n))
        for n, one in enumerate([narrow, wide], 1)
    ]
    first, *_, last = reader(joined(tmp_path / "a.ts", *parts))
    assert [red_shape(first.pixels()), red_shape(last.pixels())] == pytest.approx([1, 1], abs=0.1)


@pytest.mark.parametrize(
    ("name", "codec", "muxer"),
    [("a.h264", "h264", None), ("a.264", "h264", None), ("a.H265", "hevc", "hevc"),
     ("a.m4v", "mpeg4", "m4v"), ("a.m2v", "mpeg2video", None), ("a.ivf", "libvpx", None),
     ("a.y4m", "rawvideo", None), ("a.asf", "wmv2", None), ("a.vob", "mpeg2video", None),
     ("a.nut", "mpeg4", None), ("a.rm", "rv20", None), ("bare.mp4", "h264", "h264")],
)  # fmt: skip
def test_bare_streams_and_older_containers_keep_their_own_rate(tmp_path, name, codec, muxer):
    clip = encode(tmp_path / name, [scene((50, RED))] * 20, codec, muxer)
    assert [row[4:6] for row in predict([clip], tmp_path, draw=False)] == [["0.000", "2.000"]]
    assert [frame.start for frame in reader(clip)] == pytest.approx(np.arange(20) / 10, abs=0.01)


@pytest.mark.parametrize("size", [(64, 48), (1280, 720)])  # FFmpeg has a demuxer for each
@pytest.mark.parametrize("as_served", [False, True])
def test_mjpeg_goes_at_the_given_rate(tmp_path, size, as_served):
    noise = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)
    Image.fromarray(noise).resize(size).save(jpeg := io.BytesIO(), "JPEG")
    part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n"
    data = jpeg.getvalue()
    (tmp_path / "a.mjpg").write_bytes((part % (len(data), data) if as_served else data) * 4)
    frames = reader(tmp_path / "a.mjpg", frame_rate=2)
    assert [frame.end for frame in frames] == [0.5, 1, 1.5, 2] and not frames.fault


def test_h264_that_states_no_rate_goes_at_the_given_one(tmp_path):
    stream = encode(tmp_path / "a.h264", [scene()] * 4, options={"profile": "baseline"})
    start, parameters, rest = stream.read_bytes().split(b"\0\0\0\1", 2)
    bits = "".join(f"{byte:08b}" for byte in parameters.replace(b"\0\0\3", b"\0\0"))
    # Five flags without data lie between the one that announces the VUI and the timing's.
    bits = bits[: bits.index(f"1{1:032b}{20:032b}") - 5] + "01"
    untimed = np.packbits([*map(int, bits)]).tobytes()
    stream.write_bytes(b"\0\0\0\1".join([start, untimed, rest]))
    frames = reader(stream, frame_rate=2)
    assert [frame.end for frame in frames] == [0.5, 1, 1.5, 2] and not frames.fault


@pytest.mark.parametrize("name", ["list.h264", "list.asf", "list.mjpeg"])
@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile other.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\nother.ts\n#EXT-X-ENDLIST\n",
    ],
)
def test_no_suffix_lets_a_playlist_in(tmp_path, monkeypatch, name, text):
    monkeypatch.chdir(tmp_path)
    pan(tmp_path / "other.ts", 1)
    (tmp_path / name).write_text(text)
    assert not list(frames := reader(tmp_path / name)) and frames.fault


def test_colours_that_cannot_be_converted_are_named_and_the_rest_is_done(tmp_path, capsys):
    good = encode(tmp_path / "good.h264", [scene((50, RED))] * 10, options={"bf": "0"})
    odd = encode(
        tmp_path / "odd.h264",
        [scene()] * 10,
        options={"x264-params": "colormatrix=YCgCo:bframes=0"},
    )
    with pytest.raises(InputError, match=r"all of odd.h264, half.h264\. "):
        predict([odd, joined(tmp_path / "half.h264", good, odd), good], out := tmp_path / "out")
    assert [(row[0], row[5]) for row in events(out)] == [
        ("half.h264", "1.000"),
        ("good.h264", "1.000"),
    ]
    assert "odd.h264: it has frames whose colours" in capsys.readouterr().err


def test_damage_in_a_bare_stream_is_named_with_its_time(tmp_path):
    Image.fromarray(scene()).save(jpeg := io.BytesIO(), "JPEG")
    whole = jpeg.getvalue()
    no_width = whole.replace(bytes.fromhex("08 0060 0140"), bytes.fromhex("08 0060 0000"))
    (tmp_path / "a.mjpeg").write_bytes(whole * 6 + no_width + whole * 2)
    assert len(list(frames := reader(tmp_path / "a.mjpeg", frame_rate=2))) == 8
    assert frames.fault == "it is damaged at about 3.0 s"


def test_a_clip_without_permission_is_named_and_the_rest_is_done(tmp_path, as_a_user, capsys):
    hidden = pan(tmp_path / "locked/a.mp4", 1)
    sources = [hidden, hidden.with_name("%d.jpg"), pan(tmp_path / "b.mp4", 1)]
    hidden.parent.chmod(0)
    with pytest.raises(InputError, match=r"all of a.mp4, locked/%d.jpg\. "):
        predict(sources, tmp_path / "out")
    assert [row[0] for row in events(tmp_path / "out")] == ["b.mp4"]
    assert capsys.readouterr().err.count("no permission") == 2


def pq(nits):
    power = (nits / 10_000) ** (2610 / 16384)
    return ((3424 + 77216 * power) / (4096 + 76544 * power)) ** (2523 / 32)


def hlg(nits):
    """For a display of 1,000 nits."""
    light = nits / 1000 * (nits @ [0.2627, 0.678, 0.0593] / 1000)[..., None] ** (1 / 1.2 - 1)
    upper = 0.17883277 * np.log(np.maximum(12 * light - 0.28466892, 1e-9)) + 0.55991073
    return np.where(light <= 1 / 12, np.sqrt(3 * light), upper)


@pytest.mark.parametrize(("signal", "transfer"), [(pq, 16), (hlg, 18)])
def test_hdr_gets_sdrs_colours_and_keeps_its_highlights(tmp_path, signal, transfer):
    colours = np.array(
        [(40, 40, 40), (128, 128, 128), (170, 60, 60), (60, 150, 70), (170, 130, 110)]
    )
    to_bt2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]]
    nits = 203 * (colours / 255) ** 2.4 @ np.transpose(to_bt2020)
    patches = signal(np.vstack([nits, np.outer([203, 400, 900], [1, 1, 1])]))
    pixels = np.tile(patches.repeat(320, 0) * 65535, (32, 1, 1)).astype(np.uint16)
    frame = av.VideoFrame.from_ndarray(pixels, "rgb48le").reformat(
        format="yuv420p10le", dst_colorspace="bt2020", dst_color_range=1
    )
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": transfer}
    clip = encode(tmp_path / "a.mov", [frame] * 2, "hevc", pix_fmt="yuv420p10le", **tags)
    first, second = (frame.pixels() for frame in reader(clip))
    assert first.shape == second.shape == (16, 1280, 3)
    *shown, white, brighter, brightest = second[8, 80::160].astype(int)
    assert np.abs(shown - colours).max() <= 8
    assert 225 < white[0] < brighter[0] - 5 < brightest[0] - 5
