"""Endpoints of the operator and the store, reached through the API server's service proxy with a namespace token."""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from kyarn.api.constants import ACCESS_NAME, Json
from kyarn.client.errors import Conflict, Forbidden, Invalid, KyarnError, NotFound, Unavailable
from kyarn.endpoint import Endpoint, HttpError, TokenRenewingEndpoint, call_with_retry
lazy from kyarn.client.kube_client import KubeClient

_TOKEN_RENEW_SECONDS = 60
_TOKEN_ISSUE_TIMEOUT_SECONDS = 10
_CHECK_PODS_HINT = "an administrator can check `kubectl -n kyarn-system get pods`"


class StoreDisabled(Unavailable):
    """The chart was installed without the store."""


def create_service_endpoint(cluster: KubeClient, namespace: str, service: str, *, write: bool) -> Endpoint:
    """`service` is manager or store. The endpoint rereads its token periodically, because the operator renews it."""

    def fetch_token() -> str:
        try:
            return str(_fetch_access(cluster, namespace, service, write=write)["token"])
        except Unavailable as error:
            raise ConnectionError(str(error)) from error  # the error that an Endpoint's callers retry

    access = _fetch_access(cluster, namespace, service, write=write)
    return TokenRenewingEndpoint(
        cluster.server + access["path"],
        access["token"],
        fetch_token=fetch_token,
        renew_interval_seconds=_TOKEN_RENEW_SECONDS,
        connect=lambda: cluster.connect(chunked=True),
    )


def _fetch_access(cluster: KubeClient, namespace: str, service: str, *, write: bool) -> Json:
    """Reads the proxy `path` and the `token` of `service` from the namespace's ReadToken or WriteToken."""

    def is_token_missing(error: Exception) -> bool:
        # In a new namespace, the operator may not have issued the tokens yet.
        return isinstance(error, NotFound) and error.kind != "namespaces"

    path = cluster.build_path("writetokens" if write else "readtokens", namespace, ACCESS_NAME)
    try:
        resource = call_with_retry(
            lambda: cluster.get(path),
            is_retriable=is_token_missing,
            get_delay=lambda _: 0.2,
            timeout_seconds=_TOKEN_ISSUE_TIMEOUT_SECONDS,
        )
    except Forbidden as error:
        if error.kind != "writetokens":
            raise
        message = f"forbidden: you may not upload or change anything in namespace {namespace}"
        raise Forbidden(message, error.hint) from error
    except NotFound as error:
        if not is_token_missing(error):
            raise
        message = f"the operator has issued no tokens for namespace {namespace}"
        raise Unavailable(message, f"check the namespace's name; {_CHECK_PODS_HINT}") from None
    access: Json | None = resource["spec"].get(service)
    if access is None:
        hint = "use `kubectl logs` and files by URL, or ask an administrator to set store.enabled"
        raise StoreDisabled("this cluster runs kyarn without its store of logs, uploads and outputs", hint)
    return access


@contextmanager
def translate_errors(service: str) -> Iterator[None]:
    """Converts an Endpoint's errors into KyarnErrors that name `service`. Errors of local files pass through."""
    try:
        yield
    except HttpError as error:
        if error.status == HTTPStatus.INSUFFICIENT_STORAGE:
            raise KyarnError(error.message, "free space with `kyarn logs NAME --delete`") from error
        if error.status >= HTTPStatus.INTERNAL_SERVER_ERROR or error.status == HTTPStatus.TOO_MANY_REQUESTS:
            raise Unavailable(f"the {service} is not available: {error}", f"try again; {_CHECK_PODS_HINT}") from error
        error_class = {401: Forbidden, 403: Forbidden, 404: NotFound, 409: Conflict, 410: Conflict}.get(
            error.status, Invalid
        )
        raise error_class(f"the {service} refused: {error.message}") from error
    except (ConnectionError, TimeoutError) as error:
        raise Unavailable(f"lost the connection to the {service}: {error}", "try again") from error
