//! The report of `snapshot` and `verify`, for people and for scripts.

use indicatif::HumanCount;
use itertools::Itertools;
use serde::Serialize;

use super::output::{self, Output, counted};
use super::summary::detail;
use super::{Exit, summary};
use crate::change::Time;
use crate::change::verdict::{Finding, Flaw, Tally};
use crate::config::{Mode, TableName};
use crate::error::{Error, ErrorKind, Result};
use crate::jobs::snapshot::{Outcome, Request, TableOutcome};
use crate::sink::{AttributeCounts, Context};

#[derive(Serialize)]
struct Summary<'a> {
    /// Over all tables.
    #[serde(flatten)]
    tally: Tally,
    matched_no_target: Option<u64>,
    stamp: Option<Time>,
    tables: Vec<TableSummary<'a>>,
    warnings: &'a [String],
    dry_run: bool,
    statements: &'a [String],
    error: Option<String>,
}

#[derive(Serialize)]
struct TableSummary<'a> {
    table: &'a Option<TableName>,
    mode: Option<Mode>,
    #[serde(flatten)]
    tally: Tally,
    unmatched: u64,
    erased: u64,
    audit: &'a [Finding],
    created: bool,
    adopted: bool,
    columns_added: &'a [String],
    rows_written: u64,
    batches: u64,
    conflicts: u64,
    bytes_scanned: u64,
    rescued: &'a AttributeCounts,
    dropped: &'a AttributeCounts,
    rounded: &'a AttributeCounts,
    dead_letters: u64,
    warnings: &'a [String],
    error: Option<String>,
}

impl<'a> From<&'a TableOutcome> for TableSummary<'a> {
    fn from(TableOutcome { tally, findings, report, failure, .. }: &'a TableOutcome) -> Self {
        Self {
            table: &report.table,
            mode: report.mode,
            tally: *tally,
            unmatched: report.unmatched,
            erased: report.erased,
            audit: findings,
            created: report.created,
            adopted: report.adopted,
            columns_added: &report.columns_added,
            rows_written: report.rows_written,
            batches: report.batches,
            conflicts: report.conflicts,
            bytes_scanned: report.bytes_scanned,
            rescued: &report.rescued,
            dropped: &report.dropped,
            rounded: &report.rounded,
            dead_letters: report.dead_letters,
            warnings: &report.warnings,
            error: failure.as_ref().map(Error::to_string),
        }
    }
}

pub fn print(
    context: &Context,
    output: &Output,
    request: &Request<'_>,
    result: Result<Outcome>,
    warnings: Vec<String>,
) -> Result<Exit> {
    warnings.iter().for_each(|warning| output::note("warning", warning));
    let Outcome { stamp, tables: outcomes, matched_no_target } = result?;
    let table_warnings =
        outcomes.iter().flat_map(|outcome| summary::table_warnings(&outcome.report));
    table_warnings.for_each(|warning| output::note("warning", warning));

    let failure = outcomes.iter().find_map(|outcome| outcome.failure.clone());
    let statements = context.take_statements().into_iter().unique().collect_vec();
    let summary = Summary {
        tally: outcomes.iter().fold(Tally::default(), |sum, outcome| sum + outcome.tally),
        matched_no_target,
        stamp: Some(stamp.time).filter(|time| *time < Time::MAX),
        tables: outcomes.iter().map(TableSummary::from).collect(),
        warnings: &warnings,
        dry_run: context.is_dry_run(),
        statements: &statements,
        error: failure.as_ref().map(Error::to_string),
    };
    let is_unsound = outcomes.iter().any(|outcome| !outcome.findings.is_empty());
    let differs = request.verifies && (is_unsound || summary.tally.differences() > 0);
    let opening = match summary.stamp {
        Some(stamp) => format!("Compared with {} as of {stamp} UTC.", request.source),
        None => format!("Compared with {}.", request.source),
    };
    let unmatched = match matched_no_target {
        Some(0) => None,
        Some(count) => {
            let tables = outcomes.iter().map(|outcome| &outcome.report);
            Some(summary::matched_no_target_line(context, &counted(count, "item", "items"), tables))
        }
        None => Some("Items that match no target are not counted inside Athena.".to_owned()),
    };
    let closing = request.verifies.then(|| verdict(context, &summary, is_unsound));
    let lines = [opening]
        .into_iter()
        .chain(outcomes.iter().flat_map(lines))
        .chain(unmatched)
        .chain(closing);
    output.report(&summary, summary::with_statements(context, &statements, lines))?;
    Ok(match failure {
        Some(error) => Exit::Failed(error),
        None if differs => Exit::Differences,
        None if outcomes.iter().any(|outcome| outcome.report.dead_letters > 0) => {
            Exit::RecordsSetAside
        }
        None => Exit::Done,
    })
}

fn verdict(context: &Context, summary: &Summary<'_>, is_unsound: bool) -> String {
    if summary.tally.differences() > 0 {
        return "The table differs from the copy; `dynaberg backfill` repairs it.".to_owned();
    }
    if is_unsound {
        return "The table has the copy's values, but the audit found problems.".to_owned();
    }
    let later = match summary.tally.later {
        0 => "",
        _ => ", except for items that changed after the copy was made",
    };
    let taken = match summary.tables.len() {
        1 => format!("The table matches the items of the copy that it takes{later}"),
        _ => format!("The tables match the items of the copy that they take{later}"),
    };
    match summary.matched_no_target {
        Some(0) => format!("The table matches the copy{later}."),
        Some(count) if context.settings.has_whole_config() => {
            let items = counted(count, "item is", "items are");
            format!("{taken}, but {items} stored in no table of this config.")
        }
        _ => format!("{taken}."),
    }
}

fn lines(TableOutcome { tally, findings, report, failure, .. }: &TableOutcome) -> Vec<String> {
    // The counts would read as what was done.
    if let Some(error) = failure
        && matches!(error.kind(), ErrorKind::Usage | ErrorKind::Input)
        && report.batches == 0
        && report.rows_written == 0
    {
        return vec![format!("{}: no row was written: {error}", summary::heading(report))];
    }
    let counts = [
        (tally.new, "new"),
        (tally.changed, "changed"),
        (tally.deleted, "deleted"),
        (tally.identical, "identical"),
    ];
    let counts = counts.map(|(count, word)| format!("{} {word}", HumanCount(count))).join(", ");
    let [new_columns, rescued, dropped, rounded] = summary::schema_details(report);
    let details = [
        new_columns,
        detail(
            tally.later,
            "item was left as it is,",
            "items were left as they are,",
            "because the table has a newer change than this copy",
        ),
        detail(
            tally.kept,
            "key",
            "keys",
            "missing from the copy but kept in the table, because of --no-deletes, on_delete or on_ttl",
        ),
        detail(
            report.erased,
            "item",
            "items",
            "left out as erased; only a copy with a later time can load such an item",
        ),
        rescued,
        dropped,
        rounded,
        failure.as_ref().map(|error| match error.is_retryable() {
            true => format!("  not all of it was written; run it again: {error}"),
            false => format!("  not all of it was written: {error}"),
        }),
    ];
    let finding = |finding: &Finding| {
        let flaw = match finding.flaw {
            Flaw::NullKey => "a NULL in a key column",
            Flaw::SeveralRows => "more than one row",
            Flaw::SeveralActive => "more than one active version",
            Flaw::Overlap => "versions that overlap",
            Flaw::WrongFlag => "an active flag that contradicts _cdc_end",
        };
        format!(
            "  audit: {} {flaw}, such as {}",
            counted(finding.keys, "key has", "keys have"),
            finding.example
        )
    };
    let first = format!("{}: {counts}", summary::heading(report));
    [first]
        .into_iter()
        .chain(details.into_iter().flatten())
        .chain(findings.iter().map(finding))
        .collect()
}
