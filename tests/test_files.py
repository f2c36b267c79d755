"""Replacing a file."""

import errno
import os
import stat

import pytest

from foresift.errors import ForesiftError
from foresift.files import replacing, write_atomically


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o400])
def test_a_replaced_file_keeps_its_mode_and_is_never_more_open(tmp_path, mode):
    (path := tmp_path / "m.sift").touch()
    path.chmod(mode)
    with replacing(path) as temporary:
        assert not temporary.stat().st_mode & 0o077
        temporary.write_text("new")
    assert stat.S_IMODE(path.stat().st_mode) == mode and os.listdir(tmp_path) == ["m.sift"]


def test_a_file_that_a_scanner_holds_is_waited_for(tmp_path, monkeypatch):
    busy, usual = PermissionError(errno.EACCES, "in use"), os.replace
    busy.winerror, refusals = 32, [busy] * 3

    def replace(source, target):
        if refusals:
            raise refusals.pop()
        usual(source, target)

    monkeypatch.setattr(os, "replace", replace)
    write_atomically(tmp_path / "a", b"new")
    assert (tmp_path / "a").read_bytes() == b"new" and not refusals


@pytest.mark.skipif(os.name != "posix", reason="only POSIX syncs folders")
def test_a_folder_that_cannot_be_synced_is_no_error_but_a_failing_disk_is(tmp_path, monkeypatch):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", fsync)
    code = errno.EINVAL
    write_atomically(tmp_path / "a", b"new")
    code = errno.EIO
    with pytest.raises(ForesiftError, match="Cannot write"):
        write_atomically(tmp_path / "a", b"newer")
