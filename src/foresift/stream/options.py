"""What a run is asked to do, checked once."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from foresift.errors import UsageError
from foresift.sources.live.address import RECEIVERS, is_address, parse_address, redact
from foresift.sources.zones import Zone, parse_zones

MIN_FPS, MAX_FPS = 0.0001, 1000.0


def check_fps(fps: float) -> None:
    if not MIN_FPS <= fps <= MAX_FPS:
        raise UsageError(
            f"--fps is {fps:g}. Give frames a second from {MIN_FPS:g} to {MAX_FPS:g}, such as 2 or 0.1."
        )


@dataclass(frozen=True)
class RunOptions:
    """The options of `foresift run`, by the same names. `batch_size` caps a batch, and changes no verdict.

    `columns` maps a role to a column's name, as `--column` does. With `starts`, `events` writes each start too.
    """

    model: str
    sources: tuple[str, ...]
    output: str | None = None
    resume: bool = False
    overwrite: bool = False
    workers: int | None = None
    batch_size: int | None = None
    fps: float = 2.0
    window: float | None = None
    hop: float | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    min_confidence: float | None = None
    reuse: bool = True
    watch: bool = False
    events: bool = False
    zones: tuple[Zone, ...] = ()
    snapshots: str | None = None
    notify: tuple[str, ...] = ()
    min_duration: float | None = None
    cool_down: float | None = None
    starts: bool = False
    explain: bool = False
    one_label: bool = False
    sort_into: str | None = None
    copy: bool = False
    link: bool = False
    summary: str | None = None
    adapt: bool = False
    feedback: str | None = None
    metrics: str | None = None
    engine: str = "local"
    placement: str = "replicas"
    address: str | None = None
    pins: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_fps(self.fps)
        names = [redact(source) for source in self.sources if is_address(source)]
        for wrong, message in (
            (self.resume and self.overwrite, "Give --resume or --overwrite, not both."),
            (self.resume and not self.output, "--resume needs the output to go on with. Give it with -o."),
            (self.feedback and not self.adapt, "--feedback needs --adapt, which learns from the labels."),
            (
                (self.min_duration, self.cool_down) != (None, None) and not self.finds_events,
                "--min-duration and --cool-down shape events. Give --events, --notify or --snapshots too.",
            ),
            (self.copy and self.link, "Give --copy or --link, not both."),
            (self.copy and not self.sort_into, "--copy needs --sort-into DIR, the folder to copy into."),
            (self.link and not self.sort_into, "--link needs --sort-into DIR, the folder for the links."),
            (
                self.events and self.explain,
                "--explain describes verdicts, which --events leaves out. Give one.",
            ),
            (
                self.engine != "ray" and self.address,
                "--address names a Ray cluster. Give --engine ray with it.",
            ),
            (self.engine != "ray" and self.placement != "replicas", "--placement nodes needs --engine ray."),
            (
                self.pins and not (self.placement == "nodes" and self.address),
                "--pin needs --placement nodes, and the --address of a cluster that has the resource.",
            ),
            (
                self.watch and not any(map(os.path.isdir, self.paths)),
                "--watch needs a folder among the sources.",
            ),
            (
                self.sort_into and not self.paths,
                "--sort-into sorts files, and no source is a file or folder.",
            ),
            (len(set(names)) < len(names), "An address is given twice among the sources. Give it once."),
        ):
            if wrong:
                raise UsageError(message)
        for url in self.notify:
            parse_address(url, RECEIVERS)
        for source in self.sources:
            if is_address(source):
                parse_zones(parse_address(source).zones)
            elif not os.path.exists(source):
                raise UsageError(
                    f"The source {redact(source)} does not exist. Give a file, a folder or an address."
                )
        if self.summary is not None:
            self._check_summary(self.summary)
        if self.output is not None and is_address(self.output):
            sink = parse_address(self.output)
            if sink.kind == "rtsp":
                raise UsageError(
                    f"The output {sink.name} is a camera. Give a file, or a redis:// or kafka:// address."
                )
            if sink.place in [parse_address(source).place for source in self.sources if is_address(source)]:
                raise UsageError(
                    f"The output {sink.name} is also a source of this run. Choose another name for it."
                )

    @property
    def finds_events(self) -> bool:
        return bool(self.events or self.notify or self.snapshots)

    @property
    def paths(self) -> tuple[str, ...]:
        """The sources that are files or folders."""
        return tuple(source for source in self.sources if not is_address(source))

    def _check_summary(self, summary: str) -> None:
        others = filter(None, (self.model, self.output, self.feedback, *self.paths))
        if os.path.realpath(summary) in map(os.path.realpath, others):
            raise UsageError(
                f"--summary {summary} is also an input or the output. Choose another name for it."
            )
        if not summary.lower().endswith(".json") or os.path.isdir(summary):
            raise UsageError(f"--summary {summary} must be a file that ends in .json.")
