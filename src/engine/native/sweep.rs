//! Deletes a mirror's rows that are older than their tombstone, and deletes old tombstones.

use std::collections::BTreeSet;

use arrow_array::RecordBatch;
use arrow_ord::sort::sort_to_indices;
use arrow_schema::SortOptions;
use arrow_select::concat::concat_batches;
use arrow_select::take::take_record_batch;
use futures::TryStreamExt;
use itertools::Itertools;

use super::commit::publish;
use super::edit::{Edit, Purpose};
use super::keys::Keys;
use super::mirror::Matches;
use super::reader::{Chunk, Projection};
use super::table::LoadedTable;
use super::view::{RowAddress, SnapshotView};
use crate::change::Time;
use crate::engine::rows::{text_at, texts, times};
use crate::error::Result;
use crate::schema::Table;
use crate::schema::table::{POSITION, WRITTEN_AT};

/// Tombstones are looked up in the mirror once this many batches of them are in memory.
const BATCHES_PER_LOOKUP: usize = 16;

/// Returns how many of the mirror's rows it deleted.
pub async fn sweep(
    mirror: &LoadedTable,
    tombstones: &LoadedTable,
    table: &Table,
    forget_before: Option<Time>,
) -> Result<u64> {
    let (rows, tombstone_view) =
        (SnapshotView::open(mirror, None).await?, SnapshotView::open(tombstones, None).await?);
    let projection = Projection::new(tombstones, &table.tombstone_columns());
    let mut tombstone_edit = Edit::new(&tombstone_view, Purpose::Change)?;
    let (mut waiting, mut to_delete) = (Vec::new(), BTreeSet::new());
    for file in 0..tombstone_view.data.len() {
        let mut chunks = tombstone_view.scan(file, &projection).await?;
        while let Some(Chunk { rows: batch, positions }) = chunks.try_next().await? {
            for (written, position) in times(&batch, WRITTEN_AT)?.iter().zip(positions) {
                if written.zip(forget_before).is_some_and(|(at, limit)| at < limit.micros()) {
                    tombstone_edit.delete(RowAddress { file, position });
                }
            }
            waiting.push(batch);
            if waiting.len() == BATCHES_PER_LOOKUP {
                to_delete.extend(
                    older_than_tombstones(&rows, table, std::mem::take(&mut waiting)).await?,
                );
            }
        }
    }
    to_delete.extend(older_than_tombstones(&rows, table, waiting).await?);
    let mut mirror_edit = Edit::new(&rows, Purpose::Change)?;
    to_delete.iter().for_each(|place| mirror_edit.delete(*place));
    let commits = [mirror_edit.prepare().await?, tombstone_edit.prepare().await?];
    publish(&commits.into_iter().flatten().collect_vec()).await?;
    Ok(to_delete.len() as u64)
}

/// The mirror's rows that are older than one of these tombstones.
async fn older_than_tombstones(
    mirror: &SnapshotView,
    table: &Table,
    tombstones: Vec<RecordBatch>,
) -> Result<Vec<RowAddress>> {
    let Some(first) = tombstones.first() else {
        return Ok(Vec::new());
    };
    let tombstones = concat_batches(first.schema_ref(), &tombstones)?;
    // `Keys` identifies a key by its first row, which must be its newest tombstone.
    let newest_first = SortOptions { descending: true, nulls_first: false };
    let order = sort_to_indices(texts(&tombstones, POSITION)?, Some(newest_first), None)?;
    let tombstones = take_record_batch(&tombstones, &order)?;
    let keys = Keys::new(table.key_columns().cloned().collect(), &tombstones)?;
    let removals = texts(&tombstones, POSITION)?;
    let matches = Matches::find(mirror, &keys, removals).await?;
    let older = matches.iter().filter(|(row, _, position)| *position < text_at(removals, *row));
    Ok(older.map(|(_, place, _)| place).collect())
}
