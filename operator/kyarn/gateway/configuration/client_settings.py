"""Writes what a Hadoop client needs to use a gateway: an amended copy of its configuration, and a token file."""

import os
import secrets
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from kyarn.gateway.configuration import conf_mirror
from kyarn.gateway.configuration.site_files import load_site
from kyarn.hadoop import configuration
from kyarn.hadoop import messages as pb
from kyarn.hadoop.credentials import GATEWAY_KIND, GATEWAY_RENEWER, Credentials, Token

CORE_SITE, YARN_SITE, MAPRED_SITE = "core-site.xml", "yarn-site.xml", "mapred-site.xml"

# These would send clients and masters to the cluster that the configuration was written for.
_FIXED_OVERRIDES = {
    "yarn.resourcemanager.ha.enabled": "false",
    "yarn.federation.enabled": "false",
    "yarn.timeline-service.enabled": "false",
    "yarn.sharedcache.enabled": "false",
    # A master's web UI accepts only requests from its proxy's host, and a port-forward connects from localhost.
    "yarn.web-proxy.address": "localhost:8088",
    "yarn.resourcemanager.webapp.address": "localhost:8088",
    "yarn.resourcemanager.webapp.https.address": "localhost:8090",
    # The operator restarts within seconds, so YARN's default interval of 30 s is too long.
    "yarn.resourcemanager.connect.retry-interval.ms": "1000",
    # A slot accepts connections from its allocation on, even during an operator restart. One that refuses is deleted.
    "yarn.client.nodemanager-connect.max-wait-ms": "500",
    "yarn.client.nodemanager-connect.retry-interval-ms": "250",
}
# With Hadoop's default of `local`, a job would silently run on the submitter's machine.
_MAPRED_DEFAULTS = {"mapreduce.framework.name": "yarn"}


def build_overrides(*, gateway: str, scheduler: str) -> dict[str, str]:
    """Returns the properties that override the user's."""
    return _FIXED_OVERRIDES | {
        "yarn.resourcemanager.address": gateway,
        "yarn.resourcemanager.scheduler.address": scheduler,
        # The gateway rejects `yarn rmadmin`, which would otherwise administer the old cluster.
        "yarn.resourcemanager.admin.address": gateway,
    }


def build_yarn_site(path: Path, overrides: Mapping[str, str]) -> bytes:
    return configuration.amend_tree(load_site(path), forced=overrides, defaults={})


def write_conf(user_conf_dirs: Sequence[Path], target: Path, overrides: Mapping[str, str]) -> None:
    """Fills the empty directory `target` from `user_conf_dirs`. Unchanged files are symlinked, not copied."""
    files = conf_mirror.list_files(user_conf_dirs)
    core_site, yarn_site, mapred_site = (files.get(name, target / name) for name in (CORE_SITE, YARN_SITE, MAPRED_SITE))
    core_properties = configuration.read_properties(load_site(core_site))
    if core_properties.get("hadoop.security.authentication", "").lower() == "kerberos":
        raise ValueError(f"{core_site} turns Kerberos on, which kyarn does not serve")
    rewritten = conf_mirror.rewrite_files(files, overrides)
    rewritten.setdefault(conf_mirror.HADOOP_ENV, conf_mirror.wrap_env_script(None))
    rewritten[YARN_SITE] = build_yarn_site(yarn_site, overrides)
    mapred_root = load_site(mapred_site)
    configuration.remove_properties(mapred_root, overrides)
    rewritten[MAPRED_SITE] = configuration.amend_tree(mapred_root, forced={}, defaults=_MAPRED_DEFAULTS)
    conf_mirror.write_mirror(target, files, rewritten)


def create_gateway_token(user: str, addresses: Iterable[str], previous_token_file: bytes = b"") -> Token:
    """Returns a token for the servers at `addresses`. Reuses the password in `previous_token_file`, if any."""
    previous_tokens = [
        token for token in Credentials.parse(previous_token_file).tokens.values() if token.is_gateway_token
    ]
    identifier = pb.YARNDelegationTokenIdentifier(owner=user, renewer=GATEWAY_RENEWER).SerializeToString()
    password = previous_tokens[0].password if previous_tokens else secrets.token_bytes(32)
    return Token(identifier, password, GATEWAY_KIND, ",".join(addresses).encode())


def build_token_file(token: Token, user_token_file: bytes = b"") -> bytes:
    gateway_credentials = Credentials({GATEWAY_RENEWER.encode(): token}, {})
    return Credentials.parse(user_token_file).drop_gateway_tokens().merge(gateway_credentials).serialize()


def write_private_file(path: Path, data: bytes) -> None:
    """Replaces `path` atomically with a file of mode 0600, whatever the mode of the previous file."""
    temporary_path = path.with_name(f".{path.name}-{secrets.token_hex(4)}")
    with open(os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(data)
    temporary_path.replace(path)
