"""What was released keeps working. `1/interface.json` was written by release f07c194; never edit it."""

import json
from pathlib import Path

import pytest

from tests.release import interface

RELEASED = json.loads((Path(__file__).parent / "1/interface.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore:Default value")


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    return interface.whole(tmp_path_factory.mktemp("interface"))


@pytest.mark.parametrize("part", RELEASED)
def test_nothing_that_was_released_is_gone_or_different(today, part):
    assert interface.broken(RELEASED[part], today[part]) == []


def test_no_command_or_function_needs_more_than_it_did(today):
    def required(found):
        flags = {
            (c, n) for c in RELEASED["commands"] for n, p in found["commands"][c].items() if p["required"]
        }
        functions = ((name, found["sdk"][name]) for name in RELEASED["sdk"] if name.islower())
        return flags | {
            (f, n) for f, each in functions for n, (_, default) in each.items() if "_empty" in default
        }

    assert required(today) == required(RELEASED)


def test_a_loss_is_noticed_and_an_addition_is_not():
    assert interface.broken({"a": {"b": 1, "c": 1}}, {"a": {"b": 2, "d": 1}}) == [
        "/a/b was 1, and is 2",
        "/a/c is gone",
    ]
