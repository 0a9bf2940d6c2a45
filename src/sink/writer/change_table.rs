//! Merges batches from the table's change table: each at once, or when `merge_minutes` have passed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Writer;
use crate::config::Definition;
use crate::engine::{BatchProgress, ChangeWrite, Inspect, Write};
use crate::error::{Error, Result};
use crate::schema::{ColumnMapping, Table};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MergeTime {
    /// One merge, if a change has waited for `merge_minutes` and nobody else is at work on the table.
    WhenDue,
    /// All that waits.
    Now,
}

/// A table that has had a change table, by its stored definition and not by this run's settings.
struct Stored {
    table: Table,
    mapping: ColumnMapping,
    rules: Arc<Definition>,
}

impl Writer {
    pub(super) fn only_appends(&self, rules: &Definition) -> bool {
        rules.merge_minutes > 0 && !self.state().merges_at_once
    }

    pub(super) fn note_merge_time(&self, rules: &Definition) {
        let time = if self.only_appends(rules) { MergeTime::WhenDue } else { MergeTime::Now };
        self.state().merge_time = rules.changes.map(|_| time);
    }

    /// Comes before a definition that keeps changes is stored. It fails if the change table's name is
    /// taken, since such a definition would stop every later write.
    pub(super) async fn prepare_change_table(&self) -> Result<()> {
        // In this order, since another writer may be storing the definition and appending.
        let progress = self.progress().await?;
        match self.stored().await? {
            // They would reach this table, whatever its rules hide.
            None if !progress.unmerged().is_empty() => {
                let cause = format!(
                    "{} has unmerged changes to an earlier table of this name",
                    self.name.changes()
                );
                Err(Error::usage(cause)
                    .at(&self.name)
                    .with_hint("drop that table too, or choose another name with --table"))
            }
            Some(Stored { table, rules, .. }) if !rules.keeps_changes() => self
                .write(Write::Changes { table: &table, write: ChangeWrite::RecordGap })
                .await
                .map(drop),
            _ => Ok(()),
        }
    }

    /// For a job that compares its input with the table's rows. It merges what waits, and from then
    /// on every batch.
    pub async fn merge_from_now_on(&self) -> Result<()> {
        self.state().merges_at_once = true;
        self.merge_changes(MergeTime::Now).await?;
        let mut state = self.state();
        if self.context.is_dry_run() && state.report.unmerged_batches > Some(0) {
            state.warn(&["a dry run does not merge what waits in the change table, so it may count too many differences".into()]);
        }
        Ok(())
    }

    pub(super) async fn merge_before_reading(&self) -> Result<()> {
        if self.state().merge_time.is_some() {
            self.merge_changes(MergeTime::Now).await
        } else {
            Ok(())
        }
    }

    /// Comes after a batch. The batch is durable already, so a failure must not bring it again.
    pub(super) async fn follow_up(&self) {
        if self.state().merge_time == Some(MergeTime::WhenDue)
            && let Err(error) = self.merge_changes(MergeTime::WhenDue).await
        {
            self.state().warn(&[format!("the changes are stored, but: {error}")]);
        }
    }

    /// Merges from the change table, if there is one, and brings the live view up to date.
    pub async fn merge_changes(&self, time: MergeTime) -> Result<()> {
        let Some(Stored { table, rules, .. }) = self.stored().await? else {
            return Ok(());
        };
        let (merge_minutes, mut progress) = (rules.merge_minutes, self.progress().await?);
        let delay =
            Duration::from_mins(if time == MergeTime::Now { 0 } else { merge_minutes.into() });
        let (journal, mut merged) = (&self.context.journal, Ok(()));
        if progress.unmerged_since.is_some_and(|since| since.age() >= delay)
            && (time == MergeTime::Now || !journal.is_leased(&self.name).await?)
        {
            // The lease keeps every delivery from starting the same long merge.
            let merge = self.merge_batches(time);
            merged = if merge_minutes > 0 {
                journal.with_lease(&self.name, merge).await
            } else {
                merge.await
            };
            progress = self.progress().await?;
        }
        {
            let report = &mut self.state().report;
            report.unmerged_batches = Some(progress.last_batch - progress.merged_batch);
            report.merge_lag_seconds =
                Some(progress.unmerged_since.map_or(0, |it| it.age().as_secs()));
        }
        // A view that is left from delayed merges must go on showing what waits.
        if (merge_minutes > 0 || progress.unmerged().is_empty())
            && let Err(error) = self.refresh_view(&table, &rules).await
        {
            self.state().warn(&[format!("its live view is not up to date: {error}")]);
        }
        merged
    }

    pub async fn refresh_view(&self, table: &Table, rules: &Definition) -> Result<()> {
        let write = ChangeWrite::RefreshView { delays_merges: rules.merge_minutes > 0 };
        self.retrying(|| self.write(Write::Changes { table, write })).await.map(drop)
    }

    async fn merge_batches(&self, time: MergeTime) -> Result<()> {
        let merge = || async {
            let Some(Stored { table, mapping, .. }) = self.stored().await? else {
                return Ok(false);
            };
            self.place_rescued(&table, &mapping, None).await?;
            let written =
                self.write(Write::Changes { table: &table, write: ChangeWrite::Merge }).await?;
            self.state().report.rows_written += written.rows;
            Ok(written.more_runs_needed)
        };
        let started = Instant::now();
        while self.retrying(merge).await? && time == MergeTime::Now {}
        self.state().report.merge_millis +=
            u64::try_from(started.elapsed().as_millis()).unwrap_or_default();
        Ok(())
    }

    async fn progress(&self) -> Result<BatchProgress> {
        let found = self.context.engine.inspect(Inspect::Batches(&self.name)).await;
        Ok(found.map_err(|error| error.at(&self.name))?.batches.unwrap_or_default())
    }

    /// It needs no secret, since the change table holds only what may be stored.
    async fn stored(&self) -> Result<Option<Stored>> {
        let stored = self.context.stored_table(&self.name, false).await?;
        let rules = stored.definition.filter(|rules| rules.changes.is_some());
        let Some((rules, columns)) = rules.zip(stored.columns) else {
            return Ok(None);
        };
        let mapping = ColumnMapping::new(&rules, &columns)?;
        let Some(table) = Table::recognize(&self.name, columns)? else {
            return Ok(None);
        };
        if table.format.track != mapping.versions.listed.summary() {
            return Err(Error::usage(
                "its definition tracks other attributes than its versions do",
            )
            .at(&self.name)
            .with_hint("write to it once with its --config"));
        }
        let table = Table { tracking: mapping.versions.compared(&table.columns), ..table };
        Ok(Some(Stored { table, mapping, rules }))
    }
}
