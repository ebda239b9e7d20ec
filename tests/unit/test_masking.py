import json
import shlex
import subprocess
from functools import partial
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.model import masking
from orchestrator.model.failures import Cause, Failure
from orchestrator.model.history import Entry
from orchestrator.model.masking import MaskedStream, hide, masked, masked_command, without_cut_secret
from tests.reading import read

SECRET = 'it\'s "a" sécret/$9f2c'
PEM = "-----BEGIN KEY-----\nMIIEvQIBADANBgkq\nhkiG9w0BAQEFAASC\n-----END KEY-----\n"


def traced(text, locale="C.UTF-8"):
    command = ["bash", "-c", f"set -x; true {shlex.quote(text)}"]
    return subprocess.run(command, capture_output=True, text=True, env={"LC_ALL": locale}).stderr


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        *((each, "***") for each in (str, quote, quote_plus, partial(quote, safe=""))),
        (repr, "'***'"),
        (lambda text: repr(text.encode()), "b'***'"),
        (json.dumps, '"***"'),
        (partial(json.dumps, ensure_ascii=False), '"***"'),
        (traced, "+ true '***'\n"),
    ],
)
def test_a_secret_is_masked_as_programs_print_it(printed, shown):
    hide([SECRET])
    assert masked(printed(SECRET)) == shown


def test_a_shell_with_no_locale_traces_it_in_octal():
    hide(["pässword"])
    assert masked(traced("pässword", "C")) == "+ true $'***'\n"


def test_credentials_of_many_lines_are_masked_whole_and_line_by_line_but_their_labels_stay():
    credentials = json.dumps({"type": "service_account", "private_key": PEM})
    hide([credentials])
    assert masked(f"{credentials} {PEM}") == "*** ***\n"
    assert (
        masked("".join(f"> {line}\n" for line in PEM.split("\n")[:3]))
        == "> -----BEGIN KEY-----\n> ***\n> ***\n"
    )
    assert masked("a service_account") == "a service_account"


def test_one_secret_within_another_leaves_no_rest_and_a_short_one_garbles_nothing():
    hide(["abcd", "abcdefgh", "e"])
    assert masked("see abcdefgh, abcd") == "see ***, ***"


@given(st.lists(st.sampled_from(["abab", "ababc", "a", "b", "c", "x\n"])).map("".join), st.data())
def test_where_output_is_parted_makes_no_difference(text, data):
    hide(["ababc", "abab"])
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)))))
    stream, pieces = MaskedStream(), (text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True))
    assert b"".join([*(stream.feed(each.encode()) for each in pieces), stream.flush()]).decode() == masked(
        text
    )


def test_output_is_held_back_only_while_it_could_be_a_secret():
    hide(["hunter2-of-ours"])
    stream = MaskedStream()
    assert [stream.feed(each) for each in (b"a hunt", b"er", b" came\n")] == [b"a ", b"", b"hunter came\n"]


def test_a_secret_that_a_cut_has_halved_is_masked_too():
    hide(["hunter2-of-ours"])
    assert without_cut_secret(b"of-ours and on") == b"*** and on"
    assert masked_command("train --login hunter2-of") == "train --login ***"


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("git clone https://ghp_abc@host/x", "git clone https://***@host/x"),
        ("curl -H Authorization: Bearer abc.def", "curl -H Authorization: Bearer ***"),
        ("psql postgres://ada:p@ss@host/db", "psql postgres://ada:***@host/db"),
        ("train --api-key=abc --lr 3", "train --api-key=*** --lr 3"),
        ("curl https://host/a", "curl https://host/a"),
    ],
)
def test_a_command_line_loses_what_may_be_a_secret_of_which_we_were_never_told(command, shown):
    assert masked_command(command) == shown


@pytest.mark.parametrize(
    ("command", "found"),
    [
        ("export WANDB_API_KEY=0123456789abcdef; wandbb login", ["0123456789abcdef"]),
        ("login --token 'two words here'", ["two words here"]),
        ("pip install git+https://ada:pa55word@host/x", ["pa55word"]),
        ('export HF_TOKEN=$OTHER_NAME KEY=~/some/file TOKEN="$(cat a/file)" KEY=short', []),
    ],
)
def test_a_secret_that_is_written_into_a_command_is_known_as_one(command, found):
    assert masking.written_secrets(read(setup_commands=[command]).spec) == found


def test_what_is_stored_is_masked_as_it_is_made():
    hide([SECRET])
    failure = Failure(Cause.SETUP, SECRET, command=SECRET, output=SECRET)
    entry = Entry(at=0, kind="up", text=SECRET, details=[SECRET], command=SECRET, output=SECRET)
    assert "9f2c" not in repr(failure) + entry.line()
