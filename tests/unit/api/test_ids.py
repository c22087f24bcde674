import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from kyarn.api.ids import ApplicationId, AttemptId, ContainerId

APPLICATION = ApplicationId(1700000000000, 7)
ATTEMPT = AttemptId(APPLICATION, 2)

counters = st.integers(0, 2**31 - 1)
applications = st.builds(ApplicationId, st.integers(0, 2**63 - 1), counters)
attempts = st.builds(AttemptId, applications, counters)
containers = st.builds(ContainerId, attempts, st.integers(0, 2**23 - 1), st.integers(0, 2**40 - 1))


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (APPLICATION, "application_1700000000000_0007"),
        (ApplicationId(5, 123456), "application_5_123456"),
        (ATTEMPT, "appattempt_1700000000000_0007_000002"),
        (ContainerId(ATTEMPT, 0, 1), "container_1700000000000_0007_02_000001"),
        (ContainerId(ATTEMPT, 3, 1), "container_e03_1700000000000_0007_02_000001"),
        (ContainerId(AttemptId(APPLICATION, 100), 117, 1234567), "container_e117_1700000000000_0007_100_1234567"),
    ],
)
def test_ids_are_written_as_yarn_writes_them(value, text):
    assert str(value) == f"{value}" == text
    assert type(value).parse(text) == value


@seed(1)
@settings(deadline=None, database=None)
@given(applications | attempts | containers)
def test_text_round_trips(value):
    # Unlike ==, repr tells the nested ids from plain tuples.
    assert repr(type(value).parse(str(value))) == repr(value)


def test_padding_may_be_left_out():
    assert ApplicationId.parse("application_1700000000000_7") == APPLICATION
    assert ContainerId.parse("container_e0_1700000000000_7_2_1") == ContainerId(ATTEMPT, 0, 1)


def test_ids_sort_by_number_past_their_padding():
    assert ApplicationId.parse("application_1_9999") < ApplicationId.parse("application_1_10000")


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (ApplicationId, ""),
        (ApplicationId, "application_1"),
        (ApplicationId, "application_1_2_3"),
        (ApplicationId, "application_1_-2"),
        (ApplicationId, "application_1_2\n"),
        (ApplicationId, "application_1_\N{ARABIC-INDIC DIGIT TWO}"),
        pytest.param(ApplicationId, "application_1_" + "9" * 100_000, id="huge"),
        (ApplicationId, "appattempt_1_0001_000001"),
        (AttemptId, "application_1_0001"),
        (AttemptId, "appattempt_1_0001"),
        (ContainerId, "container_e_1_0001_01_000001"),
        (ContainerId, "container_e01_1_0001_01"),
        (ContainerId, "container_01_1_0001_01_000001"),
    ],
)
def test_other_text_is_rejected_with_a_short_message_and_an_example(kind, text):
    with pytest.raises(ValueError, match=r"is not an? \w+ id such as") as caught:
        kind.parse(text)
    assert len(str(caught.value)) < 200
    assert kind.parse(str(caught.value).split()[-1])


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (ApplicationId, f"application_{2**63}_1"),
        (ApplicationId, f"application_1_{2**31}"),
        (AttemptId, f"appattempt_1_1_{2**31}"),
        (ContainerId, f"container_e{2**23}_1_1_1_1"),
        (ContainerId, f"container_1_1_1_{2**40}"),
    ],
)
def test_numbers_above_hadoops_limits_are_rejected(kind, text):
    with pytest.raises(ValueError, match="over the limit"):
        kind.parse(text)
