//! Compares a copy's items with one table, and spools what differs. Nothing is written to the table.

use std::collections::BTreeSet;

use arrow_array::Array;
use itertools::Itertools;

use super::apply::Differences;
use super::digest::{Cells, key_at, key_parts};
use super::first_load::FirstLoad;
use super::index::RowNumber;
use super::keys::{KeyFinder, text_key_warnings};
use super::late_changes::LateChanges;
use super::table_job::TableJob;
use super::table_scan::{TableScan, scan_table};
use super::{Listing, TableOutcome, warn_of_emptied, warn_of_no_rows};
use crate::change::verdict::{Verdict, spell_key};
use crate::change::{Change, Entry, Item, Op, Record};
use crate::error::{Error, Result};
use crate::schema::table::RESCUED;
use crate::schema::{self, Projected, Table};
use crate::sink::TableReport;
use crate::target::{Input, Routed, Routes, route};

pub struct Comparison<'a> {
    job: TableJob<'a>,
    /// An error is raised only at the first item, since the copy's own faults matter more.
    keys: Result<KeyFinder>,
    scan: TableScan,
    /// The table as it will be. `None` while there is neither a table nor an item.
    planned: Option<Table>,
    listing: Option<&'a mut dyn Listing>,
    /// `None` if nothing will be written.
    differences: Option<Differences>,
    /// The columns in which the copy has a value.
    in_use: BTreeSet<String>,
    outcome: TableOutcome,
}

impl<'a> Comparison<'a> {
    /// Reads the table, if there is one.
    pub async fn start(job: TableJob<'a>, listing: Option<&'a mut dyn Listing>) -> Result<Self> {
        let (mut planned, mut stored) = (None, TableScan::default());
        if let Some(columns) = &job.existing {
            let table = planned.insert(job.planned_table()?);
            let as_it_is = Table { columns: columns.clone(), ..table.clone() };
            stored = scan_table(&job, &as_it_is, listing.is_some())
                .await
                .map_err(|error| error.at(job.name()))?;
            job.check_stamp(stored.is_stream_fed)?;
        }
        let table = planned.as_ref();
        Ok(Self {
            keys: KeyFinder::for_job(&job, table),
            differences: (!job.request.verifies).then(Differences::new).transpose()?,
            in_use: BTreeSet::new(),
            outcome: TableOutcome { report: job.writer.report(), ..TableOutcome::default() },
            scan: stored,
            job,
            planned,
            listing,
        })
    }

    pub fn hides_anything(&self) -> bool {
        !self.job.target.privacy().is_empty()
    }

    pub fn key_of(&mut self, item: &Item) -> Item {
        self.keys.as_mut().map(|keys| keys.find(item)).unwrap_or_default()
    }

    /// This target's share of the items, with their keys and without what is private.
    /// Also returns the places of the items that do not match.
    pub fn route(&mut self, mut entries: Vec<Entry>) -> Result<(Vec<Change>, Vec<usize>)> {
        let keys = self.keys.as_mut().map_err(|error| error.clone())?;
        keys.fill(&mut entries);
        for change in entries.iter_mut().flatten() {
            change.record.source_table.clone_from(&self.job.source_table);
        }
        let target = &self.job.target;
        let Routes { mut shares, matched_no_target, .. } =
            route(std::slice::from_ref(target), entries, Input::Items, None)?;
        let routed = shares.pop().unwrap_or_else(|| Routed::new(target));
        if let Some(rejected) = routed.rejected.first() {
            return Err(Error::input(&rejected.reason)
                .at(&rejected.record)
                .with_hint("fix it, or leave it out with match"));
        }
        routed.changes.iter().try_for_each(|change| keys.check(change))?;
        self.job.writer.note_share(&routed);
        Ok((routed.changes, matched_no_target))
    }

    /// For a copy that has these columns and no rows.
    pub fn check_header(&self, names: &[String]) -> Result<()> {
        self.keys.as_ref().map_or(Ok(()), |keys| keys.check_header(names))
    }

    pub fn has_met_items(&self) -> bool {
        let report = self.job.writer.report();
        self.outcome.items + report.unmatched + report.erased > 0
    }

    /// Gives the planned table the columns that these items need.
    pub fn plan(&mut self, sample: &[&Change]) -> Result<()> {
        if sample.is_empty() {
            return Ok(());
        }
        if self.planned.is_none() {
            self.outcome.report.warnings = text_key_warnings(self.job.target.mapping(), sample);
        }
        let plan = self.job.target.plan(self.planned.take().map(|table| table.columns), sample)?;
        plan.key_disagreement.map_or(Ok(()), Err)?;
        self.planned = Some(plan.table);
        Ok(())
    }

    /// Judges items that the table has been planned for.
    pub fn judge(&mut self, changes: &[Change]) -> Result<()> {
        let Some(table) = &self.planned else {
            return Ok(());
        };
        let projected = schema::project(
            table,
            self.job.target.mapping(),
            &changes.iter().collect_vec(),
            schema::Kept::ForMerge,
        )?;
        check_complete(&projected, changes)?;
        let batch = &projected.batch;
        let compared = table.compared_columns().map(|column| column.name.clone()).collect_vec();
        let parts = key_parts(&table.format.key, batch)?;
        let keys = self.scan.hasher.keys(&parts)?;
        // Values are hashed only to be compared with stored ones.
        let hashed = if self.scan.index.flags.is_empty() { &[][..] } else { &compared };
        let cells = self.scan.hasher.cells(batch, hashed)?;
        let can_take = FirstLoad::can_take(table, self.job.target.mapping(), batch);
        let mut taken = vec![false; batch.num_rows()];

        // In the copy's order, which the listing keeps.
        for (row, origin) in
            projected.origins.iter().enumerate().sorted_unstable_by_key(|(_, origin)| **origin)
        {
            let change = &changes[*origin];
            let date = change.position.is_backdated().then(|| change.position.time());
            let stored = self.scan.entries.of(keys[row])?;
            let judgement = self.scan.index.judge(keys[row], stored, cells.sum(row), date);
            let judgement = judgement.ok_or_else(|| repeated(change))?;
            // The row of an erased key's new life is verified, but not overwritten.
            if self.job.stamp.may_be_old()
                && !(self.job.request.verifies && judgement.current.is_some())
                && self.job.target.erased_before(&change.key, &change.record)?.is_some()
            {
                self.outcome.undated_erased += 1;
                continue;
            }
            *self.outcome.tally.of(judgement.verdict) += 1;
            if let Some(differences) = self.differences.as_mut().filter(|_| judgement.is_written) {
                if differences.first_load.is_none() {
                    differences.first_load = FirstLoad::new(&self.job, table, change);
                }
                taken[row] = differences.first_load.is_some() && can_take(row);
                if !taken[row] {
                    differences.push(change)?;
                }
                if judgement.clears {
                    let position = self.job.clearing_position();
                    differences.clear(&Change {
                        op: Op::Remove,
                        new: None,
                        position,
                        ..change.clone()
                    })?;
                }
            }
            if let Some(listing) = &mut self.listing {
                let stored = judgement.current.filter(|_| judgement.verdict != Verdict::Identical);
                let differing =
                    stored.map(|stored| differing(&self.scan, stored, &compared, &cells, row));
                let differing = differing.transpose()?.unwrap_or_default();
                listing.add(
                    &table.format.key,
                    judgement.verdict,
                    &key_at(&parts, row),
                    &differing,
                )?;
            }
        }

        if let Some(first_load) = self.differences.as_mut().and_then(|it| it.first_load.as_mut())
            && taken.contains(&true)
        {
            first_load.push(table, batch, taken)?;
        }

        let has_values = |name: &String| {
            batch.column_by_name(name).is_some_and(|values| values.null_count() < values.len())
        };
        self.in_use.extend(compared.into_iter().filter(has_values));
        self.outcome.report.rescued.add(&projected.rescued);
        self.outcome.report.dropped.add(&projected.dropped);
        self.outcome.report.rounded.add(&projected.rounded);
        self.outcome.items += changes.len() as u64;
        self.job.show("comparing the copy", self.outcome.items);
        Ok(())
    }

    /// Judges the stored keys that the copy lacked, now that all of it has been read.
    pub fn finish(self) -> Result<Compared<'a>> {
        let Self {
            job, mut scan, planned, mut listing, mut differences, in_use, mut outcome, ..
        } = self;
        let TableReport { mode, unmatched, erased, warnings, .. } =
            job.outcome(planned.as_ref()).report;
        let erased = erased + outcome.undated_erased;
        let warnings = outcome.report.warnings.drain(..).chain(warnings).unique().collect();
        outcome.report = TableReport { mode, unmatched, erased, warnings, ..outcome.report };
        let key = planned.as_ref().map(|table| table.format.key.as_slice()).unwrap_or_default();
        let attributes = key.iter().map(|column| job.target.attribute_of(column)).collect_vec();
        let (mut missing, mut current_keys) = (Vec::new(), 0);
        scan.entries.for_each_key(|rows| {
            current_keys += u64::from(scan.index.is_current(rows));
            let deletes = job.removal().is_some();
            if let Some((row, verdict, is_written)) = scan.index.missing(rows, deletes) {
                *outcome.tally.of(verdict) += 1;
                if listing.is_some() || (differences.is_some() && is_written) {
                    missing.push((row, (verdict, is_written)));
                }
            }
        })?;
        scan.row_file.visit(missing, |columns, at, (row, (verdict, is_written))| {
            let values = key_at(&columns[..key.len()], at);
            listing.iter_mut().try_for_each(|listing| listing.add(key, verdict, &values, &[]))?;
            match (differences.as_mut(), job.removal()) {
                (Some(differences), Some(op)) if is_written => {
                    let key = attributes.iter().map(String::as_str).zip(values).collect();
                    differences.push(&removal(&job, &scan, op, key, row))
                }
                _ => Ok(()),
            }
        })?;
        listing.map_or(Ok(()), |listing| listing.finish(key))?;
        job.check_deletions(outcome.tally, current_keys)?;

        warn_of_no_rows(&mut outcome, job.request);
        if outcome.tally.changed > 0 {
            warn_of_emptied(
                &mut outcome,
                scan.in_use.difference(&in_use).filter(|name| *name != RESCUED),
            );
        }
        outcome.findings = std::mem::take(&mut scan.findings);
        let TableScan { is_stream_fed, has_unadopted_rows, late_changes, .. } = scan;
        let late_changes = late_changes.unwrap_or_else(|| LateChanges::new(None, job.stamp.time));
        Ok(Compared {
            job,
            planned,
            differences,
            outcome,
            is_stream_fed,
            has_unadopted_rows,
            late_changes,
        })
    }
}

/// A finished comparison, without its index.
pub struct Compared<'a> {
    pub job: TableJob<'a>,
    pub planned: Option<Table>,
    pub differences: Option<Differences>,
    pub outcome: TableOutcome,
    pub is_stream_fed: bool,
    pub has_unadopted_rows: bool,
    pub late_changes: LateChanges,
}

fn removal(job: &TableJob<'_>, scan: &TableScan, op: Op, key: Item, row: RowNumber) -> Change {
    // As a stream's removal does, it takes effect no earlier than the version that it closes.
    let position = match scan.index.dates.get(row as usize) {
        Some(date) => job.position.backdated(job.position.time().max(*date)),
        None => job.position.clone(),
    };
    // A stored key is hashed already, and must not be again when the change log is replayed.
    let record = Record {
        source_table: job.source_table.clone(),
        routing: Some(job.target.routing().clone()),
        ..Record::default()
    };
    Change { op, key, position, new: None, old: None, record }
}

fn differing<'a>(
    scan: &TableScan,
    stored: RowNumber,
    compared: &'a [String],
    cells: &Cells,
    row: usize,
) -> Result<Vec<&'a str>> {
    let hashes = scan.row_file.cells(stored, scan.compared.len())?;
    let stored =
        |name| scan.compared.iter().position(|column| column == name).map_or(0, |at| hashes[at]);
    let columns = compared.iter().zip(cells.of_row(row));
    Ok(columns
        .filter(|(name, hash)| stored(*name) != *hash)
        .map(|(name, _)| name.as_str())
        .collect())
}

/// An item that is left out would pass for a deletion, so it refuses the whole copy.
fn check_complete(projected: &Projected, changes: &[Change]) -> Result<()> {
    if let Some((at, reason)) = projected.refused.first() {
        return Err(Error::input(reason)
            .at(&changes[*at].record)
            .with_hint("fix it; for a new table, declare the key's type under columns"));
    }
    if projected.origins.len() == changes.len() {
        return Ok(());
    }
    let kept = projected.origins.iter().copied().collect::<BTreeSet<_>>();
    (0..changes.len())
        .find(|at| !kept.contains(at))
        .map_or(Ok(()), |at| Err(repeated(&changes[at])))
}

fn repeated(change: &Change) -> Error {
    let key = change.key.iter().map(|(name, value)| (name.as_str(), value));
    super::repeated_key(&spell_key(key)).at(&change.record)
}
