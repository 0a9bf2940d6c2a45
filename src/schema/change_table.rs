//! The columns and rows of `<table>_changes`, which has a row for each change to its table.
//! This is a stored format, which docs/internals/format.md describes.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray, TimestampMicrosecondArray, UInt64Array};
use arrow_select::take::take_record_batch;
use itertools::Itertools;

use super::table::{POSITION, revision};
use super::{Column, ColumnType, Table, arrow_schema, comparable_rows};
use crate::change::{Change, Operation, Position};
use crate::error::Result;

/// An [`Operation`].
pub const OP: &str = "_cdc_op";
/// When the change was made in the source.
pub const CHANGED_AT: &str = "_cdc_changed_at";
/// When its batch was appended.
pub const LOADED_AT: &str = "_cdc_loaded_at";
/// Counts the appends from 1, in the order of their commits.
pub const BATCH: &str = "_cdc_batch";

/// All that a merge needs comes first, so that a change table can be merged without its writer.
pub fn columns(table: &Table) -> Vec<Column> {
    let own = [
        (OP, ColumnType::String),
        (CHANGED_AT, ColumnType::Timestamp),
        (LOADED_AT, ColumnType::Timestamp),
        (BATCH, ColumnType::Bigint),
    ];
    let of_batch = table.batch_columns().into_iter().map(|it| Column::new(it.name, it.kind));
    let revision = revision(&table.columns).map(|(column, _)| column.clone());
    of_batch.chain(own.map(|(name, kind)| Column::new(name, kind))).chain(revision).collect()
}

pub fn is_change_table(columns: &[Column]) -> bool {
    [OP, BATCH].iter().all(|name| columns.iter().any(|column| column.name == *name))
}

/// The rows to append for a batch, whose rows are these `changes`. The engine adds the last two
/// [`columns`] when it commits.
pub fn rows(table: &Table, batch: &RecordBatch, changes: &[&Change]) -> Result<RecordBatch> {
    let made_at = |change: &&Change| Position::time_written(change.position.as_str());
    let times: TimestampMicrosecondArray =
        changes.iter().map(|change| made_at(change).map(|time| time.micros())).collect();
    let operations =
        StringArray::from_iter_values(changes.iter().map(|it| Operation::of(it).as_str()));
    let own: [ArrayRef; 2] = [Arc::new(operations), Arc::new(times)];
    let values = batch.columns().iter().cloned().chain(own).collect_vec();
    Ok(RecordBatch::try_new(arrow_schema(&columns(table)[..values.len()]), values)?)
}

/// Rows of [`Table::batch_columns`] in any order, as `Write::Merge` takes them.
pub fn as_batch(table: &Table, rows: &RecordBatch) -> Result<RecordBatch> {
    let encoded = |names: &[&str]| {
        let values = names.iter().filter_map(|name| rows.column_by_name(name).cloned());
        comparable_rows(&values.collect_vec())
    };
    let keys = encoded(&table.format.key.iter().map(String::as_str).collect_vec())?;
    let positions = encoded(&[POSITION])?;
    let identity = |row: &usize| (keys.row(*row), positions.row(*row));
    let mut order = (0..rows.num_rows()).sorted_by_key(identity).collect_vec();
    order.dedup_by_key(|row| identity(row));
    if table.history.is_none() {
        let of_keys = order.chunk_by(|a, b| keys.row(*a) == keys.row(*b));
        order = of_keys.filter_map(|of_key| of_key.last().copied()).collect();
    }
    Ok(take_record_batch(rows, &order.into_iter().map(|row| row as u64).collect::<UInt64Array>())?)
}
