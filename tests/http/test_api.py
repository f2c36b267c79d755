"""The HTTP interface, on a real server."""

import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from stream import rig

import foresift
from foresift.app.commands.serve import serve
from foresift.engines.local import LocalEngine
from foresift.errors import UsageError
from foresift.sources.decoders import Decoders
from foresift.stream.serving import RequestLoop

fastapi = pytest.importorskip("fastapi")
RED = {"file": ("red.jpg", rig.jpeg("red"))}


@pytest.fixture(scope="module")
def client(serving, tmp_path_factory):
    with (
        serving(env=rig.with_faults(tmp_path_factory.mktemp("faults"))) as url,
        httpx.Client(base_url=url, timeout=120, trust_env=False) as client,
    ):
        yield client


def counts(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {family.name: sum(sample.value for sample in family.samples) for family in families}


def test_uploads_get_the_models_verdicts(client, model, tmp_path):
    (tmp_path / "a.jpg").write_bytes(rig.jpeg("blue"))
    video = rig.write_video(tmp_path / "v.mp4", rig.scenes(["red", "green"], 1), rate=2)
    uploads = {
        "café.jpg": rig.jpeg("blue"),
        "path": str(tmp_path / "a.jpg").encode(),
        "v.mp4": video.read_bytes(),
    }
    before = counts(client)
    photo, path, *frames = client.post("/classify", files=[("file", pair) for pair in uploads.items()]).json()
    (expected,) = foresift.load(model).classify([uploads["café.jpg"]])
    assert photo == expected.to_dict() | {"id": "café.jpg"} and path["error"]
    assert [(frame["time"], rig.likeliest(frame)) for frame in frames] == [(0, "red"), (0.5, "green")]
    after = counts(client)
    assert [after[name] - before[name] for name in ("foresift_items", "foresift_errors")] == [4, 1]
    assert after["foresift_gate_items"] > before["foresift_gate_items"]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_a_crashing_upload_is_one_error(client):
    files = [("file", ("bad.jpg", rig.jpeg("red", comment="crash"))), ("file", RED["file"])]
    bad, good = client.post("/classify", files=files).json()
    assert "crashed" in bad["error"] and good["labels"] == ["red"]


def test_wrong_requests_are_explained(client):
    for wrong in ({"json": {"path": "a.jpg"}}, {"data": {"file": "a.jpg"}}, {"content": rig.jpeg("red")}):
        response = client.post("/classify", **wrong)
        assert response.status_code == 422 and "field 'file'" in response.json()["detail"]
    assert client.post("/feedback", json=[{"id": "a"}]).status_code == 422
    assert client.post("/feedback", content=b"\xff\xfe").status_code == 422
    response = client.post("/feedback", json=[{"id": "a", "label": "red"}])
    assert response.status_code == 409 and "--adapt" in response.json()["detail"]


def test_other_sites_are_kept_out(client):
    assert client.get("/metrics", headers={"Host": "rebound.example"}).status_code == 403
    for origin in ("https://other.example", "null", "http://127.0.0.1:1"):
        assert client.post("/classify", files=RED, headers={"Origin": origin}).status_code == 403
    assert client.post("/classify", files=RED, headers={"Origin": str(client.base_url)}).status_code == 200
    assert client.get("/health", headers={"Host": "localhost:8000"}).json() == {"status": "ok"}


def test_openapi_describes_the_routes_and_no_page_needs_a_cdn(client):
    assert set(client.get("/openapi.json").json()["paths"]) == {
        "/",
        "/classify",
        "/feedback",
        "/health",
        "/metrics",
    }
    assert client.get("/docs").status_code == client.get("/redoc").status_code == 404


def test_other_hosts_need_a_token():
    for host in ("0.0.0.0", "::", ""):
        with pytest.raises(UsageError, match="needs a token"):
            serve("never-opened.sift", host)


def stalled(port, sent=b""):
    """A connection whose upload the server has begun to read, and which then says no more."""
    connection = socket.create_connection(("127.0.0.1", port), timeout=120)
    connection.sendall(
        b"POST /feedback HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer sesame\r\n"
        b"Content-Length: 20000\r\nExpect: 100-continue\r\n\r\n"
    )
    assert b" 100 " in connection.recv(1000)
    connection.sendall(sent)
    return connection


def test_stalled_uploads_hold_up_neither_other_clients_nor_a_stop(serving):
    with ExitStack() as connections:
        with serving() as url:
            slow = [connections.enter_context(stalled(httpx.URL(url).port, b"[")) for _ in range(40)]
            answer = httpx.post(f"{url}/classify", files=RED, timeout=120, trust_env=False)
            assert answer.json()[0]["labels"] == ["red"]
        assert all(b" 503 " in connection.recv(1000) for connection in slow)


@contextmanager
def running(guard):
    from foresift.app.http.server import Server, listen

    with listen("127.0.0.1", 0) as listener:
        server = Server(guard)
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


def test_only_whole_requests_fill_the_server_and_the_stalest_upload_gives_way():
    from foresift.app.http.guard import Guard, Limits

    app, working, done = fastapi.FastAPI(), threading.Event(), threading.Event()

    @app.post("/feedback")
    def slowly(labels: list[str]):
        working.set()
        done.wait(120)

    with running(Guard(app, None, Limits(requests=1, upload_bytes=20_000, uploads=2))) as port:
        with stalled(port) as first, stalled(port, bytes(15_000)) as second, stalled(port, bytes(15_000)):
            assert b" 408 " in first.recv(1000)  # Too many.
            assert b" 408 " in second.recv(1000)  # Too large together.
        post = partial(httpx.post, f"http://127.0.0.1:{port}/feedback", json=[], timeout=120, trust_env=False)
        with ThreadPoolExecutor() as pool:
            served = pool.submit(post)
            assert working.wait(120)
            full = post()
            done.set()
        assert (full.status_code, full.headers["Retry-After"]) == (429, "1")
        assert served.result().status_code == post().status_code == 200


@contextmanager
def small_server(model):
    from foresift.app.http.api import create_app
    from foresift.app.http.guard import Limits

    loaded, limits = foresift.load(model), Limits(requests=1, upload_bytes=20_000, items=2, silence=2)
    with (
        closing(LocalEngine(loaded, 1)) as engine,
        closing(Decoders(loaded.reading, 1)) as decoders,
        closing(RequestLoop(loaded, engine, adapt=True)) as loop,
        running(create_app(loop, decoders, "sesame", limits)) as port,
    ):
        yield port


def test_token_limits_and_feedback(model, tmp_path):
    with small_server(model) as port, httpx.Client(timeout=120, trust_env=False) as client:
        client.base_url = f"http://127.0.0.1:{port}"
        assert [client.get(path).status_code for path in ("/health", "/", "/metrics")] == [200, 200, 401]
        assert client.post("/classify", files=RED, headers={"Authorization": "Bearer no"}).status_code == 401
        client.headers["Authorization"] = "Bearer sesame"
        assert client.post("/classify", files=RED).json()[0]["labels"] == ["red"]
        labels = [{"id": name, "label": "red"} for name in ("red.jpg", "never-seen.jpg")]
        assert client.post("/feedback", json=labels).json() == {"accepted": 1}
        assert client.post("/feedback", json=[{"id": "red.jpg", "label": "mauve"}]).status_code == 422

        assert client.post("/classify", files={"file": bytes(30_000)}).status_code == 413
        video = rig.write_video(tmp_path / "v.mp4", rig.scenes(["red"], 4), rate=2).read_bytes()
        for _ in range(2):  # The first refusal must free the only decoder.
            assert "over 2 frames" in client.post("/classify", files={"file": video}).json()["detail"]
        as_json = {"Content-Type": "application/json"}
        assert client.post("/feedback", content=iter([b" " * 30_000]), headers=as_json).status_code == 413

        with stalled(port) as slow:
            assert b" 408 " in slow.recv(1000)
        assert client.post("/classify", files=RED).status_code == 200
