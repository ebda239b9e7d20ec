"""Splits shell text into simple commands and words, with their positions. It never runs or expands any."""

import re
import shlex
from dataclasses import dataclass

_SKIPPED = re.compile(r"(?:[ \t\r]|\\\n)+|#[^\n]*")
_REDIRECTION = re.compile(r"\d*(?:<<<|<<-?|&>>?|>>|[<>]&?)[ \t]*")
_OPERATOR = re.compile(r"&&|\|\||[;&|()\n]")
_CLOSERS = {"$(": ")", "${": "}", '"': '"', "`": "`", "(": ")"}


@dataclass(frozen=True)
class Word:
    text: str
    start: int
    end: int

    @property
    def literal(self) -> str | None:
        """The word without its quotes, or None where the shell would substitute something."""
        if "$" in self.text or "`" in self.text:
            return None
        try:
            return "".join(shlex.split(self.text.replace("\\\n", "")))
        except ValueError:
            return None


@dataclass(frozen=True)
class SimpleCommand:
    words: tuple[Word, ...]
    in_background: bool


def simple_commands(text: str) -> list[SimpleCommand]:
    commands: list[SimpleCommand] = []
    words: list[Word] = []
    here_documents: list[str] = []
    at = 0
    while at < len(text):
        if match := _SKIPPED.match(text, at):
            at = match.end()
        elif match := _REDIRECTION.match(text, at):
            at = _word_end(text, match.end())
            if match[0].strip().lstrip("0123456789") in ("<<", "<<-"):
                here_documents.append(text[match.end() : at].strip("'\"\\"))
        elif match := _OPERATOR.match(text, at):
            commands.append(SimpleCommand(tuple(words), match[0] == "&"))
            words, at = [], match.end()
            while match[0] == "\n" and here_documents:
                closing = re.compile(rf"^\t*{re.escape(here_documents.pop(0))}$", re.M).search(text, at)
                at = closing.end() if closing else len(text)
        else:
            end = max(_word_end(text, at), at + 1)
            words.append(Word(text[at:end], at, end))
            at = end
    commands.append(SimpleCommand(tuple(words), False))
    return [command for command in commands if command.words]


def _word_end(text: str, at: int) -> int:
    closers: list[str] = []
    while at < len(text):
        character, pair = text[at], text[at : at + 2]
        in_quotes = closers[-1:] == ['"']
        if not closers and character in " \t\r\n;&|()<>":
            break
        if character == "\\":
            at += 1
        elif closers and character == closers[-1]:
            closers.pop()
        elif character == "'" and not in_quotes:
            at = text.find("'", at + 1) % (len(text) + 1)
        elif pair in ("$(", "${"):
            closers.append(_CLOSERS[pair])
            at += 1
        elif character in _CLOSERS and not (character == "(" and in_quotes):
            closers.append(_CLOSERS[character])
        at += 1
    return min(at, len(text))
