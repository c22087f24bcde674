"""Reads manifests as `kubectl apply` reads them, except that keys and text fields stay as typed."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

import yaml

from kyarn.api.constants import Json
from kyarn.client.errors import Invalid
from kyarn.client.manifests.text_fields import FieldContext, get_child_context
from kyarn.client.manifests.yaml_loader import (
    LookalikeError,
    ManifestLoader,
    Unquoted,
    describe_character,
    describe_lookalike,
)
from kyarn.client.text_files import decode_text

MAX_BYTES = 16 << 20
MAX_VALUES = 2_000_000  # after aliases are expanded; the API server takes no object over 3 MiB

_KEYWORD_VALUES: dict[str, bool | float | None] = {
    **dict.fromkeys(("y", "Y", "yes", "Yes", "YES", "on", "On", "ON", "true", "True", "TRUE"), True),
    **dict.fromkeys(("n", "N", "no", "No", "NO", "off", "Off", "OFF", "false", "False", "FALSE"), False),
    **dict.fromkeys(("", "~", "null", "Null", "NULL"), None),
    **{sign + word: math.inf for sign in ("", "+", "-") for word in (".inf", ".Inf", ".INF")},
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO][0-7]+|(?P<octal>0[0-7]*)|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_JSON_START = re.compile(r'\s*\{\s*["/]')


def _parse_plain_scalar(text: str) -> Any:
    """Parses an unquoted scalar by go-yaml's rules.

    Unlike in PyYAML, y and n are booleans, 1e-3 is a number, and dates and 1:30 are strings.
    """
    if text in _KEYWORD_VALUES:
        return _KEYWORD_VALUES[text]
    digits = text.replace("_", "") if text[0] != "_" and len(text) < 1000 else ""
    if match := _INTEGER.fullmatch(digits):
        integer = int(digits, 8 if match["octal"] else 0)
        if -(2**63) <= integer < 2**64:
            return integer
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text


def read_manifests(data: bytes, source: str) -> list[Json]:
    """Returns the objects of a YAML or JSON file in order, with each List replaced by its items."""
    documents = parse_documents(data, source, FieldContext.OBJECT)
    objects = [item for document in documents if document is not None for item in _flatten_objects(document, source)]
    if not objects:
        raise Invalid(f"{source} holds no objects")
    return objects


def parse_documents(data: bytes, source: str, context: FieldContext) -> list[Any]:
    """Returns each YAML or JSON document as JSON values. `context` applies to each document's root.

    Raises Invalid, with `source` as the file's name in the message.
    """
    if len(data) > MAX_BYTES:
        raise Invalid(f"{source} is over the limit of {MAX_BYTES >> 20} MiB", "give large files by URL or with --file")
    try:
        text = decode_text(data)
        return [_JsonConverter(source).convert(document, context) for document in _load_documents(text)]
    except UnicodeDecodeError:
        raise Invalid(f"{source} is not UTF-8 or UTF-16 text", "save it as UTF-8") from None
    except LookalikeError as error:
        raise Invalid(f"{source}, {error}", "retype it in ASCII; if it belongs to the value, quote the value") from None
    except yaml.reader.ReaderError as error:
        line_number, character = text.count("\n", 0, error.position) + 1, describe_character(text[error.position])
        raise Invalid(f"{source}, line {line_number}: unacceptable character {character}", "delete it") from None
    except json.JSONDecodeError as error:
        excerpt = text[error.pos : error.pos + 20].partition("\n")[0]
        raise Invalid(f"{source}, line {error.lineno}: invalid JSON at {excerpt!a}: {error.msg}") from None
    except yaml.MarkedYAMLError as error:
        if error.problem_mark and text.startswith("```", error.problem_mark.index):
            raise Invalid(f"{source}, line {error.problem_mark.line + 1}: a Markdown code fence", "delete it") from None
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(filter(None, (error.context, error.problem)))
        raise Invalid(
            "; ".join(filter(None, (f"{source}{line}: {problem}", describe_lookalike(text, error))))
        ) from None
    except (yaml.YAMLError, ValueError) as error:
        raise Invalid(f"{source}: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise Invalid(f"{source} is nested too deeply") from None


def _load_documents(text: str) -> list[Any]:
    json_error = None
    if text.lstrip().startswith("{"):
        # Try JSON first: YAML supports neither surrogate pairs nor several documents without a separator.
        try:
            return list(_load_json_documents(text))
        except json.JSONDecodeError as error:
            json_error = error
    try:
        return list(yaml.load_all(text, ManifestLoader))
    except yaml.MarkedYAMLError:
        if json_error and _JSON_START.match(text) and "\n---" not in text:
            raise json_error from None
        raise


def _load_json_documents(text: str) -> Iterator[Any]:
    decoder = json.JSONDecoder(parse_float=Unquoted, parse_int=Unquoted, object_pairs_hook=_build_json_object)
    position, non_whitespace = 0, re.compile(r"\S")
    while start := non_whitespace.search(text, position):
        document, position = decoder.raw_decode(text, start.start())
        yield document


def _build_json_object(pairs: list[tuple[str, Any]]) -> Json:
    result: Json = {}
    for key, value in pairs:
        if key in result:
            raise ValueError(f"duplicate key {key[:100]!r} in the object with the keys {', '.join(result)[:200]}")
        result[key] = value
    return result


def _resolve_scalar(text: str, context: FieldContext) -> Any:
    if context is FieldContext.LITERAL:
        return text
    value = _parse_plain_scalar(text)
    return text if context is FieldContext.TEXT and value is not None else value


class _JsonConverter:
    """Converts loaded YAML to JSON values. It counts them, because aliases can expand a small file exponentially."""

    def __init__(self, source: str) -> None:
        self._source, self._remaining_values = source, MAX_VALUES

    def convert(self, value: Any, context: FieldContext, field: object = None) -> Any:
        self._remaining_values -= 1 + (len(value) >> 4 if isinstance(value, str) else 0)
        if self._remaining_values < 0:
            raise Invalid(f"{self._source} expands to more than {MAX_VALUES} values")
        if isinstance(value, dict):
            return {
                self._convert_key(key): self.convert(item, get_child_context(context, value, key), key)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self.convert(item, context, field) for item in value]
        if isinstance(value, bytes):
            return value.decode()
        if isinstance(value, Unquoted):
            value = _resolve_scalar(str(value), context)
        elif value is None or isinstance(value, bool):
            value = _resolve_scalar(json.dumps(value), context)
        if not isinstance(value, str | int | float | None) or (isinstance(value, float) and not math.isfinite(value)):
            location = "" if field is None else f" in the field {field}"
            raise Invalid(f"{self._source}: {value}{location} has no form in JSON", "put it in quotes")
        return value

    def _convert_key(self, key: Any) -> str:
        return str(key) if isinstance(key, str) else json.dumps(self.convert(key, FieldContext.UNKNOWN))


def _flatten_objects(document: Any, source: str) -> Iterator[Json]:
    if not isinstance(document, dict):
        raise Invalid(f"{source}: expected an object with apiVersion and kind, but found {str(document)[:40]!r}")
    for field, expected_type, type_name in (
        ("apiVersion", str, "text"),
        ("kind", str, "text"),
        ("metadata", dict, "a map"),
    ):
        if field in document and not isinstance(document[field], expected_type):
            actual = "empty" if document[field] is None else json.dumps(document[field])[:40]
            raise Invalid(f"{source}: {field} must be {type_name}, but it is {actual}")
    if missing := [field for field in ("apiVersion", "kind") if field not in document]:
        raise Invalid(f"{source}: an object has no {missing[0]}; its fields are {', '.join(document) or 'none'}")
    if document["kind"].endswith("List") and isinstance(document.get("items"), list):
        for item in document["items"]:
            yield from _flatten_objects(item, source)
    elif "metadata" not in document:
        raise Invalid(f"{source}: the {document['kind']} has no metadata; its fields are {', '.join(document)}")
    else:
        yield document
