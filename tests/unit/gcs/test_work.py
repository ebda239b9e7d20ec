from orchestrator.gcs.codec import read_actors, read_drivers
from orchestrator.gcs.wire import MESSAGES

PENDING, ALIVE, DEAD = 1, 2, 4


def test_only_what_rays_libraries_leave_behind_is_nobodys_actor():
    rows = [
        ("_StatsActor", "datasets_stats_actor", ALIVE),
        ("TelemetryAgent", "llm_serve_telemetry", ALIVE),
        ("TelemetryAgent", "mine", ALIVE),
        ("Gone", "", DEAD),
        ("Coming", "", PENDING),
    ]
    actors = [MESSAGES["Actor"](class_name=kind, name=name, state=state) for kind, name, state in rows]
    assert read_actors(actors) == ("TelemetryAgent 'mine'", "Coming")


def test_the_dashboard_is_no_driver_and_one_that_has_ended_leaves_its_time():
    job = MESSAGES["Job"]
    dashboard = job(config={"namespace": "_ray_internal_dashboard"}, started_ms=9)
    work = read_drivers(
        [dashboard, job(is_dead=True, ended_ms=5), job(id=b"\x02", pid=7, entrypoint="python a.py")]
    )
    assert (work.drivers, work.last_driver) == (("job 02, PID 7 (python a.py)",), 5)
