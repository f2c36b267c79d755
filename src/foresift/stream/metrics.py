"""The Prometheus metrics of `run` and `serve`. They are read from the running counts at each scrape."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from foresift.errors import ForesiftError, UsageError
from foresift.stream.lane import Lane
from foresift.stream.steering import Overload
from foresift.stream.tally import Tally


@dataclass(frozen=True, eq=False)
class _Counts(Collector):
    tally: Tally
    lanes: Sequence[Lane]
    overload: Overload | None

    def collect(self) -> Iterator[Metric]:
        tally = self.tally
        yield CounterMetricFamily("foresift_items", "Verdicts given, errors included.", tally.items)
        yield CounterMetricFamily("foresift_errors", "Error verdicts.", tally.errors)
        yield CounterMetricFamily("foresift_reused", "Unchanged frames given the last verdict.", tally.reused)
        yield CounterMetricFamily(
            "foresift_compute", "Compute spent, in items through all views.", tally.price
        )
        yield GaugeMetricFamily(
            "foresift_lag_seconds", "From the latest item's arrival to its verdict.", tally.lag
        )
        level = self.overload.level if self.overload else 0
        yield GaugeMetricFamily(
            "foresift_overload_level", "Steps by which the cameras' budget is lowered.", level
        )
        received = {lane.source.name: lane.received for lane in self.lanes}
        yield _counters("received", "Items taken from each source.", "source", received)
        dropped = {lane.source.name: lane.dropped for lane in self.lanes}
        yield _counters("dropped", "Camera frames dropped under overload.", "source", dropped)
        stages = {str(stage): count for stage, count in sorted(dict(tally.stages).items())}
        yield _counters("stage_items", "Items that ended at each stage.", "stage", stages)
        gates = dict(zip(tally.gates, tally.passed.tolist(), strict=True))
        yield _counters("gate_items", "Items that passed each gate.", "gate", gates)


def _counters(name: str, description: str, label: str, counts: dict[str, int]) -> Metric:
    family = CounterMetricFamily(f"foresift_{name}", description, labels=[label])
    for value, count in counts.items():
        family.add_metric([value], count)
    return family


def make_registry(
    tally: Tally, lanes: Sequence[Lane] = (), overload: Overload | None = None
) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_Counts(tally, lanes, overload))
    ProcessCollector(registry=registry)
    return registry


@contextmanager
def expose(registry: CollectorRegistry, where: str) -> Iterator[None]:
    """Serve the metrics at `PORT`, on loopback, or at `HOST:PORT`."""
    host, _, port = where.rpartition(":")
    if not (port.isdecimal() and 0 < int(port) < 65536):
        raise UsageError(f"--metrics is {where!r}. Give a port, such as 9100, or HOST:PORT.")
    try:
        server, _ = start_http_server(int(port), host.strip("[]") or "127.0.0.1", registry)
    except OSError as error:
        raise ForesiftError(f"Cannot serve metrics at {where}: {error.strerror or error}.") from error
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
