//! Applies a batch: stages it and merges it, in parts if it spans too many partitions.

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use uuid::Uuid;

use super::client::Outcome;
use super::sql::merge::clauses_per_statement;
use super::sql::stage::{Stage, Staged};
use super::sql::{history, mirror};
use super::{Athena, metadata, split};
use crate::change::{Position, Time};
use crate::engine::{Written, glue};
use crate::error::{Error, Result};
use crate::schema::Table;
use crate::schema::table::{GONE, POSITION};

/// The statements for one staged batch, in order.
struct Plan {
    tombstones: Option<String>,
    table: Vec<String>,
}

impl Athena {
    fn plan(&self, table: &Table, staged: &Staged, batch: &RecordBatch) -> Result<Plan> {
        let text = |name| {
            let values =
                batch.column_by_name(name).and_then(|values| values.as_string_opt::<i32>());
            values.ok_or_else(|| Error::failed(format!("the batch has no {name}")))
        };
        let earliest = text(POSITION)?.iter().flatten().min().and_then(Position::time_of);
        let earliest = earliest.unwrap_or(Time::MIN);
        if let Some(conventions) = &table.history {
            let merge = history::merge(table, conventions, staged, earliest);
            return Ok(Plan {
                tombstones: None,
                table: merge.statements(clauses_per_statement(table)),
            });
        }
        let has_removals = text(GONE)?.null_count() < batch.num_rows();
        Ok(Plan {
            tombstones: has_removals.then(|| mirror::bury(table, staged, earliest)),
            table: mirror::apply(table, staged, earliest, has_removals, self.sizes.of(&table.name)),
        })
    }

    pub(super) fn explain_merge(&self, table: &Table, batch: &RecordBatch) -> Result<Vec<String>> {
        let stage = Stage::for_changes(&self.warehouse, table);
        let staged = Staged { stage, id: Uuid::nil(), rows: batch.num_rows() };
        let plan = self.plan(table, &staged, batch)?;
        Ok(plan.tombstones.into_iter().chain(plan.table).collect())
    }

    pub(super) async fn merge(&self, table: &Table, batch: &RecordBatch) -> Result<Written> {
        let mut written = Written::default();
        let mut parts = vec![batch.clone()];
        while let Some(mut part) = parts.pop() {
            let Err(failure) = self.merge_part(table, &part, &mut written).await? else {
                continue;
            };
            if !failure.has_too_many_partitions() || part.num_rows() == 1 {
                return Err(failure.into());
            }
            if part.num_rows() == batch.num_rows() {
                tracing::warn!(
                    table = %table.name,
                    "the batch spans more than 100 partitions, so it takes several statements"
                );
                if let Some(entry) = glue::table(&self.store.aws, &table.name).await?
                    && let Some(metadata) = metadata::read(&self.store, &entry).await
                {
                    part = split::by_partition(table, &metadata, &part)?;
                }
            }
            parts.extend(split::halves(table, &part)?.into_iter().rev());
        }
        Ok(written)
    }

    /// An outer error leaves the staged file, since a query may still be reading it.
    async fn merge_part(
        &self,
        table: &Table,
        part: &RecordBatch,
        written: &mut Written,
    ) -> Result<Outcome<()>> {
        let staged = self.staging.put(Stage::for_changes(&self.warehouse, table), part).await?;
        let plan = self.plan(table, &staged, part)?;
        let tombstones = plan.tombstones.iter().map(|sql| (sql, false));
        let mut outcome = Ok(());
        for (sql, counts) in tombstones.chain(plan.table.iter().map(|sql| (sql, true))) {
            match self.client.attempt(&table.name, sql, Vec::new()).await? {
                Ok(finished) => {
                    written.bytes_scanned += finished.bytes_scanned;
                    if counts {
                        written.rows += self.client.update_count(&finished.id).await?;
                    }
                }
                Err(failure) => {
                    outcome = Err(failure);
                    break;
                }
            }
        }
        self.staging.release(&staged, outcome.as_ref().err()).await;
        Ok(outcome)
    }
}
