"""How long a call is tried again, on a clock that the call itself moves."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from orchestrator.model.failures import NodeError
from orchestrator.model.machines import Machine
from orchestrator.remote import session
from orchestrator.remote.calls import CallFailed
from orchestrator.remote.shell import ConnectionLost, Silent
from tests.reading import read


@pytest.fixture
def tries(monkeypatch):
    """Makes a call whose first 50 tries each fail after so many seconds, and gives when each began."""
    began = [0]
    monkeypatch.setattr(session, "time", SimpleNamespace(monotonic=lambda: began[-1]))

    def run(error, seconds, **options):
        def work(caller):
            if len(began) <= 50:
                began.append(began[-1] + seconds)
                raise error

        line = session.Line(lambda keys: Mock(host_key=None))
        session.Session(read().spec, Machine("n", "t", "").host, line, (), Mock()).retrying(work, **options)

    run.began = began
    return run


@pytest.mark.parametrize(("silence", "count"), [(900, 1), (60, 11)])
def test_a_call_that_hangs_fails_under_one_deadline(tries, silence, count):
    with pytest.raises(CallFailed, match="it hangs: the node was silent"):
        tries(Silent(silence), silence)
    assert len(tries.began) - 1 == count


def test_long_tries_of_ours_are_counted_too(tries):
    with pytest.raises(NodeError):
        tries(ConnectionLost("reset"), 400)


def test_a_users_step_is_followed_through_any_number_of_rare_drops(tries):
    tries(Silent(20), 400, follows_step=lambda: True)
    assert len(tries.began) == 51


def test_only_the_silence_counts_of_a_long_transfer_that_moved(tries):
    with pytest.raises(CallFailed):
        tries(Silent(60), 3600)
    assert len(tries.began) - 1 == 11
