import socket
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from samples import items_from_bytes, read_items
from sources.media import overwrite_middle, quarter_order, quarters, time_shown, write_video

from foresift.errors import UsageError
from foresift.sources.kinds import is_timed
from foresift.sources.media import video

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
