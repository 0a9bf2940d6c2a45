//! Applying a batch to a mirror, and keeping its tombstones.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{Array, BooleanArray, RecordBatch, TimestampMicrosecondArray};
use arrow_select::filter::filter_record_batch;
use futures::TryStreamExt;

use super::Native;
use super::conform::conform;
use super::edit::{Edit, Purpose};
use super::keys::Keys;
use super::reader::Projection;
use super::rows::{replaced, reshaped, text_at, text_column, texts, typed};
use super::stored::Stored;
use super::view::{Found, Place, View};
use crate::change::Time;
use crate::error::Result;
use crate::schema::table::{GONE, POSITION, WRITTEN_AT};
use crate::schema::{Table, arrow_schema};

/// The rows of a table that have the keys of a batch.
struct Matches(Vec<Found>);

impl Matches {
    async fn find(view: &View, table: &Table, batch: &RecordBatch) -> Result<Self> {
        let keys = Keys::new(table.key_columns().cloned().collect(), batch)?;
        view.find(&keys, &text_column(POSITION), |_| true).await.map(Self)
    }

    /// Each with the batch's row that has its key, and its own position.
    fn iter(&self) -> impl Iterator<Item = (usize, Place, Option<&str>)> {
        self.0.iter().flat_map(|found| {
            let hits = found.hits.iter().zip(found.values.as_string::<i32>());
            hits.map(|((key, place), position)| (*key as usize, *place, position))
        })
    }
}

/// What became of a key's stored rows when they met its change.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    NoRow,
    Deleted,
    /// A row at least as new stands.
    Stands,
}

/// Deletes the rows that are older than their key's change, and all but one of the others.
fn supersede(
    edit: &mut Edit,
    matches: &Matches,
    batch: &RecordBatch,
) -> Result<(Vec<Outcome>, u64)> {
    let changes = texts(batch, POSITION)?;
    let mut outcomes = vec![Outcome::NoRow; batch.num_rows()];
    let mut standing: Vec<Option<(Option<&str>, Place)>> = vec![None; batch.num_rows()];
    let mut deleted = 0;
    for (row, place, position) in matches.iter() {
        let loser = if position < text_at(changes, row) {
            Some(place)
        } else {
            let (this, other) = (Some((position, place)), standing[row]);
            standing[row] = this.max(other);
            this.min(other).map(|(_, place)| place)
        };
        if let Some(place) = loser {
            edit.delete(place);
            deleted += 1;
        }
        outcomes[row] = if standing[row].is_some() { Outcome::Stands } else { Outcome::Deleted };
    }
    Ok((outcomes, deleted))
}

fn only(rows: &RecordBatch, keep: impl Fn(usize) -> bool) -> Result<RecordBatch> {
    let keep: BooleanArray = (0..rows.num_rows()).map(keep).collect();
    Ok(filter_record_batch(rows, &keep)?)
}

impl Native {
    pub(super) async fn merge_mirror(
        &self,
        stored: &Stored,
        table: &Table,
        batch: &RecordBatch,
    ) -> Result<u64> {
        let gone = texts(batch, GONE)?;
        let mut stored = stored.clone();
        stored.require_writable()?;
        stored.require_columns(&table.columns)?;
        if gone.null_count() < gone.len() {
            self.bury(table, &only(batch, |row| gone.is_valid(row))?).await?;
            // A writer that missed these tombstones may have inserted their keys meanwhile.
            stored = self.load(&table.name).await?;
            stored.require_columns(&table.columns)?;
        }
        let work = async {
            let view = View::open(&stored, None).await?;
            let mut edit = Edit::new(&view, Purpose::Change)?;
            let (outcomes, deleted) =
                supersede(&mut edit, &Matches::find(&view, table, batch).await?, batch)?;
            let is_put = |row: usize, outcome| gone.is_null(row) && outcomes[row] == outcome;
            let mut is_written: Vec<_> =
                (0..gone.len()).map(|row| is_put(row, Outcome::Deleted)).collect();
            // Read after the table, so that a removal which this misses fails the commit.
            let new: Vec<_> = (0..gone.len()).filter(|row| is_put(*row, Outcome::NoRow)).collect();
            let buried =
                self.buried(table, &only(batch, |row| is_put(row, Outcome::NoRow))?).await?;
            let mut inserted = 0;
            for (row, _) in new.iter().zip(buried).filter(|(_, is_buried)| !is_buried) {
                is_written[*row] = true;
                inserted += 1;
            }
            let written = only(batch, |row| is_written[row])?;
            edit.insert(reshaped(&written, &arrow_schema(&table.columns))?).await?;
            edit.commit().await?;
            Ok(deleted + inserted)
        };
        self.unless_overtaken(&table.name, &stored.pointer, work.await).await
    }

    /// For each put, whether a tombstone is at least as new.
    async fn buried(&self, table: &Table, puts: &RecordBatch) -> Result<Vec<bool>> {
        let mut is_buried = vec![false; puts.num_rows()];
        if !is_buried.is_empty()
            && let Some(stored) = self.find(&table.name.tombstones()).await?
        {
            let lookup =
                async { Matches::find(&*View::open(&stored, None).await?, table, puts).await };
            let matches =
                self.unless_overtaken(&stored.name, &stored.pointer, lookup.await).await?;
            let changes = texts(puts, POSITION)?;
            for (row, _, position) in matches.iter() {
                is_buried[row] |= position >= text_at(changes, row);
            }
        }
        Ok(is_buried)
    }

    async fn bury(&self, table: &Table, removals: &RecordBatch) -> Result<()> {
        let name = table.name.tombstones();
        let stored = match self.find(&name).await? {
            Some(stored) => stored,
            None => {
                self.create(&name, &table.tombstone_columns(), &[]).await?;
                self.load(&name).await?
            }
        };
        let work = async {
            let view = View::open(&stored, None).await?;
            let mut edit = Edit::new(&view, Purpose::Change)?;
            let (outcomes, _) =
                supersede(&mut edit, &Matches::find(&view, table, removals).await?, removals)?;
            let new = only(removals, |row| outcomes[row] != Outcome::Stands)?;
            let schema = arrow_schema(&stored.columns()?);
            // The mirror's key column may have been widened since its tombstones were made.
            let columns = stored.fields().iter().zip(schema.fields()).map(|(field, target)| {
                match new.column_by_name(target.name()) {
                    Some(values) => {
                        conform(values, &field.field_type, target.data_type()).map_err(|error| {
                            error.at(&name).next("widen its key column as the mirror's was")
                        })
                    }
                    None => Ok(arrow_array::new_null_array(target.data_type(), new.num_rows())),
                }
            });
            let rows = RecordBatch::try_new(schema.clone(), columns.collect::<Result<_>>()?)?;
            let now = TimestampMicrosecondArray::from_value(Time::now().micros(), rows.num_rows());
            edit.insert(replaced(&rows, [(WRITTEN_AT, Arc::new(now))])?).await?;
            edit.commit().await
        };
        self.unless_overtaken(&name, &stored.pointer, work.await).await
    }

    pub(super) async fn sweep(
        &self,
        stored: &Stored,
        table: &Table,
        forget_before: Option<Time>,
    ) -> Result<u64> {
        let Some(graves) = self.find(&table.name.tombstones()).await? else {
            return Ok(0);
        };
        let work = async {
            let (tombstones, view) =
                (View::open(&graves, None).await?, View::open(stored, None).await?);
            let mut sweeping = Edit::new(&view, Purpose::Change)?;
            let mut forgetting = Edit::new(&tombstones, Purpose::Change)?;
            let projection = Projection::new(&graves, &table.tombstone_columns());
            let mut doomed = std::collections::BTreeSet::new();
            for file in 0..tombstones.data.len() {
                let chunks: Vec<_> =
                    tombstones.scan(file, &projection).await?.try_collect().await?;
                let batches = chunks.iter().map(|chunk| &chunk.rows);
                let rows = arrow_select::concat::concat_batches(&projection.schema, batches)?;
                // A key's newest tombstone must come first, to be the one that its rows are held against.
                let rows = newest_first(&rows)?;
                let (matches, buried) =
                    (Matches::find(&view, table, &rows).await?, texts(&rows, POSITION)?);
                let older =
                    matches.iter().filter(|(row, _, position)| *position < text_at(buried, *row));
                doomed.extend(older.map(|(_, place, _)| place));
                for chunk in &chunks {
                    let written = typed(&chunk.rows, WRITTEN_AT, |it| {
                        it.as_primitive_opt::<TimestampMicrosecondType>()
                    })?;
                    for (written, position) in written.iter().zip(&chunk.positions) {
                        if written
                            .zip(forget_before)
                            .is_some_and(|(written, limit)| written < limit.micros())
                        {
                            forgetting.delete(Place { file, position: *position });
                        }
                    }
                }
            }
            doomed.iter().for_each(|place| sweeping.delete(*place));
            sweeping.commit().await?;
            forgetting.commit().await?;
            Ok(doomed.len() as u64)
        };
        self.unless_overtaken(&graves.name, &graves.pointer, work.await).await
    }
}

fn newest_first(rows: &RecordBatch) -> Result<RecordBatch> {
    let descending = arrow_schema::SortOptions { descending: true, nulls_first: false };
    let order = arrow_ord::sort::sort_to_indices(texts(rows, POSITION)?, Some(descending), None)?;
    Ok(arrow_select::take::take_record_batch(rows, &order)?)
}
