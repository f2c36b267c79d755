"""A real Redis server and a real RTSP server on loopback, and a camera that publishes to the latter."""

import itertools
import json
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction

import av


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return holder.getsockname()[1]


@contextmanager
def _serving(command, port, folder):
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        try:
            while True:
                assert process.poll() is None, f"{command[0]} did not start"
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.02)
            yield process
        finally:
            process.kill()


def redis_server(program, folder, port, password=""):
    options = ["--bind", "127.0.0.1", "--port", str(port), "--save", "", "--requirepass", password]
    return _serving([program, *options], port, folder)


def rtsp_server(folder, port, reader=None):
    """Start mediamtx. `reader` is the user and password needed to watch."""
    users = [{"user": "any", "permissions": [{"action": "publish"}]}]
    user, password = reader or ("any", "")
    users.append({"user": user, "pass": password, "permissions": [{"action": "read"}]})
    settings = dict.fromkeys(("rtmp", "hls", "webrtc", "srt", "api", "metrics", "pprof", "playback"), False)
    settings |= {"rtspAddress": f"127.0.0.1:{port}", "rtspTransports": ["tcp"], "authInternalUsers": users}
    (folder / "mediamtx.yml").write_text(json.dumps(settings | {"paths": {"all_others": None}}))
    return _serving(["mediamtx", "mediamtx.yml"], port, folder)


@contextmanager
def camera(url, video, rate):
    """Play the packets of a video without B-frames to `url`, over and over, at `rate` a second."""
    done = threading.Event()

    def play():
        with av.open(str(video)) as source, suppress(av.FFmpegError):
            packets = [(bytes(packet), packet.is_keyframe) for packet in source.demux(video=0) if packet.size]
            with av.open(url, "w", format="rtsp", options={"rtsp_transport": "tcp"}) as target:
                stream = target.add_stream_from_template(source.streams.video[0])
                began = time.monotonic()
                for number, (data, is_key) in enumerate(itertools.cycle(packets)):
                    if done.wait(max(0.0, began + number / rate - time.monotonic())):
                        return
                    packet = av.Packet(data)
                    packet.stream, packet.time_base, packet.is_keyframe = stream, Fraction(1, rate), is_key
                    packet.pts = packet.dts = number
                    target.mux(packet)

    thread = threading.Thread(target=play, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(10)
