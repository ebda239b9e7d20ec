"""What a node's record says, on a host or in its container."""

from dataclasses import dataclass

from orchestrator.config.frozen import freeze
from orchestrator.model.inspection import Record, StartRecord
from orchestrator.model.recipes import SetupRecipe
from orchestrator.model.text import stored_json
from orchestrator.remote.calls import Reply
from orchestrator.remote.session import Session


@dataclass(frozen=True)
class Opened:
    replies: list[Reply]

    def first(self, kind: str) -> Reply | None:
        return next((reply for reply in self.replies if reply[0] == kind), None)

    @property
    def finished(self) -> dict[str, str]:
        return {reply[1]: reply[2] for reply in self.replies if reply[0] == "finished"}

    @property
    def start(self) -> StartRecord | None:
        fields = stored_json(reply[1] if (reply := self.first("start")) else None)
        return StartRecord(**freeze(fields)) if fields else None

    def sharer_of(self, path: str) -> str | None:
        """If `path` lies in a home that several hosts share: the first of them."""
        home = self.first("home")
        is_below = home and (not path.startswith("/") or f"{path}/".startswith(f"{home[3].rstrip('/')}/"))
        return home[1] if home and is_below else None


def read_record(session: Session, recipe: SetupRecipe) -> Record:
    record = Opened(session.inside.call("read_record", recipe.digest))
    return Record(record.finished.keys() >= set(recipe.keys), record.start)
