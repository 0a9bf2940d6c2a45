//! Applies a batch to a mirror and its tombstones.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, BooleanArray, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow_select::filter::filter_record_batch;
use futures::future::try_join;
use itertools::Itertools;

use super::Native;
use super::commit::publish;
use super::edit::{Edit, Purpose};
use super::keys::Keys;
use super::lookup::{KeyMatches, Lookup};
use super::table::LoadedTable;
use super::view::{RowAddress, SnapshotView};
use crate::change::Time;
use crate::engine::rows::{replaced, reshaped, text_at, texts};
use crate::error::{Error, Result};
use crate::schema::table::{POSITION, REMOVAL_CAUSE, WRITTEN_AT};
use crate::schema::{Table, arrow_schema};

/// A stored row whose key is in the batch: the batch's row, and the stored row's address and
/// position.
type Match<'a> = (usize, RowAddress, Option<&'a str>);

pub struct Matches(Vec<KeyMatches>);

impl Matches {
    /// A row that is older than its key's change may be given without its position.
    pub async fn find(view: &SnapshotView, keys: &Keys, changes: &StringArray) -> Result<Self> {
        let lookup = Lookup { exact_from: Some(changes), ..Lookup::new(keys, Some(POSITION)) };
        view.find(lookup, |_| true).await.map(Self)
    }

    pub fn iter(&self) -> impl Iterator<Item = Match<'_>> {
        self.0.iter().flat_map(|found| {
            let hits = found.hits.iter().zip(found.values.as_string::<i32>());
            hits.map(|((key, place), position)| (*key as usize, *place, position))
        })
    }
}

/// What a change did to the stored rows of its key.
#[derive(Clone, Copy, PartialEq, Eq)]
enum KeyOutcome {
    NoRow,
    Deleted,
    /// A stored row is at least as new as the change.
    Kept,
}

/// Deletes the rows that are older than their key's change, and all but one of the others.
/// Gives each change's outcome, and the number of rows deleted.
fn delete_superseded<'a>(
    edit: &mut Edit,
    matches: impl Iterator<Item = Match<'a>>,
    changes: &StringArray,
) -> (Vec<KeyOutcome>, u64) {
    let mut outcomes = vec![KeyOutcome::NoRow; changes.len()];
    let mut newest = vec![None; changes.len()];
    let mut deleted = 0;
    for (row, place, position) in matches {
        let loser = if position < text_at(changes, row) {
            Some(place)
        } else {
            let (this, other) = (Some((position, place)), newest[row]);
            newest[row] = this.max(other);
            this.min(other).map(|(_, place)| place)
        };
        if let Some(place) = loser {
            edit.delete(place);
            deleted += 1;
        }
        outcomes[row] = if newest[row].is_some() { KeyOutcome::Kept } else { KeyOutcome::Deleted };
    }
    (outcomes, deleted)
}

fn filter_rows(rows: &RecordBatch, keep: impl Fn(usize) -> bool) -> Result<RecordBatch> {
    let keep: BooleanArray = (0..rows.num_rows()).map(keep).collect();
    Ok(filter_record_batch(rows, &keep)?)
}

/// Adds the batch's removals to the tombstones. Also returns, for each row among `keys`, whether it
/// already had a tombstone that is at least as new.
async fn write_tombstones(
    tombstones: &LoadedTable,
    table: &Table,
    batch: &RecordBatch,
    keys: &Keys,
) -> Result<(Edit, Vec<bool>)> {
    let columns = table.tombstone_columns();
    if arrow_schema(&tombstones.columns()?) != arrow_schema(&columns) {
        return Err(Error::usage(format!("{} has another key than its mirror", tombstones.name))
            .with_hint("give its key columns the mirror's names and types"));
    }
    let (changes, causes) = (texts(batch, POSITION)?, texts(batch, REMOVAL_CAUSE)?);
    let view = SnapshotView::for_merge(tombstones).await?;
    let matches = Matches::find(&view, keys, changes).await?;
    let mut has_newer_tombstone = vec![false; batch.num_rows()];
    for (row, _, position) in matches.iter() {
        has_newer_tombstone[row] |= position >= text_at(changes, row);
    }
    let mut edit = Edit::new(&view, Purpose::Change)?;
    delete_superseded(&mut edit, matches.iter().filter(|(row, ..)| causes.is_valid(*row)), changes);
    let new = filter_rows(batch, |row| causes.is_valid(row) && !has_newer_tombstone[row])?;
    let now = TimestampMicrosecondArray::from_value(Time::now().micros(), new.num_rows());
    let new = reshaped(&new, &arrow_schema(&columns))?;
    edit.insert(replaced(&new, [(WRITTEN_AT, Arc::new(now))])?).await?;
    Ok((edit, has_newer_tombstone))
}

impl Native {
    pub(super) async fn merge_mirror(
        &self,
        stored: &LoadedTable,
        table: &Table,
        batch: &RecordBatch,
    ) -> Result<u64> {
        stored.require_columns(&table.columns)?;
        let (changes, causes) = (texts(batch, POSITION)?, texts(batch, REMOVAL_CAUSE)?);
        let view = SnapshotView::for_merge(stored).await?;
        let mut edit = Edit::new(&view, Purpose::Change)?;
        let mut keys = Keys::new(table.key_columns().cloned().collect(), batch)?;
        let matches = Matches::find(&view, &keys, changes).await?;
        let (outcomes, deleted) = delete_superseded(&mut edit, matches.iter(), changes);
        let is_put = |row: usize, outcome| causes.is_null(row) && outcomes[row] == outcome;
        let rows = reshaped(batch, &arrow_schema(&table.columns))?;

        keys.retain(|row| causes.is_valid(row) || is_put(row, KeyOutcome::NoRow));
        if keys.sorted.is_empty() {
            edit.insert(filter_rows(&rows, |row| is_put(row, KeyOutcome::Deleted))?).await?;
            return edit.commit().await.map(|()| deleted);
        }
        // The tombstones are read after the table. A concurrent removal whose tombstone this read
        // misses then makes our commit conflict.
        let tombstones = self.tombstones(table).await?;
        let work = async {
            let (tombstone_edit, has_newer_tombstone) =
                write_tombstones(&tombstones, table, batch, &keys).await?;
            let is_new = |row: usize| is_put(row, KeyOutcome::NoRow) && !has_newer_tombstone[row];
            edit.insert(filter_rows(&rows, |row| is_new(row) || is_put(row, KeyOutcome::Deleted))?)
                .await?;
            let (tombstone_edit, change) =
                try_join(tombstone_edit.prepare(), edit.prepare()).await?;
            let only_tombstones_changed = tombstone_edit.is_some() && change.is_none();
            publish(&tombstone_edit.into_iter().chain(change).collect_vec()).await?;
            // Nothing was committed to the mirror, so check that no other writer has added these
            // keys.
            if only_tombstones_changed && self.has_changed(&table.name, &stored.entry).await? {
                return Err(Error::conflict("another writer committed first"));
            }
            Ok(deleted + (0..batch.num_rows()).filter(|row| is_new(*row)).count() as u64)
        };
        self.conflict_if_changed(&tombstones.name, &tombstones.entry, work.await).await
    }

    async fn tombstones(&self, table: &Table) -> Result<LoadedTable> {
        let name = table.name.tombstones();
        if let Some(tombstones) = self.find(&name).await? {
            return Ok(tombstones);
        }
        self.create(&name, &table.tombstone_columns(), &[], []).await?;
        self.require(&name).await
    }
}
