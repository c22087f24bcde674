"""TLS contexts that accept the certificates that Go's clients accept."""

import ssl
lazy import tempfile

from kyarn.kube.kubeconfig import ConfigError


def create_ssl_context(ca_data: bytes, client_certificate: bytes = b"", *, verify: bool = True) -> ssl.SSLContext:
    """Trusts only the PEM in `ca_data`, or the system's authorities if that is empty."""
    try:
        context = ssl.create_default_context(cadata=ca_data.decode("ascii", "ignore") or None)
    except ssl.SSLError:
        raise ConfigError("the certificate-authority contains no valid PEM certificate") from None
    # Strict mode rejects a CA without key identifiers or key usage, as on older EKS and MicroK8s clusters.
    # The chain, the validity period and the host name are verified without it.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.hostname_checks_common_name = False
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if client_certificate:
        # ssl loads a key only from a file. This one has mode 0600, and is removed at once.
        with tempfile.NamedTemporaryFile(delete_on_close=False) as file:
            file.write(client_certificate)
            file.close()
            try:
                context.load_cert_chain(file.name, password="")
            except ssl.SSLError:
                raise ConfigError("client-certificate and client-key are not an unencrypted PEM key pair") from None
    return context
