"""The Spark and MapReduce jobs that tests and benchmarks run. Each function also checks the job's result."""

import collections
import json
import random

from tests.support.harness.hadoop import ClientPod, HdfsCluster
from tests.support.harness.kube import Json

MAPS, REDUCERS = 4, 2
_READ_BYTES = 100 * 200_000


def read_spark_report(hdfs_cluster: HdfsCluster, directory: str) -> Json:
    """Checks the sums that sums.py wrote to `directory`, and returns its report."""
    sums = sorted(line for part in hdfs_cluster.read_parts(f"{directory}/sums") for line in part.splitlines())
    assert sums == [f"{key} {sum(range(key, 10_000, 7))}" for key in range(7)], sums
    report: Json = json.loads(hdfs_cluster.read_text(f"{directory}/report"))
    return report


def run_spark_sums(client_pod: ClientPod, hdfs_cluster: HdfsCluster, options: str, mode: str = "plain") -> Json:
    directory = hdfs_cluster.create_directory()
    client_pod.run_script(f"spark-submit {options} /programs/sums.py {directory} {mode}")
    return read_spark_report(hdfs_cluster, directory)


def run_word_count(client_pod: ClientPod, hdfs_cluster: HdfsCluster) -> None:
    directory, rng = hdfs_cluster.create_directory(), random.Random(0)
    texts = [[f"word{rng.randrange(500)}" for _ in range(5000)] for _ in range(MAPS)]
    hdfs_cluster.hdfs.client.mkdirs(f"{directory}/in", 0o755, create_parent=False)
    for number, words in enumerate(texts):
        hdfs_cluster.hdfs.put(f"{directory}/in/{number}", " ".join(words).encode())
    options = f"-Dmapreduce.job.reduces={REDUCERS}"
    client_pod.run_script(f"hadoop jar /programs/examples.jar wordcount {options} {directory}/in {directory}/out")
    parts = hdfs_cluster.read_parts(f"{directory}/out")
    assert len(parts) == REDUCERS and all(parts), parts
    counts = collections.Counter(word for words in texts for word in words)
    assert sorted("".join(parts).splitlines()) == sorted(f"{word}\t{count}" for word, count in counts.items())


def generate_terasort_input(client_pod: ClientPod, hdfs_cluster: HdfsCluster, row_count: int) -> str:
    """Returns the path of `row_count` rows of 100 bytes."""
    path = f"{hdfs_cluster.create_directory()}/in"
    client_pod.run_script(f"hadoop jar /programs/examples.jar teragen -Dmapreduce.job.maps={MAPS} {row_count} {path}")
    return path


def run_terasort(client_pod: ClientPod, hdfs_cluster: HdfsCluster, input_path: str) -> str:
    """Returns the output's path. `check_terasort_output` checks it, which a benchmark does not time."""
    path = f"{hdfs_cluster.create_directory()}/out"
    options = f"-Dmapreduce.job.reduces={REDUCERS} -Dmapreduce.task.io.sort.mb=200"
    client_pod.run_script(f"hadoop jar /programs/examples.jar terasort {options} {input_path} {path}")
    return path


def check_terasort_output(hdfs_cluster: HdfsCluster, path: str, row_count: int) -> None:
    """Checks the count of the rows and the order of their keys, and then deletes them."""
    last_key, found_count = b"", 0
    for name in (name for name in hdfs_cluster.list_names(path) if name.startswith("part-")):
        with hdfs_cluster.hdfs.client.read(f"{path}/{name}") as file:
            for offset in range(0, len(file), _READ_BYTES):
                data = bytes(file.read_range(offset, min(_READ_BYTES, len(file) - offset)))
                keys = [last_key, *(data[start : start + 10] for start in range(0, len(data), 100))]
                assert keys == sorted(keys), f"{name} is not sorted after offset {offset}"
                last_key, found_count = keys[-1], found_count + len(keys) - 1
    assert found_count == row_count, f"{path} has {found_count} of {row_count} rows"
    hdfs_cluster.hdfs.client.delete(path, recursive=True)
