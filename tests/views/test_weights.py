import hashlib
import logging
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from huggingface_hub import constants

import foresift
from foresift.views.backbones.weights import PublishedFile

CONTENT = np.random.default_rng(0).bytes(3_000_000)
FILE = PublishedFile("maker/net", "a" * 40, hashlib.sha256(CONTENT).hexdigest(), len(CONTENT))


class Hub(BaseHTTPRequestHandler):
    """Serves `CONTENT`, and breaks off the first download after 2 MB. `starts` holds where each one began."""

    def do_HEAD(self):
        self.answer(0)

    def do_GET(self):
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")[0])
        if self.server.down:
            self.send_error(403)
            return
        self.server.down = not self.server.starts
        self.server.starts.append(start)
        self.answer(start)
        self.wfile.write(CONTENT[start : 2_000_000 if self.server.down else None])

    def answer(self, start):
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(CONTENT) - start))
        self.send_header("Content-Range", f"bytes {start}-{len(CONTENT) - 1}/{len(CONTENT)}")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.starts, server.down = [], False
        threading.Thread(target=server.serve_forever).start()
        address = f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address)
        monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 1_000_000)
        monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", str(tmp_path))
        monkeypatch.delenv("FORESIFT_WEIGHTS", raising=False)
        yield server
        server.shutdown()


def test_a_download_is_announced_and_goes_on_from_where_it_stopped(hub, caplog):
    caplog.set_level(logging.INFO, "foresift")
    with pytest.raises(foresift.ForesiftError, match="could not be downloaded"):
        FILE.fetch()
    assert "maker/net (3 MB) from huggingface.co" in caplog.text
    hub.down = False
    assert FILE.fetch().read_bytes() == FILE.fetch().read_bytes() == CONTENT
    assert hub.starts == [0, 2_000_000]
    assert "(3 MB, of which 2 are here already)" in caplog.text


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
