//! A batch as one table takes it. No I/O, so the next can be drafted while this one is committed.

use arrow_array::RecordBatch;
use itertools::Itertools;

use super::{ReadyTable, TableReport};
use crate::change::{Change, Rejected};
use crate::config::{Definition, Mode, OnDelete};
use crate::error::Result;
use crate::schema::table::REMOVAL_CAUSE;
use crate::schema::{self, Column, Kept, MetadataRole, Projected, Table, change_table};
use crate::target::{Plan, Routed, Step};

pub struct Draft {
    pub table: Table,
    pub refused: Vec<Rejected>,
    /// As `ChangeWrite::Append` takes them, if the table keeps its changes.
    pub change_rows: Option<RecordBatch>,
    projected: Projected,
    /// The counts of the changes in it, and of those left out.
    counts: TableReport,
}

/// A draft that holds as long as its table has these columns.
pub struct EarlyDraft {
    pub columns: Vec<Column>,
    pub draft: Draft,
}

impl EarlyDraft {
    /// `None` unless the table can take the changes as it is. The writer then finds out why.
    pub fn new(columns: Vec<Column>, share: &Routed) -> Option<Self> {
        let changes = share.changes.iter().collect_vec();
        let plan = share.target.plan(Some(columns.clone()), &changes).ok()?;
        let Plan { table, step: Step::Extend { add }, key_disagreement: None } = plan else {
            return None;
        };
        // A load time must not be earlier than the commit before it.
        let is_timed = table.columns_with(MetadataRole::LoadedAt).next().is_some();
        if !add.is_empty() || is_timed {
            return None;
        }
        let draft = Draft::new(
            ReadyTable { table, mapping: share.target.mapping().clone() },
            &changes,
            share.target.definition(),
        )
        .ok()?;
        Some(Self { columns, draft })
    }
}

impl Draft {
    pub fn new(
        ReadyTable { table, mapping }: ReadyTable,
        changes: &[&Change],
        rules: &Definition,
    ) -> Result<Self> {
        let is_mirror = table.format.mode == Mode::Upsert;
        let mut counts = TableReport::default();
        let mut due = changes.to_vec();
        due.retain(|change| mapping.removal(change.op) != Some(OnDelete::Ignore));
        counts.ignored = (changes.len() - due.len()) as u64;
        // A snapshot leaves identical rows at their old positions, so an older change could replace them.
        if let Some(stamp) = table.format.snapshot.filter(|_| is_mirror) {
            let (horizon, wanted) = (stamp.start_of_second().to_string(), due.len());
            due.retain(|change| change.position.as_str() >= horizon.as_str());
            counts.older_than_snapshot = (wanted - due.len()) as u64;
        }
        let kept = if rules.keeps_changes() { Kept::Every } else { Kept::ForMerge };
        let (mut projected, mut change_rows) =
            (schema::project(&table, &mapping, &due, kept)?, None);
        if kept == Kept::Every {
            let changes = projected.origins.iter().map(|at| due[*at]).collect_vec();
            change_rows = Some(change_table::rows(&table, &projected.batch, &changes)?);
            projected.batch = change_table::as_batch(&table, &projected.batch)?;
        }
        let is_refused =
            |at: &usize| projected.refused.binary_search_by_key(at, |(at, _)| *at).is_ok();
        counts.count((0..due.len()).filter(|at| !is_refused(at)).map(|at| due[at]));
        if let Some(gone) = projected.batch.column_by_name(REMOVAL_CAUSE).filter(|_| is_mirror) {
            counts.items_removed = (gone.len() - gone.null_count()) as u64;
        }
        let refused = projected.refused.iter();
        let refused = refused.map(|(at, reason)| Rejected::of(due[*at], reason.clone()));
        Ok(Self { table, refused: refused.collect(), change_rows, projected, counts })
    }

    pub fn batch(&self) -> &RecordBatch {
        &self.projected.batch
    }

    /// To be called once it is committed.
    pub fn count_into(&self, report: &mut TableReport) {
        let counts = &self.counts;
        report.inserts += counts.inserts;
        report.modifies += counts.modifies;
        report.removes += counts.removes;
        report.expiries += counts.expiries;
        report.ignored += counts.ignored;
        report.older_than_snapshot += counts.older_than_snapshot;
        report.items_removed += counts.items_removed;
        report.newest_change = report.newest_change.max(counts.newest_change);
        report.batches += 1;
        report.rescued.add(&self.projected.rescued);
        report.dropped.add(&self.projected.dropped);
        report.rounded.add(&self.projected.rounded);
    }
}
