"""A child process ends by itself when it is stuck, as it must if its parent has died."""

from functools import partial

import pytest

from foresift.processes import ChildFailure, Process


def test_a_child_stuck_in_c_code_ends_without_its_parents_help():
    child = Process()
    try:
        child.send((partial(map, sum), 0.2), 60)
        assert child.receive(60) == ("ready", None)
        child.send(([range(3), range(10**15)],), 60)
        assert child.receive(60) == ("piece", 3)
        with pytest.raises(ChildFailure, match="crashed"):
            child.receive(60)
    finally:
        child.end()
