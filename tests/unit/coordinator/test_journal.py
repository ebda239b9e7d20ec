import sqlite3

import pytest

from orchestrator.coordinator.journal import Journal
from orchestrator.model.deployment import NewerFormat
from orchestrator.model.machines import Intent, LaunchRequest

REQUEST = LaunchRequest("token", "gpu'; drop table intents; --", 3, "why", ("a", "b"))


def test_intents_events_and_host_keys_survive_a_restart(tmp_path):
    journal = Journal(tmp_path / "journal.db")
    journal.begin_launch(REQUEST, 5.0)
    journal.record(6.0, "first")
    journal.record(7.0, "second", "node", "ready")
    journal.pin_host_key("node", "key")
    again = Journal(tmp_path / "journal.db")
    assert again.launches() == [Intent(REQUEST, 5.0)]
    assert [event.text for event in again.events(1, 10)] == [event.text for event in again.events(None, 1)]
    assert again.host_key("node") == "key"
    again.end_launch("token")
    assert again.launches() == []


def test_a_damaged_journal_is_kept_aside_and_a_new_one_begun(tmp_path):
    (tmp_path / "journal.db").write_text("not a database" * 100)
    assert Journal(tmp_path / "journal.db").launches() == []
    assert [path.read_text()[:3] for path in tmp_path.glob("*.damaged-*")] == ["not"]


def test_a_newer_format_is_refused(tmp_path):
    sqlite3.connect(tmp_path / "journal.db").execute("pragma user_version = 99")
    with pytest.raises(NewerFormat):
        Journal(tmp_path / "journal.db")


def test_a_journal_that_cannot_be_opened_stops_only_launches(tmp_path):
    journal = Journal(tmp_path / "no such folder" / "journal.db")
    journal.record(1.0, "repairs go on")
    assert [event.text for event in journal.events(None, 1)] == ["repairs go on"]
    with pytest.raises(sqlite3.OperationalError):
        journal.begin_launch(REQUEST, 5.0)
    assert not journal.can_move_to_disk()
    (tmp_path / "no such folder").mkdir()
    assert journal.can_move_to_disk()
