"""RPC errors. Each names the Java exception class that a Hadoop client instantiates for it."""

_YARN_PACKAGE = "org.apache.hadoop.yarn.exceptions"
_CLASSES_IN_OTHER_PACKAGES = {
    "AccessControlException": "org.apache.hadoop.security.AccessControlException",
    "InvalidToken": "org.apache.hadoop.security.token.SecretManager$InvalidToken",
    "RetriableException": "org.apache.hadoop.ipc.RetriableException",
    "RpcNoSuchMethodException": "org.apache.hadoop.ipc.RpcNoSuchMethodException",
    "RpcNoSuchProtocolException": "org.apache.hadoop.ipc.RpcNoSuchProtocolException",
    "RpcServerException": "org.apache.hadoop.ipc.RpcServerException",
    "VersionMismatch": "org.apache.hadoop.ipc.RPC$VersionMismatch",
}


def get_java_class_name(exception: str) -> str:
    return _CLASSES_IN_OTHER_PACKAGES.get(exception, f"{_YARN_PACKAGE}.{exception}")


class RemoteError(Exception):
    """`exception` is a Java class name without its package, and `error_code` the name of an RpcErrorCode."""

    def __init__(self, exception: str, message: str, error_code: str = "ERROR_APPLICATION") -> None:
        super().__init__(message)
        self.exception = exception
        self.error_code = error_code

    @property
    def is_fatal(self) -> bool:
        """Whether the server closes the connection after sending this error."""
        return self.error_code.startswith("FATAL_")
