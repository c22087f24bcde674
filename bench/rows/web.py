"""The web UI's list, and the REST API's beside a real YARN's, among 1,000 and 5,000 applications."""

import json
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from selenium.webdriver.chrome.webdriver import WebDriver

from bench.figures import Figure, measure_alternately
from bench.rows.cli import add_applications
from tests.support.harness import NamespaceHandle, kube, wait_until
from tests.support.harness.hadoop import PROGRAMS_DIRECTORY, ClientPod, HdfsCluster, build_jar
from tests.support.harness.web import UiServer, start_chromium
from tests.support.servers.process import CACHE_DIRECTORY

COUNTS = (1000, 5000)
ROUNDS = 7
WARM_UP_ROUNDS = 20
"""These list requests are not measured: they warm up YARN's JIT compiler."""

# The client runs on the same host as each server, so that neither measurement includes a tunnel.
FETCH = """
import json, sys, time, urllib.request
url, headers, rounds = sys.argv[1], json.loads(sys.argv[2]), int(sys.argv[3])
for _ in range(rounds):
    start_time = time.perf_counter()
    body = urllib.request.urlopen(urllib.request.Request(url + "/ws/v1/cluster/apps", headers=headers)).read()
    elapsed_seconds = time.perf_counter() - start_time
print(elapsed_seconds, len(json.loads(body)["apps"]["app"]))
"""


def _time_rest_list(python: list[str], origin: str, headers: dict[str, str], count: int, rounds: int = 1) -> float:
    headers_json = json.dumps({"Accept": "application/json", **headers})
    elapsed_seconds, listed_count = kube.run_command(
        *python, "-c", FETCH, origin, headers_json, str(rounds), timeout=300
    ).split()
    assert int(listed_count) == count, f"{origin} lists {listed_count}"
    return float(elapsed_seconds)


def _time_ui_list(browser: WebDriver, ui: UiServer, count: int) -> float:
    """Returns the seconds from the start of the navigation to the first frame that shows the list."""
    browser.get("about:blank")
    browser.get(ui.link)
    script = "return performance.getEntriesByName('list drawn')[0]?.startTime"
    milliseconds = wait_until(lambda: browser.execute_script(script), "the list")
    assert browser.execute_script("return document.querySelector('.tile.all b').textContent") == f"{count:,}"
    return float(milliseconds) / 1000


def run(namespace: NamespaceHandle) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as temporary, HdfsCluster.start(directory := Path(temporary)) as hdfs_cluster:
        yarn = ClientPod.start_with_real_yarn(
            namespace,
            hdfs_cluster,
            build_jar(directory / "programs.jar", PROGRAMS_DIRECTORY, CACHE_DIRECTORY / "jars/hdfs"),
        )
        in_pod = ["kubectl", "exec", "-n", namespace.name, yarn.name, "-c", "client", "--", "python3"]
        created_count = 0
        with UiServer.start(namespace, directory) as ui, start_chromium() as browser:
            for count in COUNTS:
                add_applications(namespace, range(created_count, count))
                yarn.run_java(f"Killed {count - created_count}")
                created_count = count
                measure_kyarn = partial(
                    _time_rest_list, ["python"], ui.origin, {"Authorization": f"Bearer {ui.token}"}, count
                )
                measure_peer = partial(_time_rest_list, in_pod, f"http://{yarn.name}:8088", {}, count)
                measure_kyarn(WARM_UP_ROUNDS)
                measure_peer(WARM_UP_ROUNDS)
                samples, peer = measure_alternately(ROUNDS, measure_kyarn, measure_peer)
                yield Figure(f"REST list of {count}", "s", samples, "YARN", peer)
                draw_seconds = [_time_ui_list(browser, ui, count) for _ in range(ROUNDS)]
                yield Figure(f"UI list of {count} drawn", "s", draw_seconds, at_most=1)
