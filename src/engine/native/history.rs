//! Applies a batch to a history: derives its keys' versions again, and writes those that differ.

use std::collections::VecDeque;
use std::ops::Range;

use arrow_array::{RecordBatch, UInt64Array};
use arrow_select::take::take_record_batch;
use itertools::Itertools;

use super::adopt::adopted;
use super::edit::{Edit, Purpose};
use super::keys::Keys;
use super::parts::{self, Part, Split};
use super::reader::Projection;
use super::table::LoadedTable;
use super::view::{RowAddress, SnapshotView};
use super::{Native, affected};
use crate::change::versions::derive;
use crate::config::HistoryColumns;
use crate::engine::MAX_STORED_BYTES;
use crate::engine::rows::{column, reshaped, texts};
use crate::engine::sizes::bytes_of;
use crate::engine::versions::{self, Version};
use crate::error::Result;
use crate::schema::table::{CLOSED_BY, END, OPENS, POSITION, REPEATS, START};
use crate::schema::{Table, arrow_schema};
use crate::store::run_blocking;

/// Bounds the size of one Arrow array.
const ROWS_PER_BATCH: usize = 4_096;

impl Native {
    /// Makes one commit, unless one key's changes alone need more stored rows than fit in memory.
    pub(super) async fn merge_history(
        &self,
        stored: &LoadedTable,
        table: &Table,
        history_columns: &HistoryColumns,
        batch: &RecordBatch,
    ) -> Result<u64> {
        let derivation =
            Derivation { table: table.clone(), history_columns: history_columns.clone() };
        let mut waiting = VecDeque::new();
        let mut count = merge(stored, &derivation, batch, &mut waiting).await?;
        while let Some(batch) = waiting.pop_front() {
            let stored = self.require(&table.name).await?;
            count += merge(&stored, &derivation, &batch, &mut waiting).await?;
        }
        Ok(count)
    }
}

/// Commits what it can of the batch, and puts the rest at the front of `waiting`.
async fn merge(
    stored: &LoadedTable,
    derivation: &Derivation,
    batch: &RecordBatch,
    waiting: &mut VecDeque<RecordBatch>,
) -> Result<u64> {
    let table = &derivation.table;
    stored.require_columns(&table.columns)?;
    let view = SnapshotView::for_merge(stored).await?;
    let mut edit = Edit::new(&view, Purpose::Change)?;
    let (key_columns, changes) = (table.key_columns().cloned().collect(), batch.clone());
    let keys = run_blocking(move || Keys::new(key_columns, &changes)).await?;

    // `Keys` identifies a key by its first row, which is its earliest change.
    let starts = keys.sorted.iter().map(|row| *row as usize).sorted().chain([batch.num_rows()]);
    let changes = starts.tuple_windows().map(|(start, end)| start..end).collect_vec();
    let versions = affected::find(&view, &keys, &changes, texts(batch, POSITION)?).await?;
    let batch = &affected::with_checked_valid_from(&view, &keys, batch).await?;
    let (whole, projection) = (Part { changes, versions }, Projection::new(stored, &table.columns));

    // Stored rows that are about as large as the changes cost no more than the batch itself.
    let max_bytes = MAX_STORED_BYTES + 2 * bytes_of(batch, 0..batch.num_rows());
    let mut count = 0;
    if let Some(rows) = view.fetch(&places(&whole), &projection, max_bytes).await? {
        count = apply(&mut edit, derivation, batch, whole, rows).await?;
    } else {
        let sizes = view.measure(&places(&whole), &projection).await?;
        let Split { parts, later } =
            parts::split(&whole.changes, &whole.versions, &sizes, MAX_STORED_BYTES);
        for part in parts {
            let rows = view.fetch(&places(&part), &projection, usize::MAX).await?;
            count += apply(&mut edit, derivation, batch, part, rows.unwrap_or_default()).await?;
        }
        for rows in later.into_iter().rev() {
            let rows: UInt64Array = rows.into_iter().flatten().map(|row| row as u64).collect();
            waiting.push_front(take_record_batch(batch, &rows)?);
        }
    }
    edit.commit().await?;
    Ok(count)
}

fn places(part: &Part) -> Vec<RowAddress> {
    part.versions.iter().map(|version| version.place).collect()
}

/// `stored` has the rows of the part's versions. Returns how many versions changed.
async fn apply(
    edit: &mut Edit,
    derivation: &Derivation,
    batch: &RecordBatch,
    Part { changes, versions }: Part,
    stored: Vec<RecordBatch>,
) -> Result<u64> {
    let (derivation, batch) = (derivation.clone(), batch.clone());
    let stored_keys = versions.iter().map(|version| version.key).collect_vec();
    let outcome = run_blocking(move || derivation.run(&batch, &changes, &stored, &stored_keys));
    let VersionChanges { replaced, written, count } = outcome.await?;
    replaced.into_iter().for_each(|at| edit.delete(versions[at].place));
    for rows in written {
        edit.insert(rows).await?;
    }
    Ok(count)
}

struct VersionChanges {
    /// The stored rows to delete, as indexes across all of their batches.
    replaced: Vec<usize>,
    written: Vec<RecordBatch>,
    /// Versions inserted, updated or deleted.
    count: u64,
}

#[derive(Clone)]
struct Derivation {
    table: Table,
    history_columns: HistoryColumns,
}

impl Derivation {
    /// `changes` has rows of the batch for each key. `stored_keys` has the first of those rows for
    /// the key of each stored row.
    fn run(
        &self,
        batch: &RecordBatch,
        changes: &[Range<usize>],
        stored: &[RecordBatch],
        stored_keys: &[u32],
    ) -> Result<VersionChanges> {
        let mut sources = vec![reshaped(batch, &arrow_schema(&self.table.columns))?];
        let HistoryColumns { from, to, active, .. } = &self.history_columns;
        for name in [START, END, CLOSED_BY, OPENS, REPEATS, from, to, active] {
            column(&sources[0], name)?;
        }
        let mut is_unadopted = Vec::new();
        for rows in stored {
            // Someone may have inserted versions of their own since the table was adopted.
            is_unadopted.extend(texts(rows, START)?.iter().map(|start| start.is_none()));
            sources.push(adopted(rows, &self.history_columns)?);
        }
        let mut before = Vec::with_capacity(stored_keys.len());
        for (source, rows) in sources.iter().enumerate().skip(1) {
            before.extend(versions::read(&self.table, source, rows)?);
        }
        let by_key = (0..stored_keys.len()).sorted_unstable_by_key(|at| (stored_keys[*at], *at));
        let mut by_key = by_key.peekable();
        let same_values = versions::tracked_values_equal(&self.table, &sources)?;
        let change = versions::changes(&self.table, batch)?;

        let (mut replaced, mut closed, mut open, mut count) = (vec![], vec![], vec![], 0);
        let (mut ids, mut old, mut is_kept) = (Vec::new(), Vec::<Version<'_>>::new(), Vec::new());
        for rows in changes {
            ids.clear();
            ids.extend(by_key.peeking_take_while(|at| stored_keys[*at] as usize == rows.start));
            ids.sort_by_key(|at| before[*at].start);
            old.clear();
            old.extend(ids.iter().map(|at| before[*at].clone()));
            is_kept.clear();
            is_kept.resize(old.len(), false);
            for version in derive(&old, rows.clone().map(change), &same_values) {
                let from = old.partition_point(|old| old.start < version.start);
                let mut same_start =
                    (from..old.len()).take_while(|at| old[*at].start == version.start).peekable();
                let is_new = same_start.peek().is_none();
                match same_start
                    .find(|at| is_unchanged(&old[*at], &version) && !is_unadopted[ids[*at]])
                {
                    Some(at) => is_kept[at] = true,
                    None => {
                        count += u64::from(is_new);
                        if version.end.is_some() { &mut closed } else { &mut open }.push(version);
                    }
                }
            }
            replaced
                .extend(ids.iter().zip(&is_kept).filter(|(_, kept)| !**kept).map(|(id, _)| *id));
        }
        let written = closed.chunks(ROWS_PER_BATCH).chain(open.chunks(ROWS_PER_BATCH));
        let written = written
            .map(|versions| versions::rows(&self.table, &self.history_columns, &sources, versions))
            .try_collect()?;
        Ok(VersionChanges { count: count + replaced.len() as u64, replaced, written })
    }
}

/// A version's position determines its image, so the images are not compared.
fn is_unchanged(old: &Version<'_>, new: &Version<'_>) -> bool {
    (old.position, old.end, old.closed_by, old.opens, &old.repeats, old.origin)
        == (new.position, new.end, new.closed_by, new.opens, &new.repeats, new.origin)
}
