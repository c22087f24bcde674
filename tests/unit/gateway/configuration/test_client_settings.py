import pytest

from kyarn.client.errors import Invalid
from kyarn.gateway.configuration import client_settings
from kyarn.gateway.configuration.conf_directories import find_hadoop_directories
from kyarn.hadoop import configuration

OLD_CLUSTER = """<?xml version="1.0"?>
<configuration xmlns:xi="http://www.w3.org/2001/XInclude">
  <property><name> yarn.resourcemanager.address </name><value>old:8032</value><final>true</final></property>
  <property name="yarn.resourcemanager.ha.enabled" value="true"/>
  <property><name>mine</name><value>a &amp; é</value></property>
  <xi:include href="more.xml"/>
</configuration>"""


@pytest.fixture
def user_conf_dir(tmp_path):
    (tmp_path / "user").mkdir()
    return tmp_path / "user"


def write_client_conf(user_conf_dir, target):
    target.mkdir()
    overrides = client_settings.build_overrides(gateway="127.0.0.1:1", scheduler="kyarn:8030")
    client_settings.write_conf([user_conf_dir] if user_conf_dir else [], target, overrides)
    return target


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_user_properties_are_kept_except_the_old_clusters_address(user_conf_dir, tmp_path, encoding):
    original = OLD_CLUSTER.replace("\n", "\r\n").encode(encoding)
    (user_conf_dir / "yarn-site.xml").write_bytes(original)
    (user_conf_dir / "topology.sh").write_text("export A=1")
    target = write_client_conf(user_conf_dir, tmp_path / "target")
    amended = configuration.read_property_file(target / "yarn-site.xml")
    assert amended["yarn.resourcemanager.address"] == "127.0.0.1:1"
    assert amended["yarn.resourcemanager.scheduler.address"] == "kyarn:8030"
    assert (amended["yarn.resourcemanager.ha.enabled"], amended["mine"]) == ("false", "a & é")
    text = (target / "yarn-site.xml").read_text()
    assert "old:8032" not in text and "more.xml" in text
    assert (target / "topology.sh").read_text() == "export A=1"
    assert (user_conf_dir / "yarn-site.xml").read_bytes() == original


def test_the_mapreduce_framework_defaults_to_yarn(user_conf_dir, tmp_path):
    assert configuration.read_property_file(write_client_conf(None, tmp_path / "a") / "mapred-site.xml") == {
        "mapreduce.framework.name": "yarn"
    }
    (user_conf_dir / "mapred-site.xml").write_text(
        '<configuration><property name="mapreduce.framework.name" value="local"/></configuration>'
    )
    assert configuration.read_property_file(write_client_conf(user_conf_dir, tmp_path / "b") / "mapred-site.xml") == {
        "mapreduce.framework.name": "local"
    }


@pytest.mark.parametrize(
    ("name", "text", "expected_message"),
    [
        ("yarn-site.xml", "<configuration>", r"yarn-site.xml is not well-formed XML.*line 1"),
        ("core-site.xml", '<c><property name="hadoop.security.authentication" value="Kerberos"/></c>', "Kerberos"),
    ],
)
def test_a_malformed_or_kerberos_configuration_is_rejected(user_conf_dir, tmp_path, name, text, expected_message):
    (user_conf_dir / name).write_text(text)
    with pytest.raises(ValueError, match=expected_message):
        write_client_conf(user_conf_dir, tmp_path / "target")


def test_a_missing_conf_directory_is_an_error(tmp_path):
    with pytest.raises(Invalid, match="not a directory"):
        find_hadoop_directories({"HADOOP_CONF_DIR": str(tmp_path / "typo")})
