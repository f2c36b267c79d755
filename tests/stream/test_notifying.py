"""Notifications, to a real mosquitto and real HTTP servers on loopback."""

import base64
import subprocess
import threading
from contextlib import closing
from dataclasses import replace

import pytest
from stream import rig, servers

from foresift.errors import UsageError
from foresift.sources.live.address import RECEIVERS, parse_address
from foresift.sources.live.receivers import Rejected, Undelivered, open_receiver
from foresift.stream import notifying
from foresift.stream.events import Event
from foresift.stream.notifying import Notifier
from foresift.stream.options import RunOptions
from foresift.stream.run import run


def send(url):
    open_receiver(parse_address(url, RECEIVERS)).send(b'{"a": 1}')


def phases(messages):
    return [(message["event"], message["phase"]) for message in messages]


def test_a_receiver_that_hangs_holds_nothing_up_and_gets_all_after_a_resume(
    model, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(notifying, "LAST_CALL", 0.2)
    frames = [*rig.scenes(["red", "blue"], 6), rig.draw("green", 0)]
    video, output, awake = (
        rig.write_video(tmp_path / "v.mp4", frames, rate=2),
        tmp_path / "o.jsonl",
        threading.Event(),
    )

    def answer(request):
        was_awake, login = awake.is_set(), request.headers["Authorization"]
        awake.wait(60)
        is_right = (
            request.path == "/hook/s3cret" and login == f"Basic {base64.b64encode(b'me:hunter@2').decode()}"
        )
        return 204 if was_awake and is_right else 503, {}

    with servers.webhook(answer=answer) as (port, heard):
        url = f"http://me:hunter@2@127.0.0.1:{port}/hook/s3cret"
        options = RunOptions(
            model, (str(video),), str(output), resume=True, events=True, notify=(url,), workers=1
        )
        assert run(options).finished and "has not got 4 messages" in caplog.text
        stored = (tmp_path / "o.jsonl.checkpoint").read_text() + caplog.text
        assert "hunter" not in stored and "s3cret" not in stored
        awake.set()
        monkeypatch.undo()
        run(options)
        run(options)
    events = rig.lines(output)
    assert [event["label"] for event in events] == ["red", "blue"]  # One frame of green calls nobody.
    assert sorted(phases(heard)) == sorted(
        (event["event"], phase) for event in events for phase in ("start", "end")
    )
    assert [each | {"heard": 0} for each in heard if each["phase"] == "end"] == [
        each | {"heard": 0} for each in events
    ]


def test_a_killed_run_leaves_no_start_without_its_end(model, long_input, tmp_path):
    port, output, killed = servers.free_port(), tmp_path / "o.jsonl", threading.Event()

    def answer(_request):
        """The run dies while it waits to hear that its fifth message has arrived."""
        if len(posted) == 4 and not killed.is_set():
            process.kill()
            process.wait()
            killed.set()
        return 204, {}

    with (
        servers.mosquitto(tmp_path, port),
        servers.subscriber(port, "yard/events") as published,
        servers.webhook(answer=answer) as (hook, posted),
    ):
        arguments = ["run", model, long_input / "b.mp4", "--events", "-o", output, "--resume", "--workers=1"]
        arguments += [f"--notify=mqtt://127.0.0.1:{port}/yard/events", f"--notify=http://127.0.0.1:{hook}"]
        with rig.started(*arguments) as process:
            assert killed.wait(120)
        assert rig.call(*arguments).returncode == 0
        wanted = {(event["event"], phase) for event in rig.lines(output) for phase in ("start", "end")}
        rig.until(lambda: set(phases(published)) >= wanted)
    assert set(phases(published)) == set(phases(posted)) == wanted and len(posted) > len(wanted) == 72


def test_nothing_leaves_before_a_commit_and_a_full_queue_says_what_it_drops(monkeypatch, caplog):
    monkeypatch.setattr(notifying, "MOST_WAITING", 2)
    statuses = [204, 400, 500]
    with (
        servers.webhook(answer=lambda _: (statuses.pop(), {})) as (port, heard),
        closing(Notifier([f"http://127.0.0.1:{port}"])) as notifier,
    ):
        for name in ("first", "second", "third"):
            notifier.add(Event("cam", "fox", event=name))
        assert len(statuses) == 3
        notifier.release()
        notifier.drain(resumable=False)
    assert phases(heard) == [("third", "end")]
    for said in ("the event first (fox", "answered 500", "the event second (fox", "2 messages for"):
        assert said in caplog.text


def test_a_redirect_is_followed_only_on_the_same_host():
    with servers.webhook() as (other, elsewhere):
        answers = {
            "/moved": (308, {"Location": "/here"}),
            "/here": (200, {}),
            "/away": (307, {"Location": f"http://127.0.0.1:{other}/"}),
            "/bad": (422, {}),
        }
        with servers.webhook(answer=lambda request: answers[request.path]) as (port, heard):
            send(f"http://127.0.0.1:{port}/moved")
            with pytest.raises(Undelivered, match="not followed"):
                send(f"http://127.0.0.1:{port}/away")
            with pytest.raises(Rejected):
                send(f"http://127.0.0.1:{port}/bad")
    assert (len(heard), elsewhere) == (1, [])


def test_tls_is_verified_and_a_login_is_sent(tmp_path):
    ca, _ = servers.certificate(tmp_path, "authority")
    pem, key = servers.certificate(tmp_path, "server", signer="authority")
    plain, secure, users = servers.free_port(), servers.free_port(), tmp_path / "users"
    subprocess.run(["mosquitto_passwd", "-b", "-c", users, "me", "a+b@c"], check=True)
    tls = f"listener {secure} 127.0.0.1", f"certfile {pem}", f"keyfile {key}", f"password_file {users}"
    with (
        servers.mosquitto(tmp_path, plain, *tls),
        servers.subscriber(plain, "a/b") as published,
        servers.webhook(certificate=(pem, key)) as (port, posted),
    ):
        for url in (f"https://127.0.0.1:{port}/", f"mqtts://me:a+b@c@127.0.0.1:{secure}/a/b"):
            with pytest.raises(Undelivered, match="certificate is not trusted"):
                send(url)
            send(f"{url}?ca={ca}")
        with pytest.raises(Undelivered, match="Not authorized"):
            send(f"mqtts://me:wrong@127.0.0.1:{secure}/a/b?ca={ca}")
        rig.until(lambda: published)
    assert len(posted) == len(published) == 1


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"notify": ("redis://127.0.0.1/a",)}, "Give one like https://"),
        ({"notify": ("127.0.0.1/hook",)}, "Give one like https://"),
        ({"notify": ("mqtt://127.0.0.1",)}, "not whole"),
        ({"notify": ("mqtt://127.0.0.1/a/#",)}, "wildcard"),
        ({"cool_down": 5.0}, "shape events"),
        ({"events": True, "min_duration": -1.0}, "0 or more"),
    ],
)
def test_wrong_options_are_refused(model, photos, changes, said):
    with pytest.raises(UsageError, match=said):
        run(replace(RunOptions(model, (str(photos),)), **changes))
