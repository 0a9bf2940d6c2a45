//! What made a row, as change tables and `metadata_columns` spell it.

use super::{Change, Op};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Backfill,
    Insert,
    Update,
    Delete,
    Expiry,
}

impl Operation {
    pub fn of(change: &Change) -> Self {
        match change.op {
            Op::Remove => Self::Delete,
            Op::Expire => Self::Expiry,
            _ if change.position.is_copied() => Self::Backfill,
            Op::Insert => Self::Insert,
            Op::Modify => Self::Update,
        }
    }

    /// The stored spelling.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Backfill => "backfill",
            Self::Insert => "insert",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Expiry => "expiry",
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        [Self::Backfill, Self::Insert, Self::Update, Self::Delete, Self::Expiry]
            .into_iter()
            .find(|operation| operation.as_str() == text)
    }
}
