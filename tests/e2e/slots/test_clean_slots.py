"""Each container gets the file system of a new pod, and its slot is reused when that state can be restored."""

import pytest

from tests.support.harness import run_command

ROOT_IMAGE = "kyarn-test/python:1"


def run_in_sequence(namespace, script, instance_count, **spec):
    """Runs the instances one at a time, and returns the pod and the `result` line of each."""
    script = f'set -e\n{script}\necho "instance $KYARN_TASK_INDEX $(cat /proc/sys/kernel/hostname) $result"'
    task = {"name": "step", "script": script, "instances": instance_count, "parallelism": 1, "maxRetries": 0}
    app = namespace.submit("slots", tasks=[task], maxAttempts=1, **spec)
    app.wait_succeeded()
    app.wait_logs_stored()
    logs = run_command("kyarn", "logs", app.name, "--namespace", namespace.name, "--file", "stdout")
    rows = sorted(line.partition("instance ")[2].split() for line in logs.splitlines() if "instance " in line)
    assert [row[0] for row in rows] == [str(index) for index in range(instance_count)]
    return [row[1] for row in rows], [" ".join(row[2:]) for row in rows]


@pytest.mark.parametrize(
    ("image", "directories"),
    [
        (None, ". /tmp /var/tmp /run/lock /dev/shm /kyarn/work /kyarn/work/run"),
        ("kyarn-test/bash:1", ". /tmp /var/tmp ~ /srv/data"),
        (ROOT_IMAGE, "/ ~ /tmp /dev /etc /usr/share/misc /kyarn/work"),
    ],
)
def test_added_files_are_removed_and_the_slot_is_reused(namespace, image, directories):
    script = f"""
        result=
        for directory in {directories}; do (
          cd "$directory"
          echo line >>result.txt
          mkdir -- '-rf *' "$(printf 'new\\nline\\377')" .locked .locked/inner
          ln -s /etc .link
          touch -d 2001-01-01 .locked/inner/old
          chmod 0 .locked/inner .locked
        )
        result="$result $(wc -l <"$directory/result.txt")"
        done
    """
    pods, results = run_in_sequence(namespace, script, 3, **({"image": image} if image else {}))
    assert results == [" ".join("1" for _ in directories.split())] * 3
    assert len(set(pods)) == 1


def test_a_slot_whose_image_files_or_ipc_objects_changed_is_replaced(namespace):
    script = """
        result=$({ stat -c '%a %s %n' /etc/passwd /etc/issue /srv /usr/bin/yes; grep -c added /etc/hosts || :
                   cat /etc/issue; wc -l </proc/sysvipc/shm; ls /dev/mqueue; } | cksum)
        case $KYARN_TASK_INDEX in
          0) cp -p /etc/issue /tmp/issue; printf X | dd of=/etc/issue conv=notrunc; touch -r /tmp/issue /etc/issue ;;
          1) chmod 700 /srv ;;
          2) rm /usr/bin/yes ;;
          3) echo '127.0.0.1 added' >>/etc/hosts ;;
          4) ipcmk -M 4096 ;;
          5) touch /dev/mqueue/queue ;;
        esac
    """
    pods, results = run_in_sequence(namespace, script, 7, image=ROOT_IMAGE)
    assert results == results[:1] * 7
    assert len(set(pods)) == 7


@pytest.mark.parametrize("read_only", [False, True])
def test_the_users_volumes_are_not_touched(namespace, read_only):
    paths = ["/tmp", "/srv/a b[1]"]
    main = {
        "name": "main",
        "securityContext": {"readOnlyRootFilesystem": read_only},
        "volumeMounts": [{"name": f"cache-{index}", "mountPath": path} for index, path in enumerate(paths)],
    }
    volumes = [{"name": mount["name"], "emptyDir": {}} for mount in main["volumeMounts"]]
    script = """
        ln -s /tmp /kyarn/work/link
        for file in /tmp/count '/srv/a b[1]/count'; do echo line >>"$file"; result="$result $(wc -l <"$file")"; done
    """
    template = {"spec": {"containers": [main], "volumes": volumes}}
    pods, results = run_in_sequence(namespace, script, 3, image=ROOT_IMAGE, podTemplate=template)
    assert results == ["1 1", "2 2", "3 3"]
    assert len(set(pods)) == 1


def test_kyarns_image_lists_every_path_that_its_user_can_write(namespace):
    script = r"""
        find / -xdev \( -path /kyarn -o -path /dev -o -path /proc -o -path /sys \) -prune \
            -o ! -type l \( -writable -o -user 65532 \) -print -prune 2>/dev/null | sort >/tmp/found
        sort /etc/kyarn-writable-paths | diff - /tmp/found; echo "diff: $?"
    """
    assert namespace.submit("writable", script).wait_log("diff:") == "diff: 0\n"
