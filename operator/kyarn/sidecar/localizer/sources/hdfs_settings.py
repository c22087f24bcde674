"""The settings in HADOOP_CONF_DIR that locate NameNodes and DataNodes."""

import re
from xml.etree import ElementTree

from kyarn.hadoop import configuration
from kyarn.sidecar.localizer.errors import LocalizationError
from kyarn.sidecar.localizer.sources import SourceContext

# Only these are passed to the library: other settings can name files of the sidecar's.
_ALLOWED_SETTINGS = re.compile(
    r"fs\.defaultFS|dfs\.(nameservices|ha\.|namenode\.rpc-address|client\.(failover\.|use\.)).*"
)
_REFERENCE = re.compile(r"\$\{([^${}\s]+)\}")
_MAX_SUBSTITUTIONS = 20  # as in Hadoop's Configuration


def read_settings(context: SourceContext) -> dict[str, str]:
    settings: dict[str, str] = {}
    directory = context.env.get("HADOOP_CONF_DIR")
    for name in ("core-site.xml", "hdfs-site.xml") if directory else ():
        try:
            with context.volumes.open_path(f"{directory}/{name}") as path:
                settings |= configuration.read_properties(ElementTree.parse(path).getroot())
        except LocalizationError:
            continue  # absent, or in the image, where the sidecar cannot see it
        except (OSError, ElementTree.ParseError) as error:
            raise LocalizationError(f"cannot read {directory}/{name}: {error}") from None
    return {
        key: _expand_references(value, settings) for key, value in settings.items() if _ALLOWED_SETTINGS.fullmatch(key)
    }


def _expand_references(value: str, settings: dict[str, str]) -> str:
    for _ in range(_MAX_SUBSTITUTIONS):
        if not (reference := _REFERENCE.search(value)) or reference[1] not in settings:
            break
        value = value.replace(reference[0], settings[reference[1]], 1)
    return value
