from kyarn.cli import logs_and_outputs
from kyarn.store.models import Piece, StoredContainer


def test_prefixes_follow_lines_across_pieces(capsysbinary):
    first, second = (StoredContainer(f"c{n}", 1, False, f"run/{n}", "", "", 0, None, None, "", ()) for n in (1, 2))
    chunks = [(first, b"a\nb"), (first, b"c\n\xff"), (second, b"d\n"), (second, b"e\n")]
    logs_and_outputs.print_logs([Piece(container, "stdout", 0, data) for container, data in chunks], "prefix")
    assert capsysbinary.readouterr().out == b"[run/1] a\n[run/1] bc\n[run/1] \xff\n[run/2] d\n[run/2] e\n"
