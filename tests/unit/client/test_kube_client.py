"""Kubeconfigs, credentials, proxies and list-and-watch, against a scripted API server."""

import json
import os
import select
import socket
import socketserver
import threading

import pytest

import kyarn
from kyarn.client.kube_client import KubeClient
from kyarn.endpoint import Endpoint
from tests.support.servers.scripted_kube_api import build_page, encode_watch_events


def build_exec_user(script):
    version = "client.authentication.k8s.io/v1"
    return {"exec": {"apiVersion": version, "command": "sh", "args": ["-c", script]}}


def test_the_first_kubeconfig_of_a_list_chooses_the_context(api_server, tmp_path, monkeypatch):
    (tmp_path / "empty").touch()
    files = [
        tmp_path / "absent",
        tmp_path / "empty",
        api_server.write_kubeconfig("one", namespace="a"),
        api_server.write_kubeconfig("two", namespace="b"),
    ]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))
    assert kyarn.Client().namespace == "a"
    assert kyarn.Client(context="two").namespace == "b"
    with pytest.raises(kyarn.Invalid, match="three"):
        kyarn.Client(context="three")


def test_a_plugin_runs_again_after_a_401(api_server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    credential = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "t%s"}}
    script = f"echo >>calls; printf '{json.dumps(credential)}' $(wc -l <calls)"
    cluster = KubeClient(kubeconfig=api_server.write_kubeconfig(user=build_exec_user(script)))
    endpoint = Endpoint(cluster.server, "kyarn-token", connect=cluster.connect)
    api_server.replies += [{}, (401, {}), {"ok": 1}, {}]
    endpoint.call("GET", "/proxy")
    assert cluster.get("/x") == {"ok": 1}
    endpoint.call("GET", "/proxy")
    assert [request.headers["Authorization"] for request in api_server.requests] == ["Bearer t1"] * 2 + [
        "Bearer t2"
    ] * 2


def test_relative_paths_start_at_the_kubeconfig(api_server, tmp_path):
    (tmp_path / "token").write_text("from-a-file\n")
    cluster = KubeClient(kubeconfig=api_server.write_kubeconfig(user={"tokenFile": "token"}))
    api_server.replies.append({})
    cluster.get("/x")
    assert api_server.requests[0].headers["Authorization"] == "Bearer from-a-file"


def test_a_failing_plugin_is_named_and_nothing_is_sent(api_server):
    with pytest.raises(kyarn.Forbidden, match=r"credential plugin failed.*session expired"):
        KubeClient(kubeconfig=api_server.write_kubeconfig(user=build_exec_user("echo session expired >&2; exit 1")))
    assert not api_server.requests


def test_the_certificate_is_verified_for_requests_and_the_service_proxy(api_server):
    cluster = KubeClient(kubeconfig=api_server.write_kubeconfig(**{"tls-server-name": "other.test"}))
    with pytest.raises(kyarn.Unavailable, match=r"other\.test"):
        cluster.get("/x")
    with pytest.raises(OSError, match=r"other\.test"):
        Endpoint(cluster.server, "", connect=cluster.connect).call("GET", "/x")


def test_requests_and_the_service_proxy_use_proxy_url(api_server):
    tunnels = []

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            tunnels.append(self.rfile.readline().split()[0])
            while self.rfile.readline().strip():
                pass
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            with socket.create_connection(api_server.server_address) as upstream:
                peers = {upstream: self.connection, self.connection: upstream}
                while (ready := select.select(peers, [], [], 10)[0]) and (data := ready[0].recv(65536)):
                    peers[ready[0]].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        cluster = KubeClient(
            kubeconfig=api_server.write_kubeconfig(**{"proxy-url": f"http://127.0.0.1:{proxy.server_address[1]}"})
        )
        api_server.replies += [{"a": 1}, {"b": 2}]
        assert cluster.get("/x") == {"a": 1}
        assert Endpoint(cluster.server, "", connect=cluster.connect).call("GET", "/x") == {"b": 2}
        proxy.shutdown()
    assert tunnels == [b"CONNECT"] * 2


def test_the_environments_proxy_is_not_used_for_the_loopback(api_server, monkeypatch):
    with socket.socket() as unlistened_socket:
        unlistened_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{unlistened_socket.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        api_server.replies.append({"a": 1})
        assert KubeClient().get("/x") == {"a": 1}


def test_list_and_watch_lists_all_pages_and_resumes_until_the_version_expires(api_server):
    def build_object(name, version="1"):
        return {"metadata": {"name": name, "resourceVersion": version}}

    api_server.replies += [
        build_page(build_object("a"), continue_token="next"),
        build_page(build_object("b")),
        encode_watch_events(("DELETED", build_object("a", "8")), ("BOOKMARK", build_object("", "9"))),
        encode_watch_events(("ERROR", {"code": 410})),
    ]
    events = list(kyarn.Client().cluster.list_and_watch("/things", lambda resource: resource["metadata"]["name"]))
    assert events == [("LISTED", ["a", "b"]), ("DELETED", ["a"]), ("BOOKMARK", [])]
    assert [request.query.get("resourceVersion") for request in api_server.requests] == [None, None, "7", "9"]
