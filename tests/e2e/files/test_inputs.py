"""Files and kubeconfigs are read as curl, unzip and kubectl read them."""

import gzip
import http.client
import json
import subprocess

import pytest

import kyarn
from kyarn.client.kube_client import KubeClient
from tests.support.archives import build_raw_zip, compress_deflate64
from tests.support.harness import build_application_manifest
from tests.support.servers.web import start_http_server

CSV = b"north,120\n"
BROTLI_CSV = b"\x8b\x04\x80" + CSV + b"\x03"  # one uncompressed block


def write_impersonating_kubeconfig(namespace, directory, **user_fields):
    config = json.loads(namespace.run_kubectl("config", "view", "--minify", "--flatten", "--output=json"))
    config["users"][0]["user"] |= user_fields
    config["contexts"][0]["context"]["namespace"] = namespace.name
    path = directory / f"{user_fields['as']}.kubeconfig"
    path.write_text(json.dumps(config))
    return str(path)


def test_zip_names_content_encoding_and_a_cidr_range_in_no_proxy(namespace, host_address):
    with start_http_server(host_address) as http_server, start_http_server(host_address) as proxy:
        urls = {
            "finder": http_server.add("/finder.zip", build_raw_zip("münchen.csv".encode(), CSV)),
            "explorer": http_server.add(
                "/explorer.zip", build_raw_zip(b"a", CSV, method=9, compressed=compress_deflate64(CSV))
            ),
            "gzip.csv": http_server.add("/gzip.csv", gzip.compress(CSV), headers={"Content-Encoding": "gzip"}),
            "br.csv": http_server.add("/br.csv", BROTLI_CSV, headers={"Content-Encoding": "br"}),
        }
        env = {"http_proxy": proxy.url, "no_proxy": f".svc,{host_address.rpartition('.')[0]}.0/24"}
        application = namespace.submit(
            "inputs",
            "cat finder/münchen.csv explorer/a gzip.csv br.csv; echo end",
            files=[{"name": name, "url": url} for name, url in urls.items()],
            env=[{"name": name, "value": value} for name, value in env.items()],
            maxAttempts=1,
        )
        application.wait_succeeded()
    assert application.wait_log("end") == CSV.decode() * 4 + "end\n"
    assert not proxy.requests


def test_an_impersonated_user_has_only_the_roles_of_its_groups(namespace, tmp_path):
    namespace.run_kubectl("create", "rolebinding", "viewers", "--clusterrole=view", "--group=viewers")
    namespace.run_kubectl("create", "rolebinding", "editors", "--clusterrole=edit", "--group=editors")
    viewer = write_impersonating_kubeconfig(namespace, tmp_path, **{"as": "viewer", "as-groups": ["other", "viewers"]})
    editor = write_impersonating_kubeconfig(namespace, tmp_path, **{"as": "editor", "as-groups": ["other", "editors"]})
    server = namespace.submit("server", "echo hello >page; exec python3 -u -m http.server --bind 127.0.0.1 8080")
    server.wait_log("Serving")

    (tmp_path / "application.json").write_text(json.dumps(build_application_manifest("impersonated", "echo hello")))
    command = ["kyarn", "--kubeconfig", viewer, "submit", tmp_path / "application.json"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 1 and 'forbidden: User "viewer"' in result.stderr
    assert namespace.find("applications", "impersonated") is None

    command = ["kyarn", "--kubeconfig", viewer, "logs", "server"]  # through the service proxy
    assert subprocess.run(command, capture_output=True, check=False).returncode == 0
    with (
        pytest.raises(kyarn.Forbidden),
        KubeClient(kubeconfig=viewer).forward(namespace.name, server.wait_for_master_pod(), 8080),
    ):
        pass
    with KubeClient(kubeconfig=editor).forward(namespace.name, server.wait_for_master_pod(), 8080) as tunnel:
        connection = http.client.HTTPConnection("localhost")
        connection.sock = tunnel
        connection.request("GET", "/page")
        assert connection.getresponse().read() == b"hello\n"


@pytest.mark.parametrize("size_kib", [2048, 4000], ids=["admission policy", "API server"])
def test_an_application_that_is_too_large_names_the_limit(namespace, size_kib):
    files = [{"name": f"part-{index}", "content": "x" * (50 << 10)} for index in range(size_kib // 50)]
    cluster = KubeClient()
    with pytest.raises(kyarn.Invalid, match="the object is too large") as raised:
        cluster.create(
            cluster.build_path("applications", namespace.name), build_application_manifest("large", "true", files=files)
        )
    assert "1280 KiB" in raised.value.hint


@pytest.mark.parametrize("size_kib", [1800, 2500], ids=["etcd", "etcd client"])
def test_the_size_errors_of_etcd_are_recognized(namespace, size_kib):
    """Uses a Role, because the admission policy rejects an Application of this size before etcd does."""
    rule = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"], "resourceNames": ["x" * 1024] * size_kib}
    cluster = KubeClient()
    path = cluster.build_path("roles", namespace.name, api="rbac.authorization.k8s.io/v1")
    with pytest.raises(kyarn.Invalid, match="the object is too large"):
        cluster.create(path, {"metadata": {"name": "large"}, "rules": [rule]})
