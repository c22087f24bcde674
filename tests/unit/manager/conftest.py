import pytest

from tests.support.operator.harness import OperatorHarness


@pytest.fixture
def create_harness():
    """A factory whose harnesses are closed after the test."""
    harnesses = []

    def create(spec, **settings):
        harnesses.append(OperatorHarness(spec, **settings))
        return harnesses[-1]

    yield create
    for harness in harnesses:
        harness.runner.close()
