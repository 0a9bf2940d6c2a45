//! Stored rows as items again, for changes that carry less than a whole image.

use arrow_array::{RecordBatch, UInt64Array};
use arrow_select::take::take_record_batch;
use futures::TryStreamExt;
use itertools::Itertools;

use super::ReadyTable;
use crate::change::{Change, Item, Position, Text, Value};
use crate::config::OnDelete;
use crate::engine::{self, Engine, MAX_STORED_BYTES, Rows, Selection, Versions};
use crate::error::{Error, Result};
use crate::schema::table::{DELETED, POSITION, RESCUED};
use crate::schema::{KeyBuilder, Table, comparable_rows, value_at};
use crate::source::json::parse_item;
use crate::target::Target;

#[derive(Debug, Clone)]
pub struct StoredItem {
    /// Without the key. Attributes have their columns' names, and rescued ones their own.
    pub item: Item,
    /// `None` in a row that the user wrote.
    pub position: Option<Position>,
    pub is_flagged_deleted: bool,
}

/// The current row of each of these changes' keys, where there is one.
pub async fn current(
    engine: &dyn Engine,
    ready: &ReadyTable,
    changes: &[&Change],
) -> Result<Vec<Option<StoredItem>>> {
    let selection = Selection { versions: Versions::Current, ..Selection::default() };
    let as_item = |batch: &RecordBatch, row| row_as_item(&ready.table, batch, row);
    let found = by_key(engine, ready, changes, selection, as_item).await?;
    Ok(found.into_iter().map(|mut rows| rows.pop()).collect())
}

/// For each of these changes, what `convert` makes of the selected rows that have its key.
pub async fn by_key<T: Clone>(
    engine: &dyn Engine,
    ready: &ReadyTable,
    changes: &[&Change],
    selection: Selection,
    convert: impl Fn(&RecordBatch, usize) -> Result<T>,
) -> Result<Vec<Vec<T>>> {
    Ok(read(engine, ready, changes, selection, &convert, &|_| 0).await?.0)
}

/// As [`by_key`], but stops once the results' `bytes_of` are over [`MAX_STORED_BYTES`]. Also
/// returns whether it has read every row.
async fn read<T: Clone>(
    engine: &dyn Engine,
    ready: &ReadyTable,
    changes: &[&Change],
    selection: Selection,
    convert: &impl Fn(&RecordBatch, usize) -> Result<T>,
    bytes_of: &impl Fn(&T) -> usize,
) -> Result<(Vec<Vec<T>>, bool)> {
    let table = &ready.table;
    let mut keys = KeyBuilder::new(table, &ready.mapping);
    let fitting = (0..changes.len())
        .filter(|at| keys.append(&changes[*at].key, changes[*at].record.untyped).is_ok())
        .collect_vec();
    let keys = keys.finish()?;
    let wanted = comparable_rows(keys.columns())?;
    let distinct: UInt64Array =
        (0..keys.num_rows()).unique_by(|row| wanted.row(*row)).map(|row| row as u64).collect();
    if distinct.is_empty() {
        return Ok((vec![Vec::new(); changes.len()], true));
    }
    let selection = Selection { keys: Some(take_record_batch(&keys, &distinct)?), ..selection };
    let changes_by_key = &wanted.iter().map(|key| key.data()).zip(fitting).into_group_map();
    let consume = |mut batches: Rows| async move {
        let (mut stored, mut bytes) = (vec![Vec::new(); changes.len()], 0);
        while let Some(batch) = batches.try_next().await? {
            let key_columns = table
                .key_columns()
                .filter_map(|column| batch.column_by_name(&column.name).cloned())
                .collect_vec();
            for (row, key) in comparable_rows(&key_columns)?.iter().enumerate() {
                if bytes > MAX_STORED_BYTES {
                    return Ok((stored, false));
                }
                let found = convert(&batch, row)?;
                bytes += bytes_of(&found);
                let wanting = changes_by_key.get(key.data()).map_or(&[][..], Vec::as_slice);
                for (at, found) in wanting.iter().zip(std::iter::repeat_n(found, wanting.len())) {
                    stored[*at].push(found);
                }
            }
        }
        Ok((stored, true))
    };
    engine::read_with(engine, table, selection, consume).await
}

/// One row of a batch with all of the table's columns.
pub fn row_as_item(table: &Table, batch: &RecordBatch, row: usize) -> Result<StoredItem> {
    let cell =
        |name: &str| batch.column_by_name(name).map_or(Value::Null, |values| value_at(values, row));
    let values = table
        .data_columns()
        .filter(|column| !table.is_key(&column.name))
        .map(|column| (column.name.as_str(), cell(&column.name)));
    let mut item: Item = values.filter(|(_, value)| !value.is_null()).collect();
    if let Value::String(json) = cell(RESCUED) {
        let rescued = parse_item(&json)
            .map_err(|fault| Error::failed(fault.reason(RESCUED)).at(&table.name))?;
        rescued.into_iter().for_each(|(name, value)| item.insert(name, value));
    }
    Ok(StoredItem {
        item,
        position: Position::parse(&cell(POSITION).to_text()),
        is_flagged_deleted: cell(DELETED) == Value::Bool(true),
    })
}

/// A flagged removal keeps the item's last values. One without an old image takes them from the
/// put before it in the batch or from the stored row, whichever is newer.
///
/// If the stored rows do not all fit in memory, this takes the removals that it has not reached
/// out of `changes`, and returns them for a later commit.
pub async fn fill_flagged_removals(
    engine: &dyn Engine,
    ready: &ReadyTable,
    target: &Target,
    changes: &mut Vec<Change>,
) -> Result<Vec<Change>> {
    // A copy and a stream may spell one key in different ways.
    let key_of = |change: &Change| {
        let parts = change.key.iter();
        let part = |(name, value): (&Text, &Value)| {
            (ready.mapping.column_name(name), value.to_text().into_owned())
        };
        parts.map(part).sorted().collect_vec()
    };
    let bare = changes.iter().positions(|change| {
        change.old.is_none() && ready.mapping.removal(change.op) == Some(OnDelete::Flag)
    });
    let bare =
        bare.into_group_map_by(|at| key_of(&changes[*at])).into_values().sorted().collect_vec();
    // A mirror takes only a key's newest change, so the others need no copy of its row.
    let newest = (bare.iter())
        .filter_map(|of_key| of_key.iter().copied().max_by_key(|at| &changes[*at].position))
        .collect_vec();
    let removals = newest.iter().map(|at| &changes[*at]).collect_vec();
    let selection = Selection { versions: Versions::Current, ..Selection::default() };
    let as_item = |batch: &RecordBatch, row| row_as_item(&ready.table, batch, row);
    let bytes_of = |stored: &StoredItem| stored.item.size();
    let (mut stored, has_read_all) =
        read(engine, ready, &removals, selection, &as_item, &bytes_of).await?;
    let mut is_left = vec![false; changes.len()];
    for (of_key, stored) in bare.iter().zip(&stored) {
        of_key.iter().for_each(|at| is_left[*at] = stored.is_empty() && !has_read_all);
    }
    for (removal, rows) in removals.iter().zip(&mut stored) {
        let position = rows.last().and_then(|row| row.position.as_ref());
        if target.erases_at(removal, position.map_or("", Position::as_str))? {
            rows.clear();
        }
    }

    let puts = changes
        .iter()
        .filter(|change| change.new.is_some())
        .into_group_map_by(|change| key_of(change));
    let last_image = |(removal, mut stored): (&Change, Vec<StoredItem>)| {
        let earlier = puts.get(&key_of(removal)).into_iter().flatten();
        let earlier = earlier.filter(|put| put.position < removal.position);
        let images = (earlier.max_by_key(|put| &put.position).into_iter())
            .map(|put| (Some(put.position.clone()), without_key(put)))
            .chain(stored.pop().map(|stored| (stored.position, Some(stored.item))));
        images.max_by(|a, b| a.0.cmp(&b.0)).and_then(|(_, image)| image)
    };
    let images = removals.into_iter().zip(stored).map(last_image).collect_vec();
    for (at, image) in newest.into_iter().zip(images).filter(|(at, _)| !is_left[*at]) {
        changes[at].old = image;
    }
    let mut is_left = is_left.into_iter();
    Ok(changes.extract_if(.., |_| is_left.next() == Some(true)).collect())
}

fn without_key(put: &Change) -> Option<Item> {
    let attributes = put.new.clone()?.into_iter();
    Some(attributes.filter(|(name, _)| put.key.get(name).is_none()).collect())
}
