import json
from types import SimpleNamespace

import pytest

from orchestrator.launcher.errors import UsageError
from orchestrator.launcher.secrets import GivenSecrets
from orchestrator.model.masking import masked
from tests.reading import read

SPEC = read(rayfleet={"secrets": ["ONE", "TWO"]}).spec


@pytest.fixture
def given(tmp_path, monkeypatch):
    def give(content=None, **environment):
        for name in SPEC.settings.secrets:
            monkeypatch.setenv(name, environment.get(name, ""))
        if content is not None:
            (tmp_path / "env").write_bytes(content)
        return GivenSecrets.read(SPEC, None if content is None else str(tmp_path / "env"))

    return give


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_an_env_file_reads_as_people_save_it_and_comes_before_the_environment(given, encoding, newline):
    text = "ONE='a $b ${c} é'\n\n# A note\nexport TWO=\"first\nsecond\" # Another\nOTHER=1\n"
    values = given(text.replace("\n", newline).encode(encoding), ONE="exported").values
    assert values == {"ONE": "a $b ${c} é", "TWO": "first\nsecond"}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"ONE=a\n\nTWO='hunter2", "env:3: expected NAME=VALUE"),
        (b"ONE=hunter2\xff", "not UTF-8"),
        (b"ONE=hunter2" + b"x" * 100_000, "over 100,000 bytes"),
        (b"hunter2\n" * 200_000, "larger than 1,000,000 bytes"),
    ],
    ids=["quotes", "encoding", "value", "file"],
)
def test_a_bad_env_file_is_refused_with_none_of_its_text(given, content, words):
    with pytest.raises(UsageError, match=words) as raised:
        given(content)
    assert "hunter2" not in str(raised.value)


def test_an_empty_value_is_a_missing_one(given):
    with pytest.raises(UsageError, match="the secret TWO has no value"):
        given(ONE="first value").require_all()


def on_head(secrets, given):
    head = SimpleNamespace(
        files=SimpleNamespace(secrets=None), read=lambda _: json.dumps(secrets.by_epoch).encode()
    )
    return given.settled_with(head, SimpleNamespace(spec=SPEC, secrets_epoch=secrets.epoch))


def test_a_running_cluster_keeps_its_values_and_only_a_new_value_is_a_change(given):
    first = given(ONE="first value", TWO="second value").settled_with(None, None)
    for again in (given(), given(TWO="second value")):
        assert on_head(first, again) == first
    rotated = on_head(first, given(TWO="third value"))
    assert (rotated.changed, rotated.missing) == (("TWO",), ())
    assert rotated.by_epoch[rotated.epoch] == {"ONE": "first value", "TWO": "third value"}
    assert rotated.fields["variables"] != first.fields["variables"]
    assert masked("second value, third value") == "***, ***"
    assert "value" not in repr(rotated).replace(repr(SPEC), "")


def test_nothing_in_a_deployment_can_be_worked_out_from_a_value(given):
    one, other = (given(ONE="same", TWO="same").settled_with(None, None).fields for _ in range(2))
    assert not set(one.values()) & set(other.values())
