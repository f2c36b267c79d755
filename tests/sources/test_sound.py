import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from samples import items_from_bytes, read_items
from scipy.signal import resample_poly
from sources.media import overwrite_middle, tone, write_sound, write_video, write_wave

from foresift.errors import ItemError, UsageError
from foresift.model.inputs import as_items
from foresift.sources.item import SAMPLE_RATE, Item, Part, Sound
from foresift.sources.kinds import PICTURES, SOUND, Reading
from foresift.sources.media.containers import duration
from foresift.sources.media.sound import MAX_CLIP_SECONDS, decode_sound
from foresift.views import sound as views
from foresift.views.band import Band

CODECS = [("flac", "flac"), ("mp3", "libmp3lame"), ("m4a", "aac"), ("opus", "libopus"), ("webm", "libopus")]


def noise(seconds):
    return np.random.default_rng(0).normal(0, 0.1, round(seconds * 16000))


@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (16000, 2), (22050, 1), (48000, 6), (192000, 8)])
def test_any_rate_and_channel_count_gives_the_same_samples(tmp_path, rate, channels):
    samples = decode_sound(write_wave(tmp_path / "a", tone(1, rate), rate, channels)).samples
    assert (samples.dtype, len(samples)) == (np.float32, SAMPLE_RATE)
    assert np.abs(samples - tone(1, SAMPLE_RATE))[200:-200].max() < 0.002


@pytest.mark.parametrize(("ending", "codec"), CODECS)
def test_compressed_sound_keeps_its_pitch(tmp_path, ending, codec):
    content = Path(write_sound(tmp_path / f"a.{ending}", tone(1.2, 48000), 48000, codec)).read_bytes()
    assert np.abs(np.fft.rfft(decode_sound(content).samples[:SAMPLE_RATE])).argmax() == 440


@pytest.mark.parametrize(
    ("seconds", "lengths"), [(0.1, [0.1]), (4, [2, 2]), (4.5, [2, 2.5]), (5.5, [2, 2, 1.5])]
)
def test_windows_cover_the_sound_once(tmp_path, seconds, lengths):
    path = write_wave(tmp_path / "a.wav", tone(seconds, 16000), 16000)
    items = list(read_items(path, "sound", window=2))
    assert [item.time for item in items] == [0, 2, 4][: len(lengths)]
    assert [len(item.content.samples) / SAMPLE_RATE for item in items] == pytest.approx(lengths, abs=1e-3)
    assert np.array_equal(
        np.concatenate([item.content.samples for item in items]), decode_sound(path).samples
    )


@pytest.mark.parametrize(("ending", "codec"), CODECS)
def test_damage_is_one_error_among_the_windows(tmp_path, ending, codec):
    path = write_sound(tmp_path / f"a.{ending}", noise(10), 16000, codec)
    overwrite_middle(path)
    items = list(read_items(path, "sound", window=1))
    [failed] = [item for item in items if item.error]
    assert 3.5 < failed.time < 6 < items[-1].time
    with pytest.raises(ItemError, match="damaged"):
        decode_sound(path)


def test_an_unfinished_header_and_a_trailing_tag_are_no_damage(tmp_path):
    wav = Path(write_wave(tmp_path / "a.wav", tone(1, 16000), 16000)).read_bytes()
    mp3 = Path(write_sound(tmp_path / "a.mp3", tone(1, 16000), 16000, "libmp3lame")).read_bytes()
    for content in (wav[:40] + b"\xff" * 4 + wav[44:], mp3 + b"LYRICSBEGIN" + b"la " * 200):
        assert len(decode_sound(content).samples) == pytest.approx(SAMPLE_RATE, rel=0.1)


def test_a_change_of_rate_in_mid_file_is_followed(tmp_path):
    parts = [write_sound(tmp_path / f"{rate}.aac", tone(2, rate), rate, "aac") for rate in (16000, 48000)]
    samples = decode_sound(b"".join(Path(part).read_bytes() for part in parts)).samples
    for second in (samples[2000:][:SAMPLE_RATE], samples[:-2000][-SAMPLE_RATE:]):
        assert np.abs(np.fft.rfft(second)).argmax() == 440


def test_what_holds_no_sound_is_an_error(tmp_path):
    [item] = read_items(write_video(tmp_path / "a.mp4", [0]), "sound")
    assert "no sound track" in item.error
    [item] = read_items(write_wave(tmp_path / "a.wav", np.zeros(0), 8000), "sound")
    assert "no samples" in item.error


def test_arrays_are_checked_and_mixed():
    stereo = np.array([[16384, 0]] * 5, np.int16)
    assert decode_sound(stereo).samples.tolist() == decode_sound(stereo.T).samples.tolist() == [0.25] * 5
    too_long = np.broadcast_to(np.float32(0), MAX_CLIP_SECONDS * SAMPLE_RATE + 1)
    for array, message in (
        (np.array([np.nan]), "NaN"),
        (np.zeros((64, 64, 3)), "shape"),
        (too_long, "limit"),
    ):
        with pytest.raises(ItemError, match=message):
            decode_sound(array)


@pytest.mark.parametrize(
    ("seconds", "hop", "spans"),
    [
        (0.5, 1, [(0, 0.5)]),
        (4.2, 1, [(0, 2), (1, 3), (2, 4.2)]),
        (4.7, 1, [(0, 2), (1, 3), (2, 4), (3, 4.7)]),
        (11.5, 5, [(0, 2), (5, 7), (10, 11.5)]),
        (9, 5, [(0, 2), (5, 7)]),
    ],
)
def test_a_hop_sets_where_windows_start(tmp_path, seconds, hop, spans):
    path = write_wave(tmp_path / "a.wav", noise(seconds), 16000)
    reading, whole = Reading(SOUND, 16000, window=2, hop=hop), decode_sound(path, 16000).samples
    items = list(reading.items(path))
    assert [(item.time, item.part.end) for item in items] == reading.windows.spans(seconds) == spans
    for item, (start, end) in zip(items, spans, strict=True):
        assert np.array_equal(item.content.samples, whole[round(start * 16000) : round(end * 16000)])


@pytest.mark.parametrize(("ending", "codec"), [("wav", "pcm_s16le"), *CODECS])
def test_a_span_holds_the_same_sound_as_the_whole_file_whatever_its_batch(tmp_path, ending, codec):
    swell = tone(24, 8000) * np.linspace(0.1, 1, 24 * 8000) * (tone(24, 8000, 0.7) > 0)
    path, reading = write_sound(tmp_path / f"a.{ending}", swell, 8000, codec), Reading(SOUND, 8000)
    whole = decode_sound(path, 8000).samples
    assert duration(path) == pytest.approx(24, abs=0.25)
    items = [
        Item("a", path, Part(*span)) for span in [(21.5, 22.5), (0.25, 1), (9.5, 12), (20, 21), (30, 31)]
    ]
    *together, late = reading.decode(items)
    assert str(late) == "The sound ends before 30 s."
    for item, sound in zip(items, together, strict=False):
        expected = whole[round(item.time * 8000) : round(item.part.end * 8000)]
        assert np.abs(np.cumsum(sound.samples**2 - expected**2)).max() < 0.01 * (expected**2).sum()
        assert np.array_equal(next(reading.expand(item)).content.samples, sound.samples)


def test_a_wav_is_read_past_the_length_that_its_header_states(tmp_path):
    whole = Path(write_wave(tmp_path / "a.wav", noise(3), 16000)).read_bytes()
    expected = decode_sound(whole).samples
    for stated in (0, 32000):
        header = b"RIFF" + struct.pack("<I", 36 + stated) + whole[8:40] + struct.pack("<I", stated)
        assert np.array_equal(decode_sound(header + whole[44:]).samples, expected)
    cover = b"id3 " + struct.pack("<I", 40_000) + bytes(40_000)
    assert np.array_equal(decode_sound(whole + cover).samples, expected)


@pytest.mark.parametrize(
    ("ending", "codec"),
    [("wav", "pcm_s16le"), ("aiff", "pcm_s16be"), ("mp3", "libmp3lame"), ("opus", "libopus")],
)
def test_a_cut_file_gives_its_windows_and_then_an_error(tmp_path, ending, codec):
    whole = Path(write_sound(tmp_path / f"a.{ending}", noise(6), 16000, codec)).read_bytes()
    assert not any(item.error for item in items_from_bytes("a", whole, "sound", window=1))
    *windows, cut = items_from_bytes("a", whole[: len(whole) * 6 // 10], "sound", window=1)
    assert "cut short" in cut.error
    assert 2.9 < cut.time == windows[-1].part.end < 3.7
    assert not any(item.error for item in windows)


def test_a_stereo_array_is_one_item_and_a_stack_of_clips_is_several():
    assert len(list(as_items(np.zeros((5000, 2)), Reading(SOUND), ()))) == 1
    assert len(list(as_items(np.zeros((3, 5000)), Reading(SOUND), ()))) == 3


def test_a_new_window_keeps_the_overlap():
    assert Reading(SOUND, window=1, hop=0.5).with_windows(3).hop == 1.5
    assert Reading(SOUND).with_windows(3).windows.hop == 3
    for reading, hop in ((Reading(SOUND), 0), (Reading(PICTURES), 1)):
        with pytest.raises(UsageError, match="hop"):
            reading.with_windows(hop=hop)


def features(samples):
    sound = Sound(np.asarray(samples, np.float32))
    return np.concatenate([view.extract([sound])[0] for view in views.SOUND_VIEWS])


def beating_noise(seconds, beats, seed=0):
    noise = np.random.default_rng(seed).normal(0, 0.1, round(seconds * SAMPLE_RATE))
    return noise * (1 + tone(seconds, SAMPLE_RATE, beats, 0.9))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("length", [1, 3, 300, 5000, 200_000])
@pytest.mark.parametrize("level", [0, 1e-30, 1, 1e30])
def test_views_are_finite_and_of_one_width(length, level):
    for samples in (np.random.default_rng(0).normal(size=length), np.ones(length), np.arange(length) == 0):
        values = features(samples * level)
        assert values.shape == features(tone(1, SAMPLE_RATE)).shape
        assert np.isfinite(values).all()


def test_views_ignore_gain_and_offset():
    samples = beating_noise(2, 4)
    assert features(samples * 0.01 + 0.002) == pytest.approx(features(samples), abs=0.01)


def test_length_and_sample_rate_matter_less_than_the_sound():
    reference = features(beating_noise(5, 4))
    other = np.linalg.norm(features(tone(5, SAMPLE_RATE)) - reference)
    assert np.linalg.norm(features(beating_noise(12, 4, seed=1)) - reference) < other / 10
    narrow = resample_poly(resample_poly(beating_noise(5, 4), 160, 441), 441, 160)
    assert np.linalg.norm(features(narrow) - reference) < other / 2


def test_modulation_peaks_at_the_rate_of_the_beat():
    for beats, expected in ((2, 3), (7, 6), (16, 8)):
        assert (
            views.SoundView("modulation", Band()).extract([Sound(beating_noise(5, beats))])[0, :11].argmax()
            == expected
        )


def test_threads_change_nothing():
    clips = [beating_noise(3, beats) for beats in range(1, 9)]
    with ThreadPoolExecutor(4) as pool:
        threaded = list(pool.map(features, clips))
    assert np.array_equal(threaded, [features(clip) for clip in clips])
