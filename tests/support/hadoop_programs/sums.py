"""sums.py DIRECTORY plain|inspect|elastic|gated: a PySpark job with a shuffle. Writes DIRECTORY/{sums,report}."""

import json
import operator
import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from pyspark import SparkContext

directory, mode = sys.argv[1:]
spark = SparkContext(appName="sums")
hadoop = spark._jvm.org.apache.hadoop.fs
file_system = hadoop.FileSystem.get(spark._jsc.hadoopConfiguration())
report = {}


def write_file(name, text=""):
    stream = file_system.create(hadoop.Path(f"{directory}/{name}"))
    stream.write(bytearray(text.encode()))
    stream.close()


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def count_executors():
    return spark._jsc.sc().getExecutorMemoryStatus().size() - 1


def dump_credentials(_=None):
    """Returns this container's token file, Hadoop configuration and environment, in hexadecimal."""
    paths = [Path(os.environ["HADOOP_TOKEN_FILE_LOCATION"]), *Path("__spark_conf__").rglob("*.xml")]
    return b"".join([*(path.read_bytes() for path in paths), *os.environb.values()]).hex()


def occupy_executors():
    with suppress(Exception):  # cancelAllJobs() ends it
        spark.parallelize([300, 300], 2).foreach(time.sleep)


if mode == "elastic":
    report["executors"] = [count_executors()]
    threading.Thread(target=occupy_executors).start()
    wait_until(lambda: count_executors() == 2)
    report["executors"].append(count_executors())
    spark.cancelAllJobs()

sums = spark.range(10_000, numSlices=4).map(lambda number: (number % 7, number)).reduceByKey(operator.add, 2)
if mode == "gated":
    sums.count()  # the executors now hold the shuffle's files
    write_file(f"waiting-{spark._jsc.sc().applicationAttemptId().get()}")
    wait_until(lambda: file_system.exists(hadoop.Path(f"{directory}/go")))
sums.map(lambda pair: f"{pair[0]} {pair[1]}").saveAsTextFile(f"{directory}/sums")

if mode == "elastic":
    wait_until(lambda: count_executors() == 0)
    report["executors"].append(count_executors())
if mode == "inspect":
    report["credentials"] = [dump_credentials(), *spark.parallelize([0], 1).map(dump_credentials).collect()]
write_file("report", json.dumps(report))
spark.stop()
