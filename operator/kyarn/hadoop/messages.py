"""All messages and enums of proto/ in one namespace. Import it as `pb`, and write `pb.AllocateRequest`.

Always keep that prefix: several names, such as `Container`, are also those of kyarn's own models.
"""

# ruff: noqa: F403

from kyarn.hadoop.proto.application_client_pb2 import *
from kyarn.hadoop.proto.application_master_pb2 import *
from kyarn.hadoop.proto.container_management_pb2 import *
from kyarn.hadoop.proto.ipc_pb2 import *
from kyarn.hadoop.proto.records_pb2 import *
from kyarn.hadoop.proto.reports_pb2 import *
from kyarn.hadoop.proto.security_pb2 import *
