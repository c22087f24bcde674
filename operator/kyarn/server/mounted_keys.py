"""The certificate and token keys that the store and the node cache mount. The kubelet replaces them at a rotation."""

import asyncio
import logging
import ssl
from pathlib import Path

log = logging.getLogger(__name__)

RELOAD_SECONDS = 5


class MountedKeys:
    def __init__(self, directory: Path = Path("/etc/kyarn/keys")) -> None:
        self._token_key_link = directory / "token.key"
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._load_keys(self._token_key_link.resolve())

    def _load_keys(self, token_file: Path) -> None:
        # The kubelet writes each version of a Secret to a separate directory, so these three files are consistent.
        self.tls.load_cert_chain(token_file.with_name("tls.crt"), token_file.with_name("tls.key"))
        self._token_keys, self._loaded_path = token_file.read_bytes(), token_file

    def get_token_keys(self) -> bytes:
        return self._token_keys

    async def reload_forever(self) -> None:
        while True:
            await asyncio.sleep(RELOAD_SECONDS)
            if (current := self._token_key_link.resolve()) != self._loaded_path:
                try:
                    self._load_keys(current)
                    log.info("loaded new keys")
                except OSError as error:
                    log.warning("cannot load the new keys: %s", error)
