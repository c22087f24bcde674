"""Under `kyarn exec`, real clients reach the gateway whichever file names another ResourceManager."""

import os
import socket

import pytest
import yaml

from kyarn.client.errors import Invalid
from kyarn.gateway import commands
from kyarn.hadoop import configuration
from tests.support.servers.process import CACHE_DIRECTORY
from tests.unit.gateway.fakes import (
    build_application,
)

ADDRESS = "yarn.resourcemanager.address"
SPARK_HOME = CACHE_DIRECTORY / "programs/spark/pyspark"
NO_RETRIES = {"yarn.resourcemanager.connect.max-wait.ms": "0", "ipc.client.connect.max.retries": "0"}


@pytest.fixture
def old_address():
    """A bound port that does not listen, and so refuses connections."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unused.getsockname()[1]}"


@pytest.fixture
def execute(create_gateway, monkeypatch):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
    return lambda *command: commands.run_with_command(create_gateway(), list(map(os.fspath, command)), "analyst", print)


@pytest.fixture
def create_directory(tmp_path, monkeypatch):
    def create(variable, files, *, export=True):
        directory = tmp_path / variable.lower()
        for name, content in files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(content)
        if export:
            monkeypatch.setenv(variable, str(directory))
        return directory

    return create


def format_site(settings, *includes, final=False):
    rows = [
        f'<property name="{name}" value="{value}" final="{str(final).lower()}"/>' for name, value in settings.items()
    ]
    rows += [f'<xi:include href="{href}"/>' for href in includes]
    return f'<configuration xmlns:xi="http://www.w3.org/2001/XInclude">{"".join(rows)}</configuration>'


@pytest.mark.parametrize("source", ["core-site.xml", "include"])
async def test_yarns_client_reaches_the_gateway(execute, create_directory, client, old_address, capfd, source):
    old_site = format_site({ADDRESS: old_address}, final=True)
    files = {"yarn-site.xml": format_site(NO_RETRIES, *["sub/old.xml"] * (source == "include"))}
    directory = create_directory("HADOOP_CONF_DIR", files | {"sub/old.xml": old_site})
    if source == "core-site.xml":
        (directory / source).write_text(old_site)
    body = build_application("nightly", applicationId="application_1700000000000_0001", state="ACCEPTED")
    client.cluster.create(client.cluster.build_path("applications", "team"), body)
    java = f'java -cp "$HADOOP_CONF_DIR:{CACHE_DIRECTORY}/jars/hdfs/*" org.apache.hadoop.yarn.client.cli.ApplicationCLI'
    assert await execute("sh", "-c", f"{java} application -list") == 0
    assert "nightly" in capfd.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(
    "source", ["yarn-site.xml", "hive-site.xml", "spark-defaults.conf", "--properties-file", "wrapper script"]
)
async def test_spark_submits_to_the_gateway(execute, create_directory, client, old_address, tmp_path, source):
    old_site, old_property = format_site({ADDRESS: old_address}, final=True), f"spark.hadoop.{ADDRESS}={old_address}"
    other_directory = create_directory("OTHER", {"yarn-site.xml": old_site, "job.conf": old_property}, export=False)
    files = {"yarn-site.xml": old_site, "hive-site.xml": old_site, "spark-defaults.conf": old_property}
    create_directory("SPARK_CONF_DIR", {source: files[source]} if source in files else {"spark-defaults.conf": ""})
    create_directory("HADOOP_CONF_DIR", {"core-site.xml": format_site({})})
    options = [source, other_directory / "job.conf"] if source == "--properties-file" else []
    variables = [f"SPARK_CONF_DIR={other_directory}"] if source == "wrapper script" else []
    settings = {f"spark.hadoop.{name}": value for name, value in NO_RETRIES.items()}
    settings |= {"spark.yarn.jars": "local:/jars/*", "spark.yarn.stagingDir": tmp_path.as_uri()}
    settings |= {"spark.yarn.submit.waitAppCompletion": "false"}
    command = [SPARK_HOME / "bin/spark-submit", "--master=yarn", "--deploy-mode=cluster", "--class=Job"]
    command += [*options, *(f"--conf={name}={value}" for name, value in settings.items()), "local:/job.jar"]
    assert await execute("env", f"SPARK_HOME={SPARK_HOME}", *variables, *command) == 0
    assert [app["spec"]["type"] for app in client.cluster.get_resources("applications")] == ["SPARK"]


async def read_through_exec(execute, capfd, script):
    assert await execute("bash", "-ec", script) == 0
    return capfd.readouterr().out


@pytest.mark.parametrize("variable", ["SPARK_CONF_DIR", "SPARK_HOME"])
async def test_sparks_yarn_site_keeps_its_other_settings(execute, create_directory, capfd, tmp_path, variable):
    name = "conf/yarn-site.xml" if variable == "SPARK_HOME" else "yarn-site.xml"
    create_directory(variable, {name: format_site({"yarn.resourcemanager.ha.enabled": "true", "mine": "1"})})
    await read_through_exec(execute, capfd, f'cp "${{SPARK_CONF_DIR:-$SPARK_HOME/conf}}/yarn-site.xml" {tmp_path}')
    expected = {"yarn.resourcemanager.ha.enabled": "false", "yarn.resourcemanager.scheduler.address": "kyarn:8030"}
    assert (expected | {"mine": "1"}).items() <= configuration.read_property_file(tmp_path / "yarn-site.xml").items()


@pytest.mark.parametrize("name", ["hadoop", "spark", "hive"])
async def test_a_script_that_an_env_script_sources_cannot_change_the_directory(execute, create_directory, capfd, name):
    variable = f"{name.upper()}_CONF_DIR"
    directory = create_directory(variable, {"defaults": "export HADOOP_CONF_DIR=/old KEPT=yes"})
    (directory / f"{name}-env.sh").write_text(f". {directory}/defaults")
    script = f'. "${variable}/{name}-env.sh"; grep -q kyarn:8030 "$HADOOP_CONF_DIR/yarn-site.xml"; echo $KEPT'
    assert await read_through_exec(execute, capfd, script) == "yes\n"


@pytest.mark.parametrize("source", ["YARN_CONF_DIR", "HADOOP_HOME", "PATH", "spark-env.sh", "SPARK_CONF_DIR"])
async def test_the_users_file_system_is_found(execute, create_directory, capfd, monkeypatch, source):
    core_site = format_site({"fs.defaultFS": "hdfs://lake"})
    if source == "YARN_CONF_DIR":
        create_directory("HADOOP_CONF_DIR", {"hdfs-site.xml": format_site({})})
        create_directory(source, {"core-site.xml": core_site})
    elif source == "HADOOP_HOME":
        create_directory(source, {"conf/core-site.xml": core_site, "conf/hadoop-env.sh": ""})
    elif source == "PATH":
        home = create_directory("HADOOP", {"etc/hadoop/core-site.xml": core_site, "bin/hadoop": ""}, export=False)
        (home / "bin/hadoop").chmod(0o755)
        monkeypatch.setenv("PATH", str(home / "bin"), prepend=os.pathsep)
    elif source == "spark-env.sh":
        directory = create_directory("HADOOP", {"core-site.xml": core_site}, export=False)
        create_directory("SPARK_CONF_DIR", {source: f"echo noise; HADOOP_CONF_DIR={directory}"})
    else:
        create_directory(source, {"core-site.xml": core_site})
    assert await read_through_exec(execute, capfd, 'cat "$HADOOP_CONF_DIR/core-site.xml"') == core_site


async def test_includes_are_inlined_so_that_containers_get_them(execute, create_directory, capfd, tmp_path):
    other_directory = create_directory("OTHER", {"a.xml": format_site({}, "b.xml"), "b.xml": format_site({"b": "1"})})
    create_directory(
        "HADOOP_CONF_DIR", {"hdfs-site.xml": format_site({"a": "1"}, (other_directory / "a.xml").as_uri())}
    )
    await read_through_exec(execute, capfd, f'cp "$HADOOP_CONF_DIR/hdfs-site.xml" {tmp_path}')
    assert configuration.read_property_file(tmp_path / "hdfs-site.xml") == {"a": "1", "b": "1"}


async def test_an_include_cycle_is_rejected(execute, create_directory):
    create_directory("HADOOP_CONF_DIR", {"core-site.xml": format_site({}, "core-site.xml")})
    with pytest.raises(Invalid, match=r"core-site\.xml form a cycle"):
        await execute("true")


@pytest.mark.parametrize(
    ("name", "routing"),
    [
        ("flink-conf.yaml", f"flink.{ADDRESS}: old:8032\n"),
        ("config.yaml", f"flink.hadoop.{ADDRESS}: old:8032\n"),
        ("config.yaml", "flink:\n  yarn.resourcemanager:\n    address: old:8032\n"),
    ],
)
async def test_flinks_configuration_loses_only_the_old_address(execute, create_directory, capfd, name, routing):
    create_directory("FLINK_CONF_DIR", {name: f"{routing}version: 1.10\n"})
    text = await read_through_exec(execute, capfd, f'cat "$FLINK_CONF_DIR/{name}"')
    assert "old:8032" not in text and yaml.load(text, yaml.BaseLoader)["version"] == "1.10"


@pytest.mark.parametrize(
    "arguments",
    [["--conf", f"spark.hadoop.{ADDRESS}=old:8032"], [f"-D{ADDRESS}=old:8032"], ["-jt", "old:8032"], ["--config", "/"]],
)
async def test_an_argument_that_selects_another_resource_manager_is_rejected(execute, tmp_path, arguments):
    with pytest.raises(Invalid, match=r"another ResourceManager|--config would replace"):
        await execute(tmp_path / "hadoop", *arguments)
