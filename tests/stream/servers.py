"""Real Redis, MQTT, HTTP and RTSP servers and librdkafka's mock cluster on loopback, and clients that feed them."""

import getpass
import itertools
import json
import os
import shutil
import socket
import ssl
import subprocess
import threading
import time
import uuid
from contextlib import closing, contextmanager, suppress
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import av
import pytest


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


def redis_server(folder, port, *options):
    pytest.importorskip("redis")
    if not (program := shutil.which("redis-server") or shutil.which("valkey-server")):
        pytest.skip("redis-server is not on PATH")
    return _serving(
        [program, "--bind", "127.0.0.1", "--port", str(port), "--save", "", *options], port, folder
    )


@contextmanager
def broker(kind, folder, rtt=0):
    """Give a function that makes the address of a new, empty stream or topic on `redis` or `kafka`.

    FORESIFT_TEST_KAFKA=HOST:PORT names a real broker that makes topics on demand. The mock answers after `rtt` ms.
    """
    if kind == "redis":
        with redis_server(folder, port := free_port()):
            yield lambda: f"redis://127.0.0.1:{port}/{uuid.uuid4().hex}"
        return
    real = os.environ.get("FORESIFT_TEST_KAFKA")
    # With no delay a follower's SyncGroup can come after the leader's, which the mock refuses and Kafka allows.
    settings = (
        {"bootstrap.servers": real} if real else {"test.mock.num.brokers": 1, "test.mock.broker.rtt": rtt}
    )
    with closing(pytest.importorskip("confluent_kafka").Producer(settings | {"log_level": 0})) as owner:

        def new_topic():
            (place, *_) = owner.list_topics(topic := uuid.uuid4().hex, timeout=30).brokers.values()
            return f"kafka://{place.host}:{place.port}/{topic}"

        yield new_topic


def publish(address, messages, partitions=1):
    """Send pairs of an id and bytes. Kafka keeps their order if they share one partition."""
    place = urlsplit(address)
    if place.scheme == "redis":
        with _redis(place) as client:
            for name, data in messages:
                client.xadd(place.path[1:], {"id": name, "data": data})
        return
    with closing(_kafka("Producer", place)) as producer:
        for number, (name, data) in enumerate(messages):
            producer.produce(place.path[1:], data, headers={"id": name}, partition=number % partitions)
        assert producer.flush(60) == 0


def read(address):
    """All records in an output so far. Kafka's are in order only for each id."""
    place = urlsplit(address)
    if place.scheme == "redis":
        with _redis(place) as client:
            return [json.loads(fields[b"verdict"]) for _, fields in client.xrange(place.path[1:])]
    kafka, topic = pytest.importorskip("confluent_kafka"), place.path[1:]
    with closing(_kafka("Consumer", place, {"group.id": "readers", "enable.auto.commit": False})) as consumer:
        numbers = consumer.list_topics(topic, timeout=30).topics[topic].partitions
        consumer.assign(starts := [kafka.TopicPartition(topic, number, 0) for number in numbers])
        count = sum(consumer.get_watermark_offsets(start, 30)[1] for start in starts)
        return [json.loads(record.value()) for record in consumer.consume(count, 60)]


def _redis(place):
    return pytest.importorskip("redis").Redis(place.hostname, place.port, protocol=2)


def _kafka(role, place, settings=None):
    make = getattr(pytest.importorskip("confluent_kafka"), role)
    return make({"bootstrap.servers": place.netloc, "log_level": 0} | (settings or {}))


def certificate(folder, name, host="IP:127.0.0.1", signer=None):
    """Write NAME.pem and NAME.key, signed by an earlier name or else by itself. Give both paths as text."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not on PATH")
    command = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name}"
    command += f" -keyout {name}.key -out {name}.pem" + (f" -addext subjectAltName={host}" if host else "")
    if signer:
        command += f" -CA {signer}.pem -CAkey {signer}.key -addext basicConstraints=CA:false"
    else:
        command += " -addext keyUsage=keyCertSign,digitalSignature"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return str(folder / f"{name}.pem"), str(folder / f"{name}.key")


@contextmanager
def mosquitto(folder, port, *settings):
    """Start a broker that anyone may use unless the `settings` say otherwise."""
    pytest.importorskip("paho.mqtt")
    if not (program := shutil.which("mosquitto")):
        pytest.skip("mosquitto is not on PATH")
    lines = [
        f"user {getpass.getuser()}",
        "log_dest none",
        "allow_anonymous true",
        f"listener {port} 127.0.0.1",
    ]
    (folder / "mosquitto.conf").write_text("\n".join([*lines, *settings, ""]))
    with _serving([program, "-c", "mosquitto.conf"], port, folder) as process:
        yield process


@contextmanager
def subscriber(port, topic):
    """Give a list that fills with each message on a topic, as JSON with the time at which it was `heard`."""
    from paho.mqtt import client as paho

    heard, ready, client = [], threading.Event(), paho.Client(paho.CallbackAPIVersion.VERSION2)
    client.on_connect = lambda *_: client.subscribe(topic, qos=1)
    client.on_subscribe = lambda *_: ready.set()
    client.on_message = lambda _client, _data, message: heard.append(
        json.loads(message.payload) | {"heard": time.time()}
    )
    client.connect("127.0.0.1", port)
    client.loop_start()
    try:
        assert ready.wait(30)
        yield heard
    finally:
        client.disconnect()
        client.loop_stop()


@contextmanager
def webhook(port=0, answer=lambda request: (204, {}), certificate=None):
    """Give its port, and a list like the `subscriber`'s of what it took. `answer` gives a status and headers."""
    heard = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"]))) | {
                "heard": time.time()
            }
            status, headers = answer(self)
            heard.extend([message] * (status < 300))
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        server.handle_error = lambda *_: None  # A client may be killed.
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.server_address[1], heard
        finally:
            server.shutdown()


def rtsp_server(folder, port, reader=None, **changes):
    """Start mediamtx. `reader` is the user and password needed to watch."""
    users = [{"user": "any", "permissions": [{"action": "publish"}]}]
    user, password = reader or ("any", "")
    users.append({"user": user, "pass": password, "permissions": [{"action": "read"}]})
    settings = dict.fromkeys(("rtmp", "hls", "webrtc", "srt", "api", "metrics", "pprof", "playback"), False)
    settings |= {"rtspAddress": f"127.0.0.1:{port}", "rtspTransports": ["tcp"], "authInternalUsers": users}
    settings |= {"logDestinations": ["file"], "logFile": "mediamtx.log", "logLevel": "debug"}
    (folder / "mediamtx.yml").write_text(json.dumps(settings | {"paths": {"all_others": None}} | changes))
    return _serving(["mediamtx", "mediamtx.yml"], port, folder)


@contextmanager
def camera(url, video, rate, transport="tcp"):
    """Play the packets of a video without B-frames to `url`, over and over, at `rate` a second."""
    done = threading.Event()

    def play():
        with av.open(str(video)) as source, suppress(av.FFmpegError):
            packets = [(bytes(packet), packet.is_keyframe) for packet in source.demux(video=0) if packet.size]
            with av.open(url, "w", format="rtsp", options={"rtsp_transport": transport}) as target:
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
