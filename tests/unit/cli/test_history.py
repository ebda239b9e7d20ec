from html.parser import HTMLParser

import pytest

from orchestrator.access.records import time_of
from orchestrator.cli.history import folded
from orchestrator.cli.history_page import page
from orchestrator.launcher.errors import UsageError
from orchestrator.model.history import Entry, History, entries_in


def everything(text):
    node = {"node": text, "node_type": text, "text": text}
    return [
        Entry(at=0, kind="up", text=text, who=text, details=(text,)),
        Entry(at=10, kind="demand", text=text, count=4),
        Entry(at=10, kind="launch", text=text, count=1),
        Entry(at=20, kind="node", state="starting", **node),
        Entry(at=30, kind="failure", command=text, output=text, **node),
        Entry(at=40, kind="job", text=text, job=text, who=text, command=text),
        Entry(at=100, kind="demand", text=text, count=0),
        Entry(at=1820, kind="loss", **node),
        Entry(at=1820, kind="node", state="gone", **node),
    ]


class Parsed(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(page(History(text, everything(text), 0, 3600, text)))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, [name for name, _ in attributes]))
        self.texts += (value for name, value in attributes if name == "title")

    def handle_data(self, data):
        self.texts.append(data)


def test_markup_from_a_node_or_a_user_stays_text_and_the_page_needs_nothing_else():
    markup = """</pre></title>"'><script>alert(1)</script><img src=x onerror=alert(2)>&amp;<!--"""
    plain, marked = Parsed("WORDS"), Parsed(markup)
    assert marked.tags == plain.tags
    assert marked.texts == [text.replace("WORDS", markup) for text in plain.texts]
    assert not [tag for tag, names in plain.tags if tag in ("script", "link") or "src" in names]
    assert "url(" not in "".join(plain.texts)


def test_totals_count_only_the_time_that_was_asked_for():
    whole, late = (History("c", everything("x"), start, 3600, "").totals() for start in (0, 920))
    assert list(whole.values()) == [1, 1, 1, 1, 0.5, 90]
    assert list(late.values()) == [0, 0, 1, 0, 0.25, 0]


def test_a_cut_line_and_a_later_releases_kind_cost_only_themselves():
    first, second = (each.line().encode() for each in everything("x")[:2])
    lines = [first, second[:20], first.replace(b'"up"', b'"new"'), second]
    assert entries_in(b"\n".join(lines)) == everything("x")[:2]


def test_what_befalls_many_nodes_together_is_one_line():
    losses = [Entry(at=at, kind="loss", node=f"n{at}", text="gone") for at in (1, 2, 100)]
    assert [text for _, text in folded(losses)] == ["n1, n2: gone", "n100: gone"]
    launch = Entry(at=1.5, kind="launch", text="launching")
    assert [text for _, text in folded([losses[0], launch, losses[1]])] == [
        "n1: gone",
        "launching",
        "n2: gone",
    ]


def test_since_takes_an_age_or_a_date():
    assert time_of("1h") - time_of("2d") == pytest.approx(47 * 3600, abs=60)
    assert time_of("1970-01-02T00:00Z") == 86400
    with pytest.raises(UsageError, match="such as 90m"):
        time_of("yesterday")
