"""A private cluster stays on loopback and ends with its driver."""

import ipaddress
import json
import os
import re
import shutil
import signal
import sys

import pytest
from samples import CONCEPTS, draw_rows, make_table, write_table
from stream import rig

import foresift

PROBLEM = {
    "nodes": [
        {
            "name": name,
            "phi": 0.4,
            "yes": {"pf": [0, 0.1, 1], "pd": [0, 0.8, 1], **end},
            "no": {"pf": [0, 0.2, 1], "pd": [0, 0.9, 1], "leaf": f"not {name}"},
        }
        for name, end in (("team", {"next": "bat"}), ("bat", {"leaf": "baseball", "miss": 5}))
    ]
}


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_no_system_call_leaves_loopback(namespace, photo_model, tmp_path):
    trace, photos = tmp_path / "trace", rig.write_photos(tmp_path / "in", 20)
    strace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=bind,connect,sendto", "-o", str(trace)]
    others = {"RAY_ADDRESS": "127.0.0.1:1", "RAY_USAGE_STATS_ENABLED": "1", "RAY_AUTH_MODE": "disabled"}
    arguments = ("run", photo_model, photos, "--workers=1")
    output, errors = namespace.call(*arguments, "--engine=ray", program=[*strace, *rig.COMMAND], env=others)
    local = rig.call(*arguments)
    assert output == local.stdout and errors.splitlines()[1:] == local.stderr.splitlines()[1:]
    seen = re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', trace.read_text(errors="replace"))
    addresses = {ipaddress.ip_address(text.removeprefix("::ffff:")) for text in seen}
    assert addresses and all(address.is_loopback for address in addresses), addresses
    assert not namespace.processes() and not os.listdir(namespace.folder)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_no_process_outlives_a_signal(namespace, photo_model, tmp_path, name):
    number, photos = getattr(signal, name), rig.write_photos(tmp_path / "in", 1000)
    with namespace.started("run", photo_model, photos, "--engine=ray", "--workers=1") as run:
        first = run.stdout.readline()
        (worker,) = namespace.processes("ray::Worker")
        settings = worker.parent().environ()
        assert settings["RAY_AUTH_MODE"] == "token" and len(settings["RAY_AUTH_TOKEN"]) == 64
        (os.killpg if name == "SIGINT" else os.kill)(run.pid, number)  # A terminal signals the whole group.
        verdicts = (first + run.stdout.read()).split("\n")[:-1]
        status, errors = run.wait(), run.stderr.read()
    rig.until(lambda: not namespace.processes(), seconds=20)  # Left alone, Ray's agents stay for 60.
    assert not os.listdir(namespace.folder)
    assert 0 < len(verdicts) < 1000 and not any(json.loads(line)["error"] for line in verdicts)
    if name != "SIGKILL":
        assert status == 128 + number and "Stopped before the end" in errors and "crashed" not in errors


def test_solve_gives_what_it_gives_in_process(namespace, tmp_path):
    (tmp_path / "p.json").write_text(json.dumps(PROBLEM))
    output, _ = namespace.call("solve", tmp_path / "p.json", "--json", "--engine=ray")
    assert json.loads(output) == json.loads(rig.call("solve", tmp_path / "p.json", "--json").stdout)


def test_a_wrong_address_is_named(namespace, tmp_path):
    (tmp_path / "p.json").write_text(json.dumps(PROBLEM))
    arguments = ("solve", tmp_path / "p.json", "--engine=ray", "--address")
    assert "No Ray cluster answers at 127.0.0.1:1" in namespace.call(*arguments, "127.0.0.1:1", status=1)[1]
    assert "HOST:PORT" in namespace.call(*arguments, "ray://127.0.0.1:10001", status=2)[1]
    server = ("-u", "-m", "http.server", "--bind=127.0.0.1", "8265")
    with namespace.started(*server, program=[sys.executable]) as other:
        other.stdout.readline()
        loopback = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_TOKEN": "0" * 64}
        output, errors = namespace.call(*arguments, "127.0.0.1:8265", status=1, env=loopback)
    assert not output and "no head node" in errors


def test_a_server_adapts_on_ray(namespace, tmp_path):
    hard = {"rough": 1.6, "fine": 1.6}
    model = foresift.train(make_table(tmp_path / "train.csv", 100, 1, hard), {"concepts": CONCEPTS})
    model.save(tmp_path / "m.sift")
    table = write_table(tmp_path / "dogs.csv", draw_rows(["dog"] * 500, 4, hard))
    post = (
        "import httpx, sys; files = {'file': open(sys.argv[1], 'rb').read()};"
        "client = httpx.Client(base_url='http://127.0.0.1:8000', timeout=120, trust_env=False);"
        "print([client.post('/classify', files=files) for _ in range(2)][-1].text)"
    )
    with namespace.started("serve", tmp_path / "m.sift", "--engine=ray", "--workers=1", "--adapt") as server:
        assert "Serving on" in server.stderr.readline()
        verdicts = json.loads(namespace.call("-c", post, table, program=[sys.executable])[0])
        server.terminate()
        assert server.wait(60) == 0
    assert {verdict["version"] for verdict in verdicts} == {2}
    fixed = sum(verdict.labels == ["dog"] for verdict in model.classify(table))
    assert sum(verdict["labels"] == ["dog"] for verdict in verdicts) > fixed
    rig.until(lambda: not namespace.processes(), seconds=20)
