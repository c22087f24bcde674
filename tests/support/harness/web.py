"""`kyarn ui`, and a headless Chromium."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from selenium.webdriver.chrome.options import Options
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.chrome.webdriver import WebDriver

from tests.support.harness.namespace import NamespaceHandle

_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1280,1000",
)


@dataclass(frozen=True)
class UiServer:
    link: str

    @classmethod
    @contextmanager
    def start(cls, namespace: NamespaceHandle, directory: Path, *options: str, role: str = "edit") -> Iterator[Self]:
        """Runs `kyarn ui` as a user who has only the ClusterRole `role` in `namespace`."""
        command = ["kyarn", "ui", "--port=0", f"--kubeconfig={namespace.create_kubeconfig(role, directory)}", *options]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert process.stdout
                link = process.stdout.readline().strip()
                assert link, "kyarn ui did not start"
                yield cls(link)
            finally:
                process.terminate()

    @property
    def origin(self) -> str:
        return self.link.partition("/cluster")[0]

    @property
    def token(self) -> str:
        return self.link.partition("#token=")[2]


@contextmanager
def start_chromium() -> Iterator[WebDriver]:
    browser, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert browser and driver, "chromium or chromedriver is missing: run `hack/tools browser`"
    options = Options()
    options.binary_location = browser
    for flag in (*_FLAGS, *(["--no-sandbox"] if os.geteuid() == 0 else [])):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with WebDriver(options, Service(driver)) as web_driver:
        yield web_driver
