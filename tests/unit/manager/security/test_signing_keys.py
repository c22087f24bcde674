"""Key rotation: tokens and CAs issued before it stay valid for as long as running work needs them."""

import ssl

import pytest

from kyarn import tokens
from kyarn.api.settings import Settings
from kyarn.manager.controllers import key_rotation
from kyarn.manager.security.signing_keys import KeyGeneration, SigningKeys

DAY = 86400


def create_keys() -> SigningKeys:
    return SigningKeys((KeyGeneration.create(None, 0, ""),), 1, 1)


def advance_rotation(keys: SigningKeys, now, *, published=0, oldest_work=0, **settings) -> SigningKeys:
    settings = Settings(image="kyarn", **settings)
    return SigningKeys(
        key_rotation.advance_rotation(
            keys.generations, settings, now=now, published_at=published, oldest_work_time=oldest_work
        ),
        1,
        1,
    )


def perform_handshake(server_keys: SigningKeys, ca):
    server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    server_keys.load_server_certificate(server, "kyarn.test")
    client = ssl.create_default_context(cadata=ca)
    client.verify_flags |= ssl.VERIFY_X509_STRICT
    to_server, to_client = ssl.MemoryBIO(), ssl.MemoryBIO()
    client_socket, server_socket = (
        client.wrap_bio(to_client, to_server, server_hostname="kyarn.test"),
        server.wrap_bio(to_server, to_client, server_side=True),
    )
    for side in client_socket, server_socket:
        with pytest.raises(ssl.SSLWantReadError):
            side.do_handshake()
    client_socket.do_handshake()
    return client_socket.version()


def test_keys_rotate_only_when_due_or_requested():
    keys = create_keys()
    assert advance_rotation(keys, 89 * DAY) == keys
    assert (
        len(advance_rotation(keys, 91 * DAY).generations)
        == len(advance_rotation(keys, 1, key_rotation_request="x").generations)
        == 2
    )


def test_a_new_key_signs_only_once_the_services_have_had_time_to_get_it():
    old = create_keys()
    new = advance_rotation(old, 91 * DAY)
    early = advance_rotation(new, 91 * DAY + 170, published=91 * DAY)
    assert tokens.verify_token(old.get_accepted_keys("store"), early.sign_token("store", {}, None), 0) == {}
    late = advance_rotation(new, 91 * DAY + 190, published=91 * DAY)
    assert tokens.verify_token(new.get_accepted_keys("store"), late.sign_token("store", {}, None), 0) == {}
    assert late.get_signing_key("store") != old.get_signing_key("store")


def test_work_that_outlives_two_rotations_is_served_until_it_ends():
    old = keys = create_keys()
    token = old.sign_token("manager", {"app": "a"}, None)
    for day in 91, 92, 182, 183, 184:
        keys = advance_rotation(keys, day * DAY)
    assert len(keys.generations) == 3
    assert perform_handshake(keys, old.ca)
    assert perform_handshake(old, keys.ca)
    assert tokens.verify_token(keys.get_accepted_keys("manager"), token, 0) == {"app": "a"}

    keys = advance_rotation(keys, 185 * DAY, oldest_work=184 * DAY)
    assert len(keys.generations) == 1
    with pytest.raises(ssl.SSLCertVerificationError):
        perform_handshake(keys, old.ca)
    with pytest.raises(tokens.InvalidTokenError):
        tokens.verify_token(keys.get_accepted_keys("manager"), token, 0)


def test_a_token_for_one_service_is_invalid_for_another():
    keys = create_keys()
    with pytest.raises(tokens.InvalidTokenError):
        tokens.verify_token(keys.get_accepted_keys("store"), keys.sign_token("cache", {}, None), 0)
