"""What a Protocol master's launches and outputs write to the store."""

from tests.support.harness import run_command
from tests.support.harness.masters import build_protocol_master

LAUNCH_WITH_SECRET = """
    import os
    from kyarn import ApplicationMaster, Launch

    with ApplicationMaster() as master:
        master.ask(1)
        for events in master:
            for container in events.allocated:
                master.start(Launch(container.id, "echo ${#API_KEY}", env={"API_KEY": "hunter" + "2"}, label="work"))
            if events.completed:
                break
        os.mkfifo(os.environ["KYARN_OUTPUT_DIR"] + "/result")
"""


def test_launch_variables_are_not_logged_and_lost_outputs_fail_the_application(namespace):
    app = namespace.submit("master", master=build_protocol_master(LAUNCH_WITH_SECRET))
    assert "its outputs were not stored" in app.wait_failed()["diagnostics"]
    app.wait_logs_stored()

    def read_logs(file):
        return run_command("kyarn", "logs", "master", "--namespace", namespace.name, "--file", file, "--raw")

    assert read_logs("stdout") == "7\n"
    script = read_logs("launch_container.sh")
    assert ("export API_KEY='(not logged)'" in script, "hunter2" in script) == (True, False)
