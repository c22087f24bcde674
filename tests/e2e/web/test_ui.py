"""The web UI in headless Chromium."""

import pytest
from selenium.common import StaleElementReferenceException
from selenium.webdriver.common.by import By

from tests.support.harness import wait_until
from tests.support.harness.web import UiServer, start_chromium

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"

# Like a Hadoop master, it listens only on loopback, and links to a log at an address that no browser can reach.
MASTER = """
import http.server, os, kyarn

class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        log = f"http://10.0.0.1:8042/node/containerlogs/{os.environ['KYARN_CONTAINER_ID']}/user/stdout?start=-4096"
        self.send_response(302 if self.path == "/" else 200)
        self.send_header("Location", f"http://localhost:8088/proxy/{os.environ['KYARN_APPLICATION_ID']}/jobs/")
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(f"<h1>{self.path} {self.headers['Authorization']}</h1><a href='{log}'>log</a>".encode())

server = http.server.HTTPServer(("127.0.0.1", 4040), Page)
with kyarn.ApplicationMaster(tracking_url="http://localhost:4040"):
    print("serving", flush=True)
    server.serve_forever()
"""


class Browser:
    def __init__(self, driver):
        self.driver = driver

    def get_texts(self, selector):
        return self.driver.execute_script(
            "return [...document.querySelectorAll(arguments[0])].map((element) => element.textContent)", selector
        )

    def wait_for_text(self, selector, text):
        wait_until(lambda: any(text in content for content in self.get_texts(selector)), f"{text!r} in {selector}", 60)

    def click(self, selector):
        def try_click():
            try:
                elements = self.driver.find_elements(By.CSS_SELECTOR, selector)
                return elements and elements[0].click() is None
            except StaleElementReferenceException:
                return False

        wait_until(try_click, f"a click on {selector}", 60)


@pytest.fixture
def ui(namespace, tmp_path):
    with UiServer.start(namespace, tmp_path) as server:
        yield server


@pytest.fixture
def browser():
    with start_chromium() as driver:
        yield Browser(driver)


def test_navigating_from_the_list_to_a_failed_tasks_log_and_killing_an_application(namespace, ui, browser):
    browser.driver.get(f"{ui.origin}/cluster")
    browser.wait_for_text("#trouble", "does not have the gateway's token")
    browser.driver.get(ui.link)
    browser.wait_for_text("#results", "No applications yet")
    assert ui.token not in browser.driver.current_url

    script = f'echo "{MARKUP} $KYARN_TASK_INDEX" >&2; [ $KYARN_TASK_INDEX != 2 ]'
    task = {"name": "step", "instances": 9, "indexes": "1-2,7-8", "maxRetries": 0, "maxFailedInstances": 4}
    task["parallelism"] = 1
    sweep = namespace.submit("sweep", tasks=[task | {"script": script}], type=MARKUP[:20], maxAttempts=1)
    waiter = namespace.submit("waiter", "echo first; until [ -e /tmp/go ]; do sleep 0.1; done; echo second; sleep 600")
    wait_until(lambda: sorted(browser.get_texts("td.name a")) == ["sweep", "waiter"], "both to be listed")
    sweep.wait_ended()
    waiter.wait_state("RUNNING")
    browser.click(".tile.running")
    wait_until(lambda: browser.get_texts("td.name a") == ["waiter"], "only the one that runs")
    browser.click(".tile.all")
    browser.driver.find_element(By.ID, "search").send_keys("SWE")
    assert browser.get_texts("td.name a") == ["sweep"]
    browser.wait_for_text("td", MARKUP[:20])

    browser.click("td.name a")
    browser.wait_for_text("#timeline", "Attempt 1")
    browser.wait_for_text("#diagnostics", f"{MARKUP} 2")
    assert [len(browser.get_texts(f".grid .{kind}")) for kind in ("good", "bad")] == [3, 1]
    browser.click(".grid .bad")
    browser.wait_for_text("#log", f"{MARKUP} 2")
    assert not browser.get_texts("main img")

    browser.driver.get(f"{ui.origin}/cluster/app/{waiter.get_status()['applicationId']}")
    browser.wait_for_text("#log", "first")
    waiter.exec("touch", "/tmp/go")
    browser.wait_for_text("#log", "first\nsecond\n")
    page = browser.driver.current_url
    browser.click("#to-queues")
    browser.wait_for_text(".queue:has(a[href$='=default'])", "CPU")
    assert browser.driver.find_element(By.CSS_SELECTOR, ".queue:has(a[href$='=default']) .borrowed").size["width"] > 0
    browser.driver.get(page)
    browser.click("#kill")
    browser.click("#confirm")
    browser.wait_for_text(".heading", "Killed")
    assert waiter.get_status()["state"] == "KILLED"
    assert [entry for entry in browser.driver.get_log("browser") if entry["source"] != "network"] == []


def test_a_masters_page_opens_on_a_separate_origin_without_the_users_credentials(namespace, queues, ui, browser):
    (queue,) = queues.define(ui={"guaranteed": {"pods": 1}, "max": {"pods": 4}})
    app = namespace.submit("served", queue=queue, master={"mode": "Protocol", "command": ["python", "-c", MASTER]})
    application_id = app.wait(lambda status: status.get("trackingUrl"), "its page")["applicationId"]
    browser.driver.get(ui.link)
    browser.click("#to-queues")
    browser.wait_for_text(".queue", "1 pods1 guaranteed · 4 at most")

    browser.driver.get(f"{ui.origin}/proxy/{application_id}/")
    browser.wait_for_text("h1", "/jobs/ None")
    assert browser.driver.execute_script("return [location.hostname.split('.')[1], localStorage.length]") == [
        "localhost",
        0,
    ]
    fetch_script = "fetch(arguments[0]).then((reply) => reply.text(), () => 'refused').then(arguments[1])"
    assert browser.driver.execute_async_script(fetch_script, f"{ui.origin}/ws/v1/cluster/apps") == "refused"
    assert browser.driver.execute_async_script(fetch_script, "/ws/v1/cluster/apps").startswith(
        "<h1>/ws/v1/cluster/apps"
    )

    browser.click("a")
    browser.wait_for_text("#log", "serving")
