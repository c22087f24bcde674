"""The conversion of a launch context to JSON. tests/unit/sidecar/hadoop/ tests how a sidecar runs the result."""

import pytest

from kyarn.hadoop import launch_context
from kyarn.hadoop import messages as pb
from kyarn.hadoop.errors import RemoteError
from kyarn.sidecar.localizer.local_resource import split_url


def decode_context(*command, env=None, **fields):
    variables = [{"key": name, "value": value} for name, value in (env or {}).items()]
    return launch_context.decode_launch_context(
        pb.ContainerLaunchContext(command=command, environment=variables, **fields)
    )


def build_resource_entry(name, resource_type="FILE", **url):
    return {
        "key": name,
        "value": {"resource": url, "type": resource_type, "visibility": "PRIVATE", "pattern": "lib/.*"},
    }


@pytest.mark.parametrize(
    ("url", "authority"),
    [
        ({"scheme": "hdfs", "host": "namenode", "port": 8020}, "namenode:8020"),
        ({"scheme": "s3a", "host": "bucket", "port": -1}, "bucket"),
        ({"scheme": "file", "port": -1}, ""),
    ],
)
def test_a_path_with_url_metacharacters_reaches_the_localizer_unchanged(url, authority):
    (file,) = decode_context(
        localResources=[build_resource_entry("lib/a.jar", "PATTERN", file="/a b/100%41?#.jar", **url)]
    )["files"]
    assert split_url(file.pop("url")) == (url["scheme"], authority, "/a b/100%41?#.jar")
    assert file == {"name": "lib/a.jar", "type": "Pattern", "visibility": "Private", "pattern": "lib/.*"}


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"tokens": b"secret junk"}, "not Hadoop credentials"),
        ({"env": {"A": "\0"}}, "NUL"),
        ({"localResources": [{"key": "a"}]}, "lacks its URL"),
        ({"localResources": [{"key": "a"}] * (launch_context.MAX_LOCAL_RESOURCES + 1)}, "the limit"),
    ],
)
def test_an_invalid_context_is_rejected_with_its_cause(fields, expected_message):
    with pytest.raises(RemoteError, match=expected_message):
        decode_context("true", **fields)
