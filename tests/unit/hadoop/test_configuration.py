from kyarn.hadoop import configuration


def test_packing_preserves_bytes_and_omits_keys_and_scripts(tmp_path):
    user_conf_dir = tmp_path / "user"
    user_conf_dir.mkdir()
    expected = {"core-site.xml": b"\xff\xfe<\0", "log4j.properties": b"a=b\r\n"}
    for name, content in (expected | dict.fromkeys(["user.keytab", "hadoop-env.sh", "ssl-server.xml"], b"x")).items():
        (user_conf_dir / name).write_bytes(content)
    configuration.unpack_directory(configuration.pack_directory(user_conf_dir), tmp_path / "container")
    assert {path.name: path.read_bytes() for path in (tmp_path / "container").iterdir()} == expected
