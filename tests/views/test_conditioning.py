"""What another recorder or codec does to a sound must move its views far less than another sound does."""

import wave

import numpy as np
import pytest
from scipy.signal import resample_poly, welch

import foresift
from foresift.sources.item import Example, Item, Sound
from foresift.sources.media.sound import decode_sound
from foresift.training.data.rerecording import _spectrum, encode, rerecord
from foresift.views.band import Band, find_band
from foresift.views.conditioning import bandwidth, condition
from foresift.views.sound import SoundView, restore_sound_view

RATE = 32_000
BAND = Band(RATE, 30, 15_000)
TIMES = np.arange(RATE) / RATE


def call(pitch, seed=0):
    chirps = np.sin(2 * np.pi * pitch * TIMES + 60 * np.sin(2 * np.pi * 5 * TIMES)) * (TIMES * 5 % 1 < 0.4)
    return (0.1 * chirps + np.random.default_rng(seed).normal(0, 0.01, RATE)).astype(np.float32)


def hum(mains, harmonics=7):
    return sum(np.sin(2 * np.pi * mains * n * TIMES + n) / n for n in range(1, harmonics + 1)) / 10


def through(samples, *coding):
    return decode_sound(encode(samples, RATE, *coding), RATE).samples[:RATE]


@pytest.mark.parametrize(
    ("change", "gain"),
    [
        (lambda samples: through(samples, "flac", "flac", 16_000, 0), 3),
        # Only its cliff is mended. The holes below that are left to the copies in training.
        (lambda samples: through(samples, "libmp3lame", "mp3", 44_100, 48_000), 1.5),
        (lambda samples: samples + hum(49.91), 3),
        (lambda samples: samples + hum(60.2), 3),
    ],
    ids=["16 kHz", "mp3", "50 Hz", "60 Hz"],
)
def test_another_recorder_matters_less_than_another_call_and_than_it_did(change, gain):
    def distance(one, other, version=3):
        view = SoundView("peaks", BAND, version)
        first, second = view.extract([Sound(each.astype(np.float32), RATE) for each in (one, other)])
        return np.linalg.norm(first - second)

    moved = distance(call(3000), change(call(3000)))
    assert moved < distance(call(3000), call(4000)) / 2
    assert moved < distance(call(3000), change(call(3000)), version=2) / gain


def test_a_sound_without_hum_or_cliff_is_left_alone_and_a_tone_outlives_a_hum():
    samples = call(3000) + (0.05 * np.sin(2 * np.pi * 600 * TIMES)).astype(np.float32)
    assert (condition(samples, RATE, 15_000) == samples / np.abs(samples).max()).all()
    assert np.corrcoef(condition(samples + hum(50, 3), RATE, 15_000), samples)[0, 1] > 0.995


def test_the_bandwidth_is_where_a_resampler_cut():
    assert bandwidth(call(3000), RATE) == RATE / 2
    assert bandwidth(through(call(3000), "flac", "flac", 16_000, 0), RATE) == pytest.approx(8_000, abs=600)


@pytest.mark.parametrize(("pitch", "low", "high"), [(5_000, 6_000, 8_000), (11_000, 12_000, 15_300)])
def test_the_band_ends_with_the_narrowest_concept_unless_another_calls_above_it(tmp_path, pitch, low, high):
    examples = []
    for number in range(12):
        rate, own = (RATE, pitch) if number % 2 else (16_000, 3_000)
        with wave.open(path := str(tmp_path / f"{number}.wav"), "wb") as file:
            file.setparams((1, 2, rate, 0, "NONE", ""))
            file.writeframes((decode_sound(Sound(call(own, number), RATE), rate).samples * 3e4).astype("<i2"))
        examples.append(Example(Item(path, path), ((str(own),),), ""))
    assert low < find_band(examples, 1).high < high


@pytest.mark.parametrize("bat", [False, True])
def test_two_concepts_that_differ_only_in_sample_rate_cannot_be_told_apart(tmp_path, bat):
    def write(name, pitch, rate, seed):
        """SciPy's filter falls off more gently than FFmpeg's, as a cheap recorder's does."""
        (path := tmp_path / f"{name}{seed}.wav").parent.mkdir(parents=True, exist_ok=True)
        with wave.open(str(path), "wb") as file:
            file.setparams((1, 2, rate, 0, "NONE", ""))
            file.writeframes((resample_poly(call(pitch, seed), rate, RATE) * 3e4).astype("<i2"))
        return path

    for seed in range(16):
        write("data/low/", 2_000, 16_000, seed), write("data/high/", 2_000, RATE, 100 + seed)
        if bat:
            write("data/bat/", 12_000, RATE, 200 + seed)
    model = foresift.train(tmp_path / "data", views=["mfcc", "highs"], unfamiliar=False, workers=1)

    def chance(label, pitch, rate):
        paths = [write(f"new/{pitch}-{rate}-", pitch, rate, seed) for seed in range(300, 306)]
        return np.mean([each.scores[label] for each in model.classify(paths, workers=1)])

    assert abs(chance("low", 2_000, 16_000) - chance("low", 2_000, RATE)) < 0.2
    assert not bat or chance("bat", 12_000, RATE) > 0.8 > 0.2 > chance("bat", 2_000, RATE)


@pytest.mark.parametrize("version", [2, 3])
def test_a_stored_view_keeps_its_version(version):
    view = SoundView("mfcc", BAND, version)
    assert restore_sound_view(f"mfcc/{version}/32000/30-15000") == view


@pytest.mark.parametrize("rate", [RATE, 11_025, 250_000])
def test_a_rerecorded_call_keeps_its_length_and_pitch(rate):
    """At 32 kHz the pitch is above what some of the codecs keep."""
    rng, samples = np.random.default_rng(0), np.sin(2 * np.pi * 0.4 * np.arange(8_000)).astype(np.float32)
    for _ in range(8):
        copy = rerecord(samples, rate, rng)
        assert (copy.shape, copy.dtype) == (samples.shape, np.float32)
        assert np.abs(np.fft.rfft(copy)).argmax() == 3_200


def test_the_spectrum_that_finds_a_lost_call_is_scipys():
    samples = np.random.default_rng(0).normal(size=5000).cumsum()
    ratios = _spectrum(samples) / welch(samples, nperseg=64)[1][1:]
    assert ratios == pytest.approx(ratios[0])
