import errno
import fcntl
import os
import tempfile
import time
from contextlib import closing, contextmanager

import numpy as np
import pytest

from foresift.errors import ForesiftError
from foresift.locks import locked, open_database
from foresift.views.cache import ViewCache


@pytest.fixture(params=[errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP])
def share(request, tmp_path, monkeypatch):
    """A folder whose files refuse locks, as on NFS without its lock daemon or Lustre without `flock`."""
    (folder := tmp_path / "share").mkdir()
    real = fcntl.flock

    def flock(file, operation):
        descriptor = file if isinstance(file, int) else file.fileno()
        if os.readlink(f"/proc/self/fd/{descriptor}").startswith(str(folder)):
            raise OSError(request.param, os.strerror(request.param))
        real(file, operation)

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return folder


@pytest.mark.parametrize("where", ["share", "local"])
def test_a_second_holder_on_this_machine_is_refused_until_the_first_lets_go(share, where):
    path = share.with_name(where) / "out.lock"
    for _ in range(2):
        with locked(path, "busy"), pytest.raises(ForesiftError, match="busy"), locked(path, "busy"):
            pass
    assert not list(path.parent.glob("*.lease"))


def test_with_no_locks_anywhere_a_second_holder_is_still_refused(share, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(share))
    with (
        locked(share / "out.lock", "busy"),
        pytest.raises(ForesiftError, match="busy"),
        locked(share / "out.lock", "busy"),
    ):
        pass


def test_two_machines_of_one_name_are_told_apart(share, monkeypatch):
    """Every Raspberry Pi has the same name and temporary folder at first, but not the same files in that."""
    monkeypatch.setattr("socket.gethostname", lambda: "raspberrypi")
    (temporary := share.with_name("tmp")).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    with locked(share / "out.lock", "busy"):
        temporary.rename(share.with_name("the first machine's tmp")), temporary.mkdir()
        with pytest.raises(ForesiftError, match="busy If it has crashed"), locked(share / "out.lock", "busy"):
            pass


def test_another_machine_is_kept_out_while_the_holder_lives_and_a_crash_blocks_nobody_for_good(
    share, monkeypatch
):
    path, lease = share / "out.lock", share / "out.lock.lease"
    monkeypatch.setattr("foresift.locks._RENEW_SECONDS", 0.01)

    @contextmanager
    def on(machine):
        (temporary := share.with_name(machine)).mkdir(exist_ok=True)
        monkeypatch.setattr(tempfile, "tempdir", str(temporary))
        monkeypatch.setattr("socket.gethostname", lambda: machine)
        with locked(path, "busy"):
            yield

    with on("oak"):
        left = lease.read_bytes()
        os.utime(lease, (0, 0))
        while not lease.stat().st_mtime:  # The holder renews it.
            time.sleep(0.01)
        with pytest.raises(ForesiftError, match="busy If it has crashed"), on("elm"):
            pass
    for machine, age in (("oak", 0), ("elm", 100)):
        lease.write_bytes(left)  # As a kill leaves it.
        os.utime(lease, (time.time() - age,) * 2)
        with on(machine):
            assert lease.read_bytes().startswith(machine.encode())


def test_a_database_on_a_share_takes_no_lock_and_opens_elsewhere(share):
    path = share / "a b#?.db"
    with closing(open_database(path)) as database:
        database.executescript(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; CREATE TABLE t AS SELECT 7 AS n;"
        )
        with open("/proc/locks", encoding="ascii") as locks:
            assert f":{path.stat().st_ino} " not in locks.read()
    with closing(open_database(path.rename(share.with_name("moved.db")))) as database:
        assert database.execute("SELECT n FROM t").fetchall() == [(7,)]


def test_views_are_not_cached_on_a_share_without_locks(share, monkeypatch, caplog):
    monkeypatch.setenv("FORESIFT_CACHE", str(share))
    with closing(ViewCache()) as cache:
        cache.put({b"key": np.ones(3)})
        assert cache.get(b"key") is None
    assert "Set FORESIFT_CACHE to a local folder" in caplog.text
