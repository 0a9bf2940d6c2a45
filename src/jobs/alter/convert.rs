//! Turns stored rows into those that a config's rules would have given. No I/O.
//!
//! The values that the change can reach are taken out of their columns, joined with the rescued
//! ones, concealed, and stored again by the same code as any change.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch};
use itertools::Itertools;

use super::items::{Moved, Rules};
use crate::change::{Item, Value};
use crate::engine::{AlteredColumn, Origin, reshaped};
use crate::error::{Error, Result};
use crate::schema::refill::{Refilled, RowValues, TrackedParts};
use crate::schema::table::{END, HAS_OLD_IMAGE, OPENS, REMOVAL_CAUSE, RESCUED, START};
use crate::schema::{Column, KeyBuilder, arrow_schema, members_at, value_at};
use crate::source::json::parse_item;

pub struct Converter {
    rules: Rules,
    columns: Vec<AlteredColumn>,
    /// The old name of each key column, in the new key's order.
    key: Vec<String>,
    moved: Vec<Moved>,
    parts: TrackedParts,
}

/// How many rows a conversion changes, apart from their types.
#[derive(Debug, Clone, Copy, Default)]
pub struct Effects {
    pub concealed: u64,
    /// Rows that get a value where they had none, and those of them that had nothing rescued.
    pub filled: u64,
    pub filled_from_columns: u64,
    pub newly_rescued: u64,
    pub rounded_values: u64,
}

impl Converter {
    /// `old` has each old column with its new name, and `columns` are the new ones.
    pub fn new(rules: Rules, old: &[(&Column, &String)], columns: Vec<AlteredColumn>) -> Self {
        let (mapping, privacy) = (&rules.mapping, rules.target.privacy());
        let is_private = |name: &str| privacy.concealment(name).is_some();
        let recomputes_parts =
            old.iter().any(|(_, name)| is_private(name) && mapping.versions.splits(name));
        let moved = |&(column, name): &(&Column, &String)| {
            let new = columns.iter().find(|it| it.column.name == *name)?;
            let is_data = rules.table.data_columns().any(|it| it.name == *name);
            let is_moved = matches!(new.origin, Origin::Converted(_))
                || is_private(name)
                || rules.derives_again(column, name)
                || (recomputes_parts && mapping.versions.splits(name));
            (is_data && is_moved && !rules.table.is_key(name))
                .then(|| rules.moved(column, &new.column))
        };
        let old_name = |key: &String| Some(old.iter().find(|it| it.1 == key)?.0.name.clone());
        Self {
            moved: old.iter().filter_map(moved).collect(),
            key: rules.table.format.key.iter().filter_map(old_name).collect(),
            parts: if recomputes_parts { TrackedParts::FromValues } else { TrackedParts::AsStored },
            columns,
            rules,
        }
    }

    /// Whether it does more to a row without rescued values than to cast or copy its columns.
    pub fn reads_every_row(&self) -> bool {
        let is_cast = |Moved { old, attribute, .. }: &Moved| {
            let new =
                self.columns.iter().find(|it| it.origin == Origin::Converted(old.name.clone()));
            new.is_some_and(|it| it.column.kind.is_cast_from(&old.kind))
                && self.rules.target.privacy().concealment(attribute).is_none()
        };
        !self.moved.iter().all(is_cast) || !self.rules.mapping.derived.is_empty()
    }

    /// Whether [`Converter::count`] needs this old column for every row.
    pub fn needs(&self, column: &Column) -> bool {
        [RESCUED, START, END].contains(&column.name.as_str())
            || self.key.contains(&column.name)
            || self.moved.iter().any(|it| it.old.name == column.name)
            || self.rules.mapping.derived.iter().any(|it| it.column == column.name)
            || column.kind.is_nested()
    }

    pub fn convert(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let kept = self.kept_columns(rows)?;
        let (values, _) = self.values(rows)?;
        let columns = self.columns.iter().map(|it| it.column.clone()).collect_vec();
        self.refill(&kept, values)?.select(&columns, &(0..rows.num_rows()).collect_vec())
    }

    pub fn count(&self, rows: &RecordBatch, effects: &mut Effects) -> Result<()> {
        let (kept, (values, concealed)) = (self.kept_columns(rows)?, self.values(rows)?);
        let refilled = self.refill(&kept, values)?;
        let was_moved =
            |it: &&Column| self.moved.iter().any(|moved| self.column_of(moved) == it.name);
        let others = self.rules.table.data_columns().filter(|it| !was_moved(it)).collect_vec();
        let moved = self.rules.table.data_columns().filter(was_moved);
        let moved = moved.chain(self.rules.table.column(RESCUED)).cloned().collect_vec();
        let after = refilled.select(&moved, &(0..rows.num_rows()).collect_vec())?;
        for row in refilled.rows().filter(|row| concealed.binary_search(row).is_err()) {
            let has = |rows: &RecordBatch, name: &str| {
                rows.column_by_name(name).is_some_and(|it| it.is_valid(row))
            };
            let cell = |rows: &RecordBatch, name: &str| {
                rows.column_by_name(name).map(|it| value_at(it, row).to_text().into_owned())
            };
            let gains = |it: &Moved| match self.column_of(it) {
                new if it.was_derived => cell(rows, &it.old.name) != cell(&after, &new),
                new => !has(rows, &it.old.name) && has(&after, &new),
            };
            let is_filled =
                self.moved.iter().any(gains) || refilled.fills(row, others.iter().copied());
            effects.filled += u64::from(is_filled);
            effects.filled_from_columns += u64::from(is_filled && !has(rows, RESCUED));
            effects.newly_rescued += u64::from(!has(rows, RESCUED) && has(&after, RESCUED));
        }
        effects.concealed += concealed.len() as u64;
        effects.rounded_values += refilled.rounded.values().sum::<u64>();
        Ok(())
    }

    fn column_of(&self, moved: &Moved) -> String {
        self.rules.mapping.column_name(&moved.attribute)
    }

    fn refill<'a>(&self, kept: &'a RecordBatch, values: Vec<RowValues>) -> Result<Refilled<'a>> {
        Refilled::new(&self.rules.table, &self.rules.mapping, kept, values, self.parts)
    }

    /// The rows in the new columns, with NULL in those whose values are moved.
    fn kept_columns(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let mut kept = Vec::new();
        for AlteredColumn { column, origin } in &self.columns {
            let (Origin::Kept(old) | Origin::Converted(old)) = origin else {
                continue;
            };
            let is_moved = self.moved.iter().any(|it| it.old.name == *old);
            let values = match (rows.column_by_name(old).filter(|_| !is_moved), origin) {
                (None, _) => continue,
                (Some(values), Origin::Converted(_)) => self.converted_key(values, column)?,
                (Some(values), _) if old == OPENS && self.rules.loses_values => {
                    all_opening(values, rows)
                }
                (Some(values), _) => values.clone(),
            };
            kept.push((&column.name, values));
        }
        let schema = arrow_schema(self.columns.iter().map(|it| &it.column));
        reshaped(&RecordBatch::try_from_iter(kept)?, &schema)
    }

    /// A key cannot be rescued, and two keys must not become one.
    fn converted_key(&self, old: &ArrayRef, column: &Column) -> Result<ArrayRef> {
        let mut table = self.rules.table.clone();
        table.format.key = vec![column.name.clone()];
        let keys = (0..old.len()).map(|row| Item::from_iter([(&*column.name, value_at(old, row))]));
        let (keys, mut builder) =
            (keys.collect_vec(), KeyBuilder::new(&table, &self.rules.mapping));
        let fits = keys.iter().all(|key| builder.append(key, false).is_ok());
        let new = builder.finish()?.column(0).clone();
        if fits
            && (0..old.len())
                .all(|row| value_at(old, row).to_text() == value_at(&new, row).to_text())
        {
            return Ok(new);
        }
        Err(Error::usage(format!(
            "not every key in {} is the same as {}",
            column.name, column.kind
        ))
        .with_hint(super::columns::how_to_rebuild(&table.name)))
    }

    /// Also returns the rows in which something was concealed.
    fn values(&self, rows: &RecordBatch) -> Result<(Vec<RowValues>, Vec<usize>)> {
        let (mut values, mut concealed) = (Vec::new(), Vec::new());
        let Some(rescued) = rows.column_by_name(RESCUED).and_then(|it| it.as_string_opt::<i32>())
        else {
            return Ok((values, concealed));
        };
        let moved =
            self.moved.iter().filter_map(|it| Some((it, rows.column_by_name(&it.old.name)?)));
        let moved = moved.collect_vec();
        let names = self.rules.table.format.key.iter().map(|it| self.rules.target.attribute_of(it));
        let key = names.zip(self.key.iter().filter_map(|it| rows.column_by_name(it))).collect_vec();
        for (row, json) in rescued.iter().enumerate().filter(|(row, _)| has_image(rows, *row)) {
            let item = json.map(parse_item).transpose();
            let item = item.map_err(|fault| Error::failed(fault.reason(RESCUED)))?;
            let mut item = item.unwrap_or_default();
            for (moved, values) in &moved {
                self.rules.add_value(&mut item, moved, members_at(values, row));
            }
            let key = key.iter().map(|(name, values)| (name, value_at(values, row))).collect();
            self.rules.remove_derived_values(&key, &mut item, &self.moved);
            concealed.extend(self.rules.conceal(&key, &mut item)?.then_some(row));
            values.push(RowValues { row, key, item });
        }
        Ok((values, concealed))
    }
}

/// A history's marker, and a removal in a change table, hold only their key.
fn has_image(rows: &RecordBatch, row: usize) -> bool {
    let cell = |name| rows.column_by_name(name).map_or(Value::Null, |values| value_at(values, row));
    let end = cell(END);
    (end.is_null() || end != cell(START))
        && (cell(REMOVAL_CAUSE).is_null() || !cell(HAS_OLD_IMAGE).is_null())
}

/// True for each version. A change table's rows have no start, and stay as they are.
fn all_opening(opens: &ArrayRef, rows: &RecordBatch) -> ArrayRef {
    if rows.column_by_name(START).is_none() {
        return opens.clone();
    }
    Arc::new(
        (0..rows.num_rows())
            .map(|row| has_image(rows, row).then_some(true))
            .collect::<BooleanArray>(),
    )
}
