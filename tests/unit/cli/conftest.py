from tests.support.servers.scripted_kube_api import api_server, server_certificate

__all__ = ["api_server", "server_certificate"]
