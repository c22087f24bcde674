"""Ended Hadoop submissions past settings.maxCompletedHadoopApplications."""

from kyarn.kube.async_client import APPLICATIONS
from tests.support.operator.harness import OperatorHarness

SUBMISSION = {"master": {"mode": "Unmanaged"}, "hadoop": {"signedId": "expired", "name": "job", "user": "analyst"}}


def test_the_oldest_submissions_of_a_namespace_are_deleted_and_nothing_else():
    harness = OperatorHarness({"master": {"script": "true"}, "kill": True}, max_completed_hadoop_applications=2)
    harness.context.namespaces["other"] = "other-uid"
    with harness.runner:
        harness.run_until_stable()
        for namespace, name in ("other", "elsewhere"), ("ns", "first"), ("ns", "second"), ("ns", "third"):
            harness.now += 1
            harness.create(APPLICATIONS, name, SUBMISSION, namespace)
            harness.reconcile()
    assert list(harness.api_server.by_kind[APPLICATIONS]) == ["app", "elsewhere", "second", "third"]


def test_submission_with_an_invalid_signed_id_is_rejected(create_harness):
    harness = create_harness(SUBMISSION)
    harness.run_until_stable()
    assert harness.status["diagnostics"] == "Rejected: spec.hadoop.signedId is invalid or expired (valid for 24 h)"
