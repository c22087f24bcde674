"""Hadoop YARN's application model on Kubernetes.

The SDK's public names are those of `kyarn.client`. This file is shipped into users' images and imported by every
sidecar, so it must run on Python 3.9, and it imports nothing until a name is accessed.
"""

TYPE_CHECKING = False

if TYPE_CHECKING:
    from kyarn.client import *  # noqa: F403
else:

    def __getattr__(name):
        if name[:1].isupper() or name in ("__all__", "register_joblib"):
            import kyarn.client

            if name in (*kyarn.client.__all__, "__all__"):
                return getattr(kyarn.client, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
