"""The runtime images' class-data archives, which must never change what a job loads."""

import base64

import pytest

from tests.support.harness.hadoop import HADOOP_IMAGE, SPARK_IMAGE, build_jar
from tests.support.harness.masters import read_stdout_by_label

CLASS = "org.apache.hadoop.fs.Path"
JARS = {HADOOP_IMAGE: "/opt/hadoop/share/hadoop/common/*", SPARK_IMAGE: "/opt/spark/jars/*"}


def build_inline_file(path):
    return {"name": f"{path.name}.base64", "content": base64.b64encode(path.read_bytes()).decode()}


@pytest.mark.parametrize("image", JARS)
def test_a_job_gets_the_archive_unless_it_overrides_a_class_or_resource(namespace, programs_jar, tmp_path, image):
    (tmp_path / "Path.java").write_text("package org.apache.hadoop.fs; public class Path {}")
    own_jar = build_jar(tmp_path / "own.jar", tmp_path, tmp_path)
    jars = JARS[image]
    # The class path, the resource to look up, and whether the archive is used.
    cases = [
        (f"empty:missing/*:{jars}:own.jar", "core-default.xml", True),
        (f"empty:{jars}", "", True),
        (f"own.jar:{jars}", "core-default.xml", False),
        (f"./*:{jars}", "META-INF/MANIFEST.MF", False),
        (f"conf:{jars}", "core-default.xml", False),
    ]
    script = f"""set -e; for name in own programs; do base64 -d $name.jar.base64 >$name.jar; done
        mkdir empty conf; touch conf/core-default.xml
        java -Xlog:class+load -cp '{jars}:programs.jar' Origins {CLASS} x |
        grep -c '{CLASS} source: shared objects file'"""
    for class_path, resource, _ in cases:
        for options in "", "-Xshare:auto":
            script += f"\njava {options} -cp '{class_path}:programs.jar' Origins {CLASS} '{resource}' | xargs"
    files = [build_inline_file(own_jar), build_inline_file(programs_jar)]
    app = namespace.submit("origins", script, image=image, files=files, maxAttempts=1)
    app.wait_succeeded()

    archived_count, *lines = (line.split() for line in read_stdout_by_label(app)[None][0].splitlines())
    assert archived_count == ["1"]
    assert lines[::2] == [[*plain[:2], str(case[2]).lower()] for plain, case in zip(lines[1::2], cases, strict=True)]
    assert lines[4][0].endswith("/own.jar")


def test_sparks_client_loads_its_classes_from_the_archive(namespace):
    script = """SPARK_SUBMIT_OPTS=-Xlog:class+load spark-submit --version 2>/dev/null |
        grep -cE ' org.apache.(spark.deploy.SparkSubmit|logging.log4j.core.Logger) source: shared objects file'"""
    app = namespace.submit("client", script, image=SPARK_IMAGE, maxAttempts=1)
    app.wait_succeeded()
    assert read_stdout_by_label(app)[None] == ["2\n"]
