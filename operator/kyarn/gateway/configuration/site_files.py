"""Self-contained copies of the user's Hadoop XML files.

An included file can name another ResourceManager, and does not exist in a container, so includes are inlined.
"""

from collections.abc import Collection, Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit
from xml.etree.ElementTree import Element

from kyarn.hadoop import configuration

_MAX_INCLUDE_DEPTH = 16


def _get_local_name(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def load_site(path: Path) -> Element:
    """Parses `path`, which need not exist, and inlines its includes. Raises ValueError if a file is malformed."""
    root = configuration.parse_file(path)
    root[:] = list(_flatten(root, path.parent, (path,)))
    return root


def _flatten(parent: Element, conf_directory: Path, chain: tuple[Path, ...]) -> Iterator[Element]:
    for element in parent:
        match _get_local_name(element):
            case "configuration":
                yield from _flatten(element, conf_directory, chain)
            case "include":
                yield from _inline_include(element, conf_directory, chain)
            case _:
                yield element


def _inline_include(include: Element, conf_directory: Path, chain: tuple[Path, ...]) -> Iterator[Element]:
    href = include.get("href", "")
    url = urlsplit(href)
    name = unquote(url.path) if url.scheme == "file" else href
    # Hadoop tries the class path first, and then the including file's directory.
    path = next(filter(Path.is_file, (conf_directory / name, chain[-1].parent / name)), None)
    if path is None:
        yield include  # the JVM fetches it, finds it in a jar, or uses the fallback
    elif len(chain) == _MAX_INCLUDE_DEPTH:
        raise ValueError(f"the includes of {chain[0]} form a cycle, or nest more than {_MAX_INCLUDE_DEPTH} deep")
    else:
        document = Element("configuration")
        document.append(configuration.parse_file(path))
        yield from _flatten(document, conf_directory, (*chain, path))


def rewrite_site(path: Path, removed_names: Collection[str]) -> bytes | None:
    """Returns the file with includes inlined and without `removed_names`, or None if it needs no change."""
    try:
        original = configuration.parse_file(path)
    except ValueError, OSError:
        return None  # it may be a daemon's file; a JVM that does read it reports the error
    if original.tag != "configuration":
        return None
    has_include = any(_get_local_name(element) == "include" for element in original.iter())
    if not has_include and configuration.read_properties(original).keys().isdisjoint(removed_names):
        return None
    root = load_site(path)
    configuration.remove_properties(root, removed_names)
    return configuration.serialize_tree(root)
