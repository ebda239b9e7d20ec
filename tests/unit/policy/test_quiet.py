import pytest

from orchestrator.model.inspection import ProcessUse, Sample
from orchestrator.policy.leaving.quiet import busy_process


@pytest.mark.parametrize(
    ("percents", "holder"),
    [
        ({"ray::IDLE": [0.9] * 96}, None),
        ({"ray::IDLE": [0.9] * 96, "python train.py": [11]}, "(python train.py) is busy; 11%"),
        ({"ray::IDLE": [0.9] * 96 + [60]}, "(ray::IDLE) is busy; 60%"),  # A task has left a thread behind.
        ({"python shard.py": [0.9] * 96}, "(python shard.py) is busy; 86%"),
    ],
)
def test_rays_waiting_workers_do_not_add_up_to_a_busy_process(percents, holder):
    uses = [(command, percent) for command, each in percents.items() for percent in each]

    def sample(seconds):
        return Sample(seconds, {str(n): ProcessUse(n, c, p / 100 * seconds) for n, (c, p) in enumerate(uses)})

    found = busy_process(sample(100), sample(130), threshold=10)
    assert holder in found if holder else found is None
