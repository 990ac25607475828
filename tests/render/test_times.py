from datetime import UTC, datetime

import pytest

from robust_agent.sections.display.wording import moment, period

CLOCKS_GO_BACK = datetime(2026, 10, 25, 0, 30, tzinfo=UTC), datetime(2026, 10, 25, 1, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    ("zone", "expected"),
    [
        ("UTC", "Sun 2026-10-25 00:30 to Sun 2026-10-25 01:30 UTC"),
        ("Europe/Berlin", "Sun 2026-10-25 02:30 CEST to Sun 2026-10-25 02:30 CET"),
        ("Asia/Dubai", "Sun 2026-10-25 04:30 to Sun 2026-10-25 05:30 UTC+04"),
    ],
)
def test_a_time_names_its_zone(zone, expected):
    assert period(*CLOCKS_GO_BACK, zone) == expected
    assert expected.endswith(moment(CLOCKS_GO_BACK[1], zone))
