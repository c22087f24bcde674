import subprocess
from pathlib import Path

import pytest

from kyarn.cli import spec_builder


def test_a_local_script_is_uploaded_unless_its_directory_is(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("src").mkdir()
    Path("src/a.py").touch()
    Path("test").touch()

    def list_uploads(program, *files):
        return [
            source.name
            for source in spec_builder.build_launch_spec(
                [program], None, sources=[*map(spec_builder.FileArgument.parse, files)]
            )[1]
        ]

    assert list_uploads("src/a.py") == list_uploads("src/a.py", "src#other") == ["src/a.py"]
    assert (
        list_uploads("src/a.py", ".")
        == list_uploads("src/a.py", "src")
        == list_uploads("test")
        == list_uploads("/bin/sh")
        == []
    )


def test_a_new_directory_supersedes_earlier_uploads_inside_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("lib").mkdir()
    Path("environment").mkdir()
    Path("a.py").touch()
    file_names = {"a.py": "a.py", "lib": "folder.tar.gz", "environment": "env.tar.gz", "gone.py": "gone.py"}
    entries = [{"name": name, "url": f"kyarn://uploads/0/{file}"} for name, file in file_names.items()]
    assert [
        source.name for source in spec_builder.find_superseded_uploads(entries, [spec_builder.FileArgument.parse(".")])
    ] == [
        "a.py",
        "lib",
    ]
    assert spec_builder.find_superseded_uploads(entries, [spec_builder.FileArgument.parse("lib")]) == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_shell_script_saved_on_windows_runs(tmp_path, encoding):
    script = tmp_path / "job.sh"
    script.write_bytes('#!/bin/sh\r\nif true; then\r\n  echo "$1"\r\nfi\r\n'.encode(encoding))
    launch_spec, _ = spec_builder.build_launch_spec([str(script), "a b"], None, sources=[])
    assert subprocess.check_output(launch_spec["command"]) == b"a b\n"
