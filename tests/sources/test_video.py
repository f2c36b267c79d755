import socket
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from samples import items_from_bytes, read_items
from sources.media import overwrite_middle, quarter_order, quarters, time_shown, write_video

from foresift.errors import UsageError
from foresift.sources.item import Item, Part
from foresift.sources.kinds import PICTURES, Reading, is_timed
from foresift.sources.media import video
from foresift.sources.media.containers import duration

TIMES = [index / 10 for index in range(80)]
FORMATS = [("mp4", "libx264"), ("mkv", "libx264"), ("ts", "libx264"), ("avi", "mjpeg"), ("webm", "libvpx")]


@pytest.mark.parametrize(("ending", "codec"), FORMATS)
def test_frames_are_sampled_by_time_whatever_the_file_is_named(tmp_path, ending, codec):
    path = Path(write_video(tmp_path / f"a.{ending}", TIMES[:30], codec)).rename(tmp_path / "a.jpg")
    assert is_timed(str(path))
    for items in (
        list(read_items(str(path), "image")),
        list(items_from_bytes("a", path.read_bytes(), "image")),
    ):
        assert [item.time for item in items] == [0, 0.5, 1, 1.5, 2, 2.5]
        assert [time_shown(item.content) for item in items] == pytest.approx(
            [0, 0.5, 1, 1.5, 2, 2.5], abs=0.19
        )


def test_a_pause_in_a_variable_rate_is_neither_damage_nor_repeated_frames(tmp_path):
    times = [0, 0.04, 0.3, 0.62, 0.7, 4.1, 4.2, 4.55]
    for ending in ("mp4", "mkv"):
        items = list(read_items(write_video(tmp_path / f"a.{ending}", times), "image"))
        assert [(item.time, item.error) for item in items] == [(time, None) for time in (0, 0.62, 4.1, 4.55)]


def test_a_rate_above_the_files_gives_each_frame_once(tmp_path):
    items = read_items(write_video(tmp_path / "a.mp4", TIMES[:7]), "image", fps=100)
    assert [item.time for item in items] == TIMES[:7]


def test_time_starts_at_zero_and_goes_on_across_joined_recordings(tmp_path):
    part = Path(write_video(tmp_path / "a.ts", TIMES[:30], start=500)).read_bytes()
    items = items_from_bytes("a", part + part, "image", fps=1)
    assert [item.time for item in items if not item.error] == pytest.approx([0, 1, 2, 3, 4, 5], abs=0.11)


def test_a_file_without_a_duration_is_read_to_its_end(tmp_path):
    path = write_video(tmp_path / "a.webm", TIMES[:20], "libvpx", options={"live": "1"})
    with av.open(path) as container:
        assert container.duration is None
    assert [(item.time, item.error) for item in read_items(path, "image", fps=1)] == [(0, None), (1, None)]


@pytest.mark.parametrize("fps", [0.3, 2, 3.7])
def test_sparing_frames_changes_no_pixel(tmp_path, fps):
    path = write_video(tmp_path / "a.mp4", TIMES)
    with av.open(path) as container:
        whole = list(video.sample_container(container, path, fps=fps))
    spared = list(read_items(path, "image", fps=fps))
    assert [item.time for item in spared] == [item.time for item in whole]
    assert all(np.array_equal(a.content, b.content) for a, b in zip(spared, whole, strict=True))


@pytest.mark.parametrize(
    ("degrees", "mirrored", "order"),
    [
        (90, False, [1, 3, 0, 2]),
        (180, False, [3, 2, 1, 0]),
        (-90, False, [2, 0, 3, 1]),
        (0, True, [1, 0, 3, 2]),
        (90, True, [3, 1, 2, 0]),
    ],
)
def test_rotation_is_applied(tmp_path, degrees, mirrored, order):
    def turn(stream):
        stream.set_display_rotation(degrees, hflip=mirrored)

    [item] = read_items(
        write_video(tmp_path / "a.mp4", [0], picture=lambda _: quarters(), prepare=turn), "image"
    )
    assert quarter_order(item.content) == order


def test_frames_get_square_pixels_and_are_scaled_down_only(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    path = write_video(tmp_path / "a.mp4", [0], prepare=widen)
    shapes = [next(read_items(path, "image", size=size)).content.shape for size in (0, 32, 224)]
    assert shapes == [(64, 192, 3), (32, 96, 3), (64, 192, 3)]


@pytest.mark.parametrize(("ending", "codec"), FORMATS)
def test_damage_is_one_error_and_later_frames_keep_their_times(tmp_path, ending, codec):
    path = write_video(tmp_path / f"a.{ending}", TIMES, codec)
    overwrite_middle(path)
    items = list(read_items(path, "image"))
    [failed] = [item for item in items if item.error]
    assert 2 < failed.time < 5
    assert [item.time for item in items] == sorted(item.time for item in items)
    assert (items[-1].time, time_shown(items[-1].content)) == pytest.approx((7.5, 7.5), abs=0.19)


@pytest.mark.parametrize(("ending", "codec"), [pair for pair in FORMATS if pair[0] != "ts"])
def test_a_cut_file_gives_its_frames_and_then_an_error(tmp_path, ending, codec):
    options = {"movflags": "faststart"} if ending == "mp4" else None
    content = Path(write_video(tmp_path / f"a.{ending}", TIMES, codec, options=options)).read_bytes()
    items = list(items_from_bytes("a", content[: len(content) // 2], "image"))
    assert [item.time for item in items[:4]] == [0, 0.5, 1, 1.5]
    assert sum("cut short" in (item.error or "") for item in items) == 1


def test_frames_over_the_limit_are_refused():
    [item] = items_from_bytes("a", b"YUV4MPEG2 W12000 H12000 F1:1 C420\nFRAME\n", "image")
    assert "over the limit" in item.error


@pytest.mark.parametrize("prefix", ["", "ID3\x03\0\0\0\0\0\0"])
@pytest.mark.parametrize("kind", ["image", "sound"])
def test_playlists_are_not_followed(tmp_path, monkeypatch, prefix, kind):
    monkeypatch.chdir(tmp_path)
    write_video("real.ts", TIMES[:5])
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/real.ts"
        playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"
        for text in (
            playlist.format("real.ts"),
            playlist.format(address),
            "ffconcat version 1.0\nfile real.ts\n",
        ):
            Path("list.m3u8").write_text(prefix + text)
            [item] = read_items("list.m3u8", kind)
            assert item.time is None
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("fps", [0, -1, float("nan"), float("inf")])
def test_a_senseless_rate_is_a_usage_error(fps):
    with pytest.raises(UsageError, match="fps"):
        items_from_bytes("a", b"", "image", fps=fps)


def test_a_vertical_flip_is_applied(tmp_path):
    def flip(stream):
        stream.set_display_rotation(0, vflip=True)

    [item] = read_items(
        write_video(tmp_path / "a.mp4", [0], picture=lambda _: quarters(), prepare=flip), "image"
    )
    assert quarter_order(item.content) == [2, 3, 0, 1]


def write_planes(path, planes, **tags):
    """One lossless frame of (3, height, width) limited-range bytes, with these colour tags."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=10, options={"qp": "0"})
        stream.height, stream.width, stream.pix_fmt = *planes.shape[1:], "yuv444p"
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(planes.round(), np.uint8), "yuv444p")
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
            setattr(frame, name, value)
        container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return str(path)


PATCHES = (
    np.array([[[40, 40, 40], [128, 128, 128]], [[200, 90, 60], [70, 150, 210]]]).repeat(16, 0).repeat(16, 1)
)


def test_ycgco_keeps_its_colours(tmp_path):
    red, green, blue = PATCHES.transpose(2, 0, 1) / 255
    luma, to_green, to_orange = green / 2 + (red + blue) / 4, green / 2 - (red + blue) / 4, (red - blue) / 2
    planes = np.array([16 + 219 * luma, 128 + 224 * to_green, 128 + 224 * to_orange])
    [item] = read_items(write_planes(tmp_path / "a.mp4", planes, colorspace=8), "image")
    assert np.abs(item.content - PATCHES).max() <= 2


@pytest.mark.parametrize("transfer", ["PQ", "HLG"])
def test_hdr_video_looks_like_the_ordinary_picture_that_it_was_made_from(tmp_path, transfer):
    """The picture is converted as ITU-R BT.2087 and BT.2408 prescribe."""
    to_2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    nits, weights = 203 * (PATCHES / 255) ** 2.4 @ to_2020.T, np.array([0.2627, 0.6780, 0.0593])
    if transfer == "PQ":
        power = (nits / 10_000) ** 0.1593017578125
        signal = ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    else:
        scene = nits / 1000 * (nits @ weights / 1000)[..., None] ** (-0.2 / 1.2)
        logarithmic = 0.17883277 * np.log(np.maximum(12 * scene, 1) - 0.28466892) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), logarithmic)
    luma = signal @ weights
    blue, red = (signal[..., 2] - luma) / 1.8814, (signal[..., 0] - luma) / 1.4746
    planes = np.array([16 + 219 * luma, 128 + 224 * blue, 128 + 224 * red])
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": {"PQ": 16, "HLG": 18}[transfer]}
    [item] = read_items(write_planes(tmp_path / "a.mp4", planes, **tags), "image")
    assert np.abs(item.content - PATCHES).mean() < 3


@pytest.mark.parametrize(("ending", "codec"), FORMATS)
def test_a_span_gives_its_frames_and_a_time_gives_that_frame(tmp_path, ending, codec):
    path, reading = write_video(tmp_path / f"a.{ending}", TIMES, codec), Reading(PICTURES, 64)
    assert duration(path) == pytest.approx(8, abs=0.15)
    frames = list(reading.expand(Item("a", path, Part(3.3, 4.8))))
    assert [frame.time for frame in frames] == [3.3, 3.8, 4.3]
    assert [time_shown(frame.content) for frame in frames] == pytest.approx([3.3, 3.8, 4.3], abs=0.19)
    for frame in list(reading.items(path))[::5]:
        assert np.array_equal(PICTURES.decode(Item("a", path, frame.part), reading).image, frame.content)
        cropped = PICTURES.decode(Item("a", path, Part(frame.time, box=(8, 40, 20, 10))), reading)
        assert np.array_equal(cropped.image, frame.content[40:50, 8:28])
    [late] = reading.expand(Item("a", path, Part(9, 10)))
    assert (late.part, late.error) == (Part(9, 10), "The video ends before 9 s.")
