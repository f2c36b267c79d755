"""What every sink promises, and what the sinks that write files promise beyond that."""

import csv
import io
import json
import os
import sys
from contextlib import closing, contextmanager

import pytest
from stream import rig, servers

from foresift.errors import ForesiftError
from foresift.records import Csv, JsonLines
from foresift.sources.live import open_outbox
from foresift.sources.live.address import parse_address
from foresift.stream.options import RunOptions
from foresift.stream.run import run
from foresift.stream.sinks import BrokerSink, FileSink, StandardOutput

NAMES = ["a.jpg", 'a,"b"\n.jpg', "wrén 鳥", "x" * 100_000]
RECORDS = [{"id": name, "error": str(number)} for number, name in enumerate(NAMES + ["a.jpg"] * 20)]


class Trickle(io.RawIOBase):
    """Unbuffered standard output that, as a full pipe may, takes only a part of each write."""

    def __init__(self, path):
        self.file, self.buffer = path.open("wb", buffering=0), self
        self.fileno = self.file.fileno

    def write(self, data):
        return self.file.write(data[:1000])


@contextmanager
def standard_output(path):
    with pytest.MonkeyPatch.context() as patch, closing((trickle := Trickle(path)).file):
        patch.setattr(sys, "stdout", trickle)
        yield StandardOutput(), lambda: rig.lines(path)


@contextmanager
def json_lines(path):
    yield FileSink(path, JsonLines(), None), lambda: rig.lines(path)


@contextmanager
def table(path):
    yield (
        FileSink(path, Csv(("id", "error")), None),
        lambda: list(csv.DictReader(io.StringIO(path.read_text("utf-8")))),
    )


def broker(kind):
    @contextmanager
    def opened(path):
        with servers.broker(kind, path.parent) as new_address:
            address = new_address()
            yield BrokerSink(open_outbox(parse_address(address))), lambda: servers.read(address)

    return pytest.param(opened, id=kind)


@pytest.mark.parametrize("opened", [standard_output, json_lines, table, broker("redis"), broker("kafka")])
def test_what_is_synced_is_there_whole_and_in_order_for_each_id(opened, tmp_path):
    with opened(tmp_path / "out") as (sink, read), closing(sink):
        json.dumps(sink.sync())
        for batch in (RECORDS[:1], [], RECORDS[1:]):
            sink.write(batch)
        json.dumps(sink.sync())
        assert sorted(read(), key=lambda record: record["id"]) == sorted(
            RECORDS, key=lambda record: record["id"]
        )


@pytest.mark.skipif(os.name != "posix", reason="Windows does not let go of an open file")
@pytest.mark.parametrize(
    ("opened", "mishap"),
    [
        (standard_output, os.unlink),
        (json_lines, os.unlink),
        (json_lines, lambda path: (path.rename(f"{path}.1"), path.touch())),
        (table, lambda path: os.truncate(path, 0)),
    ],
)
def test_a_lost_file_does_not_sync(opened, mishap, tmp_path):
    with opened(tmp_path / "out") as (sink, _), closing(sink):
        sink.write(RECORDS[:1])
        mishap(tmp_path / "out")
        sink.write(RECORDS[1:2])
        with pytest.raises(ForesiftError, match="deleted"):
            sink.sync()


@pytest.mark.skipif(os.name != "posix", reason="Windows does not let go of an open file")
def test_messages_that_went_to_a_deleted_output_come_again(model, tmp_path):
    output = tmp_path / "out.jsonl"
    with servers.broker("redis", tmp_path) as new_address:
        options = RunOptions(model, (address := new_address(),), str(output), resume=True, workers=1)

        def delete_and_publish():
            if output.exists():
                output.unlink()
                servers.publish(address, [("a", rig.jpeg("red"))])

        with pytest.raises(ForesiftError, match="deleted"):
            run(options, delete_and_publish)
        run(options, lambda: bool(rig.lines(output)))
    assert [row["id"] for row in rig.lines(output)] == ["a"]
