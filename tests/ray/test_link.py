"""Two machines: network namespaces joined by a veth pair, inside a third. None has a route out.

The far machine sees neither the driver's files, nor its cache, nor Ray's folder on the head.
"""

import os
import secrets
import sys
import threading
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from namespaces import QUIET_RAY, open_namespace
from stream import rig

HEAD, FAR = "10.77.0.1", "10.77.0.2"
NODE = ("-u", "-m", "ray.scripts.scripts", "start", "--block", "--num-cpus=1", "--num-gpus=0")
OPTIONS = ("--engine=ray", f"--address={HEAD}:6379")


def start_node(stack, space, arguments, env, hiding=()):
    mounts = "".join(f"mount -t tmpfs none '{folder}' && " for folder in hiding)
    script = mounts + 'echo {} > "$HOME/ray_bootstrap_config.yaml" && exec "$@" 2>&1'
    program = ["unshare", "--mount", "sh", "-c", script, "sh", sys.executable]
    env = QUIET_RAY | env | {"HOME": space.folder, "RAY_health_check_timeout_ms": "3000"}
    node = stack.enter_context(
        space.started(*NODE, '--resources={"TPU": 0}', *arguments, program=program, env=env)
    )
    said = []
    while "Ray runtime started" not in (line := node.stdout.readline()):
        said.append(line)
        assert line, "".join(said)


@pytest.fixture(scope="module")
def machines(hidden):
    with ExitStack() as stack:
        outer = stack.enter_context(open_namespace())
        head, far = (stack.enter_context(open_namespace(outer)) for _ in range(2))
        outer.ip(f"link add wire netns {head.holder.pid} type veth peer name wire netns {far.holder.pid}")
        token = {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
        for space, address in ((head, HEAD), (far, FAR)):
            space.ip(f"address add {address}/30 dev wire")
            space.ip("link set wire up")
            space.env |= token
            assert [route.split()[0] for route in space.ip("route").splitlines()] == ["10.77.0.0/30"]
        heading = (
            "--head",
            f"--node-ip-address={HEAD}",
            "--include-dashboard=false",
            "--disable-usage-stats",
        )
        start_node(stack, head, heading, {})
        joining = (f"--address={HEAD}:6379", f"--node-ip-address={FAR}")
        start_node(stack, far, joining, {}, [hidden, head.folder, os.environ["FORESIFT_CACHE"]])
        yield SimpleNamespace(head=head, far=far)


def test_no_verdict_is_lost_or_repeated_when_the_link_is_cut(machines, photo_model, hidden):
    """First for a moment, which the connections outlive, and then for good."""
    head, far, photos = machines.head, machines.far, rig.write_photos(hidden / "linked", 1500)
    with head.started("run", photo_model, photos, *OPTIONS, env={"FORESIFT_CACHE_MB": "0"}) as run:
        lines = [run.stdout.readline()]  # A run cannot get far ahead of its reader.
        assert lines[0], run.stderr.read()
        (worker,) = rig.until(lambda: far.processes("ray::Worker"))
        rig.until(lambda: "numpy" in str(worker.memory_maps()) and worker.cpu_percent(1) < 5)
        far.ip("link set wire down")
        mend = threading.Timer(1, far.ip, ["link set wire up"])
        mend.start()
        lines += [run.stdout.readline() for _ in range(600)]
        mend.join()
        far.ip("link set wire down")
        lines += run.stdout.readlines()
        status, errors = run.wait(), run.stderr.read()
    assert status == 0 and "Its items are tried again" in errors, errors
    assert "".join(lines) == rig.call("run", photo_model, photos).stdout
