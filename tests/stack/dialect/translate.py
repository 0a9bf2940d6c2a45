"""Sends a statement to the DML or the DDL side, as Athena does by its first words."""

from collections.abc import Sequence

from dialect import ddl, dml
from dialect.errors import MalformedError
from dialect.statements import PassThrough, Statement
from dialect.tokens import leading_words

_QUERIES = ("SELECT", "WITH", "VALUES", "TABLE")
_DML = (*_QUERIES, "INSERT", "UPDATE", "DELETE", "MERGE", "EXPLAIN")
_VIEWS = ("CREATE VIEW", "CREATE OR REPLACE VIEW", "DROP VIEW")


def translate(sql: str, database: str, parameters: Sequence[str] = ()) -> Statement:
    words = " ".join(leading_words(sql))
    verb = words.partition(" ")[0]
    if parameters and verb not in (*_QUERIES, "INSERT"):
        raise MalformedError(
            f"the test stack refuses ExecutionParameters in {verb}: Athena does not document them"
        )
    if verb in _DML or words.startswith(_VIEWS):
        return PassThrough(dml.translate(sql, parameters))
    return ddl.parse(sql, database)


def classify(sql: str) -> tuple[str, str]:
    """Athena's StatementType and SubstatementType."""
    words = leading_words(sql) or [""]
    if words[0] in _QUERIES:
        return "DML", "SELECT"
    if words[0] in (*_DML, "OPTIMIZE", "VACUUM"):
        return "DML", words[0]
    if words[0] in ("SHOW", "DESCRIBE"):
        return "UTILITY", words[0]
    return "DDL", "_".join([word for word in words if word != "EXTERNAL"][:2])
