"""The two ways in which Athena turns a statement down."""

SYSTEM, USER = 1, 2


class MalformedError(Exception):
    """StartQueryExecution itself fails, and there is no query."""


class QueryError(Exception):
    """The query starts, then ends as FAILED with this AthenaError."""

    def __init__(
        self, message: str, error_type: int = 1100, category: int = USER, retryable: bool = False
    ) -> None:
        super().__init__(message)
        self.error_type = error_type
        self.category = category
        self.retryable = retryable
