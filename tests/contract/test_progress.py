import math
import time

import pytest

from teamstack import progress


@pytest.fixture
def heard(monkeypatch, capsys):
    """heard(text) waits until that is said."""
    monkeypatch.setattr(progress, "_GRACE_SECONDS", 0)
    monkeypatch.setattr(progress, "_first_word_due", math.inf)

    def wait(text):
        said, deadline = "", time.monotonic() + 30
        while text not in said and time.monotonic() < deadline:
            said += capsys.readouterr().err
            time.sleep(0.005)
        return text in said

    return wait


def test_quick_steps_are_silent(capsys):
    with progress.doing("Reading"):
        assert list(progress.track(range(3), "Counting")) == [0, 1, 2]
    assert not capsys.readouterr().err


def test_a_slow_step_is_named_before_it_ends(heard, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    with progress.doing("Reading a.csv"):
        assert heard("Reading a.csv...")
    for _ in progress.track([0], "Indexing, block"):
        assert heard("Indexing...")


def test_a_command_that_has_long_been_silent_counts_its_next_step_at_once(heard, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    progress.start_command()
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 600)
    monkeypatch.setattr(progress, "_GRACE_SECONDS", 600)
    list(progress.track(range(3), "Checking"))
    assert heard("Checking: 1 of 3")
