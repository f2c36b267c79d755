"""Whatever is in a checkpoint file, reading it gives what was written or a `ForesiftError`."""

import json
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foresift.errors import ForesiftError
from foresift.stream.checkpoint import Checkpoint, read_checkpoint, write_checkpoint

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=6,
)
states = st.dictionaries(st.text(max_size=4), values, max_size=3)
WRITTEN = (
    b'{"foresift_checkpoint": 2, "checksum": 3525385291, "body": {"settings": {"--fps": 2.0}, '
    b'"sink": {"length": 120, "checksum": 7}, "loop": {"count": 1}, "finished": false}}\n'
)
SAVED = Checkpoint({"--fps": 2.0}, {"length": 120, "checksum": 7}, {"count": 1}, format=2)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("checkpoint") / "out.jsonl.checkpoint"


def read(path, content):
    path.write_bytes(content)
    try:
        return read_checkpoint(path)
    except ForesiftError as error:
        assert str(path) in str(error)
        return None


def test_a_later_format_is_named(path):
    assert read(path, WRITTEN) == SAVED
    path.write_bytes(WRITTEN.replace(b": 2,", b": 30,", 1))
    with pytest.raises(ForesiftError, match="has format 30"):
        read_checkpoint(path)


@given(st.builds(Checkpoint, states, st.none() | states, st.none() | states, st.booleans()))
def test_what_is_written_is_read(path, checkpoint):
    write_checkpoint(path, checkpoint)
    assert read_checkpoint(path) == checkpoint


@given(
    st.integers(0, len(WRITTEN)), st.integers(0, 200), st.binary(max_size=3) | st.sampled_from([b"0", b"9"])
)
def test_damage_is_never_misread(path, start, cut, put):
    assert read(path, WRITTEN[:start] + put + WRITTEN[start + cut :]) in (None, SAVED)


@given(
    values | st.fixed_dictionaries(dict.fromkeys(("settings", "sink", "loop", "finished"), states | values))
)
def test_a_right_checksum_on_anything(path, body):
    whole = {"foresift_checkpoint": 1, "checksum": zlib.crc32(json.dumps(body).encode()), "body": body}
    if (checkpoint := read(path, json.dumps(whole).encode())) is not None:
        assert isinstance(checkpoint.settings, dict) and isinstance(checkpoint.finished, bool)
        assert isinstance(checkpoint.sink, dict | None) and isinstance(checkpoint.loop, dict | None)


@pytest.mark.parametrize("tail", [b"[" * 100_000, b"9" * 100_000, b'1, "body": "\xff"}'])
def test_extremes(path, tail):
    assert read(path, b'{"foresift_checkpoint": ' + tail) is None
