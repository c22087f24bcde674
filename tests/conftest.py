import os

from hypothesis import settings

# Prevents cloud SDKs from requesting credentials from the instance metadata service.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

# The same examples in every run, and no deadline, so that CPU load cannot fail a test.
settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")
