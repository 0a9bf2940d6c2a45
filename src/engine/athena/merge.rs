//! Applies a batch: stages it and merges it, in parts if it spans too many partitions.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_ord::partition::partition;
use uuid::Uuid;

use super::Athena;
use super::client::Outcome;
use super::sql::stage::{Stage, Staged};
use super::sql::{history, mirror};
use crate::change::{Position, Time};
use crate::engine::Written;
use crate::error::{Error, Result};
use crate::schema::Table;
use crate::schema::table::{GONE, POSITION};

struct Plan {
    bury: Option<String>,
    merge: String,
}

impl Plan {
    fn new(table: &Table, staged: &Staged, batch: &RecordBatch) -> Result<Self> {
        if let Some(conventions) = &table.history {
            let positions = column(batch, POSITION)?.as_string::<i32>();
            let earliest = positions.iter().flatten().min().and_then(Position::time_of);
            let merge = history::merge(table, conventions, staged, earliest.unwrap_or(Time::MIN));
            return Ok(Self { bury: None, merge });
        }
        let has_removals = column(batch, GONE)?.null_count() < batch.num_rows();
        Ok(Self {
            bury: has_removals.then(|| mirror::bury(table, staged)),
            merge: mirror::merge(table, staged, has_removals),
        })
    }
}

impl Athena {
    pub(super) fn explain_merge(&self, table: &Table, batch: &RecordBatch) -> Result<Vec<String>> {
        let stage = Stage::for_changes(&self.warehouse, table);
        let staged = Staged { stage, id: Uuid::nil(), rows: batch.num_rows() };
        let plan = Plan::new(table, &staged, batch)?;
        Ok(plan.bury.into_iter().chain([plan.merge]).collect())
    }

    pub(super) async fn merge(&self, table: &Table, batch: &RecordBatch) -> Result<Written> {
        let mut written = Written::default();
        let mut parts = vec![batch.clone()];
        while let Some(part) = parts.pop() {
            let staged =
                self.staging.put(Stage::for_changes(&self.warehouse, table), &part).await?;
            let outcome = self.run_plan(table, &Plan::new(table, &staged, &part)?).await?;
            self.staging.release(&staged, &outcome).await;
            match outcome {
                Ok(finished) => {
                    written.rows += self.client.update_count(&finished.id).await?;
                    written.bytes_scanned += finished.bytes_scanned;
                }
                Err(failure) if failure.has_too_many_partitions() && part.num_rows() > 1 => {
                    tracing::info!(
                        table = %table.name,
                        changes = part.num_rows(),
                        "too many partitions for one MERGE; splitting the batch"
                    );
                    parts.extend(halves(table, &part)?.into_iter().rev());
                }
                Err(failure) => return Err(failure.into()),
            }
        }
        Ok(written)
    }

    /// How the last statement ended, with the bytes that both scanned.
    async fn run_plan(&self, table: &Table, plan: &Plan) -> Result<Outcome> {
        let mut bytes_scanned = 0;
        if let Some(bury) = &plan.bury {
            match self.client.attempt(&table.name, bury, Vec::new()).await? {
                Ok(finished) => bytes_scanned = finished.bytes_scanned,
                failed => return Ok(failed),
            }
        }
        let mut outcome = self.client.attempt(&table.name, &plan.merge, Vec::new()).await?;
        if let Ok(finished) = &mut outcome {
            finished.bytes_scanned += bytes_scanned;
        }
        Ok(outcome)
    }
}

fn column<'a>(batch: &'a RecordBatch, name: &str) -> Result<&'a ArrayRef> {
    batch.column_by_name(name).ok_or_else(|| Error::failed(format!("the batch has no {name}")))
}

/// Cuts between the keys nearest the middle. A lone key is cut between its changes, which is as
/// if they had come in two batches.
fn halves(table: &Table, batch: &RecordBatch) -> Result<[RecordBatch; 2]> {
    let keys = table.format.key.iter().map(|name| column(batch, name).cloned());
    let ranges = partition(&keys.collect::<Result<Vec<_>>>()?)?.ranges();
    let middle = batch.num_rows() / 2;
    let starts = ranges.iter().skip(1).map(|rows| rows.start);
    let cut = starts.min_by_key(|start| start.abs_diff(middle)).unwrap_or(middle);
    Ok([batch.slice(0, cut), batch.slice(cut, batch.num_rows() - cut)])
}
