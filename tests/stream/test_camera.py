"""RTSP, against a real server."""

import os
import re
import shutil
import time
import urllib.request

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families
from stream import rig, servers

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
