//! Items' keys as values of a table's key columns.

use arrow_array::{ArrayRef, RecordBatch};
use arrow_row::{RowConverter, Rows, SortField};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use itertools::Itertools;

use super::by_name::ByName;
use super::fit::Fitting;
use super::{Cell, Column, ColumnBuilder, ColumnMapping, ColumnType, Table, arrow_schema};
use crate::change::{Item, Number, Value};
use crate::error::Result;

/// Collects keys into a batch of [`Table::key_columns`].
pub struct KeyBuilder<'a> {
    mapping: &'a ColumnMapping,
    columns: Vec<Column>,
    builders: Vec<ColumnBuilder>,
    places: ByName<Option<usize>>,
    cells: Vec<Cell<'a>>,
}

impl<'a> KeyBuilder<'a> {
    pub fn new(table: &Table, mapping: &'a ColumnMapping) -> Self {
        let columns = table.key_columns().cloned().collect_vec();
        let builders = columns.iter().map(|column| ColumnBuilder::new(&column.kind)).collect();
        Self { mapping, columns, builders, places: ByName::default(), cells: Vec::new() }
    }

    /// Adds a row, or returns why the key does not fit. `untyped` is `Record::untyped`.
    pub fn append(&mut self, key: &'a Item, untyped: bool) -> Result<(), String> {
        let mismatch = |columns: &[Column]| {
            let (found, wanted) = (
                key.iter().map(|(name, _)| name).join(", "),
                columns.iter().map(|column| &column.name).join(", "),
            );
            format!("its key is ({found}), and the table's is ({wanted})")
        };
        self.cells.clear();
        self.cells.resize(self.columns.len(), Cell::Null);
        let places = self.places.of(key, |name| self.mapping.locate(name, &self.columns));
        for (place, (name, value)) in places.iter().zip(key.iter()) {
            let place = place
                .filter(|place| self.cells[*place] == Cell::Null)
                .ok_or_else(|| mismatch(&self.columns))?;
            let column = &self.columns[place];
            let fitting = Fitting {
                unit: self.mapping.unit(&column.name),
                one_spelling: !untyped,
                ..Fitting::default()
            };
            self.cells[place] = fitting
                .fit(value, &column.kind)
                .filter(|cell| *cell != Cell::Null)
                .ok_or_else(|| {
                    format!(
                        "its key attribute {name} ({}) does not fit column {} of type {}",
                        value.tag(),
                        column.name,
                        column.kind
                    )
                })?;
        }
        if self.cells.contains(&Cell::Null) {
            return Err(mismatch(&self.columns));
        }
        self.builders
            .iter_mut()
            .zip(&self.cells)
            .try_for_each(|(builder, cell)| builder.append(cell))
            .map_err(|error| error.to_string())
    }

    pub fn finish(self) -> Result<RecordBatch> {
        let arrays = self.builders.into_iter().map(ColumnBuilder::finish).try_collect()?;
        Ok(RecordBatch::try_new(arrow_schema(&self.columns), arrays)?)
    }
}

/// Each row of these columns as bytes that compare as the values do, part by part.
pub fn comparable_rows(columns: &[ArrayRef]) -> Result<Rows> {
    let converter = RowConverter::new(
        columns.iter().map(|column| SortField::new(column.data_type().clone())).collect(),
    )?;
    Ok(converter.convert_columns(columns)?)
}

/// A part of a key as a user types it. Binary is in base64.
pub fn key_value(column: &Column, text: &str) -> Value {
    match column.kind {
        ColumnType::String => None,
        ColumnType::Binary => BASE64_STANDARD.decode(text).ok().map(Value::Binary),
        _ => Number::parse(text).map(Value::Number),
    }
    .unwrap_or_else(|| text.into())
}

/// Sorts by keys in the form of [`comparable_rows`], and those with one key by `tie`.
pub fn sorted_by_key<'a, T: Copy, Tie: Ord>(
    items: impl Iterator<Item = T> + Clone,
    key: impl Fn(T) -> &'a [u8],
    tie: impl Fn(T) -> Tie,
) -> Vec<T> {
    // Most comparisons are settled by the first bytes that differ, without a visit to the key.
    let first = items.clone().next().map(&key).unwrap_or_default();
    let shared = items.clone().fold(first.len(), |shared, item| {
        first[..shared].iter().zip(key(item)).take_while(|(a, b)| a == b).count()
    });
    let head = |item| {
        let bytes = key(item)[shared..].iter().chain(&[0; 8]).take(8);
        bytes.fold(0, |head, byte| head << 8 | u64::from(*byte))
    };
    let mut order: Vec<_> = items.map(|item| (head(item), item)).collect();
    order.sort_unstable_by_key(|(head, _)| *head);
    for alike in order.chunk_by_mut(|a, b| a.0 == b.0) {
        alike.sort_unstable_by_key(|(_, item)| (key(*item), tie(*item)));
    }
    order.into_iter().map(|(_, item)| item).collect()
}
