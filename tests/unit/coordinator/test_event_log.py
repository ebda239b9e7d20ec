import json

from orchestrator.coordinator.journal import Journal, event_log


def test_it_rotates_between_whole_lines_and_keeps_the_latest(tmp_path):
    journal = Journal(None)
    journal.listeners.append(event_log(tmp_path / "events.jsonl", largest=1000))
    for number in range(100):
        journal.record(number, "100% of\ntwo lines", "node", "ready")
    files = sorted(tmp_path.iterdir(), reverse=True)
    events = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    assert len(files) == 4
    assert [event["seq"] for event in events] == list(range(101 - len(events), 101))
    assert events[-1] == {
        "seq": 100,
        "at": 99,
        "node": "node",
        "state": "ready",
        "text": "100% of\ntwo lines",
    }
