//! The one place where calls to an engine are retried.

use std::sync::Arc;

use arrow_array::RecordBatch;
use async_trait::async_trait;
use futures::TryStreamExt;

use super::{Engine, Inspect, Inspection, Rows, Selection, Write, Written};
use crate::config::TableName;
use crate::error::Result;
use crate::retry::{retry, retry_outages};
use crate::schema::{Column, Table};

pub struct Retrying(pub Arc<dyn Engine>);

#[async_trait]
impl Engine for Retrying {
    async fn tables(&self, database: Option<&str>) -> Result<Vec<TableName>> {
        retry(|| self.0.tables(database)).await
    }

    async fn load(&self, name: &TableName) -> Result<Option<Vec<Column>>> {
        retry(|| self.0.load(name)).await
    }

    async fn read(&self, table: &Table, selection: Selection) -> Result<Rows> {
        retry(|| self.0.read(table, selection.clone())).await
    }

    async fn write(&self, write: Write<'_>) -> Result<Written> {
        let attempt = || self.0.write(write);
        match write {
            // These were planned from columns that the other writer may have changed, so the
            // caller must see a conflict and plan again.
            Write::Create { .. }
            | Write::AddColumns { .. }
            | Write::AddFields { .. }
            | Write::Alter { .. }
            | Write::Comment { .. }
            | Write::Merge { .. }
            | Write::ReplaceImages { .. }
            | Write::Changes { .. }
            | Write::MergeCopy { .. } => retry_outages(attempt).await,
            Write::AdoptVersions { .. }
            | Write::Sweep { .. }
            | Write::Compact { .. }
            | Write::Vacuum { .. }
            | Write::Erase { .. }
            | Write::Purge { .. }
            | Write::Drop { .. } => retry(attempt).await,
        }
    }

    async fn inspect(&self, what: Inspect<'_>) -> Result<Inspection> {
        retry(|| self.0.inspect(what)).await
    }

    fn explain(&self, write: Write<'_>) -> Result<Vec<String>> {
        self.0.explain(write)
    }

    async fn cancel(&self) {
        self.0.cancel().await;
    }
}

/// Reads the selected rows into memory, and starts again if the stream fails in a retryable way.
pub async fn read_all(
    engine: &dyn Engine,
    table: &Table,
    selection: Selection,
) -> Result<Vec<RecordBatch>> {
    read_with(engine, table, selection, TryStreamExt::try_collect).await
}

/// Hands the selected rows to `consume`. After a retryable error it is called again with a new
/// stream, so it must keep nothing from an earlier call.
pub async fn read_with<T, Consuming: Future<Output = Result<T>>>(
    engine: &dyn Engine,
    table: &Table,
    selection: Selection,
    consume: impl Fn(Rows) -> Consuming,
) -> Result<T> {
    retry(|| async { consume(engine.read(table, selection.clone()).await?).await }).await
}
