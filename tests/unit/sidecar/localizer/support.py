import threading

import pytest

from kyarn.sidecar.localizer import LocalizationError, Localizer


class LocalizerHarness:
    """A Localizer with its own root directory."""

    def __init__(self, root, volumes=None, cache=None, store=None):
        root.mkdir()
        self.root = root
        self.cancelled = threading.Event()
        self.localizer = Localizer(root, volumes=volumes or {}, cache=cache, store=store)

    def localize(self, *files, env=None):
        return self.localizer.localize(list(files), env or {}, self.cancelled)

    def localize_file(self, url=None, env=None, **fields):
        return self.localize({"name": "link", **({"url": url} if url else {}), **fields}, env=env)["link"]

    def get_error_message(self, url=None, env=None, **fields):
        """Expects a LocalizationError that names the link and leaves no files behind, and returns its message."""
        before = set(self.root.iterdir())
        with pytest.raises(LocalizationError) as raised:
            self.localize_file(url, env, **fields)
        assert set(self.root.iterdir()) <= before
        assert str(raised.value).startswith("file 'link'")
        return str(raised.value)

    def list_copies(self):
        return sorted(path for path in self.root.iterdir() if path.name != "work")

    def close(self):
        self.localizer.close(60)


def read_files(directory):
    return {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def write_secret(directory, **keys):
    directory.mkdir()
    for key, value in keys.items():
        (directory / key).write_bytes(value.encode())
    return str(directory)
