import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kyarn.gateway.configuration import client_settings
from kyarn.hadoop import frames
from kyarn.hadoop import messages as pb
from kyarn.hadoop.credentials import Credentials, Token

data = st.binary(max_size=300)
credentials = st.builds(
    Credentials,
    st.dictionaries(data, st.builds(Token, data, data, data, data), max_size=3),
    st.dictionaries(data, data, max_size=3),
)
SAMPLE = Credentials({b"a": Token(b"id", b"p" * 128, b"kind", b"")}, {b"s": b"\0"})


def test_version_0_has_the_exact_expected_bytes():
    serialized = (
        b"HDTS\0" + b"\1" + b"\1a" + b"\2id" + b"\x8f\x80" + b"p" * 128 + b"\4kind" + b"\0" + b"\1" + b"\1s" + b"\1\0"
    )
    assert SAMPLE.serialize() == serialized
    assert Credentials.parse(serialized) == SAMPLE


def test_version_1_and_an_empty_field_are_read():
    serialized = pb.Credentials(
        tokens=[{"alias": "a", "token": SAMPLE.tokens[b"a"]._asdict()}], secrets=[{"alias": "s", "secret": b"\0"}]
    )
    assert Credentials.parse(b"HDTS\1" + frames.pack_frame(serialized)[4:]) == SAMPLE
    assert Credentials.parse(b"") == Credentials({}, {})


@given(credentials, st.data())
def test_credentials_round_trip_and_truncated_data_is_rejected(original, drawn):
    serialized = original.serialize()
    assert Credentials.parse(serialized) == original
    with pytest.raises(ValueError, match=r"truncated|not Hadoop credentials"):
        Credentials.parse(serialized[: drawn.draw(st.integers(1, len(serialized) - 1))])


@given(st.sampled_from([b"", b"HDTS\0", b"HDTS\1", b"HDTS\0\x88\x7f" + b"\xff" * 7, SAMPLE.serialize()[:12]]), data)
def test_any_bytes_give_credentials_or_a_value_error(prefix, suffix):
    with contextlib.suppress(ValueError):
        parsed = Credentials.parse(prefix + suffix)
        assert Credentials.parse(parsed.serialize()) == parsed


def test_a_gateway_token_is_dropped_under_any_alias_and_a_yarn_token_is_kept():
    gateway_token = client_settings.create_gateway_token("analyst", ["127.0.0.1:1"])
    yarn_token = gateway_token._replace(
        identifier=pb.YARNDelegationTokenIdentifier(owner="analyst", renewer="rm").SerializeToString()
    )
    mixed = Credentials({b"one": gateway_token, b"127.0.0.1:1": gateway_token, b"real": yarn_token}, SAMPLE.secrets)
    assert mixed.drop_gateway_tokens() == Credentials({b"real": yarn_token}, SAMPLE.secrets)


def test_a_gateway_reuses_the_password_of_its_previous_token_file():
    first = client_settings.create_gateway_token("analyst", ["a:1"])
    assert (
        client_settings.create_gateway_token("analyst", ["b:2"], client_settings.build_token_file(first)).password
        == first.password
    )
    assert client_settings.create_gateway_token("analyst", ["a:1"]).password != first.password
