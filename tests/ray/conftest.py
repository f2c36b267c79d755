"""Ray runs only in processes of its own, in a network namespace that has nothing but loopback.

This folder must never get an __init__.py, or it would hide the package `ray`.
"""

import json
import secrets
import sys
from pathlib import Path

import pytest
from namespaces import QUIET_RAY, open_namespace
from samples import CONCEPTS
from stream import rig

import foresift


class TwoNodes:
    """A head and a second node with the resource `edge`, one CPU each. Neither can see `hidden`."""

    def __init__(self, space, keeper):
        self.space, self._keeper = space, keeper
        self.address, self.edge_pid = self._answer()
        self.options = ("--engine=ray", f"--address={self.address}")

    def tell(self, order):
        print(order, file=self._keeper.stdin, flush=True)
        self.edge_pid = self._answer()[1]

    def _answer(self):
        while not (line := self._keeper.stdout.readline()).startswith('["'):
            assert line, self._keeper.stderr.read()
        return json.loads(line)


@pytest.fixture
def namespace():
    with open_namespace() as space:
        yield space


@pytest.fixture(scope="session")
def hidden(tmp_path_factory):
    """The driver's own disk."""
    return tmp_path_factory.mktemp("hidden")


@pytest.fixture(scope="session")
def faults(tmp_path_factory):
    return {"PYTHONPATH": rig.with_faults(tmp_path_factory.mktemp("faults"))["PYTHONPATH"]}


@pytest.fixture(scope="module")
def cluster(hidden, faults):
    with open_namespace() as space:
        Path(space.folder, "ray_bootstrap_config.yaml").write_text("{}")
        space.env |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        settings = faults | QUIET_RAY | {"HOME": space.folder}
        script = 'mount -t tmpfs none "$0" && exec "$@"'
        program = ["unshare", "--mount", "sh", "-c", script, str(hidden), sys.executable]
        with space.started(Path(__file__).with_name("two_nodes.py"), program=program, env=settings) as keeper:
            yield TwoNodes(space, keeper)


@pytest.fixture(scope="session")
def photo_model(hidden):
    return rig.train_colours(hidden)


@pytest.fixture(scope="session")
def local_model(train_table):
    """Five nodes and two stages. Misses are dear, so that some items get several labels."""
    project = {
        "concepts": CONCEPTS,
        "prices": {"rough": 1, "fine": 9},
        "costs": {"default": {"miss": 3}, "dog": {"miss": 8}},
        "scoring": "local",
        "strategy": "exact",
        "capacities": {"vehicle": 0.2},
    }
    return foresift.train(train_table, project)


@pytest.fixture(scope="session")
def local_file(local_model, hidden):
    local_model.save(hidden / "local.sift")
    return hidden / "local.sift"
