//! Applies a batch: stages it and merges it, in parts if it spans too many partitions.

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use uuid::Uuid;

use super::client::Outcome;
use super::sql::merge::{Role, Statement, clauses_per_statement};
use super::sql::mirror::Removals;
use super::sql::stage::{Stage, Staged};
use super::sql::{history, mirror};
use super::{Athena, metadata, split};
use crate::change::{Position, Time};
use crate::engine::{Written, glue};
use crate::error::Result;
use crate::schema::Table;
use crate::schema::table::{GONE, POSITION, RECALLED};

/// The time of a batch's oldest change.
fn earliest(batch: &RecordBatch) -> Time {
    let positions = batch.column_by_name(POSITION).and_then(|it| it.as_string_opt::<i32>());
    positions.and_then(|it| Position::time_of(it.iter().flatten().min()?)).unwrap_or(Time::MIN)
}

fn removals(batch: &RecordBatch) -> Removals {
    let count = |name| batch.column_by_name(name).map_or(0, |it| it.len() - it.null_count());
    match count(GONE) {
        0 => Removals::None,
        all if all == count(RECALLED) => Removals::LastImages,
        _ => Removals::Keys,
    }
}

impl Athena {
    fn plan(
        &self,
        table: &Table,
        staged: &Staged,
        batch: &RecordBatch,
        earliest: Time,
    ) -> Vec<Statement> {
        let Some(conventions) = &table.history else {
            let size = self.sizes.of(&table.name);
            return mirror::apply(table, staged, earliest, removals(batch), size);
        };
        history::merge(table, conventions, staged, earliest)
            .statements(clauses_per_statement(table))
    }

    pub(super) fn explain_merge(&self, table: &Table, batch: &RecordBatch) -> Vec<String> {
        let stage = Stage::for_changes(&self.warehouse, table);
        let staged = Staged { stage, id: Uuid::nil(), rows: batch.num_rows() };
        self.plan(table, &staged, batch, earliest(batch))
            .into_iter()
            .map(|statement| statement.sql)
            .collect()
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
        let earliest = earliest(part);
        self.own_writes.begin_merge(&table.name, earliest);
        let mut outcome = Ok(());
        for Statement { sql, role } in self.plan(table, &staged, part, earliest) {
            match self.client.attempt(&table.name, &sql, Vec::new()).await? {
                Ok(finished) => {
                    written.bytes_scanned += finished.bytes_scanned;
                    if role == Role::Tombstones {
                        continue;
                    }
                    let rows = self.client.update_count(&finished.id).await?;
                    written.rows += if role == Role::Changes { rows } else { 0 };
                    if rows > 0 {
                        self.own_writes.add_commit(&table.name);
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
