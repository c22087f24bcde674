import pytest

from kyarn.cli.install import build_image_values


@pytest.mark.parametrize(
    ("image", "parts"),
    [
        ("kyarn:1.0", ("kyarn", "1.0", "")),
        ("host:5000/team/kyarn", ("host:5000/team/kyarn", "latest", "")),
        ("host:5000/kyarn:2@sha256:ab", ("host:5000/kyarn", "2", "sha256:ab")),
    ],
)
def test_an_image_is_split_for_the_chart(image, parts):
    assert tuple(build_image_values(image, ())["image"].values()) == parts
