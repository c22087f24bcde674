"""SlotPool with reusePolicy Recycle: one pod serves one application after another."""

import pytest

from kyarn.api.constants import SLOT_LABEL
from tests.e2e.slots.test_pools import IMAGE, resize_pool
from tests.support.harness import build_pool_manifest, wait_until
from tests.support.harness.masters import read_stdout_by_label

LEAVE_STATE = """
cat "$KYARN_TOKEN_FILE" >/dev/null
for directory in /tmp /dev/shm "$KYARN_WORK_DIR" "$KYARN_LOG_DIR" "$KYARN_OUTPUT_DIR"; do
  echo "$MARKER" >"$directory/$MARKER"
done
setsid sh -c 'trap "" TERM; while sleep 1; do :; done' "$MARKER" >/dev/null 2>&1 &
python -c 'from kyarn import ApplicationMaster
with ApplicationMaster(): pass'
"""
# The pattern does not match this script's own text.
FIND_STATE = """
pattern='[f]irst-application'
grep -rls "$pattern" /kyarn/files /kyarn/work /tmp /dev/shm /dev/termination-log \\
  /proc/[0-9]*/cmdline /proc/[0-9]*/environ
find /kyarn/files /kyarn/work /tmp /dev/shm -name "*$pattern*" -o -name token
echo "${MARKER-unset} ${KYARN_TOKEN_FILE-unset} $(ls /kyarn/work/logs /kyarn/work/out | grep -c container_)"
"""


def list_pod_names(namespace):
    return {pod["metadata"]["name"] for pod in namespace.list_resources("pods", SLOT_LABEL)}


def test_a_recycled_slot_has_no_process_file_variable_or_token_of_the_last_application(namespace):
    (pod,) = resize_pool(namespace, 1, image="kyarn:dev", reusePolicy="Recycle")
    first = namespace.submit(
        "first",
        LEAVE_STATE,
        image="kyarn:dev",
        master={"mode": "Protocol"},
        env=[{"name": "MARKER", "value": "first-application"}],
        files=[{"name": "first-application", "content": "first-application"}],
    )
    first.wait_succeeded()
    first.wait_logs_stored()
    assert resize_pool(namespace, 1, image="kyarn:dev", reusePolicy="Recycle") == {pod}
    first.delete()
    second = namespace.submit("second", FIND_STATE, image="kyarn:dev")
    second.wait_succeeded()
    assert (second.wait_for_master_pod(), read_stdout_by_label(second)) == (pod, {None: ["unset unset 2\n"]})


def test_a_series_of_applications_needs_no_new_pod_and_keeps_every_log(namespace):
    pods = resize_pool(namespace, 1, reusePolicy="Recycle")
    for number in range(4):
        app = namespace.submit(f"app-{number}", f"echo {number}; exit {number % 2}", image=IMAGE, maxAttempts=1)
        app.wait_logs_stored()
        assert app.wait_ended()["finalStatus"] == ("FAILED" if number % 2 else "SUCCEEDED")
        assert read_stdout_by_label(app) == {None: [f"{number}\n"]}
        assert resize_pool(namespace, 1, reusePolicy="Recycle") == pods
    assert list_pod_names(namespace) == pods


def test_a_slot_whose_image_was_changed_is_replaced(namespace):
    template = {"spec": {"securityContext": {"runAsUser": 0}}}
    (pod,) = resize_pool(namespace, 1, reusePolicy="Recycle", podTemplate=template)
    app = namespace.submit("editor", "echo changed >>/etc/hosts", image=IMAGE, podTemplate=template)
    app.wait_succeeded()
    assert app.wait_for_master_pod() == pod
    assert resize_pool(namespace, 1, reusePolicy="Recycle", podTemplate=template) != {pod}


@pytest.mark.parametrize(
    ("spec", "subject"),
    [
        ({"volumes": [{"name": "scratch", "emptyDir": {}}]}, "volume 'scratch'"),
        ({"containers": [{"name": "proxy", "image": IMAGE}]}, "container 'proxy'"),
    ],
)
def test_a_pod_that_cannot_be_cleaned_is_rejected(module_namespace, spec, subject):
    module_namespace.apply(build_pool_manifest("warm", 1, reusePolicy="Recycle", podTemplate={"spec": spec}))
    wait_until(
        lambda: subject in module_namespace.find("slotpools", "warm").get("status", {}).get("diagnostics", ""),
        f"the diagnostics to name {subject}",
    )
    assert not list_pod_names(module_namespace)
