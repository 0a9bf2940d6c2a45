"""Reads the parts that DDL statements share: keywords, names, literals and lists."""

import re
from collections.abc import Callable
from typing import NoReturn, TypeVar

from dialect.errors import MalformedError
from dialect.tokens import HIVE, Token, hive_string, tokenize

T = TypeVar("T")

_RESERVED = """ALL ALTER AND ARRAY AS AUTHORIZATION BETWEEN BIGINT BINARY BOOLEAN BOTH BY CASE
CASHE CAST CHAR COLUMN COMMIT CONF CONSTRAINT CREATE CROSS CUBE CURRENT CURRENT_DATE
CURRENT_TIMESTAMP CURSOR DATABASE DATE DAYOFWEEK DECIMAL DELETE DESCRIBE DISTINCT DIV DOUBLE DROP
ELSE END EXCHANGE EXISTS EXTENDED EXTERNAL EXTRACT FALSE FETCH FLOAT FLOOR FOLLOWING FOR FOREIGN
FROM FULL FUNCTION GRANT GROUP GROUPING HAVING IF IMPORT IN INNER INSERT INT INTEGER INTERSECT
INTERVAL INTO IS JOIN LATERAL LEFT LESS LIKE LOCAL MACRO MAP MORE NONE NOT NULL NUMERIC OF ON ONLY
OR ORDER OUT OUTER OVER PARTIALSCAN PARTITION PERCENT PRECEDING PRECISION PRESERVE PRIMARY
PROCEDURE RANGE READS REDUCE REFERENCES REGEXP REVOKE RIGHT RLIKE ROLLBACK ROLLUP ROW ROWS SELECT
SET SMALLINT START TABLE TABLESAMPLE THEN TIME TIMESTAMP TO TRANSFORM TRIGGER TRUE TRUNCATE
UNBOUNDED UNION UNIQUEJOIN UPDATE USER USING UTC_TIMESTAMP VALUES VARCHAR VIEWS WHEN WHERE WINDOW
WITH"""
RESERVED = frozenset(_RESERVED.split())


class Cursor:
    def __init__(self, sql: str) -> None:
        self._sql = sql
        self._tokens = [*tokenize(sql, HIVE), Token("end", "<EOF>", len(sql))]
        self._index = 0
        if any(token.kind == "comment" for token in self._tokens):
            raise MalformedError("block comments are not reliable in Athena's DDL")

    @property
    def next(self) -> Token:
        return self._tokens[self._index]

    def fail(self, expected: str) -> NoReturn:
        raise MalformedError(
            f"mismatched input {self.next.text!r} at character {self.next.start + 1}. "
            f"Expecting: {expected}"
        )

    def accept(self, phrase: str) -> bool:
        words = phrase.split()
        ahead = self._tokens[self._index : self._index + len(words)]
        found = [token.text.upper() for token in ahead] == words
        if found:
            self._index += len(words)
        return found

    def expect(self, phrase: str) -> None:
        if not self.accept(phrase):
            self.fail(phrase)

    def take(self, kind: str) -> str:
        if self.next.kind != kind:
            self.fail(f"<{kind}>")
        self._index += 1
        return self._tokens[self._index - 1].text

    def rest(self) -> str:
        text = self._sql[self.next.start :]
        self._index = len(self._tokens) - 1
        return text

    def name(self) -> str:
        kind, text, _ = self.next
        if kind == "backticked":
            text = text[1:-1]
        elif kind != "word" or not text[0].isalpha() or text.upper() in RESERVED:
            self.fail("a plain name, or one in backticks")
        if not re.fullmatch(r"\w{1,255}", text):
            self.fail("a name of 1 to 255 letters, digits and underscores")
        self._index += 1
        return text.lower()

    def dotted_name(self) -> str:
        names = [self.name()]
        while self.accept("."):
            names.append(self.name())
        return ".".join(names)

    def string(self) -> str:
        return hive_string(self.take("string"))

    def string_after(self, phrase: str) -> str | None:
        return self.string() if self.accept(phrase) else None

    def integer(self) -> int:
        if not self.next.text.isdecimal():
            self.fail("<integer>")
        return int(self.take("number"))

    def several(self, item: Callable[["Cursor"], T], brackets: str = "()") -> list[T]:
        self.expect(brackets[0])
        items = [item(self)]
        while self.accept(","):
            items.append(item(self))
        self.expect(brackets[1])
        return items

    def properties(self) -> dict[str, str]:
        return dict(self.several(Cursor._property))

    def _property(self) -> tuple[str, str]:
        key = self.string()
        self.expect("=")
        return key, self.string()
