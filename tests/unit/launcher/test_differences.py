import pytest

from orchestrator.launcher.differences import in_file
from orchestrator.model.masking import hide_secrets_of
from tests.reading import AWS, read

BEFORE = {"provider": AWS, "setup_commands": ["one", "two\nthree"], "rayfleet": {"env": {"A": "1"}}}


def differences(after, before=BEFORE):
    specs = read(**before).spec, read(**before | after).spec
    for spec in specs:
        hide_secrets_of(spec, {})
    return [line for each in in_file(*specs) for line in each.words()]


@pytest.mark.parametrize(
    ("after", "lines"),
    [
        ({}, []),
        ({"auth": {"ssh_private_key": "~/a-teammates"}}, []),
        (
            {"setup_commands": ["one", "two\nfour"]},
            ["setup commands of the head, ray.worker.default:", "  - three", "  + four"],
        ),
        ({"worker_setup_commands": ["five"]}, ["setup commands of ray.worker.default:", "  + five"]),
        ({"rayfleet": {"env": {"B": "2"}}}, ["rayfleet.env.B: unset -> 2", "rayfleet.env.A: 1 -> unset"]),
    ],
)
def test_each_difference_is_told_once_and_in_the_files_words(after, lines):
    assert differences(after) == lines


def test_a_changed_secret_in_a_command_is_a_difference_that_shows_neither_value():
    before, after = ({"head_setup_commands": [f"export API_KEY={n * 12}"]} for n in "12")
    assert differences(after, BEFORE | before)[1:] == ["  ~ a secret in it, or where one item ends"]
