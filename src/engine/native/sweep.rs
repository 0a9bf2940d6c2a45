//! Deleting a mirror's rows that are older than their tombstone, and forgetting old tombstones.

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
use super::stored::Stored;
use super::view::{Place, View};
use crate::change::Time;
use crate::engine::rows::{text_at, texts, times};
use crate::error::Result;
use crate::schema::Table;
use crate::schema::table::{POSITION, WRITTEN_AT};

/// Tombstones are looked up in the mirror once this many batches of them are in memory.
const BATCHES_PER_LOOKUP: usize = 16;

/// Counts the mirror's rows that it deleted.
pub async fn sweep(
    mirror: &Stored,
    tombstones: &Stored,
    table: &Table,
    forget_before: Option<Time>,
) -> Result<u64> {
    let (rows, graves) = (View::open(mirror, None).await?, View::open(tombstones, None).await?);
    let projection = Projection::new(tombstones, &table.tombstone_columns());
    let mut forgetting = Edit::new(&graves, Purpose::Change)?;
    let (mut waiting, mut doomed) = (Vec::new(), BTreeSet::new());
    for file in 0..graves.data.len() {
        let mut chunks = graves.scan(file, &projection).await?;
        while let Some(Chunk { rows: batch, positions }) = chunks.try_next().await? {
            for (written, position) in times(&batch, WRITTEN_AT)?.iter().zip(positions) {
                if written.zip(forget_before).is_some_and(|(at, limit)| at < limit.micros()) {
                    forgetting.delete(Place { file, position });
                }
            }
            waiting.push(batch);
            if waiting.len() == BATCHES_PER_LOOKUP {
                doomed.extend(outlived(&rows, table, std::mem::take(&mut waiting)).await?);
            }
        }
    }
    doomed.extend(outlived(&rows, table, waiting).await?);
    let mut sweeping = Edit::new(&rows, Purpose::Change)?;
    doomed.iter().for_each(|place| sweeping.delete(*place));
    let commits = [sweeping.prepare().await?, forgetting.prepare().await?];
    publish(&commits.into_iter().flatten().collect_vec()).await?;
    Ok(doomed.len() as u64)
}

/// The mirror's rows that are older than one of these tombstones.
async fn outlived(
    mirror: &View,
    table: &Table,
    tombstones: Vec<RecordBatch>,
) -> Result<Vec<Place>> {
    let Some(first) = tombstones.first() else {
        return Ok(Vec::new());
    };
    let tombstones = concat_batches(first.schema_ref(), &tombstones)?;
    // A key is known by its first row, which must be its newest tombstone.
    let newest_first = SortOptions { descending: true, nulls_first: false };
    let order = sort_to_indices(texts(&tombstones, POSITION)?, Some(newest_first), None)?;
    let tombstones = take_record_batch(&tombstones, &order)?;
    let keys = Keys::new(table.key_columns().cloned().collect(), &tombstones)?;
    let (matches, removals) = (Matches::find(mirror, &keys).await?, texts(&tombstones, POSITION)?);
    let older = matches.iter().filter(|(row, _, position)| *position < text_at(removals, *row));
    Ok(older.map(|(_, place, _)| place).collect())
}
