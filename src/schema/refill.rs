//! Puts values into stored rows by a table's present rules, as if their changes had come now.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, StringArray, new_null_array};
use arrow_select::interleave::interleave;
use foldhash::HashMap;
use itertools::Itertools;

use super::attributes::Count;
use super::fit::Loss;
use super::row_writer::RowWriter;
use super::table::{RESCUED, RESCUED_HASH};
use super::tracking::{joined_hashes, split_hashes};
use super::{Column, ColumnMapping, Table, arrow_schema, value_at};
use crate::change::{Change, Item, Op, Position, Record, Text, Time, Value};
use crate::config::SchemaPolicy;
use crate::error::Result;

/// What one stored row has outside its columns. It replaces what the row has rescued.
pub struct RowValues {
    pub row: usize,
    pub key: Item,
    pub item: Item,
}

/// Where the hash of a row's tracked parts comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TrackedParts {
    AsStored,
    /// The values hold every attribute that a tracked path reaches.
    FromValues,
}

pub struct Refilled<'a> {
    stored: &'a RecordBatch,
    /// The data columns and the two of rescued values, with a row for each of the values.
    written: HashMap<String, ArrayRef>,
    /// For each stored row, its row in `written`.
    places: Vec<Option<usize>>,
    pub rounded: BTreeMap<Text, u64>,
}

impl<'a> Refilled<'a> {
    /// A column that `stored` fills stays as it is, unless it has only a part of a rescued struct.
    pub fn new(
        table: &Table,
        mapping: &ColumnMapping,
        stored: &'a RecordBatch,
        values: Vec<RowValues>,
        parts: TrackedParts,
    ) -> Result<Self> {
        let as_put = |RowValues { row, key, item }| {
            let (position, record) =
                (Position::copied(Time::EPOCH, Time::EPOCH), Record::default());
            (row, Change { op: Op::Modify, key, position, new: Some(item), old: None, record })
        };
        let puts = values.into_iter().map(as_put).collect_vec();
        // What was stored once is never dropped, whatever the policy has become.
        let mut mapping = mapping.clone();
        mapping.policy = SchemaPolicy::Rescue;
        let names = stored.schema_ref().fields().iter().map(|field| field.name());
        let by_name: HashMap<_, _> = names.zip(stored.columns()).collect();
        let (mut writer, mut places) =
            (RowWriter::new(table, &mapping), vec![None; stored.num_rows()]);
        for (at, (row, put)) in puts.iter().enumerate() {
            writer.occupy(|column| {
                by_name.get(&column.name).filter(|it| it.is_valid(*row)).is_some_and(|values| {
                    let is_part =
                        |item| is_part_of(&value_at(values, *row), column, item, &mapping);
                    !(column.kind.is_nested() && put.new.as_ref().is_some_and(is_part))
                })
            });
            writer.append(put)?;
            places[*row] = Some(at);
        }
        let (rounded, mut written) = (writer.counts(Count::Rounded), writer.finish()?);
        written
            .retain(|name, _| is_rescued(name) || table.data_columns().any(|it| it.name == *name));
        if let Some(new) = written.get_mut(RESCUED_HASH).filter(|_| parts == TrackedParts::AsStored)
        {
            *new = with_stored_parts(new, stored, puts.iter().map(|(row, _)| *row));
        }
        Ok(Self { stored, written, places, rounded })
    }

    /// The stored rows that it had values for.
    pub fn rows(&self) -> impl Iterator<Item = usize> {
        self.places.iter().positions(Option::is_some)
    }

    /// Whether the row gets a value in one of these columns that it did not have.
    pub fn fills<'c>(&self, row: usize, mut columns: impl Iterator<Item = &'c Column>) -> bool {
        columns.any(|Column { name, .. }| {
            let stored = || self.stored.column_by_name(name).map(|it| value_at(it, row));
            let new = self.written.get(name).zip(self.places[row]);
            new.is_some_and(|(new, at)| new.is_valid(at) && Some(value_at(new, at)) != stored())
        })
    }

    /// These rows as they are now. A column that `stored` lacks is otherwise NULL.
    pub fn select(&self, columns: &[Column], rows: &[usize]) -> Result<RecordBatch> {
        let combined = |Column { name, kind, .. }: &Column| -> Result<ArrayRef> {
            let old = self.stored.column_by_name(name).cloned();
            let old = old.unwrap_or_else(|| new_null_array(&kind.arrow(), self.stored.num_rows()));
            let new = self.written.get(name);
            let source = |row: &usize| match new.zip(self.places[*row]) {
                Some((new, at)) if is_rescued(name) || new.is_valid(at) => (1, at),
                _ => (0, *row),
            };
            let sources = [old.as_ref(), new.unwrap_or(&old).as_ref()];
            Ok(interleave(&sources, &rows.iter().map(source).collect_vec())?)
        };
        Ok(RecordBatch::try_new(
            arrow_schema(columns),
            columns.iter().map(combined).try_collect()?,
        )?)
    }
}

fn is_rescued(column: &str) -> bool {
    column == RESCUED || column == RESCUED_HASH
}

/// Whether a stored struct is what fitted of a rescued attribute, and not another attribute's value.
pub fn is_part_of(
    stored: &Value,
    column: &Column,
    rescued: &Item,
    mapping: &ColumnMapping,
) -> bool {
    let columns = std::slice::from_ref(column);
    super::nested::count_fields(&column.kind) > 0
        && (rescued.iter().find(|(name, _)| mapping.locate(name, columns).is_some()))
            .is_some_and(|(_, whole)| is_stored_form_of(stored, whole, column, mapping))
}

/// Whether `stored` is what the column holds of `value`.
pub fn is_stored_form_of(
    stored: &Value,
    value: &Value,
    column: &Column,
    mapping: &ColumnMapping,
) -> bool {
    let fitting = mapping.fitting(&column.name);
    let fit = |value| fitting.fit_in_part(value, &column.kind, &mut Loss::default());
    fit(stored).zip(fit(value)).is_some_and(|(stored, value)| stored.is_part_of(&value))
}

/// The new hashes of the rescued values, each with the hash of the tracked parts in its stored row.
fn with_stored_parts(
    new: &ArrayRef,
    stored: &RecordBatch,
    rows: impl Iterator<Item = usize>,
) -> ArrayRef {
    fn text(hashes: Option<&ArrayRef>, row: usize) -> Option<&str> {
        hashes?.as_string_opt::<i32>().filter(|it| it.is_valid(row)).map(|it| it.value(row))
    }
    let joined = rows.enumerate().map(|(at, row)| {
        let (rescued, _) = split_hashes(text(Some(new), at));
        let (_, parts) = split_hashes(text(stored.column_by_name(RESCUED_HASH), row));
        joined_hashes(rescued.map(str::to_owned), parts)
    });
    Arc::new(joined.collect::<StringArray>())
}
