import pytest

from kyarn.api.queue_limits import get_effective_lifetime, get_effective_priority


@pytest.mark.parametrize(("priority", "max_priority", "expected"), [(9, None, 9), (9, 0, 0), (-1, 5, -1)])
def test_the_priority_is_capped_at_the_queues_maximum(priority, max_priority, expected):
    assert get_effective_priority(priority, max_priority) == expected


@pytest.mark.parametrize(
    ("lifetime", "default", "maximum", "expected"),
    [
        (None, None, None, None),
        (30, 10, None, (30, "lifetimeSeconds")),
        (None, 10, 20, (10, "defaultLifetimeSeconds")),
        (None, 20, 20, (20, "defaultLifetimeSeconds")),
        (20, None, 20, (20, "maxLifetimeSeconds")),
        (30, 10, 20, (20, "maxLifetimeSeconds")),
        (None, None, 20, (20, "maxLifetimeSeconds")),
    ],
)
def test_the_lifetime_names_the_field_that_decided(lifetime, default, maximum, expected):
    assert get_effective_lifetime(lifetime, default, maximum) == expected
