"""What every source that can be resumed promises. Cameras, which cannot, are in test_camera.py."""

import json
import threading
from contextlib import ExitStack, closing, contextmanager
from itertools import islice

import pytest
from stream import rig, servers

from foresift.sources.decoders import Decoders
from foresift.sources.file_source import Files, FileSource
from foresift.sources.kinds import PICTURES, ROWS, Reading
from foresift.sources.ledger import Ledger
from foresift.sources.live import open_source
from foresift.sources.live.address import parse_address
from foresift.sources.live.watch import WatchSource

COUNT = 6


def local(path, kind=PICTURES, watch=False):
    @contextmanager
    def opened():
        with (
            closing(Decoders(Reading(kind, 64), 2)) as decoders,
            closing(Ledger(path.with_name("ledger"))) as ledger,
        ):
            files = Files([str(path)], [], decoders, ledger)
            source = WatchSource(files, "watched") if watch else FileSource(files, files.survey())
            with closing(source):
                if watch:  # The files are so new that all must wait to be watched.
                    for photo in path.iterdir():
                        photo.chmod(0o644)
                    assert not list(source.backlog_entries())
                yield source

    return opened


def folder(top, _):
    return local(rig.write_photos(top / "in", COUNT))


def watched(top, _):
    return local(rig.write_photos(top / "in", COUNT), watch=True)


def listing(top, _):
    names = [f"in/{path.name}" for path in rig.write_photos(top / "in", COUNT).iterdir()]
    (top / "list.csv").write_text("\n".join(["path", *names]))
    return local(top / "list.csv")


def video(top, _):
    return local(rig.write_video(top / "v.mp4", rig.scenes(["red"], COUNT), rate=2))


def rows(top, _):
    (top / "t.csv").write_text("x,y\n" + "1,2\n" * COUNT)
    return local(top / "t.csv", ROWS)


def broker(kind):
    def prepare(top, stack):
        address = stack.enter_context(servers.broker(kind, top))()
        servers.publish(address, [(str(number), rig.jpeg("red")) for number in range(COUNT)])
        decoders = stack.enter_context(closing(Decoders(Reading(PICTURES, 64), 1)))
        return lambda: closing(open_source(parse_address(address), decoders.reading, decoders))

    return pytest.param(prepare, id=kind)


def take(arrivals, count):
    return list(islice((arrival for arrival in arrivals if arrival.item), count))


@pytest.mark.parametrize("prepare", [folder, watched, listing, video, rows, broker("redis"), broker("kafka")])
def test_a_restored_source_gives_exactly_what_was_not_safe_and_then_can_be_closed(prepare, tmp_path):
    with ExitStack() as stack:
        opened = prepare(tmp_path, stack)
        with opened() as source:
            first = take(source.arrivals(), 4)
            for arrival in first[:2]:
                source.written(arrival.position)
            state = json.loads(json.dumps(source.state()))
            source.acknowledge()
            source.written(first[2].position)
            source.state()  # As if the run were killed before this state reached the checkpoint.
        with opened() as source:
            source.restore(state)
            rest = take(arrivals := source.arrivals(), COUNT - 2)
            assert len({(arrival.item.id, arrival.item.time) for arrival in first[:2] + rest}) == COUNT
            assert not any(arrival.item.error for arrival in rest)
            if source.endless:
                threading.Timer(0.3, source.close).start()
            assert not take(arrivals, 1)
