"""Pictures, videos and sounds with known content, for the tests of the readers."""

import wave
from fractions import Fraction

import av
import numpy as np

COLOURS = [(250, 10, 10), (10, 250, 10), (10, 10, 250), (250, 250, 10)]


def quarters(width=96, height=64):
    """Red, green, blue and yellow quarters, in reading order."""
    tiles = np.array(COLOURS, np.uint8).reshape(2, 2, 3)
    return tiles.repeat(height // 2, axis=0).repeat(width // 2, axis=1)


def quarter_order(pixels):
    pixels = np.asarray(pixels).astype(int)
    height, width = pixels.shape[:2]
    centres = [pixels[y * height // 4, x * width // 4] for y in (1, 3) for x in (1, 3)]
    return [int(np.abs(centre - COLOURS).sum(axis=1).argmin()) for centre in centres]


def clock_frame(time):
    """The top half is a grey that tells the time; the bottom half is noise, so that frames take up bytes."""
    pixels = np.random.default_rng(round(time * 1000)).integers(100, 156, (64, 96, 3), np.uint8)
    pixels[:32] = round(20 + 16 * time)
    return pixels


def time_shown(pixels):
    return (float(pixels[: len(pixels) // 4].mean()) - 20) / 16


def write_video(path, times, codec="libx264", picture=clock_frame, start=0.0, prepare=None, options=None):
    with av.open(str(path), "w", options=options or {}) as container:
        stream = container.add_stream(codec, rate=10)
        stream.height, stream.width = picture(0).shape[:2]
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream.codec_context.gop_size = 10
        stream.codec_context.thread_count = 1
        if codec == "libx264":
            stream.options = {"crf": "12", "x264-params": "b-adapt=0:bframes=3:scenecut=0"}
        if codec == "libx265":
            # With B-frames, x265 takes the decode times of a clip under three frames from uninitialised memory.
            stream.options = {"x265-params": "bframes=0"}
        if not str(path).endswith(".avi"):
            stream.codec_context.time_base = Fraction(1, 1000)
        if prepare:
            prepare(stream)
        for time in times:
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture(time)), "rgb24")
            frame.pts, frame.time_base = round((start + time) * 1000), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return str(path)


def tone(seconds, rate, hertz=440.0, level=0.5):
    return level * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)


def write_wave(path, samples, rate, channels=1):
    with wave.open(str(path), "wb") as file:
        file.setparams((channels, 2, rate, 0, "NONE", ""))
        file.writeframes((np.repeat(samples, channels) * 32767).astype("<i2").tobytes())
    return str(path)


def write_sound(path, samples, rate, codec):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples.astype(np.float32)[None], "flt", "mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return str(path)


def overwrite_middle(path, share=0.08, fill=None):
    with open(path, "r+b") as file:
        size = file.seek(0, 2)
        file.seek(size // 2)
        count = int(size * share)
        file.write(fill * count if fill else np.random.default_rng(0).bytes(count))
