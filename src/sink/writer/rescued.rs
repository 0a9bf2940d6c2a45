//! Before a history is merged into, moves its rescued values into the columns that they now have.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use arrow_array::RecordBatch;
use arrow_select::concat::concat_batches;
use futures::TryStreamExt;

use super::Writer;
use crate::config::TableName;
use crate::engine::{Selection, Write};
use crate::error::Result;
use crate::schema::rescued::Placed;
use crate::schema::{Column, ColumnMapping, Table, rescued};
use crate::source::json::parse_item;

/// A table with this many rows of rescued values is assumed to have some that can be moved.
const MAX_CHECKED_ROWS: usize = 1_000;
/// Rows are written once they take this much memory.
const MAX_HELD_BYTES: usize = 32 << 20;

/// Whether each table may have rescued values that fit its columns. Writers store no such values,
/// so the answer holds until the columns change, or which of them round.
#[derive(Default)]
pub struct RescuedChecks(Mutex<Answers>);

type Answers = BTreeMap<TableName, (Vec<Column>, BTreeSet<String>, bool)>;

impl RescuedChecks {
    fn answers(&self) -> MutexGuard<'_, Answers> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn placed(table: &Table, mapping: &ColumnMapping, stored: &RecordBatch) -> Result<Placed> {
    rescued::placed(table, mapping, stored, |json| parse_item(json).ok())
}

impl Writer {
    /// Does so for the keys that `batch` needs, or for all. It changes no version's dates, so it can be a commit of its own.
    pub async fn place_rescued(
        &self,
        table: &Table,
        mapping: &ColumnMapping,
        batch: Option<&RecordBatch>,
    ) -> Result<()> {
        let widened = rescued::widened_columns(table, mapping);
        if widened.is_empty() || !self.may_have_values_to_place(table, mapping).await? {
            return Ok(());
        }
        let keys = batch.map(|batch| rescued::keys_using(table, &widened, batch)).transpose()?;
        if keys.as_ref().is_some_and(|keys| keys.num_rows() == 0) {
            return Ok(());
        }
        let selection = Selection { keys, rescued_only: true, ..Selection::default() };
        let mut stored = self.context.engine.read(table, selection).await?;
        let (mut held, mut bytes) = (Vec::new(), 0);
        while let Some(rows) = stored.try_next().await? {
            let part = placed(table, mapping, &rows)?;
            bytes += part.rows.get_array_memory_size();
            held.push(part);
            if bytes >= MAX_HELD_BYTES {
                self.replace_images(table, std::mem::take(&mut held)).await?;
                bytes = 0;
            }
        }
        self.replace_images(table, held).await
    }

    async fn may_have_values_to_place(
        &self,
        table: &Table,
        mapping: &ColumnMapping,
    ) -> Result<bool> {
        let checks = &self.context.rescued_checks;
        if let Some((columns, rounded, answer)) = checks.answers().get(&table.name)
            && (columns, rounded) == (&table.columns, &mapping.rounded)
        {
            return Ok(*answer);
        }
        let selection = Selection {
            columns: Some(rescued::deciding_columns(table, mapping)),
            rescued_only: true,
            limit: Some(MAX_CHECKED_ROWS),
            ..Selection::default()
        };
        let mut stored = self.context.engine.read(table, selection).await?;
        let (mut count, mut answer) = (0, false);
        while !answer && let Some(rows) = stored.try_next().await? {
            count += rows.num_rows();
            answer =
                count >= MAX_CHECKED_ROWS || placed(table, mapping, &rows)?.rows.num_rows() > 0;
        }
        checks
            .answers()
            .insert(table.name.clone(), (table.columns.clone(), mapping.rounded.clone(), answer));
        Ok(answer)
    }

    async fn replace_images(&self, table: &Table, mut parts: Vec<Placed>) -> Result<()> {
        parts.retain(|part| part.rows.num_rows() > 0);
        let (rows, rounded): (Vec<_>, Vec<_>) =
            parts.into_iter().map(|it| (it.rows, it.rounded)).unzip();
        let Some(first) = rows.first() else {
            return Ok(());
        };
        let batch = rescued::distinct(table, &concat_batches(first.schema_ref(), &rows)?)?;
        drop(rows);
        self.write_rows(Write::ReplaceImages { table, batch: &batch }).await?;
        rounded.iter().for_each(|counts| self.state().report.rounded.add(counts));
        Ok(())
    }
}
