"""Which version of its files each container of an application gets."""

from tests.support.harness import wait_until
from tests.support.servers.web import start_http_server


def test_files_listed_together_can_import_each_other(namespace):
    namespace.apply(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "code"}, "data": {"rates.py": "RATE = 3"}}
    )
    files = [
        {"name": "main.py", "content": "import helper; print(helper.DOUBLE)"},
        {"name": "helper.py", "content": "import rates; DOUBLE = 2 * rates.RATE"},
        {"name": "*", "configMap": {"name": "code"}},
    ]
    app = namespace.submit("imports", files=files, master={"command": ["python", "main.py"]}, maxAttempts=1)
    app.wait_succeeded()
    assert app.wait_log("6") == "6\n"


def test_a_file_that_is_replaced_fails_the_later_containers(namespace, host_address):
    with start_http_server(host_address) as http_server:
        url = http_server.add("/code.sh", b"echo version 1")
        wait = f"until curl --fail --silent {http_server.url}/replaced; do sleep 0.1; done"
        tasks = [
            {"name": "early", "script": f"sh code.sh; {wait}"},
            {"name": "late", "script": "sh code.sh", "dependsOn": ["early"]},
        ]
        app = namespace.submit("replaced", files=[{"name": "code.sh", "url": url}], tasks=tasks)
        wait_until(lambda: http_server.list_get_requests("/replaced"), "the first task to start")
        http_server.add("/code.sh", b"echo version 2")
        http_server.add("/replaced")
        status = app.wait_failed()
    assert [(task["succeeded"], task["failed"]) for task in status["tasks"]] == [(1, 0), (0, 1)]
    assert f"file 'code.sh' from {url}: it has changed since the application first read it" in status["diagnostics"]
