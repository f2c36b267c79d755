"""Keep a Ray cluster of two nodes. The lines `remove` and `add` on standard input act on the second."""

import json
import socket
import sys

assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []

from ray.cluster_utils import Cluster  # noqa: E402

NODE = {"num_cpus": 1, "node_ip_address": "127.0.0.1"}


def add():
    return cluster.add_node(**NODE, resources={"TPU": 0, "edge": 1})


def answer():
    raylet = edge.all_processes["raylet"][0].process.pid if edge else None
    print(json.dumps([cluster.address, raylet]), flush=True)


cluster = Cluster(True, head_node_args=NODE | {"include_dashboard": False, "resources": {"TPU": 0}})
edge = add()
answer()
for order in sys.stdin:
    edge = add() if order.strip() == "add" else cluster.remove_node(edge, allow_graceful=False)
    answer()
