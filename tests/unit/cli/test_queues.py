from kyarn.cli.main import run_command_line
from tests.support.servers.scripted_kube_api import build_page


def test_each_queue_is_indented_below_its_parent(api_server, capsys):
    parents = {"child": "top", "loop": "loop", "top": "root"}
    queues = [{"metadata": {"name": name}, "spec": {"parent": parent}} for name, parent in parents.items()]
    api_server.replies.append(build_page(*queues))
    assert run_command_line(["queues"]) == 0
    assert [line[:7].rstrip() for line in capsys.readouterr().out.splitlines()] == ["NAME", "loop", "top", "  child"]
