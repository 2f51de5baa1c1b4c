import pytest

from episodestore.writing import committer


@pytest.fixture
def grouped(monkeypatch):
    """Start buffers as they are after a long, fast run: with no time left for a commit at each end."""
    monkeypatch.setattr(committer, "ALLOWANCE", -1000.0)
