"""Values that the tests of the HTTP listener share."""

TOKEN = "secret"
AUTHORIZED = {"Authorization": f"Bearer {TOKEN}"}
APPS = "/ws/v1/cluster/apps"
CONTAINER = "container_1700000000000_0001_01_000001"
