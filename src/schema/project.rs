//! Changes to the typed batch that both engines take, so that bad values are found once, before any SQL.

use std::collections::BTreeMap;

use arrow_array::{RecordBatch, UInt32Array};
use arrow_select::take::take;
use itertools::Itertools;

use super::attributes::Count;
use super::keys::{KeyBuilder, comparable_rows, sorted_by_key};
use super::row_writer::RowWriter;
use super::{ColumnMapping, Table, arrow_schema};
use crate::change::{Change, Text};
use crate::config::Mode;
use crate::error::{Error, Result};

pub struct Projected {
    /// As `engine::Write::Merge` takes it, but perhaps empty.
    pub batch: RecordBatch,
    /// For each row of the batch, the index of its change.
    pub origins: Vec<usize>,
    /// The index of each change that cannot be applied, and why.
    pub refused: Vec<(usize, String)>,
    /// How many values were rescued, by attribute.
    pub rescued: BTreeMap<Text, u64>,
    /// How many values were dropped under `schema = "fixed"`, by attribute.
    pub dropped: BTreeMap<Text, u64>,
    /// How many values `round` changed, by attribute.
    pub rounded: BTreeMap<Text, u64>,
}

/// Which of a key's changes become rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kept {
    /// Those that a merge takes: in a mirror only the newest.
    ForMerge,
    Every,
}

pub fn project(
    table: &Table,
    mapping: &ColumnMapping,
    changes: &[&Change],
    kept: Kept,
) -> Result<Projected> {
    let mut keys = KeyBuilder::new(table, mapping);
    let (mut accepted, mut refused) = (Vec::with_capacity(changes.len()), Vec::new());
    for (index, change) in changes.iter().enumerate() {
        match keys.append(&change.key, change.record.untyped) {
            Ok(()) => accepted.push(index),
            Err(reason) => refused.push((index, reason)),
        }
    }
    let keys = keys.finish()?;
    let only_newest = kept == Kept::ForMerge && table.format.mode == Mode::Upsert;
    let order = surviving(&keys, |row| changes[accepted[row]], only_newest)?;
    let origins = order.iter().map(|row| accepted[*row as usize]).collect_vec();

    // Changes lie in memory in the order that they were read, and are far quicker to visit in it.
    let mut places = vec![None; accepted.len()];
    (0..).zip(&order).for_each(|(place, row)| places[*row as usize] = Some(place));
    let (mut rows, mut written_at) = (RowWriter::new(table, mapping), vec![0; order.len()]);
    let survivors = accepted.iter().zip(places).filter_map(|(index, place)| Some((index, place?)));
    for (row, (index, place)) in (0..).zip(survivors) {
        rows.append(changes[*index])?;
        written_at[place] = row;
    }
    let [rescued, dropped, rounded] =
        [Count::Rescued, Count::Dropped, Count::Rounded].map(|it| rows.counts(it));
    let mut arrays = rows.finish()?;
    let (order, written_at) = (UInt32Array::from(order), UInt32Array::from(written_at));
    for values in arrays.values_mut() {
        *values = take(values, &written_at, None)?;
    }
    for (column, values) in table.key_columns().zip(keys.columns()) {
        arrays.insert(column.name.clone(), take(values, &order, None)?);
    }
    let columns = table.batch_columns();
    let arrays = columns.iter().filter_map(|column| arrays.remove(&column.name)).collect();
    Ok(Projected {
        batch: RecordBatch::try_new(arrow_schema(&columns), arrays)?,
        origins,
        refused,
        rescued,
        dropped,
        rounded,
    })
}

/// The rows of `keys` that count, by key and position: the last one read at each position,
/// or only each key's newest.
fn surviving<'a>(
    keys: &RecordBatch,
    change: impl Fn(usize) -> &'a Change,
    only_newest: bool,
) -> Result<Vec<u32>> {
    let keys = comparable_rows(keys.columns())?;
    let count = u32::try_from(keys.num_rows()).map_err(Error::from_cause)?;
    let key = |row: u32| keys.row(row as usize).data();
    let position = |row: u32| &change(row as usize).position;
    let mut order = sorted_by_key(0..count, key, |row| (position(row), row));
    order.dedup_by(|newer, older| {
        let is_replaced =
            key(*older) == key(*newer) && (only_newest || position(*older) == position(*newer));
        if is_replaced {
            *older = *newer;
        }
        is_replaced
    });
    Ok(order)
}

#[cfg(test)]
mod tests {
    use super::super::table::HAS_OLD_IMAGE;
    use super::super::value_at;
    use super::*;
    use crate::change::{Item, Op, Position, Record, Time, Value};
    use crate::target::tests::resolved;

    #[test]
    fn a_mirrors_removal_holds_its_old_image_and_counts_none_of_it_as_rescued() {
        let change = |id: i64, op: Op, image: Option<Item>| Change {
            op,
            key: [("id", id.into())].into_iter().collect(),
            position: Position::sequenced(Time::EPOCH, "1").unwrap(),
            new: image.clone().filter(|_| !op.removes()),
            old: image.filter(|_| op.removes()),
            record: Record::default(),
        };
        let changes = [
            change(1, Op::Insert, Some([("a", "new".into())].into_iter().collect())),
            change(
                2,
                Op::Remove,
                Some([("a", "old".into()), ("b", 1.into())].into_iter().collect()),
            ),
            change(3, Op::Remove, None),
        ];
        let target = resolved("");
        let table = target.plan(None, &changes.each_ref()).unwrap().table;
        let Projected { batch, rescued, .. } =
            project(&table, target.mapping(), &changes.each_ref(), Kept::ForMerge).unwrap();
        let column = |name| [0, 1, 2].map(|row| value_at(&batch[name], row));
        assert_eq!(column("a"), ["new".into(), "old".into(), Value::Null]);
        assert_eq!(column(HAS_OLD_IMAGE), [Value::Null, Value::Bool(true), Value::Null]);
        assert!(table.column("b").is_none() && rescued.is_empty());
    }
}
