"""Redis Streams on a real server. Kafka on librdkafka's mock cluster, or at FORESIFT_TEST_KAFKA=HOST:PORT."""

import json
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from stream import rig, servers

from foresift.errors import ForesiftError, UsageError
from foresift.sources.live.address import parse_address, redact
from foresift.sources.live.broker import MAX_MESSAGE_BYTES, make_message
from foresift.sources.live.kafka import KafkaInbox, KafkaOutbox
from foresift.sources.live.redis import RedisInbox, RedisOutbox

PASSWORD = "s3cr3t@/#+%"


@pytest.fixture
def redis_at(tmp_path):
    """A client, the server's address, and a function that starts that server again."""
    port = servers.free_port()

    def start():
        return servers.redis_server(tmp_path, port, "--requirepass", PASSWORD)

    with start():
        client = pytest.importorskip("redis").Redis(
            "127.0.0.1", port, password=PASSWORD, protocol=2, retry=None
        )
        yield client, f"redis://:{PASSWORD}@127.0.0.1:{port}", start


@pytest.fixture(scope="module")
def new_topic(tmp_path_factory):
    with servers.broker("kafka", tmp_path_factory.mktemp("kafka"), rtt=150) as make:
        yield make


def opened(kind, address):
    return closing(kind(parse_address(address)))


def fill(client, count, stream="in"):
    return [client.xadd(stream, {"id": f"m{number}", "data": "x"}) for number in range(count)]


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


def test_a_server_without_xautoclaim_is_refused_untouched(tmp_path):
    with servers.redis_server(tmp_path, port := servers.free_port(), "--rename-command", "XAUTOCLAIM", ""):
        with pytest.raises(ForesiftError, match=r"Redis 6\.2 or later"):
            RedisInbox(parse_address(f"redis://127.0.0.1:{port}/in"))
        assert not pytest.importorskip("redis").Redis("127.0.0.1", port, protocol=2).exists("in")


def test_a_failover_is_waited_out_on_both_sides(redis_at, caplog):
    client, server, _ = redis_at
    fill(client, 2)
    with (
        opened(RedisInbox, f"{server}/in") as inbox,
        opened(RedisOutbox, f"{server}/out") as outbox,
        ThreadPoolExecutor() as pool,
    ):
        receipts = [message.receipt for message in inbox.receive()]
        client.execute_command("REPLICAOF", "127.0.0.1", servers.free_port())
        sending = pool.submit(outbox.send, [(b"a", b"1"), (b"b", b"2")])
        inbox.acknowledge(receipts)
        rig.until(lambda: "read only replica" in caplog.text)
        assert inbox.receive() == [] and not sending.done()
        client.execute_command("REPLICAOF", "NO", "ONE")
        sending.result(60)
        rig.until(lambda: client.xpending("in", "foresift")["pending"] == 0)
    assert [fields[b"id"] for _, fields in client.xrange("out")] == [b"a", b"b"]


def test_an_existing_group_drains_a_server_that_is_full(redis_at):
    client, server, _ = redis_at
    fill(client, 3)
    client.xgroup_create("in", "foresift", id="0")
    client.config_set("maxmemory", 1)
    with opened(RedisInbox, f"{server}/in?trim=acked") as inbox:
        inbox.acknowledge([message.receipt for message in inbox.receive()])
    assert client.xlen("in") == 0
    with pytest.raises(ForesiftError, match="maxmemory"):
        RedisInbox(parse_address(f"{server}/in?group=new"))


def test_pending_entries_that_were_trimmed_become_errors(redis_at):
    client, server, _ = redis_at
    entries = fill(client, 3)
    client.xgroup_create("in", "foresift", id="0")
    client.xreadgroup("foresift", "killed", {"in": ">"})
    client.xclaim("in", "foresift", "killed", 0, entries, idle=60_000)
    client.xtrim("in", maxlen=1, approximate=False)
    with opened(RedisInbox, f"{server}/in") as inbox:
        messages = inbox.receive()
        inbox.acknowledge([message.receipt for message in messages])
    lost = {f"in/{entry.decode()}": True for entry in entries[:2]}
    assert {message.id: "trimmed" in (message.error or "") for message in messages} == lost | {"m2": False}
    assert client.xpending("in", "foresift")["pending"] == 0


def test_trimming_spares_what_any_group_still_needs(redis_at):
    client, server, _ = redis_at
    entries = fill(client, 6)
    client.xgroup_create("in", "others", id=entries[1])
    with opened(RedisInbox, f"{server}/in?trim=acked") as inbox:
        inbox.acknowledge([message.receipt for message in inbox.receive() if message.id != "m4"])
        rig.until(lambda: client.xlen("in") == 4)
        client.xgroup_setid("in", "others", "$")
    assert [entry for entry, _ in client.xrange("in")] == entries[4:]
    with opened(RedisOutbox, f"{server}/out?maxlen=2") as outbox:
        outbox.send([(b"a", b"1"), (b"b", b"2"), (b"c", b"3")])
    assert [fields[b"id"] for _, fields in client.xrange("out")] == [b"b", b"c"]
    with pytest.raises(UsageError, match="a source takes trim=acked"):
        RedisInbox(parse_address(f"{server}/in?maxlen=2"))


def test_the_manuals_acl_user_over_mutual_tls(tmp_path, monkeypatch):
    ca, _ = servers.certificate(tmp_path, "authority")
    theirs, ours = (servers.certificate(tmp_path, name, signer="authority") for name in ("server", "client"))
    port, secure = servers.free_port(), servers.free_port()
    options = ["--tls-port", str(secure), "--tls-ca-cert-file", ca]
    options += ["--tls-cert-file", theirs[0], "--tls-key-file", theirs[1]]
    manual = (Path(__file__).parents[2] / "docs" / "live.md").read_text()
    place, tls = f"rediss://sorter@127.0.0.1:{secure}", f"ca={ca}&cert={ours[0]}&key={ours[1]}"
    with servers.redis_server(tmp_path, port, *options):
        admin = pytest.importorskip("redis").Redis("127.0.0.1", port, protocol=2)
        admin.execute_command(*re.search(r"(?s)ACL SETUSER.*?(?=```)", manual)[0].split())
        fill(admin, 2, "photos")
        monkeypatch.setenv("REDISCLI_AUTH", "secret")
        with (
            opened(RedisInbox, f"{place}/photos?{tls}&trim=acked") as inbox,
            opened(RedisOutbox, f"{place}/verdicts?{tls}&maxlen=9") as outbox,
        ):
            outbox.send([(b"a", b"1")])
            inbox.acknowledge([message.receipt for message in inbox.receive()])
        assert (admin.xlen("photos"), admin.xlen("verdicts")) == (0, 1)
        for lacking in (f"ca={ca}", tls.partition("&")[2]):
            with pytest.raises(ForesiftError, match="Cannot use rediss"):
                RedisInbox(parse_address(f"{place}/photos?{lacking}"))
        admin.execute_command("ACL", "SETUSER", "sorter", "-xack")
        with pytest.raises(ForesiftError, match=r"no permissions.*xack"):
            RedisInbox(parse_address(f"{place}/photos?{tls}"))


def test_kafka_in_and_out(model, new_topic):
    source, output = new_topic(), new_topic()
    servers.publish(source, [*((f"m{n}", rig.jpeg("green", n)) for n in range(30)), ("", b"poison")])
    with rig.started("run", model, f"{source}?group=sorters", "-o", output, "--workers=1") as process:
        # Asked without a rest, the mock cluster never completes the group's first rebalance.
        rig.until(lambda: len(servers.read(output)) == 31, pause=1.0)
        rig.stop(process)
    place, topic = source.removeprefix("kafka://").split("/")
    verdicts = {row["id"]: row for row in servers.read(output)}
    assert verdicts.pop(f"{topic}/0/30")["error"]
    assert {name: rig.likeliest(row) for name, row in verdicts.items()} == {
        f"m{n}": "green" for n in range(30)
    }
    kafka = pytest.importorskip("confluent_kafka")
    with closing(
        kafka.Consumer({"bootstrap.servers": place, "group.id": "sorters", "log_level": 0})
    ) as reader:
        assert reader.committed([kafka.TopicPartition(topic, 0)], 30)[0].offset == 31


def test_a_second_kafka_consumer_repeats_nothing(new_topic):
    address = new_topic()
    servers.publish(address, [(str(number), b"x") for number in range(2000)], partitions=4)
    seen, shared = ([], []), threading.Event()

    def consume(mine):
        """As a run does, acknowledge some time after receiving. Go slowly until the partitions are shared."""
        with opened(KafkaInbox, f"{address}?session.timeout.ms=6000&heartbeat.interval.ms=500") as inbox:
            deadline = time.monotonic() + 120
            while len({*seen[0], *seen[1]}) < 2000 and time.monotonic() < deadline:
                messages = [message for _ in range(3) for message in inbox.receive()]
                mine += [message.id for message in messages]
                shared.wait(0.2)
                inbox.acknowledge([message.receipt for message in messages])

    with ThreadPoolExecutor() as pool:
        first = pool.submit(consume, seen[0])
        rig.until(lambda: seen[0])
        second = pool.submit(consume, seen[1])
        rig.until(lambda: seen[1])
        shared.set()
        first.result(), second.result()
    assert Counter(seen[0] + seen[1]) == Counter(map(str, range(2000)))


def test_a_busy_kafka_consumer_stays_in_its_group(new_topic, caplog):
    address, names = new_topic(), [str(number) for number in range(100)]
    servers.publish(address, [(name, b"x") for name in names])
    options = "group=busy&session.timeout.ms=6000&max.poll.interval.ms=6000&heartbeat.interval.ms=500"
    with opened(KafkaInbox, f"{address}?{options}") as inbox:
        messages = rig.until(inbox.receive)
        time.sleep(8)
        while len(messages) < len(names):
            messages += rig.until(inbox.receive)
    assert [message.id for message in messages] == names and not caplog.text


def test_kafka_failures_name_their_cause(new_topic, monkeypatch):
    address = new_topic()
    with pytest.raises(ForesiftError, match="there is no topic"):
        KafkaInbox(parse_address(f"{address}-mistyped"))
    login = address.replace("//", "//me:hunter2@") + "?security.protocol=sasl_plaintext"
    for kind in (KafkaInbox, KafkaOutbox):
        with pytest.raises(ForesiftError, match=r"the login failed.*SASL") as caught:
            kind(parse_address(login))
        assert "hunter2" not in str(caught.value)
    monkeypatch.setattr("foresift.sources.live.kafka.CONNECT_SECONDS", 2.0)
    with pytest.raises(ForesiftError, match="Connection refused"):
        KafkaInbox(parse_address(f"kafka://127.0.0.1:{servers.free_port()}/in"))


def test_lost_kafka_brokers_are_reported(tmp_path, monkeypatch, caplog):
    monkeypatch.delenv("FORESIFT_TEST_KAFKA", raising=False)
    with servers.broker("kafka", tmp_path) as make:
        inbox = KafkaInbox(parse_address(make()))
    with closing(inbox):
        rig.until(lambda: "all brokers are lost" in caplog.text)
        assert inbox.receive() == []


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("a+b", "a+b"),
        ("100%", "100%"),
        ("5%+%41", "5%+%41"),
        ("a%ff", "a%ff"),
        ("a%07", "a%07"),
        ("a%40%25", "a@%"),
    ],
)
def test_a_password_is_decoded_only_if_it_can_have_been_encoded(typed, meant):
    assert parse_address(f"rtsp://me:{typed}@camera/main").password == meant
    assert parse_address(f"kafka://broker/in?sasl.password={typed}").options == {"sasl.password": meant}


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
        ("rtsps://me:hunter2@camera/live?ca=a.pem&size=1&fingerprint=00", "rtsps://camera/live?size=1"),
        ("rediss://me:hunter2@server/in?trim=acked&key=a.key", "rediss://server/in"),
        ("kafka://broker/in?sasl.password=hunter2", "kafka://broker/in?sasl.password=***"),
    ],
)
def test_names_hold_no_password(address, name):
    parsed = parse_address(address)
    assert redact(address) == parsed.name == name
    assert "hunter2" not in repr(parsed) + parsed.scrub(f"Cannot open {parsed.url}")
