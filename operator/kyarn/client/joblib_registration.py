"""Registers the joblib backend. It is shipped into users' images: Python 3.9."""


def register_joblib() -> None:
    """Makes `joblib.parallel_config(backend="kyarn")` available."""
    import joblib  # type: ignore[import-not-found,import-untyped,unused-ignore]

    from kyarn.client.executor.joblib_backend import JoblibBackend

    joblib.register_parallel_backend("kyarn", JoblibBackend)
