import hashlib
import logging
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from huggingface_hub import cached_assets_path, constants

import foresift
from foresift.views.backbones.weights import PublishedFile

CONTENT = np.random.default_rng(0).bytes(3_000_000)
PAGE = b"<html>Please sign in</html>"
FILE = PublishedFile("maker/net", "a" * 40, hashlib.sha256(CONTENT).hexdigest(), len(CONTENT))


class Hub(BaseHTTPRequestHandler):
    """Serves `content`. `starts` holds where each download began; `mode` is a way to misbehave."""

    def do_HEAD(self):
        self.answer(CONTENT)

    def do_GET(self):
        server = self.server
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")[0])
        if server.mode == "down":
            self.send_error(403)
        elif server.mode == "sign-in":
            self.answer(PAGE)
            self.wfile.write(PAGE)
        elif self.answer(server.content, start := 0 if server.mode == "no ranges" else start):
            server.starts.append(start)
            cut = server.mode == "cut"
            server.mode = "down" if cut else server.mode
            self.wfile.write(server.content[start : 2_000_000 if cut else None])

    def answer(self, content, start=0):
        if self.server.mode == "private" and self.headers["Authorization"] != "Bearer made-up":
            self.send_error(401)
            return False
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.end_headers()
        return True

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.starts, server.mode, server.content = [], None, CONTENT
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        address = f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address)
        monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 1_000_000)
        monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
        for name in ("FORESIFT_WEIGHTS", "HF_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        server.folder = cached_assets_path("foresift", FILE.repository, FILE.revision)
        yield server
        server.shutdown()


def test_a_download_is_announced_and_goes_on_from_where_it_stopped(hub, caplog):
    caplog.set_level(logging.INFO, "foresift")
    hub.mode = "cut"
    with pytest.raises(foresift.ForesiftError, match="could not be downloaded"):
        FILE.fetch()
    assert "maker/net (3 MB) from 127.0.0.1" in caplog.text
    hub.mode = None
    assert FILE.fetch().read_bytes() == FILE.fetch().read_bytes() == CONTENT
    assert hub.starts == [0, 2_000_000]
    assert "(3 MB, of which 2 are here already)" in caplog.text


@pytest.mark.parametrize("done", [0, 1_000_000])
def test_a_sign_in_page_spoils_nothing(hub, done):
    (hub.folder / "model.safetensors.part").write_bytes(CONTENT[:done])
    hub.mode = "sign-in"
    with pytest.raises(foresift.ForesiftError, match="sign-in page"):
        FILE.fetch()
    hub.mode = None
    assert FILE.fetch().read_bytes() == CONTENT
    assert hub.starts == [done]


@pytest.mark.parametrize(
    ("name", "left", "mode"),
    [
        ("model.safetensors.part", PAGE, None),
        ("model.safetensors.part", CONTENT + PAGE, None),
        ("model.safetensors.part", CONTENT, "down"),
        ("model.safetensors.part", CONTENT[:1000], "no ranges"),
        ("model.safetensors", CONTENT[::-1], None),
        ("model.safetensors", CONTENT, "down"),
    ],
    ids=["a page", "too long", "not renamed", "no ranges", "damaged", "whole"],
)
def test_one_attempt_recovers_from_whatever_was_left(hub, name, left, mode):
    (hub.folder / name).write_bytes(left)
    hub.mode = mode
    assert FILE.fetch().read_bytes() == CONTENT
    assert [path.name for path in hub.folder.iterdir() if path.suffix != ".lock"] == ["model.safetensors"]


def test_a_file_with_another_hash_is_not_kept(hub):
    hub.content = CONTENT[::-1]
    with pytest.raises(foresift.ForesiftError, match="sent something else"):
        FILE.fetch()
    assert [path for path in hub.folder.iterdir() if path.suffix != ".lock"] == []


def test_a_private_mirror_gets_the_token(hub, monkeypatch):
    hub.mode = "private"
    with pytest.raises(foresift.ForesiftError, match=r"status 401.*HF_TOKEN"):
        FILE.fetch()
    monkeypatch.setenv("HF_TOKEN", "made-up")
    assert FILE.fetch().read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("place", "named"),
    [
        ("net/model.safetensors", ""),
        ("maker/net/model.safetensors", ""),
        ("model (1).safetensors", ""),
        ("weights.bin", "weights.bin"),
    ],
)
def test_foresift_weights_finds_each_backbones_file_among_the_others(tmp_path, monkeypatch, place, named):
    (tmp_path / "model.safetensors").write_bytes(b"another network")
    (tmp_path / place).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / place).write_bytes(CONTENT)
    monkeypatch.setenv("FORESIFT_WEIGHTS", str(tmp_path / named))
    assert FILE.fetch() == tmp_path / place


@pytest.mark.parametrize(
    ("content", "message"),
    [(CONTENT[:-1], "holds no whole model.safetensors of maker/net"), (CONTENT[::-1], "is damaged")],
    ids=["cut", "changed"],
)
def test_other_weights_are_refused(tmp_path, monkeypatch, content, message):
    (tmp_path / "model.safetensors").write_bytes(content)
    monkeypatch.setenv("FORESIFT_WEIGHTS", str(tmp_path))
    with pytest.raises(foresift.ForesiftError, match=message):
        FILE.fetch()
