"""The Hadoop tokens that the operator issues. A password is an HMAC, so verifying one needs no stored state."""

import base64
import hmac

from google.protobuf.message import Message

from kyarn.api.ids import AttemptId
from kyarn.hadoop import converters
from kyarn.hadoop import messages as pb
from kyarn.hadoop.credentials import Credentials, Token
from kyarn.tokens import split_keys

MASTER_KIND, NODE_KIND, CONTAINER_KIND = b"YARN_AM_RM_TOKEN", b"NMToken", b"ContainerToken"


def compute_passwords(keys: bytes, kind: bytes, scope: str, identifier: bytes) -> list[bytes]:
    """Returns one password for each of `keys`.

    `scope` is what the token is valid for: the application's UID, followed by the slot's UID if there is one.
    """
    return [hmac.digest(key, b"\0".join([kind, scope.encode(), identifier]), "sha256") for key in split_keys(keys)]


def issue_token(key: bytes, kind: bytes, scope: str, identifier: Message, service: str = "") -> Token:
    serialized = identifier.SerializeToString()
    return Token(serialized, compute_passwords(key, kind, scope, serialized)[0], kind, service.encode())


def issue_master_credentials(key: bytes, app_uid: str, attempt_id: AttemptId) -> str:
    """Returns Credentials that contain the attempt's AMRMToken, in base64."""
    identifier = pb.AMRMTokenIdentifier(appAttemptId=converters.encode_attempt_id(attempt_id), keyId=0)
    # A real ResourceManager also uses the empty alias, so this token replaces any AMRMToken of the submitter's.
    credentials = Credentials({b"": issue_token(key, MASTER_KIND, app_uid, identifier)}, {})
    return base64.b64encode(credentials.serialize()).decode()
