"""A YAML loader that keeps unquoted scalars as typed, and rejects characters that only look like YAML's syntax."""

import re
import unicodedata
from typing import Any

import yaml

_SPACES = "\u00a0\u1680\u2000-\u200a\u202f\u205f\u3000"
_ZERO_WIDTH = "\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff"
_INVISIBLE = _SPACES + _ZERO_WIDTH
_QUOTES = "\u2018-\u201f"
_DASHES = "\u2010-\u2015\u2212"
_FULLWIDTH_PUNCTUATION = "\uff0c\uff1a"

_LOOKALIKE = re.compile(f"[\t{_INVISIBLE}{_QUOTES}{_DASHES}{_FULLWIDTH_PUNCTUATION}]")
# Where such a character stands in for indentation, a separator, a quote or a list's dash. Elsewhere it is text.
_LOOKALIKE_AS_SYNTAX = re.compile(
    f"(?:^|(?<=:)|(?<=^-)|(?<=^---)) *([{_INVISIBLE}])|([{_INVISIBLE}])(?= *(?:#|$))|\\A([{_QUOTES}]|[{_DASHES}](?= ))",
    re.MULTILINE,
)
_ZERO_WIDTH_CHARACTER = re.compile(f"[{_ZERO_WIDTH}]")
_BLANK_OR_COMMENT = re.compile(r"[ \t]*(?:[#\r\n\0])")
_MERGE_TAG = "tag:yaml.org,2002:merge"
_UNQUOTED_TAG = "!unquoted"


class Unquoted(str):
    """A scalar's text as typed. Its field decides whether it is a string, a number, a boolean or null."""


def describe_character(character: str) -> str:
    name = "TAB" if character == "\t" else unicodedata.name(character, "")
    return f"U+{ord(character):04X} {name}".rstrip()


def describe_lookalike(text: str, error: yaml.MarkedYAMLError) -> str:
    """Describes a lookalike character on the lines of a syntax error. Returns an empty string if there is none."""
    lines = text.split("\n")
    for mark in filter(None, (error.problem_mark, error.context_mark)):
        line_index = text.count("\n", 0, mark.index)
        if match := _LOOKALIKE.search(lines[line_index]):
            return f"line {line_index + 1} has {describe_character(match[0])} in column {match.start() + 1}"
    return ""


class LookalikeError(yaml.YAMLError):
    def __init__(self, text: str, index: int) -> None:
        line, column = text.count("\n", 0, index) + 1, index - text.rfind("\n", 0, index)
        super().__init__(
            f"line {line}: column {column} has {describe_character(text[index])}, which is not YAML syntax"
        )


class ManifestLoader(yaml.SafeLoader):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._text = text

    def scan_to_next_token(self) -> None:
        """Unlike PyYAML, kubectl accepts a tab wherever it is not indentation."""
        super().scan_to_next_token()
        while self.peek() == "\t" and (
            self.flow_level or not self.allow_simple_key or _BLANK_OR_COMMENT.match(self.buffer, self.pointer)
        ):
            self.forward()
            super().scan_to_next_token()

    def scan_plain(self) -> Any:
        start = self.index
        token: Any = super().scan_plain()
        source = self._text[start : token.end_mark.index].replace("\r", "\n")
        if not source.isascii():
            if match := _LOOKALIKE_AS_SYNTAX.search(source):
                raise LookalikeError(self._text, start + match.end() - 1)
            # Joiners and direction marks have a meaning in other scripts and in emoji, but none within ASCII.
            if (match := _ZERO_WIDTH_CHARACTER.search(source)) and _ZERO_WIDTH_CHARACTER.sub("", source).isascii():
                raise LookalikeError(self._text, start + match.start())
        return token

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        first_lines: dict[str, int] = {}
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != _MERGE_TAG:
                if key.value in first_lines:
                    problem = f"duplicate key {key.value[:100]!r}, first given on line {first_lines[key.value]}"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                first_lines[key.value] = key.start_mark.line + 1
        return node


ManifestLoader.yaml_implicit_resolvers = {
    "<": [(_MERGE_TAG, re.compile("<<$"))],
    None: [(_UNQUOTED_TAG, re.compile(""))],
}
ManifestLoader.add_constructor(_UNQUOTED_TAG, lambda _, node: Unquoted(node.value))
