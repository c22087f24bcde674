"""Eight pods on a node with one conda environment, and a later application beside one that has no files."""

import time
from collections.abc import Iterator
from tempfile import TemporaryDirectory
from typing import Any

from bench.environment import pack_environment
from bench.figures import Figure, measure_alternately
from bench.timing import IMAGE, generate_name, time_completion
from tests.support.harness import NamespaceHandle, build_application_manifest, cluster, run_command
from tests.support.harness.masters import read_stdout_by_label
from tests.support.servers import web

PODS, ROUNDS = 8, 7
IDLE_SECONDS = 2
"""Before each run, so that the tree cache's background work slows down neither."""
ONE_NODE = {"spec": {"nodeSelector": {"kubernetes.io/hostname": cluster.STABLE_NODE}}}
website: Any = web.start_http_server


def run(namespace: NamespaceHandle) -> Iterator[Figure]:
    archive = pack_environment()
    cluster.wait_for_tree_cache()
    with TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        run_command("tar", "--extract", "--file", archive, "--directory", directory)
        tar_seconds = time.perf_counter() - start_time
    with website(cluster.get_host_address()) as http_server:
        url = http_server.add("/env.tar.gz", archive.read_bytes(), headers={"ETag": '"1"'})
        files = [{"name": "env", "url": url, "visibility": "Private"}]
        common_fields: dict[str, Any] = {"image": IMAGE, "podTemplate": ONE_NODE}

        # A gang has one pod for each instance. Each unpacking has its own inodes.
        script = "env/bin/python -c 'import numpy' && stat --dereference --format=%i env/bin/python"
        task = {"name": "reader", "instances": PODS, "gang": True, "script": script, "files": files}
        seconds = time_completion(namespace, build_application_manifest("gang", tasks=[task], **common_fields))
        stdout_by_label = read_stdout_by_label(namespace.get_application("gang"))
        inodes = {stdout_by_label[f"reader/{index}"][0] for index in range(PODS)}
        yield Figure(
            f"{PODS} pods on a node", "downloads", [len(http_server.list_get_requests("/env.tar.gz"))], at_most=1
        )
        yield Figure(f"{PODS} pods on a node", "unpackings", [len(inodes)], at_most=1)
        yield Figure(f"{PODS} pods on a node, from the create call", "s", [seconds], "one tar", [tar_seconds])

        def measure(script: str, **fields: object) -> float:
            time.sleep(IDLE_SECONDS)
            manifest = build_application_manifest(generate_name("app"), script, **common_fields, **fields)
            return time_completion(namespace, manifest)

        with_files, without_files = measure_alternately(
            ROUNDS, lambda: measure("test -x env/bin/python", files=files), lambda: measure("true")
        )
        yield Figure("A later application", "s", with_files, "one with no files", without_files, times_better=1 / 1.3)
