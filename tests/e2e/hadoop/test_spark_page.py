"""Opens Spark's UI, which runs behind Hadoop's web filter, through the gateway's proxy."""

import pytest
from selenium.webdriver.common.by import By

from tests.support.harness import run_command, wait_until
from tests.support.harness.hadoop import JOB_SECONDS, SPARK_HOME, wait_for_only_application
from tests.support.harness.web import UiServer, start_chromium

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def test_tracking_url_opens_spark_ui_with_working_log_links(namespace, client_env, tmp_path):
    program = tmp_path / "idle.py"
    program.write_text("import pyspark, time\nspark = pyspark.SparkContext()\ntime.sleep(600)")
    options = "--deploy-mode=cluster", "--num-executors=1", "--conf=spark.yarn.submit.waitAppCompletion=false"
    run_command(
        "kyarn", "exec", "--", SPARK_HOME / "bin/spark-submit", *options, program, env=client_env, timeout=JOB_SECONDS
    )
    status = wait_for_only_application(namespace).wait_state("RUNNING", timeout=JOB_SECONDS)

    with UiServer.start(namespace, tmp_path, role="admin") as ui, start_chromium() as browser:

        def has_text(text):
            return text in browser.execute_script("return document.body?.innerText ?? ''")

        browser.get(ui.link)
        browser.get(f"{ui.origin}/proxy/{status['applicationId']}/")
        wait_until(lambda: has_text("Spark Jobs"), "Spark's first page")
        browser.find_element(By.LINK_TEXT, "Executors").click()
        link = wait_until(lambda: browser.find_elements(By.LINK_TEXT, "stderr"), "the driver's logs to be listed")[0]
        browser.get(link.get_attribute("href"))
        wait_until(lambda: has_text("ApplicationMaster"), "the driver's log")
