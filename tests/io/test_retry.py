"""Only the named error is retried, and only so often."""

from unittest.mock import Mock

import pytest

from episodestore.io.retry import retried


def test_the_last_attempt_can_succeed():
    assert retried(Mock(side_effect=[KeyError, KeyError, "done"]), on=KeyError, attempts=3) == "done"


@pytest.mark.parametrize(("error", "calls"), [(KeyError, 3), (ValueError, 1)])
def test_a_lasting_or_another_error_is_raised(error, calls):
    work = Mock(side_effect=error)
    with pytest.raises(error):
        retried(work, on=KeyError, attempts=3)
    assert work.call_count == calls
