//! `dynaberg relocate`: mends the paths in a local warehouse that was moved or copied.

use serde_json::json;

use super::Exit;
use super::output::{Output, counted};
use crate::error::{Error, Result};
use crate::jobs::relocate::{self, State, TableReport};
use crate::sink::Context;

pub async fn run(context: &Context, output: &Output) -> Result<Exit> {
    let (warehouse, tables) = relocate::relocate(context).await?;
    let (warehouse, is_dry_run) = (warehouse.display().to_string(), context.is_dry_run());
    let failed = tables.iter().filter(|table| table.error.is_some()).count() as u64;
    let failure = (failed > 0).then(|| {
        Error::failed(format!("{} could not be relocated", counted(failed, "table", "tables")))
            .with_hint("follow each one's next step, and run `dynaberg relocate` again")
    });
    let mut lines: Vec<_> = tables.iter().flat_map(|table| lines(table, is_dry_run)).collect();
    if lines.is_empty() {
        lines.push(format!("{warehouse} is in place; there is nothing to mend"));
    }
    let error = failure.as_ref().map(ToString::to_string);
    let object =
        json!({ "warehouse": warehouse, "tables": tables, "dry_run": is_dry_run, "error": error });
    output.report(&object, lines)?;
    Ok(failure.map_or(Exit::Done, Exit::Failed))
}

fn lines(report: &TableReport, is_dry_run: bool) -> Vec<String> {
    let files = |count| counted(count, "file", "files");
    let from = report.from.as_deref().unwrap_or_default();
    let snapshots = counted(report.snapshots, "snapshot", "snapshots");
    let (written, deleted) = (files(report.files_written), files(report.files_deleted));
    let outcome = match report.state {
        State::InPlace if report.files_deleted == 0 && report.error.is_none() => return Vec::new(),
        State::InPlace => format!("mended earlier; {deleted} deleted"),
        State::Mended if is_dry_run => {
            format!("was in {from}; would keep {snapshots} and write {written}")
        }
        State::Mended => {
            format!("was in {from}; {snapshots} kept, {written} written, {deleted} deleted")
        }
        State::NotMended => "cannot be mended".to_owned(),
    };
    let outside = report.first_file_outside.as_ref().map(|first| {
        let count = counted(report.files_outside, "data file", "data files");
        format!("  still reads {count} outside the warehouse, such as {first}")
    });
    let error = report.error.as_ref().map(|error| format!("  {error}"));
    let next_step = report.next_step.as_ref().map(|step| format!("  next: {step}"));
    let first = Some(format!("{}: {outcome}", report.table));
    [first, outside, error, next_step].into_iter().flatten().collect()
}
