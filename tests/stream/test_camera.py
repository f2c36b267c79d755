"""RTSP, against a real server."""

import base64
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from stream import rig, servers

from foresift.errors import ForesiftError
from foresift.sources.kinds import PICTURES, Reading
from foresift.sources.live.address import parse_address
from foresift.sources.live.rtsp import CameraSource

pytestmark = [
    pytest.mark.skipif(not shutil.which("mediamtx"), reason="mediamtx is not on PATH"),
    pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals"),
]


def clip(folder, colour, size=(96, 64)):
    return rig.write_video(
        folder / f"{colour}.mp4", [rig.draw(colour, seed, size) for seed in range(10)], g="5"
    )


def sees(output, colour):
    return lambda: any(not row["error"] and rig.likeliest(row) == colour for row in rig.lines(output))


@contextmanager
def frames_of(address):
    with closing(CameraSource(parse_address(address), Reading(PICTURES, fps=10))) as source:
        yield (arrival.item for arrival in source.arrivals() if arrival.item is not None)


def logins(folder):
    """How many requests have carried credentials, by the server's log."""
    return (folder / "mediamtx.log").read_text().count("Authorization:")


def test_the_manuals_walk(tmp_path):
    """The lawn is green, and turns red where the walk has a person. The rest of the picture is always red."""
    manual = (Path(__file__).parents[2] / "docs" / "live.md").read_text()
    rtsp, mqtt = servers.free_port(), servers.free_port()
    commands = (
        re.search(r"(?s)```sh\n(.*?)```", manual)[1].replace("\\\n", "").replace("person,empty", "red,green")
    )
    commands = commands.replace("yard.local", f"127.0.0.1:{rtsp}").replace(
        "broker.local", f"127.0.0.1:{mqtt}"
    )
    train, run = (shlex.split(line)[1:] for line in commands.splitlines())
    assert (trained := rig.call(*train, cwd=tmp_path)).returncode == 0, trained.stderr
    frames = np.full((60, 120, 160, 3), (255, 0, 0), np.uint8)
    frames[:30, 70:, :92] = 0, 128, 0
    frames[:, :20] = np.arange(160)[:, None]  # A picture of one colour would be that of a blind camera.
    with (
        servers.rtsp_server(tmp_path, rtsp, ("viewer", "secret")),
        servers.mosquitto(tmp_path, mqtt),
        servers.subscriber(mqtt, "yard/events") as heard,
        rig.started(*run, "--workers=1", cwd=tmp_path) as process,
    ):
        rig.until(lambda: heard)
        with servers.camera(
            f"rtsp://127.0.0.1:{rtsp}/main", rig.write_video(tmp_path / "v.mp4", frames, g="5"), 10
        ):
            rig.until(
                lambda: (
                    {("red", "end"), ("green", "end")} <= {(each["label"], each["phase"]) for each in heard}
                )
            )
            rig.stop(process)
    written = rig.lines(tmp_path / "events.jsonl")
    assert (
        [each["trouble"] for each in heard[:2]]
        == [each["trouble"] for each in written[:2]]
        == ["away", "back"]
    )
    start, end = [each for each in heard if each["label"] == "red"][:2]
    assert start.keys() >= json.loads(re.search(r"(?s)```json\n(.*?)```", manual)[1]).keys()
    assert (start["source"], start["zone"], start["phase"]) == (
        f"rtsp://127.0.0.1:{rtsp}/main",
        "lawn",
        "start",
    )
    assert start["event"] == end["event"] and 0 < end["end"] - end["start"] <= 3
    assert end["event"] in [each["event"] for each in written]
    with Image.open(start["snapshot"]) as snapshot:
        assert snapshot.size == (160, 120) and snapshot.getpixel((40, 100))[0] > 200


def test_a_first_refused_login_ends_the_run_and_a_later_one_waits(tmp_path, caplog):
    port = servers.free_port()
    url, password = f"rtsp://127.0.0.1:{port}/cam", "a+b%"
    hashed = "sha256:" + base64.b64encode(hashlib.sha256(password.encode()).digest()).decode()
    with ThreadPoolExecutor() as pool, frames_of(url.replace("//", f"//viewer:{password}@")) as frames:
        with (
            servers.rtsp_server(tmp_path, port, ("viewer", hashed)),
            servers.camera(url, clip(tmp_path, "red"), 20),
        ):
            with frames_of(url.replace("//", "//viewer:wrong@")) as refused:
                with pytest.raises(ForesiftError, match="refused the user or password"):
                    next(refused)
                assert logins(tmp_path) == 1
            assert next(frames).content.shape == (64, 96, 3)
        before = logins(tmp_path)
        with servers.rtsp_server(tmp_path, port, ("viewer", "changed")):
            reading = pool.submit(list, frames)
            rig.until(lambda: "Waiting 5 minutes" in caplog.text)
            time.sleep(3)  # Other failures are tried again sooner than this.
            assert logins(tmp_path) == before + 1 and not reading.done()


@pytest.mark.parametrize("signer", [None, "authority"])
def test_rtsps_sends_the_password_only_to_a_trusted_camera(tmp_path, signer):
    ca, _ = servers.certificate(tmp_path, "authority")
    pem, key = servers.certificate(tmp_path, "IPC-1234", "IP:127.0.0.1" if signer else None, signer)
    port, secure = servers.free_port(), servers.free_port()
    tls = {"rtspEncryption": "optional", "rtspsAddress": f"127.0.0.1:{secure}"}
    url = f"rtsps://viewer:secret@127.0.0.1:{secure}/cam"
    printed = subprocess.check_output(
        ["openssl", "x509", "-in", pem, "-noout", "-fingerprint", "-sha256"], text=True
    )
    fingerprint = printed.strip().partition("=")[2]
    with (
        servers.rtsp_server(
            tmp_path, port, ("viewer", "secret"), rtspServerCert=pem, rtspServerKey=key, **tls
        ),
        servers.camera(f"rtsp://127.0.0.1:{port}/cam", clip(tmp_path, "red"), 20),
    ):
        for query in ("", "?fingerprint=" + "0" * 64):
            with (
                frames_of(url + query) as frames,
                pytest.raises(ForesiftError, match=fingerprint.replace(":", "").lower()),
            ):
                next(frames)
        assert logins(tmp_path) == 0
        for query in (f"?fingerprint={fingerprint}", *([f"?ca={ca}"] if signer else [])):
            with frames_of(url + query) as frames:
                assert next(frames).id == f"rtsps://127.0.0.1:{secure}/cam"


def test_a_camera_that_refuses_tcp_is_read_over_udp(tmp_path):
    port, even = servers.free_port(), servers.free_port() // 2 * 2
    udp = {
        "rtspTransports": ["udp"],
        "rtpAddress": f"127.0.0.1:{even}",
        "rtcpAddress": f"127.0.0.1:{even + 1}",
    }
    url = f"rtsp://127.0.0.1:{port}/cam"
    with (
        servers.rtsp_server(tmp_path, port, **udp),
        servers.camera(url, clip(tmp_path, "red"), 20, "udp"),
        frames_of(url) as frames,
    ):
        assert next(frames).content.shape == (64, 96, 3)
    assert "461 Unsupported Transport" in (tmp_path / "mediamtx.log").read_text()


def test_reconnects_after_a_close_a_new_size_and_a_stall(model, tmp_path):
    port, output = servers.free_port(), tmp_path / "out.jsonl"
    url, began = f"rtsp://127.0.0.1:{port}/cam", time.time()
    source = url.replace("//", "//viewer:hunter@2@")
    with rig.started("run", model, source, "-o", output, "--fps=5", "--workers=1") as process:
        with (
            servers.rtsp_server(tmp_path, port, ("viewer", "hunter@2")),
            servers.camera(url, clip(tmp_path, "red"), 20),
        ):
            rig.until(sees(output, "red"))
        with servers.rtsp_server(tmp_path, port, ("viewer", "hunter@2")) as server:
            with servers.camera(url, clip(tmp_path, "green", (160, 120)), 20):
                rig.until(sees(output, "green"))
                psutil.Process(server.pid).suspend()
                logged = []
                while "stopped answering" not in "".join(logged):
                    logged.append(process.stderr.readline())
                    assert logged[-1]
                psutil.Process(server.pid).resume()
            with servers.camera(url, clip(tmp_path, "blue"), 20):
                rig.until(sees(output, "blue"))
                logged.append(rig.stop(process))
    times = [row["time"] for row in rig.lines(output)]
    assert times == sorted(set(times)) and began < times[0] and times[-1] < time.time()
    assert {row["id"] for row in rig.lines(output)} == {url}
    assert "hunter" not in "".join(logged) + (tmp_path / "out.jsonl.checkpoint").read_text()


def test_overload_drops_frames_and_counts_them(model, tmp_path):
    port, metrics_port, output = servers.free_port(), servers.free_port(), tmp_path / "out.jsonl"
    url = f"rtsp://127.0.0.1:{port}/cam"

    def metrics():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{metrics_port}/metrics") as response:
            families = text_string_to_metric_families(response.read().decode())
        return {family.name: sum(sample.value for sample in family.samples) for family in families}

    arguments = ("run", model, url, "-o", output, "--fps=1000", "--workers=1", f"--metrics={metrics_port}")
    with (
        servers.rtsp_server(tmp_path, port),
        servers.camera(url, clip(tmp_path, "red"), 20),
        rig.started(*arguments) as process,
    ):
        rig.until(lambda: rig.lines(output))
        driver = psutil.Process(process.pid)
        assert [link.laddr.ip for link in driver.net_connections() if link.status == "LISTEN"] == [
            "127.0.0.1"
        ]
        (worker,) = (child for child in driver.children() if not child.net_connections())
        worker.suspend()
        rig.until(lambda: metrics()["foresift_dropped"] > 5)
        counts = metrics()
        worker.resume()
        errors = rig.stop(process)
    assert counts["foresift_received"] - counts["foresift_items"] - counts["foresift_dropped"] < 4 * 20 + 40
    assert counts["foresift_stage_items"] == counts["foresift_items"] - counts["foresift_reused"]
    received, processed, dropped = map(
        int, re.search(r"received (\d+), processed (\d+), dropped (\d+)", errors).groups()
    )
    assert processed == len(rig.lines(output)) and dropped > 5 and processed + dropped == received
