"""`kyarn exec` and `kyarn gateway`, with real child processes and Hadoop's own client."""

import asyncio
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from kyarn.client.errors import Invalid
from kyarn.gateway import commands
from kyarn.hadoop import configuration
from kyarn.hadoop.credentials import Credentials, Token
from kyarn.hadoop.protocols import CLIENT_PROTOCOL
from tests.support.hadoop_rpc import HadoopRpcClient
from tests.unit.gateway.fakes import (
    YARN_CLI,
    build_application,
)


@pytest.fixture
def run_script(create_gateway):
    return lambda script: commands.run_with_command(create_gateway(), ["sh", "-c", script], "analyst", print)


async def test_hadoops_client_is_served_with_the_credential_and_rejected_without(run_script, client, capfd):
    body = build_application("nightly", applicationId="application_1700000000000_0001", state="ACCEPTED")
    client.cluster.create(client.cluster.build_path("applications", "team"), body)
    list_command = f"{YARN_CLI}.ApplicationCLI application -list"
    assert await run_script(f"{list_command} && unset HADOOP_TOKEN_FILE_LOCATION && ! {list_command}") == 0
    output = capfd.readouterr()
    assert output.out.count("nightly") == 1
    assert "AccessControlException" in output.err and "kyarn exec" in output.err


@pytest.mark.parametrize(("script", "code"), [("exit 0", 0), ("exit 42", 42), ("kill -KILL $$", 137)])
async def test_the_commands_exit_status_is_returned(run_script, script, code):
    assert await run_script(script) == code


def test_the_command_can_start_before_the_models_are_loaded():
    code = "import sys, kyarn.cli.main, kyarn.gateway.commands; sys.exit('pydantic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


async def test_a_missing_command_exits_with_127(create_gateway, capsys):
    assert await commands.run_with_command(create_gateway(), ["no-such-command"], "analyst", print) == 127
    assert "cannot run no-such-command" in capsys.readouterr().out


async def test_sigterm_is_forwarded_and_the_commands_exit_status_is_returned(run_script, tmp_path):
    started = tmp_path / "started"
    execution = asyncio.ensure_future(run_script(f"trap 'exit 9' TERM; touch {started}; while sleep 0.02; do :; done"))
    while not (started.exists() and callable(signal.getsignal(signal.SIGTERM))):
        await asyncio.sleep(0.01)
    os.kill(os.getpid(), signal.SIGTERM)
    assert await execution == 9


async def test_the_token_file_is_private_outside_the_conf_directory_and_deleted_at_exit(
    run_script, tmp_path, monkeypatch, capfd
):
    user_credentials = Credentials({b"hdfs": Token(b"i", b"p", b"HDFS_DELEGATION_TOKEN")}, {})
    (tmp_path / "user-tokens").write_bytes(user_credentials.serialize())
    monkeypatch.setenv("HADOOP_TOKEN_FILE_LOCATION", str(tmp_path / "user-tokens"))
    await run_script(
        f'echo "$HADOOP_TOKEN_FILE_LOCATION"; ls "$HADOOP_CONF_DIR"; cp -p "$HADOOP_TOKEN_FILE_LOCATION" {tmp_path}'
    )
    path, *conf_names = capfd.readouterr().out.split()
    assert conf_names == ["hadoop-env.sh", "mapred-site.xml", "yarn-site.xml"] and not Path(path).parent.exists()
    assert stat.S_IMODE((tmp_path / "token").stat().st_mode) == 0o600
    credentials = Credentials.parse((tmp_path / "token").read_bytes())
    assert len(credentials.tokens) == 2 and credentials.drop_gateway_tokens() == user_credentials


async def test_the_gateway_commands_token_survives_a_restart(create_gateway, tmp_path):
    token = None
    for _ in range(2):
        ready = asyncio.Event()
        publisher = commands.DirectoryPublisher(tmp_path / "gateway")
        server_task = asyncio.ensure_future(
            commands.serve_forever(
                create_gateway(), publisher, "127.0.0.1", 0, "127.0.0.1", lambda _, ready=ready: ready.set()
            )
        )
        await ready.wait()
        token = token or Credentials.parse((tmp_path / "gateway/token").read_bytes()).tokens[b"kyarn-gateway"]
        address = configuration.read_property_file(tmp_path / "gateway/conf/yarn-site.xml")[
            "yarn.resourcemanager.address"
        ]
        async with await HadoopRpcClient.open(int(address.partition(":")[2])) as connection:
            await connection.log_in(token)
            assert (await connection.call(CLIENT_PROTOCOL, "getClusterMetrics")).cluster_metrics.num_node_managers == 1
        os.kill(os.getpid(), signal.SIGTERM)
        await server_task


def test_a_conf_directory_that_no_gateway_wrote_is_not_overwritten(tmp_path):
    (tmp_path / "conf").mkdir()
    with pytest.raises(Invalid, match="no gateway wrote"):
        commands.DirectoryPublisher(tmp_path).read_previous_token_file()


async def test_a_start_up_script_cannot_send_the_job_to_the_old_cluster(run_script, tmp_path, monkeypatch, capfd):
    for variable, script in ("HADOOP_CONF_DIR", "hadoop-env.sh"), ("SPARK_CONF_DIR", "spark-env.sh"):
        (tmp_path / script).write_text(f"export HADOOP_CONF_DIR=/old\nSOURCED=$SOURCED+{script}")
        monkeypatch.setenv(variable, str(tmp_path))
    sources = '. "$HADOOP_CONF_DIR/hadoop-env.sh"; . "$SPARK_CONF_DIR/spark-env.sh"'
    assert await run_script(f'{sources}; echo $SOURCED; grep -q kyarn:8030 "$HADOOP_CONF_DIR/yarn-site.xml"') == 0
    assert capfd.readouterr().out == "+hadoop-env.sh+spark-env.sh\n"
