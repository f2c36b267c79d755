"""Redis Streams on a real server. Kafka on librdkafka's mock cluster, or at FORESIFT_TEST_KAFKA=HOST:PORT."""

import json
import os
import shutil
import uuid
from contextlib import closing

import pytest
from stream import rig, servers

from foresift.errors import ForesiftError
from foresift.sources.live.address import parse_address, redact
from foresift.sources.live.broker import MAX_MESSAGE_BYTES, make_message
from foresift.sources.live.redis import RedisInbox

PASSWORD = "s3cr3t@/#"


@pytest.fixture
def redis_at(tmp_path):
    """A client, the server's address, and a function that starts that server again."""
    redis = pytest.importorskip("redis")
    if not (program := shutil.which("redis-server") or shutil.which("valkey-server")):
        pytest.skip("redis-server is not on PATH")
    port = servers.free_port()
    with servers.redis_server(program, tmp_path, port, PASSWORD):
        client = redis.Redis("127.0.0.1", port, password=PASSWORD, protocol=2, retry=None)
        again = lambda: servers.redis_server(program, tmp_path, port, PASSWORD)  # noqa: E731
        yield client, f"redis://:{PASSWORD}@127.0.0.1:{port}", again


def test_a_killed_redis_consumer_loses_no_message(model, redis_at):
    client, server, _ = redis_at
    colours = {f"m{number}": list(rig.COLOURS)[number % 3] for number in range(500)}
    for seed, (name, colour) in enumerate(colours.items()):
        client.xadd("in", {"id": name, "data": rig.jpeg(colour, seed)})
    arguments = ("run", model, f"{server}/in", "-o", f"{server}/out", "--workers=1")
    with rig.started(*arguments):
        rig.until(lambda: client.xlen("out") > 50)
    assert client.xpending("in", "foresift")["pending"] > 0
    with rig.started(*arguments) as process:
        rig.until(lambda: (group := client.xinfo_groups("in")[0])["lag"] == group["pending"] == 0)
        assert "s3cr3t" not in rig.stop(process)
    records = {fields[b"verdict"] for _, fields in client.xrange("out")}
    assert len(records) == len(colours)  # So a repeat is the same verdict under the same id.
    assert {verdict["id"]: rig.likeliest(verdict) for verdict in map(json.loads, records)} == colours


def test_poison_fairness_and_a_restarted_server(model, photos, redis_at, tmp_path):
    client, server, start_again = redis_at
    for number in range(300):
        client.xadd("busy", {"id": f"busy{number}", "data": rig.jpeg("red")})
    video = rig.write_video(tmp_path / "v.mp4", rig.scenes(["blue"], 2), rate=2).read_bytes()
    client.xadd("odd", {"id": "path", "data": str(min(photos.iterdir()))})
    client.xadd("odd", {"id": "empty"})
    unnamed = client.xadd("odd", {"camera": "north", "jpeg": rig.jpeg("green")}).decode()
    client.xadd("odd", {"id": "video", "data": video})
    output = tmp_path / "out.jsonl"
    with rig.started("run", model, f"{server}/busy", f"{server}/odd", "-o", output, "--workers=1") as process:
        rig.until(lambda: len(rig.lines(output)) == 305)
        rig.until(lambda: client.xpending("odd", "foresift")["pending"] == 0)
        client.shutdown(nosave=True)
        with start_again():
            client.xadd("odd", {"id": "later", "data": rig.jpeg("red")})
            rig.until(lambda: len(rig.lines(output)) == 306)
            errors = rig.stop(process)
    odd = [(row["id"], bool(row["error"])) for row in rig.lines(output) if not row["id"].startswith("busy")]
    fine = [(name, False) for name in (f"odd/{unnamed}", "video", "video", "later")]
    assert odd == [("path", True), ("empty", True), *fine]
    assert [row["id"] for row in rig.lines(output)].index("path") < 150
    assert "s3cr3t" not in errors + output.read_text() + (tmp_path / "out.jsonl.checkpoint").read_text()


def test_a_slow_consumer_keeps_its_messages_and_a_leaving_one_hands_them_back(redis_at, monkeypatch):
    client, server, _ = redis_at
    monkeypatch.setattr("foresift.sources.live.redis.ABANDONED_AFTER", 2.0)
    for name in ("done", "held"):
        client.xadd("in", {"id": name, "data": "x"})
    address = parse_address(f"{server}/in")
    with closing(RedisInbox(address)) as other:
        with closing(RedisInbox(address)) as slow:
            done, _ = slow.receive()
            assert [other.receive() for _ in range(14)] == [[]] * 14  # A quarter of a second each.
            slow.acknowledge([done.receipt])
        assert [message.id for message in rig.until(other.receive)] == ["held"]


def test_a_wrong_password_fails_at_once_and_is_not_shown(redis_at):
    with pytest.raises(ForesiftError, match="Cannot use redis://127") as caught:
        RedisInbox(parse_address(f"{redis_at[1].replace('s3cr3t', 'wr0ng')}/in"))
    assert "wr0ng" not in str(caught.value)


def test_kafka_in_and_out(model):
    kafka = pytest.importorskip("confluent_kafka")
    real = os.environ.get("FORESIFT_TEST_KAFKA")
    producer = kafka.Producer(
        {"log_level": 0} | ({"bootstrap.servers": real} if real else {"test.mock.num.brokers": 1})
    )
    (broker, *_) = producer.list_topics(timeout=30).brokers.values()
    place, topic = f"{broker.host}:{broker.port}", uuid.uuid4().hex
    for number in range(30):
        producer.produce(topic, rig.jpeg("green", number), headers={"id": f"m{number}"}, partition=0)
    producer.produce(topic, b"poison", partition=0)
    producer.flush()
    settings = {
        "bootstrap.servers": place,
        "group.id": "sorters",
        "enable.auto.commit": False,
        "log_level": 0,
    }
    arguments = (
        f"kafka://{place}/{topic}?group=sorters",
        "-o",
        f"kafka://{place}/{topic}-out",
        "--workers=1",
    )
    with closing(kafka.Consumer(settings)) as reader, rig.started("run", model, *arguments) as process:
        # Asked without a rest, the mock cluster never completes the group's first rebalance.
        rig.until(lambda: reader.committed([kafka.TopicPartition(topic, 0)], 30)[0].offset == 31, pause=1.0)
        rig.stop(process)
        partitions = reader.list_topics(f"{topic}-out").topics[f"{topic}-out"].partitions
        reader.assign([kafka.TopicPartition(f"{topic}-out", number, 0) for number in partitions])
        verdicts = {record.key().decode(): json.loads(record.value()) for record in reader.consume(31, 30)}
    assert verdicts.pop(f"{topic}/0/30")["error"]
    assert {name: rig.likeliest(row) for name, row in verdicts.items()} == {
        f"m{n}": "green" for n in range(30)
    }


def test_a_message_over_the_limit_is_an_error():
    message = make_message(b"big", "in/1-0", b"1-0", bytes(MAX_MESSAGE_BYTES + 1))
    assert (message.id, message.data) == ("big", b"") and "limit of 64 MiB" in message.error


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("rtsp://admin:hunter2@camera:554/main?channel=1", "rtsp://camera:554/main?channel=1"),
        ("RTSP://admin:a@hunter2/#?@camera/main", "RTSP://camera/main"),
        ("rtsp://camera/user=a_password=hunter2_channel=1", "rtsp://camera/user=a_password=***_channel=1"),
        ("rtsp://camera/live?user=a&pwd=hunter2&size=1", "rtsp://camera/live?user=a&pwd=***&size=1"),
        ("rtsp://camera/live?password=me@hunter2", "rtsp://camera/live?password=***"),
        ("kafka://broker/in?sasl.password=hunter2", "kafka://broker/in?sasl.password=***"),
    ],
)
def test_names_hold_no_password(address, name):
    parsed = parse_address(address)
    assert redact(address) == parsed.name == name
    assert "hunter2" not in repr(parsed) + parsed.scrub(f"Cannot open {parsed.url}")
