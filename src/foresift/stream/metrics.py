"""The Prometheus metrics of `run` and `serve`. They are read from the running counts at each scrape."""

from __future__ import annotations

import os
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from typing import TYPE_CHECKING

from foresift import access
from foresift.errors import ForesiftError, UsageError
from foresift.stream.summary import Tally

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry, Metric


def make_registry(
    tally: Tally, by_source: Callable[[], Mapping[str, tuple[int, int]]] = dict
) -> CollectorRegistry:
    """`by_source` gives each source's counts of items received and dropped."""
    from prometheus_client import CollectorRegistry, ProcessCollector
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
    from prometheus_client.registry import Collector

    def counters(name: str, description: str, label: str, counts: dict[str, int]) -> Metric:
        family = CounterMetricFamily(f"foresift_{name}", description, labels=[label])
        for value, count in counts.items():
            family.add_metric([value], count)
        return family

    class Counts(Collector):
        def collect(self) -> Iterator[Metric]:
            for family, name, description, value in (
                (CounterMetricFamily, "items", "Verdicts given, errors included.", tally.items),
                (CounterMetricFamily, "errors", "Error verdicts.", tally.errors),
                (CounterMetricFamily, "reused", "Unchanged frames given the last verdict.", tally.reused),
                (CounterMetricFamily, "compute", "Compute spent, in items through all views.", tally.price),
                (
                    GaugeMetricFamily,
                    "lag_seconds",
                    "From the latest item's arrival to its verdict.",
                    tally.lag,
                ),
                (
                    GaugeMetricFamily,
                    "overload_level",
                    "Steps by which the budget is lowered.",
                    tally.overload,
                ),
            ):
                yield family(f"foresift_{name}", description, value)
            received = {name: counts[0] for name, counts in by_source().items()}
            yield counters("received", "Items taken from each source.", "source", received)
            dropped = {name: counts[1] for name, counts in by_source().items()}
            yield counters("dropped", "Camera frames dropped under overload.", "source", dropped)
            stages = dict(sorted(dict(tally.stages).items()))
            yield counters("stage_items", "Items that ended at each stage.", "stage", stages)
            gates = dict(zip(tally.gates, tally.passed.tolist(), strict=True))
            yield counters("gate_items", "Items that passed each gate.", "gate", gates)

    registry = CollectorRegistry()
    registry.register(Counts())
    ProcessCollector(registry=registry)
    return registry


def _address(where: str) -> tuple[str, int, str | None]:
    """The host and port of `--metrics`, and the token. Any host but loopback, the default, needs one."""
    host, _, port = where.rpartition(":")
    if not (port.isdecimal() and 0 < int(port) < 65536):
        raise UsageError(f"--metrics is {where!r}. Give a port, such as 9100, or HOST:PORT.")
    host, token = host.strip("[]") or "127.0.0.1", os.environ.get(access.TOKEN_VARIABLE) or None
    access.check_token(host, token, "--metrics on")
    return host, int(port), token


@contextmanager
def expose(registry: CollectorRegistry, where: str) -> Iterator[None]:
    """Serve the metrics at `PORT` or `HOST:PORT`, to those whom `serve` would answer."""
    from prometheus_client import MetricsHandler

    host, port, token = _address(where)

    class Handler(MetricsHandler):
        def do_GET(self) -> None:
            sender = self.headers.get("Authorization", ""), self.headers.get("Host", "")
            if (refusal := access.refusal(token, *sender)) is None:
                return super().do_GET()
            self.send_response(refusal.status)
            for header in refusal.headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(refusal.detail.encode())

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = Server((host, port), Handler.factory(registry))
    except OSError as error:
        raise ForesiftError(f"Cannot serve metrics at {where}: {error.strerror or error}.") from error
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
