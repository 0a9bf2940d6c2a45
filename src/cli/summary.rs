//! The report of a command that writes changes, for people and for scripts.

use itertools::Itertools;
use serde::Serialize;

use super::Exit;
use super::output::{self, Output, counted};
use crate::error::{Error, Result};
use crate::sink::{Context, Report, TableReport};

#[derive(Serialize)]
struct Summary<'a, Own> {
    #[serde(flatten)]
    report: &'a Report,
    #[serde(flatten)]
    own: Own,
    dead_letters: u64,
    warnings: &'a [String],
    dry_run: bool,
    statements: &'a [String],
    error: Option<String>,
}

/// Prints the report, and the source's `warnings`, whether or not the run got to its end.
pub fn print(
    context: &Context,
    output: &Output,
    report: &Report,
    warnings: &[String],
    result: Result<()>,
) -> Result<Exit> {
    print_with(context, output, report, warnings, result, ((), Vec::new()))
}

/// As [`print`], followed by a command's own members under `--json`, and its own lines.
pub fn print_with(
    context: &Context,
    output: &Output,
    report: &Report,
    warnings: &[String],
    result: Result<()>,
    (own, own_lines): (impl Serialize, Vec<String>),
) -> Result<Exit> {
    warnings
        .iter()
        .cloned()
        .chain(report.tables.iter().flat_map(table_warnings))
        .for_each(|warning| output::note("warning", warning));
    let statements = context.take_statements();
    let summary = Summary {
        report,
        own,
        dead_letters: report.dead_letters(),
        warnings,
        dry_run: context.is_dry_run(),
        statements: &statements,
        error: result.as_ref().err().map(Error::to_string),
    };
    let tables = report
        .tables
        .iter()
        .filter(|table| result.is_ok() || table.batches > 0 || report.tables.len() > 1);
    let lines = (report.records > 0 && result.is_ok())
        .then(|| format!("Read {}.", counted(report.records, "record", "records")))
        .into_iter()
        .chain(tables.flat_map(table_lines))
        .chain(left_out_lines(context, report))
        .chain(own_lines);
    output.report(&summary, with_statements(context, &statements, lines))?;
    Ok(match result {
        Err(error) => Exit::Failed(error),
        Ok(()) if summary.dead_letters > 0 => Exit::RecordsSetAside,
        Ok(()) => Exit::Done,
    })
}

fn left_out_lines(context: &Context, report: &Report) -> impl Iterator<Item = String> {
    let others = (report.left_out > 0).then(|| {
        let records = counted(report.left_out, "record", "records");
        format!("Left out {records} of other source tables or of other tables' logs.")
    });
    let records = counted(report.matched_no_target, "record", "records");
    let unmatched = (report.matched_no_target > 0)
        .then(|| matched_no_target_line(context, &records, report.tables.iter()));
    others.into_iter().chain(unmatched)
}

/// `counted` is a number with its noun. Only a whole config shows that no other table has them.
pub fn matched_no_target_line<'a>(
    context: &Context,
    counted: &str,
    tables: impl Iterator<Item = &'a TableReport>,
) -> String {
    if context.settings.has_whole_config() {
        return format!(
            "{counted} matched no target; a [[target]] with catch_all = true would store such items."
        );
    }
    format!("{counted} did not match {}.", tables.map(table_name).join(" or "))
}

/// In a dry run the output is a SQL script: its statements, then the report as comments.
pub fn with_statements(
    context: &Context,
    statements: &[String],
    lines: impl IntoIterator<Item = String>,
) -> Vec<String> {
    if !context.is_dry_run() {
        return lines.into_iter().collect();
    }
    script(statements, lines.into_iter().chain(["Dry run: nothing was written.".to_owned()]))
}

/// The lines of a SQL script that ends with these comments.
pub fn script(statements: &[String], comments: impl Iterator<Item = String>) -> Vec<String> {
    let ended =
        |sql: &String| if sql.starts_with("--") { sql.clone() } else { format!("{sql};\n") };
    let script = statements.iter().map(ended).join("\n");
    script.lines().map(str::to_owned).chain(comments.map(|line| format!("-- {line}"))).collect()
}

fn table_name(report: &TableReport) -> String {
    report.table.iter().join("")
}

/// The table with its mode, and whether this run made it ours.
pub fn heading(report: &TableReport) -> String {
    let state = [
        report.mode.map(|mode| mode.to_string()),
        report.created.then(|| "created".into()),
        report.adopted.then(|| "adopted".into()),
    ];
    let state = state.into_iter().flatten().join(", ");
    if state.is_empty() { table_name(report) } else { format!("{} ({state})", table_name(report)) }
}

/// An indented line, unless there is nothing to count.
pub fn detail(count: u64, one: &str, many: &str, rest: &str) -> Option<String> {
    (count > 0).then(|| format!("  {} {rest}", counted(count, one, many)))
}

/// The lines on new columns, and on rescued, dropped and rounded values.
pub fn schema_details(report: &TableReport) -> [Option<String>; 4] {
    [
        (!report.columns_added.is_empty())
            .then(|| format!("  new columns: {}", report.columns_added.join(", "))),
        detail(report.rescued.values, "value", "values", "kept in _cdc_rescued"),
        detail(report.dropped.values, "value", "values", "dropped because of schema = \"fixed\""),
        detail(report.rounded.values, "value", "values", "rounded because of the round setting"),
    ]
}

pub fn table_lines(report: &TableReport) -> Vec<String> {
    let kinds = [
        (report.inserts, "insert", "inserts"),
        (report.modifies, "update", "updates"),
        (report.removes, "removal", "removals"),
        (report.expiries, "expiry", "expiries"),
    ];
    let kinds = kinds
        .into_iter()
        .filter(|(count, ..)| *count > 0)
        .map(|(count, one, many)| counted(count, one, many))
        .pad_using(1, |_| "no changes".to_owned())
        .join(", ");
    let heading = heading(report);
    let [new_columns, rescued, dropped, rounded] = schema_details(report);
    let details = [
        new_columns,
        detail(report.appended, "change", "changes", "appended to its change table"),
        detail(
            report.unmerged_batches.unwrap_or(0).unsigned_abs(),
            "batch is",
            "batches are",
            "not merged yet; `dynaberg maintain` merges at once",
        ),
        detail(
            report.items_removed,
            "item has",
            "items have",
            "no row, because the last change was a removal",
        ),
        detail(report.erased, "record", "records", "dropped as older than an erasure"),
        detail(
            report.ignored,
            "removal",
            "removals",
            "ignored because of the on_delete or on_ttl setting",
        ),
        detail(
            report.older_than_snapshot,
            "change",
            "changes",
            "skipped as older than the table's last backfill",
        ),
        rescued,
        dropped,
        rounded,
        detail(
            report.dead_letters,
            "record",
            "records",
            &format!(
                "set aside as dead letters in {}",
                report.dead_letter_location.as_deref().unwrap_or_default()
            ),
        ),
        report.error.as_ref().map(|error| format!("  failed: {error}")),
    ];
    let first =
        format!("{heading}: {kinds}; {} changed", counted(report.rows_written, "row", "rows"));
    std::iter::once(first).chain(details.into_iter().flatten()).collect()
}

pub fn table_warnings(report: &TableReport) -> Vec<String> {
    let by_attribute = |what: &str, counts: &std::collections::BTreeMap<String, u64>| {
        (!counts.is_empty()).then(|| {
            format!(
                "{what}: {}",
                counts.iter().map(|(attribute, count)| format!("{attribute} ({count})")).join(", ")
            )
        })
    };
    let values = [
        by_attribute(
            "values that have no column, or do not fit their column's type, were kept in _cdc_rescued",
            &report.rescued.by_attribute,
        ),
        by_attribute("attributes without a column were dropped", &report.dropped.by_attribute),
        by_attribute("values were rounded to fit their columns", &report.rounded.by_attribute),
    ];
    let set_aside =
        report.dead_letter_reasons.iter().map(|reason| format!("dead letter: {reason}"));
    report
        .warnings
        .iter()
        .cloned()
        .chain(values.into_iter().flatten())
        .chain(set_aside)
        .map(|warning| format!("{}: {warning}", table_name(report)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounded_values_get_a_line_and_a_warning_by_attribute() {
        let mut report = TableReport { table: "d.t".parse().ok(), ..TableReport::default() };
        report.rounded.add(&[("price".into(), 2)].into());
        assert_eq!(table_lines(&report)[1..], ["  2 values rounded because of the round setting"]);
        assert_eq!(
            table_warnings(&report),
            ["d.t: values were rounded to fit their columns: price (2)"]
        );
    }
}
