import sys

from kyarn.cli.output import StatusLine, print_object
from kyarn.client.manifests import manifest_reader


def test_progress_is_redrawn_on_a_terminal_and_printed_on_change_in_a_pipe(capsys, monkeypatch):
    def show_progress():
        line = StatusLine()
        line.show("1 of 4", change_key="running", fraction=0.25)
        line.show("2 of 4", change_key="running", fraction=0.5)
        line.clear()
        return capsys.readouterr().err

    assert show_progress() == "1 of 4\n"
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "\r[##########----------] 2 of 4" in show_progress()


def test_printed_yaml_is_read_back_the_same(capsys):
    resource = {
        "apiVersion": "v1",
        "kind": "A",
        "metadata": {},
        "y": ["n", "1e-3", "08", "0o7", "0X1f", "1_0", 5, "a\nb"],
    }
    print_object(resource, "yaml")
    assert manifest_reader.read_manifests(capsys.readouterr().out.encode(), "f") == [resource]
