"""The sidecar's handling of a container: environment, in-place retries, disk health checks and resource usage."""

from tests.support.harness import wait_until


def test_a_retry_keeps_the_container_and_its_directories(namespace):
    script = """
        set -e
        test "$KYARN_WORK_DIR" = "$LOCAL_DIRS/$CONTAINER_ID" -a "$LOG_DIRS" = "$KYARN_LOG_DIR" -a -n "$NM_HOST"
        echo "run of $CONTAINER_ID" | tee -a "$KYARN_WORK_DIR/runs"
        test "$(wc -l <"$KYARN_WORK_DIR/runs")" = 3 || exit 7
    """
    retried = namespace.submit("third", script, maxAttempts=1, master={"retry": {"maxRetries": 2, "exitCodes": [7]}})
    not_retried = namespace.submit(
        "other", script, maxAttempts=1, master={"retry": {"maxRetries": 2, "exitCodes": [8]}}
    )
    retried.wait_succeeded()
    not_retried.wait_failed()
    for app, runs, exit_status in (retried, 3, 0), (not_retried, 1, 7):
        (attempt,) = app.list_attempts()
        line = f"run of {attempt['masterContainerId']}\n"
        assert (app.wait_log(line * runs), attempt["exitStatus"]) == (line * runs, exit_status)


def test_an_unusable_work_volume_aborts_the_container_and_is_not_counted_as_an_attempt_failure(namespace):
    # The sidecar's root file system is read-only, so a link to / simulates a read-only disk.
    break_volume = "mv /kyarn/work/logs /kyarn/work/moved; ln -s / /kyarn/work/logs; sleep 600"
    app = namespace.submit("disk", f"if [ $KYARN_ATTEMPT -lt 3 ]; then {break_volume}; fi")
    app.wait_succeeded()
    assert [attempt["exitStatus"] for attempt in app.list_attempts()] == [-101, -101, 0]
    assert "read-only" in app.list_attempts()[0]["diagnostics"]


def test_memory_and_cpu_are_summed_into_status(namespace):
    script = "python -c 'import time; held = b\"x\" * (64 << 20); sum(range(10**7)); time.sleep(600)'"
    app = namespace.submit("usage", tasks=[{"name": "hold", "script": script, "instances": 2}])

    def find_complete_usage():
        usage = app.get_status().get("usage", {})
        return usage if usage.get("containers") == 3 and usage["memoryBytes"] > 128 << 20 else None

    usage = wait_until(find_complete_usage, "both tasks' memory in status")
    assert usage["memoryBytes"] <= usage["peakMemoryBytes"] < 256 << 20
    assert usage["cpuSeconds"] > 0
