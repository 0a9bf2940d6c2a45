//! The one error type. Its kind decides retry and exit code.

use std::fmt;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, as far as a caller can act on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The arguments or settings are wrong, or disagree with the table.
    Usage,
    /// The input cannot be read as what it claims to be.
    Input,
    /// Another writer got there first. Reload the table and try again.
    Conflict,
    /// A service is throttling or down. The write may or may not have happened.
    Unavailable,
    /// A failure that trying again will not mend, such as a missing permission.
    Failed,
}

/// A cause and, where one is known, a next step. Neither holds item values unless it says so.
#[derive(Debug, Clone)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    next_step: Option<String>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string(), next_step: None }
    }

    pub(crate) fn usage(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub(crate) fn input(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    pub(crate) fn conflict(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Conflict, message)
    }

    pub(crate) fn failed(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    pub(crate) fn next(mut self, step: impl fmt::Display) -> Self {
        self.next_step = Some(step.to_string());
        self
    }

    /// Puts the place (a file, a table) in front of the cause, unless the cause starts with it.
    pub(crate) fn at(mut self, place: impl fmt::Display) -> Self {
        let place = place.to_string();
        if !self.message.strip_prefix(&place).is_some_and(|rest| rest.starts_with([':', ' '])) {
            self.message = format!("{place}: {}", self.message);
        }
        self
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What the user can do about it.
    pub fn next_step(&self) -> Option<&str> {
        self.next_step.as_deref()
    }

    /// Whether the same work may succeed later. Every write is safe to repeat.
    pub fn is_retryable(&self) -> bool {
        match self.kind {
            ErrorKind::Conflict | ErrorKind::Unavailable => true,
            ErrorKind::Usage | ErrorKind::Input | ErrorKind::Failed => false,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<arrow_schema::ArrowError> for Error {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self::failed(error)
    }
}

impl From<parquet::errors::ParquetError> for Error {
    fn from(error: parquet::errors::ParquetError) -> Self {
        Self::failed(error)
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::failed(error)
    }
}
