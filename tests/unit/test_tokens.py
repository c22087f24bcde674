import pytest

from kyarn import tokens

TOKEN = tokens.sign_token(b"key", {"ns": "a"}, expires=100)


def test_claims_are_returned_until_the_token_expires():
    assert tokens.verify_token(b"key", TOKEN + "\n", now=99) == {"ns": "a"}
    with pytest.raises(tokens.InvalidTokenError, match="expired"):
        tokens.verify_token(b"key", TOKEN, now=100)


@pytest.mark.parametrize("token", [None, "", "x", "é.é", tokens.sign_token(b"other", {"ns": "a"}, None), TOKEN[1:]])
def test_a_missing_malformed_or_forged_token_is_rejected(token):
    with pytest.raises(tokens.InvalidTokenError):
        tokens.verify_token(b"key", token, now=0)
