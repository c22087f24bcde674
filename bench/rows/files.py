"""Localization, with the node cache on, beside curl and tar in the same pod."""

import gzip
import io
import random
import re
import tarfile
from collections.abc import Iterator
from typing import Any, NamedTuple

from bench import proc
from bench.figures import Figure
from bench.timing import IMAGE, generate_name
from tests.support.harness import NamespaceHandle, cluster, wait_until
from tests.support.servers import web

MIB = 1 << 20
ROUNDS = 3
PODS = 10
ARCHIVE_FILES = 4000
# The peer starts only after the sidecar has written the file to the node cache, which would slow the peer down.
SCRIPT = """set -e
echo "started $(date +%s.%N)"
while ls /kyarn/files/.fill-* >/dev/null 2>&1; do sleep 0.2; done
{prepare}
echo "before $(date +%s.%N)"
{peer}
echo "after $(date +%s.%N)"
exec sleep 600
"""
website: Any = web.start_http_server


class Round(NamedTuple):
    total_seconds: float
    """From the sidecar's first request to the start of the command."""
    unpacking_seconds: float
    """From the last byte sent to the start of the command."""
    peer_seconds: float
    peak_mib: float


def measure_round(
    namespace: NamespaceHandle, http_server: Any, name: str, body: bytes, prepare: str, peer: str
) -> Round:
    path = f"/{generate_name('round')}/{name}"
    url = http_server.add(path, body, headers={"ETag": '"1"'})
    script = SCRIPT.format(prepare=prepare, peer=peer).replace("URL", url)
    app = namespace.submit(
        generate_name("app"), script, image=IMAGE, files=[{"name": "input", "url": url}], maxAttempts=1
    )
    times = {event: float(time) for event, time in re.findall(r"(\w+) (\d+\.\d+)", app.wait_log("after "))}
    peak = proc.parse_memory_mebibytes(app.exec("cat", "/proc/1/status", container="sidecar"))
    app.delete()
    wait_until(lambda: not app.list_pods(), "the pod to go")
    page, started = http_server.pages.pop(path), times["started"]
    return Round(
        started - page.first_request_time,
        started - page.first_response_end_time,
        times["after"] - times["before"],
        peak,
    )


def build_archive(size: int, alphabet: bytes) -> bytes:
    """Returns a tar of many small files and a few large ones, as in a Python environment."""
    rng, buffer = random.Random(1), io.BytesIO()
    weights = [rng.lognormvariate(0, 2) for _ in range(ARCHIVE_FILES)]
    scale = size / sum(weights)
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for number, weight in enumerate(weights):
            member = tarfile.TarInfo(f"lib/package{number // 20}/module{number}")
            member.size = int(weight * scale)
            archive.addfile(member, io.BytesIO(rng.randbytes(member.size).translate(alphabet)))
    return buffer.getvalue()


def run(namespace: NamespaceHandle) -> Iterator[Figure]:
    with website(cluster.get_host_address()) as http_server:
        body = random.Random(1).randbytes(MIB) * 1024
        rounds = [
            measure_round(namespace, http_server, "file", body, "", "curl -sSf -o copy URL") for _ in range(ROUNDS)
        ]
        samples, peer_samples = [result.total_seconds for result in rounds], [result.peer_seconds for result in rounds]
        yield Figure("1 GiB file", "s", samples, "curl", peer_samples, times_better=1 / 1.5)
        yield Figure("the sidecar's peak memory for it", "MiB", [result.peak_mib for result in rounds], at_most=100)

        sixteen_letters = b"abcdefghijklmnop" * 16  # gzip compresses these to 58 %
        for name, body in (
            ("env.tar.gz", gzip.compress(build_archive(345 * MIB, sixteen_letters), 1)),
            ("env.tar", build_archive(197 * MIB, sixteen_letters)),
        ):
            rounds = [
                measure_round(namespace, http_server, name, body, "curl -sSf -o copy URL", "tar -xf copy")
                for _ in range(ROUNDS)
            ]
            samples, peer_samples = (
                [result.unpacking_seconds for result in rounds],
                [result.peer_seconds for result in rounds],
            )
            title = f"unpacking {name} ({len(body) / MIB:.0f} MiB, {ARCHIVE_FILES} files)"
            yield Figure(title, "s", samples, "tar", peer_samples, times_better=1 / 1.5)

        files = [{"name": "input", "url": http_server.add("/shared", body[: 64 * MIB], headers={"ETag": '"1"'})}]
        # Each task keeps its pod busy until all have the file, so that no pod runs two tasks.
        script = (
            f"test -s input && curl -sSf {http_server.add('/arrived')} && "
            f"until curl -sf {http_server.url}/go; do sleep 1; done"
        )
        task = {"name": "reader", "instances": PODS, "parallelism": PODS, "script": script, "files": files}
        template = {"spec": {"nodeSelector": {"kubernetes.io/hostname": cluster.STABLE_NODE}}}
        app = namespace.submit(generate_name("app"), image=IMAGE, tasks=[task], podTemplate=template)
        wait_until(lambda: len(http_server.list_get_requests("/arrived")) == PODS, f"{PODS} pods to have the file")
        http_server.add("/go")
        app.wait_succeeded()
        yield Figure(f"{PODS} pods on a node", "downloads", [len(http_server.list_get_requests("/shared"))], at_most=1)
