"""Splits SQL into tokens. DDL follows Hive's lexical rules, and DML Trino's."""

import re
from typing import NamedTuple

from dialect.errors import MalformedError


class Token(NamedTuple):
    kind: str  # a group name of the patterns below
    text: str
    start: int


def _pattern(string: str) -> re.Pattern[str]:
    return re.compile(
        rf"""(?P<space>\s+|--[^\n]*)
        |(?P<comment>/\*.*?\*/)
        |(?P<string>{string})
        |(?P<quoted>"[^"]*(?:""[^"]*)*")
        |(?P<backticked>`[^`]*(?:``[^`]*)*`)
        |(?P<number>(?:\d+\.\d*|\.\d+|\d+)(?:[eE][+-]?\d+)?(?!\w))
        |(?P<word>\w+)
        |(?P<symbol>.)""",
        re.VERBOSE | re.DOTALL,
    )


HIVE = _pattern(r"'[^'\\]*(?:\\.[^'\\]*)*'")
TRINO = _pattern(r"'[^']*(?:''[^']*)*'")

_ESCAPES = {"0": "\0", "b": "\b", "n": "\n", "r": "\r", "t": "\t", "%": r"\%", "_": r"\_"}


def tokenize(sql: str, rules: re.Pattern[str]) -> list[Token]:
    """Drops white space and one closing semicolon."""
    tokens = []
    for match in rules.finditer(sql):
        if match[0] in ("'", '"', "`"):
            raise MalformedError(f"unclosed {match[0]} at character {match.start() + 1}")
        if match.lastgroup != "space":
            tokens.append(Token(str(match.lastgroup), match[0], match.start()))
    if tokens and tokens[-1].text == ";":
        tokens.pop()
    if any(token.text == ";" for token in tokens):
        raise MalformedError("Only one sql statement is allowed")
    return tokens


def leading_words(sql: str) -> list[str]:
    """The first few keywords, which decide whose rules apply to the rest."""
    words: list[str] = []
    for match in TRINO.finditer(sql):
        if match.lastgroup == "word" and len(words) < 4:
            words.append(match[0].upper())
        elif match.lastgroup not in ("space", "comment") and (words or match[0] != "("):
            break
    return words


def hive_string(literal: str) -> str:
    def unescape(match: re.Match[str]) -> str:
        escape = match[1]
        if len(escape) == 1:
            return _ESCAPES.get(escape, escape)
        return chr(int(escape[1:], 16) if escape[0] == "u" else int(escape, 8))

    return re.sub(r"\\(u[0-9a-fA-F]{4}|[01][0-7]{2}|.)", unescape, literal[1:-1], flags=re.DOTALL)


def trino_string(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"


def trino_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
