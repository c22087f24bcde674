import pytest

from kyarn import proxies

PROXY = "http://proxy.test:3128"


@pytest.mark.parametrize(
    ("host", "no_proxy", "expected"),
    [
        ("10.96.0.1", ".svc,10.96.0.0/12", True),
        ("10.112.0.1", "10.96.0.0/12", False),
        ("10.96.0.1", "10.96.3.4/16", True),
        ("10.96.0.1", "10.96.0.1", True),
        ("10.96.0.1", "0.1", False),
        ("10.96.0.1", "10.96.0.1:443", True),
        ("10.96.0.1", "10.96.0.1:80", False),
        ("10.96.0.1", "10.96.0.0/33,fd00::/8", False),
        ("[fd00::1]", "fd00::/8", True),
        ("fd00::1", "FD00:0::1", True),
        ("[fd00::1]", "[fd00::1]", True),
        ("[fd00::1]", "[fd00::1]:443", True),
        ("[fd00::1]", "[fd00::1]:80,fd00::2", False),
        ("files.example.test", "example.test", True),
        ("files.example.test", ".example.test", True),
        ("files.example.test", "*.example.test", True),
        ("example.test", ".example.test", True),
        ("Files.Example.test.", "EXAMPLE.test.", True),
        ("badexample.test", "example.test", False),
        ("example.test", "example.test:443", True),
        ("example.test", "example.test:8443", False),
        ("example.test", "a.test  example.test", True),
        ("example.test", "a.test, *", True),
        ("example.test", ",., ,10.0.0.0/8", False),
        ("example.test", "", False),
    ],
)
def test_no_proxy_forms(host, no_proxy, expected):
    assert proxies.is_excluded(host, 443, no_proxy) is expected


def test_downloads_use_the_variables_that_curl_uses():
    def get_proxy(**env):
        return proxies.get_download_proxy("https", "127.0.0.1", 443, env)

    assert get_proxy(https_proxy=PROXY, HTTPS_PROXY="http://other.test") == PROXY
    assert get_proxy(ALL_PROXY="proxy.test:3128") == PROXY
    assert get_proxy(http_proxy=PROXY) is None
    assert get_proxy(https_proxy=PROXY, no_proxy="other.test", NO_PROXY="*") == PROXY


def test_api_server_calls_use_the_variables_that_kubectl_uses():
    def get_proxy(host="api.test", **env):
        return proxies.get_api_server_proxy("https", host, 443, env)

    assert get_proxy(HTTPS_PROXY=PROXY, https_proxy="http://other.test") == PROXY
    assert get_proxy(ALL_PROXY=PROXY, HTTP_PROXY=PROXY) is None
    assert get_proxy(HTTPS_PROXY=PROXY, no_proxy="other.test", NO_PROXY="*") is None
    assert [get_proxy(host, HTTPS_PROXY=PROXY) for host in ("localhost", "127.0.0.2", "::1")] == [None] * 3
