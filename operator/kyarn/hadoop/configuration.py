"""Hadoop's configuration files: reading them, amending them, and packing them for an application's containers."""

import base64
import json
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from xml.etree import ElementTree

MAX_PACKED_BYTES = 512 << 10
"""Half of the maximum size of a Secret."""
MAX_UNPACKED_BYTES = 16 << 20


def parse_file(path: Path) -> ElementTree.Element:
    try:
        return ElementTree.parse(path).getroot()
    except FileNotFoundError:
        return ElementTree.Element("configuration")
    except ElementTree.ParseError as error:
        raise ValueError(f"{path} is not well-formed XML: {error}") from None


def _get_property_field(element: ElementTree.Element, field_name: str) -> str:
    return (element.findtext(field_name) or element.get(field_name) or "").strip()


def read_properties(root: ElementTree.Element) -> dict[str, str]:
    return {
        _get_property_field(element, "name"): _get_property_field(element, "value") for element in root.iter("property")
    }


def read_property_file(path: Path) -> dict[str, str]:
    """Returns the properties of the file at `path`, or none if it does not exist."""
    return read_properties(parse_file(path))


def remove_properties(root: ElementTree.Element, names: Collection[str]) -> None:
    root[:] = [
        element for element in root if element.tag != "property" or _get_property_field(element, "name") not in names
    ]


def serialize_tree(root: ElementTree.Element) -> bytes:
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))


def amend_tree(root: ElementTree.Element, *, forced: Mapping[str, str], defaults: Mapping[str, str]) -> bytes:
    """Inserts `forced` first and marks it final, so that no include and no later file overrides it."""
    remove_properties(root, forced)
    for name, value in (*defaults.items(), *forced.items()):
        element = ElementTree.Element("property")
        ElementTree.SubElement(element, "name").text = name
        ElementTree.SubElement(element, "value").text = value
        if name in forced:
            ElementTree.SubElement(element, "final").text = "true"
        element.tail = "\n"
        root.insert(0, element)
    return serialize_tree(root)


def amend_file(path: Path, *, forced: Mapping[str, str], defaults: Mapping[str, str]) -> bytes:
    """Returns the file with `forced` replacing its properties, and `defaults` for those that it does not set."""
    return amend_tree(parse_file(path), forced=forced, defaults=defaults)


def read_shareable_files(directory: Path) -> dict[str, bytes]:
    """Returns the files that a JVM reads. Omits scripts, which are host-specific, and keytabs and key stores."""
    files = {}
    for path in sorted(directory.iterdir()):
        if path.suffix in {".xml", ".properties"} and path.is_file() and path.name != "ssl-server.xml":
            try:
                files[path.name] = path.read_bytes()
            except PermissionError:
                continue  # a daemon's file, which the user's Hadoop client cannot read either
    return files


def pack_directory(directory: Path) -> str:
    """Returns the shareable files as compressed JSON in base64. Latin-1 maps each byte to one character."""
    files = read_shareable_files(directory)
    data = json.dumps({name: content.decode("latin-1") for name, content in files.items()}).encode()
    packed = base64.b64encode(zlib.compress(data)).decode()
    if len(packed) > MAX_PACKED_BYTES or len(data) > MAX_UNPACKED_BYTES:
        raise ValueError(f"the Hadoop configuration is over the limit of {MAX_PACKED_BYTES >> 10} KiB, compressed")
    return packed


def unpack_directory(packed: str, directory: Path) -> None:
    files = json.loads(zlib.decompressobj().decompress(base64.b64decode(packed), MAX_UNPACKED_BYTES))
    directory.mkdir(exist_ok=True)
    for name, text in files.items():
        (directory / Path(name).name).write_bytes(text.encode("latin-1"))
