import pytest

from procs.memory import AfterWork


@pytest.mark.parametrize(
    ("working", "given_back_at"),
    [
        ([], []),
        (range(5, 30), [39]),
        ([*range(5, 30), 35, 100], [45, 110]),
        (range(1500), [600, 1201]),
    ],
)
def test_memory_is_given_back_once_after_work_and_seldom_during_it(working, given_back_at):
    times = []
    memory = AfterWork(lambda: times.append(now))
    for now in range(1500):
        memory.note(now in working, now)
    assert times == given_back_at
