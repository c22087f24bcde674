"""The `kubernetes` library's generated client, with the TLS and proxy rules of kyarn's other connections."""

from typing import Any

from kubernetes import client

from kyarn.kube.authenticator import Authenticator
from kyarn.kube.config import load_service_account_config
from kyarn.kube.pools import create_pool_manager


def create_api_client() -> Any:
    """For short use in a pod: the service account's token is read once."""
    config = load_service_account_config()
    identity = Authenticator(config).get_identity()
    api_client = client.ApiClient(client.Configuration(host=config.server))
    api_client.default_headers.update(identity.headers)
    api_client.rest_client.pool_manager = create_pool_manager(identity.ssl_context, config.proxy_url)
    return api_client
