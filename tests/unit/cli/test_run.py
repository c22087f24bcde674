import json

from kyarn.cli.main import run_command_line
from tests.support.servers.scripted_kube_api import build_application_resource


def test_run_passes_values_unchanged(api_server, capsys):
    api_server.replies.append(build_application_resource("train-x"))
    grid = ["-p", "LR=1e-3, 0.10", "-p", "N=08..10", "-p", r"S=a\,b"]
    assert run_command_line(["run", "-d", *grid, "-e", "A=$(B)", "--cpu", "2", "python", "train.py", "-n", "5"]) == 0
    assert capsys.readouterr().out == "train-x\n"
    manifest = json.loads(api_server.requests[0].body)
    assert manifest["metadata"] == {"generateName": "train-"}
    assert manifest["spec"] == {
        "env": [{"name": "A", "value": "$$(B)"}],
        "tasks": [
            {
                "name": "run",
                "command": ["python", "train.py", "-n", "5"],
                "parameters": {"grid": {"LR": ["1e-3", "0.10"], "N": ["08", "09", "10"], "S": ["a,b"]}},
                "resources": {"cpu": "2"},
            }
        ],
    }
