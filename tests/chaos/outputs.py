"""Compares a successful application's stored outputs with those computed from its upload and events. Does no I/O."""

import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence

from tests.chaos.event_log import WorkloadEvent
from tests.chaos.workloads import CONSUMERS, PRODUCERS, compute_outputs, generate_upload


def compute_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _list_finished_runs(events: Sequence[WorkloadEvent], **fields: str) -> list[str]:
    """Returns the runs that have an `end` event, in order of their starts, among the events that match `fields`."""
    matching = [event for event in events if fields.items() <= event._asdict().items()]
    finished = {event.run for event in matching if event.type == "end"}
    return [event.run for event in matching if event.type == "start" and event.run in finished]


def _compare_files(key: str, runs: Sequence[str], inputs: Sequence[bytes], stored: Mapping[str, str]) -> Iterator[str]:
    """The last of `runs` and the last of `inputs` are current. Any other combination gives stale contents."""
    if not runs:
        yield f"{key} never ran to its end"
        return
    versions = [
        {f"{key}/{name}": compute_digest(data) for name, data in compute_outputs(run, content).items()}
        for run, content in itertools.product(runs, inputs)
    ]
    expected = versions.pop()
    actual = {path: digest for path, digest in stored.items() if path.startswith(f"{key}/")}
    for path in sorted(expected.keys() - actual.keys()):
        yield f"{path} is missing"
    for path, digest in sorted(actual.items() - expected.items()):
        if any(version.get(path) == digest for version in versions):
            yield f"{path} is stale: it comes from an earlier run, or from the inputs of one"
        elif path in expected:
            yield f"{path} is wrong: its SHA-256 is {digest}, not {expected[path]}"
        else:
            yield f"{path} is unexpected"


def check_upload_outputs(
    app: str, container: str, events: Sequence[WorkloadEvent], stored: Mapping[str, str]
) -> Iterator[str]:
    """`container` is the last attempt's master. An earlier one may have outputs too, under its own id."""
    runs = _list_finished_runs(events, container=container)
    yield from _compare_files(container, runs, [generate_upload(app)], stored)


def check_pipeline_outputs(app: str, events: Sequence[WorkloadEvent], stored: Mapping[str, str]) -> Iterator[str]:
    upload = generate_upload(app)
    producers, consumers = (
        {f"{role}/{index}": _list_finished_runs(events, role=role, subject=str(index)) for index in range(count)}
        for role, count in (("producer", PRODUCERS), ("consumer", CONSUMERS))
    )
    for key, runs in producers.items():
        yield from _compare_files(key, runs, [upload], stored)
    consumer_inputs = [
        b"".join(compute_outputs(run, upload)["result"] for run in combination)
        for combination in itertools.product(*producers.values())
    ]
    if consumer_inputs:  # otherwise a producer never finished, which has been reported
        for key, runs in consumers.items():
            yield from _compare_files(key, runs, consumer_inputs, stored)
    prefixes = tuple(f"{key}/" for key in producers | consumers)
    yield from (f"{path} is unexpected" for path in sorted(stored) if not path.startswith(prefixes))
