from types import SimpleNamespace

import pytest

from orchestrator.gcs.client import GcsClient
from orchestrator.gcs.endpoint import Endpoint
from orchestrator.gcs.reporter import Reporter
from orchestrator.model.demand import Demand
from orchestrator.model.report import Report


@pytest.mark.parametrize("is_given_up", [True, False])
def test_a_failed_report_is_an_alarm_unless_the_watcher_gave_that_client_up_meanwhile(is_given_up, caplog):
    client = GcsClient(Endpoint("127.0.0.1", 1))
    client.close()
    reporter = Reporter(iter([client, None if is_given_up else client]).__next__)
    reporter.report = Report((), (), (), Demand(), ())
    stops = iter([False, True])
    reporter.run(SimpleNamespace(wait=lambda _: next(stops)))
    assert ("old news" in caplog.text) == (not is_given_up)
