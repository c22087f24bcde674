"""Finds, merges and reads kubeconfig files by the rules of client-go's `clientcmd`."""

import base64
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
lazy import tempfile

import yaml

# Unlike the Python parser, libyaml accepts JSON with tabs, and quotes no line (or token) in its errors.
_YAML_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_SECTIONS = {"clusters": "cluster", "contexts": "context", "users": "user"}
_TYPE_NAMES = {str: "a string", bool: "true or false", list: "a list", dict: "a mapping"}


class ConfigError(Exception):
    """The kubeconfig, or a file that it names, cannot be used."""


class KubeconfigSection:
    """A mapping in a kubeconfig. Its getters check types, and name the field and the file in their errors."""

    def __init__(self, fields: object, label: str, file: Path) -> None:
        self.label = label
        self.file = file
        if not isinstance(fields, dict | None):
            raise self.create_error("must be a mapping")
        self.fields: dict[str, Any] = fields or {}

    def create_error(self, problem: str) -> ConfigError:
        return ConfigError(f"{self.label} in {self.file}: {problem}")

    def get[T](self, key: str, expected_type: type[T]) -> T:
        """The type's empty value if the field is absent or null."""
        value = self.fields.get(key)
        if value is None:
            return expected_type()
        if not isinstance(value, expected_type):
            raise self.create_error(f"{key} must be {_TYPE_NAMES[expected_type]}")
        return value

    def get_strings(self, key: str) -> list[str]:
        values = self.get(key, list)
        if not all(isinstance(value, str) for value in values):
            raise self.create_error(f"{key} must be a list of strings")
        return values

    def get_section(self, key: str) -> KubeconfigSection:
        return KubeconfigSection(self.fields.get(key), f"{key} of {self.label}", self.file)

    def get_sections(self, key: str) -> list[KubeconfigSection]:
        return [KubeconfigSection(item, f"an item of {key} of {self.label}", self.file) for item in self.get(key, list)]

    def get_path(self, key: str) -> Path | None:
        """A relative path starts at the directory of the file that contains it."""
        return self.file.parent / path if (path := self.get(key, str)) else None

    def read_data(self, key: str) -> bytes:
        """The contents of the file in `key`, or the base64 value of `key`-data."""
        path, data = self.get_path(key), self.get(f"{key}-data", str)
        if path and data:
            raise self.create_error(f"{key} and {key}-data are both set")
        try:
            return path.read_bytes() if path else base64.b64decode("".join(data.split()), validate=True)
        except OSError as error:
            raise self.create_error(f"cannot read {key} {path}: {error.strerror}") from None
        except ValueError:
            raise self.create_error(f"{key}-data is not base64") from None


class Kubeconfig:
    """The merged files. The first file that sets `current-context`, or that defines a name, takes precedence."""

    def __init__(self, explicit_path: str | os.PathLike[str] | None = None) -> None:
        if explicit_path:
            names = [os.fspath(explicit_path)]
        else:
            names = (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
        self.search_path = os.pathsep.join(names)
        self.files = [path for name in names if name and (path := Path(name).expanduser().absolute()).exists()]
        self.current_context = ""
        self._entries: dict[tuple[str, str], KubeconfigSection] = {}
        for file in self.files:
            document = _read_document(file)
            self.current_context = self.current_context or document.get("current-context", str)
            self._entries = _index_entries(document) | self._entries

    def get_entry(self, kind: str, name: str) -> KubeconfigSection:
        """`kind` is cluster, context or user."""
        try:
            return self._entries[kind, name]
        except KeyError:
            raise ConfigError(f"{self.search_path} has no {kind} named {name!r}") from None


def save_auth_provider_config(file: Path, user_name: str, values: Mapping[str, str]) -> None:
    """Rewrites the file atomically, as another process may be reading it."""
    document = _read_document(file)
    user = _index_entries(document).get(("user", user_name))
    if user is None:
        raise ConfigError(f"{file} no longer has a user named {user_name!r}")
    user.get_section("auth-provider").get_section("config").fields.update(values)
    target = file.resolve()
    try:
        with tempfile.NamedTemporaryFile(dir=target.parent, delete_on_close=False) as temporary:
            yaml.safe_dump(document.fields, temporary, encoding="utf-8", sort_keys=False)
            temporary.close()
            os.chmod(temporary.name, target.stat().st_mode)
            os.replace(temporary.name, target)
    except OSError as error:
        raise ConfigError(f"cannot save the refreshed id-token in {file}: {error.strerror}") from None


def _read_document(file: Path) -> KubeconfigSection:
    try:
        return KubeconfigSection(yaml.load(file.read_bytes(), _YAML_LOADER), "the document", file)
    except OSError as error:
        raise ConfigError(f"cannot read {file}: {error.strerror}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ConfigError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None


def _index_entries(document: KubeconfigSection) -> dict[tuple[str, str], KubeconfigSection]:
    entries: dict[tuple[str, str], KubeconfigSection] = {}
    for plural, kind in _SECTIONS.items():
        for item in document.get_sections(plural):
            name = item.get("name", str)
            if (kind, name) in entries:
                raise document.create_error(f"{plural} has the name {name!r} twice")
            entries[kind, name] = KubeconfigSection(item.fields.get(kind), f"{kind} {name!r}", document.file)
    return entries
