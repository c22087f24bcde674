"""Reads the results of a benchmark's master, which prints each as a line with a keyword and numbers."""

from tests.support.harness import ApplicationHandle, kube, wait_until


def read_reported_numbers(app: ApplicationHandle, keyword: str) -> list[list[float]]:
    """Returns the numbers on each line of the master's output that starts with `keyword`."""
    url = kube.build_path("pods", app.namespace, app.wait_for_master_pod()) + "/log"

    def read_log() -> list[str] | None:
        try:
            return [kube.send_request("GET", url, fields={"container": "main"}).data.decode()]
        except kube.ApiRequestError as error:
            if error.status != 400:  # 400 until the kubelet has reported that the container started
                raise
            return None

    (text,) = wait_until(read_log, f"the log of {app.name}")
    assert "Traceback" not in text, text[-2000:]
    lines = (line.split() for line in text.split("\n")[:-1])
    return [[float(number) for number in line[1:]] for line in lines if line[:1] == [keyword]]
