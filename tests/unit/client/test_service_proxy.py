import pytest

import kyarn


def build_access(token):
    return {"spec": {"store": {"path": "/proxy", "token": token}}}


def build_status(http_status, kind):
    return http_status, {"message": "from the API server", "details": {"name": "kyarn", "kind": kind}}


def test_a_missing_token_is_awaited_and_an_old_one_is_renewed(api_server, monkeypatch):
    monkeypatch.setattr("kyarn.client.service_proxy._TOKEN_RENEW_SECONDS", -1)
    api_server.replies += [build_status(404, "readtokens"), build_access("first"), build_access("second")]
    assert kyarn.Client().store().endpoint.token == "second"


@pytest.mark.parametrize(
    ("reply", "error_class", "expected"),
    [
        (build_status(403, "writetokens"), kyarn.Forbidden, "you may not upload"),
        (build_status(404, "namespaces"), kyarn.NotFound, "from the API server"),
        (build_status(404, "writetokens"), kyarn.Unavailable, "has issued no tokens"),
        ({"spec": {}}, kyarn.Unavailable, "without its store"),
    ],
)
def test_an_unavailable_token_is_explained(api_server, monkeypatch, reply, error_class, expected):
    monkeypatch.setattr("kyarn.client.service_proxy._TOKEN_ISSUE_TIMEOUT_SECONDS", 0)
    api_server.replies.append(reply)
    with pytest.raises(error_class, match=expected):
        kyarn.Client().store(write=True)
