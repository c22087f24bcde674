import pytest

from kyarn.client.executor import CallFailed
from kyarn.client.worker import serialization


def test_only_code_is_tied_to_a_version_of_python(monkeypatch):
    code, data = serialization.dumps(lambda: 1), serialization.dumps((pow, [1]))
    monkeypatch.setattr(serialization, "PYTHON_VERSION", "3.99")
    assert serialization.loads(data) == (pow, [1])
    with pytest.raises(CallFailed, match=r"cannot run in Python 3\.99"):
        serialization.loads(code)
