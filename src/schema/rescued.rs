//! Moves a history's rescued values into the columns and struct fields that can hold them by now.
//! Versions are compared column by column, so a value that stayed behind would look like a change.

use std::collections::BTreeMap;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, UInt64Array};
use arrow_select::take::take_record_batch;
use itertools::Itertools;

use super::nested::count_fields;
use super::refill::{Refilled, RowValues, TrackedParts};
use super::table::{POSITION, PREFIX, RESCUED};
use super::{Column, ColumnMapping, Table, comparable_rows};
use crate::change::{Item, Text};
use crate::error::Result;

/// A history's tracked columns that may hold more than they did when a row was stored: those that
/// were added since, those with structs, and those that round. A table is created or adopted with
/// [`POSITION`] as its last column.
pub fn widened_columns<'a>(table: &'a Table, mapping: &ColumnMapping) -> Vec<&'a Column> {
    let added = table.columns.iter().skip_while(|column| column.name != POSITION);
    let is_widened = |column: &&Column| {
        added.clone().any(|it| it.name == column.name)
            || count_fields(&column.kind) > 0
            || mapping.rounded.contains(&column.name)
    };
    let tracked = table.tracked_columns().filter(|column| !column.name.starts_with(PREFIX));
    tracked.filter(|_| table.history.is_some()).filter(is_widened).collect()
}

/// The columns that [`placed`] needs to tell whether it would change a row that has rescued values.
pub fn deciding_columns(table: &Table, mapping: &ColumnMapping) -> Vec<Column> {
    let decides = |column: &&Column| {
        column.name == RESCUED
            || count_fields(&column.kind) > 0
            || mapping.derived.iter().any(|it| it.column == column.name)
    };
    table.columns.iter().filter(decides).cloned().collect()
}

pub struct Placed {
    /// [`Table::batch_columns`] of the rows that change.
    pub rows: RecordBatch,
    /// How many of the moved values were rounded, by attribute.
    pub rounded: BTreeMap<Text, u64>,
}

/// The distinct keys of the batch's rows that have a value in one of these columns.
pub fn keys_using(table: &Table, columns: &[&Column], batch: &RecordBatch) -> Result<RecordBatch> {
    let index_of = |column: &Column| batch.schema_ref().index_of(&column.name);
    let keys = batch.project(&table.key_columns().map(index_of).collect::<Result<Vec<_>, _>>()?)?;
    let values = columns.iter().filter_map(|it| batch.column_by_name(&it.name)).collect_vec();
    let rows = (0..batch.num_rows()).filter(|row| values.iter().any(|it| it.is_valid(*row)));
    first_of_each(&keys, keys.columns(), rows)
}

/// The stored rows in which more of a rescued value fits now, with it moved. `parse` reads the text
/// of [`RESCUED`].
pub fn placed(
    table: &Table,
    mapping: &ColumnMapping,
    stored: &RecordBatch,
    parse: impl Fn(&str) -> Option<Item>,
) -> Result<Placed> {
    let texts = stored.column_by_name(RESCUED).and_then(|texts| texts.as_string_opt::<i32>());
    let values = |(row, json): (usize, Option<&str>)| {
        Some(RowValues { row, key: Item::default(), item: parse(json?)? })
    };
    let values = texts.into_iter().flatten().enumerate().filter_map(values).collect();
    let refilled = Refilled::new(table, mapping, stored, values, TrackedParts::AsStored)?;
    let moved =
        refilled.rows().filter(|row| refilled.fills(*row, table.data_columns())).collect_vec();
    let rows = refilled.select(&table.batch_columns(), &moved)?;
    Ok(Placed { rows, rounded: refilled.rounded })
}

/// The rows with each key and position once. Writers that raced may have stored a version twice.
pub fn distinct(table: &Table, rows: &RecordBatch) -> Result<RecordBatch> {
    let names = table.format.key.iter().map(String::as_str).chain([POSITION]);
    let identity = names.filter_map(|name| rows.column_by_name(name).cloned()).collect_vec();
    first_of_each(rows, &identity, 0..rows.num_rows())
}

/// Of the rows `among`, the first with each value of the columns `by`.
fn first_of_each(
    rows: &RecordBatch,
    by: &[ArrayRef],
    among: impl Iterator<Item = usize>,
) -> Result<RecordBatch> {
    let by = comparable_rows(by)?;
    let first: UInt64Array = among.unique_by(|row| by.row(*row)).map(|row| row as u64).collect();
    Ok(take_record_batch(rows, &first)?)
}
