//! A snapshot whose source is another table in Athena, and what Athena finds out about it.

use crate::change::verdict::Tally;
use crate::change::{Position, Time};
use crate::config::{OnDelete, TableName};
use crate::schema::{Column, Table};

/// What is copied from a source table into one target.
#[derive(Debug, Clone)]
pub struct TableCopy {
    pub source: TableName,
    pub source_columns: Vec<Column>,
    /// The target, with the columns that it will have.
    pub table: Table,
    /// The columns that the target has now. It is empty if the target does not exist.
    pub existing: Vec<Column>,
    pub has_tombstones: bool,
    /// Each source column that is copied, with the target's column that takes it.
    pub feeds: Vec<(Column, Column)>,
    /// Source columns whose values are only counted.
    pub dropped: Vec<Column>,
    /// A row is taken if each of these columns matches one of its patterns, where `*` is any text.
    pub filters: Vec<(Column, Vec<String>)>,
    pub position: Position,
    /// The position, just below `position`, at which a mirror's duplicate rows are removed.
    pub clearing: Position,
    /// From when a copied item is valid, if it is the first version of its key.
    pub valid_from: Option<Time>,
    /// What happens to a key that the source lacks.
    pub removal: OnDelete,
}

#[derive(Debug, Clone, Default)]
pub struct CopyCheck {
    /// How many rows match the filters.
    pub rows: u64,
    pub unmatched: u64,
    pub null_keys: u64,
    /// A key that occurs more than once, as `spell_key` formats it.
    pub repeated_key: Option<String>,
    /// How many values each of [`TableCopy::dropped`] holds.
    pub dropped: Vec<u64>,
    /// A checksum of the matching rows, by which a later statement notices a changed source.
    pub fingerprint: String,
}

#[derive(Debug, Clone, Default)]
pub struct CopyComparison {
    pub tally: Tally,
    pub current_keys: u64,
    /// How many keys are to be written or removed.
    pub writes: u64,
    /// How many of those keys have several rows in a mirror.
    pub clearings: u64,
    pub is_stream_fed: bool,
    pub has_unadopted_rows: bool,
}
