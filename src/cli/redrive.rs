//! `dynaberg redrive`: tries dead letters and Lambda's on-failure records again.

use super::output::{Output, counted};
use super::{Exit, summary};
use crate::config::Location;
use crate::error::{Error, Result};
use crate::jobs::redrive::{Counts, Origin, Redriven, redrive_dead_letters, redrive_failures};
use crate::sink::Context;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dynaberg redrive --config dynaberg.toml
  dynaberg redrive s3://lake/aws/lambda --config dynaberg.toml
  dynaberg redrive https://sqs.us-east-1.amazonaws.com/123456789012/failed --config dynaberg.toml")]
pub struct Arguments {
    /// Lambda's on-failure records: files, folders, s3:// prefixes or SQS queue URLs
    /// [default: the targets' dead letters]
    #[arg(value_name = "SOURCE")]
    origins: Vec<Origin>,
    /// Apply on-failure records without deleting them
    #[arg(long, requires = "origins")]
    keep: bool,
}

/// The default warehouse is what a shell that lacks the deployment's variables gets.
fn would_clear_aws_records_locally(origins: &[Origin], warehouse: &Location) -> bool {
    matches!(warehouse, Location::Local(path) if path.is_relative())
        && origins.iter().any(|origin| !matches!(origin, Origin::Files(Location::Local(_))))
}

pub async fn run(arguments: Arguments, context: &Context, output: &Output) -> Result<Exit> {
    let mut redriven = Redriven::default();
    let mut result = if arguments.origins.is_empty() {
        redrive_dead_letters(context, &mut redriven).await
    } else if context.settings.leaves_out_targets() && !arguments.keep {
        return Err(Error::usage(
            "on-failure records hold changes for every target, but --table would apply them to only one",
        )
        .with_hint("leave out --table, or pass --keep so that the others can still get them"));
    } else if !arguments.keep
        && would_clear_aws_records_locally(&arguments.origins, &context.settings.warehouse.0)
    {
        return Err(Error::usage(
            "this would delete on-failure records on AWS after applying them to a local folder",
        )
        .with_hint("pass the function's --warehouse and --engine, or --keep"));
    } else {
        redrive_failures(context, &arguments.origins, arguments.keep, &mut redriven).await
    };
    let Redriven { report, counts, notes } = &redriven;
    let found_none = report.records + counts.cleared + counts.left == 0;
    if found_none && counts.skipped > 0 {
        result = result.and(Err(Error::input("there is no on-failure record here")
            .with_hint("give recorded changes to `dynaberg replay`; for dead letters, run `dynaberg redrive` with no SOURCE")));
    }
    let lines =
        if found_none { vec!["Nothing to redrive.".to_owned()] } else { count_lines(counts) };
    let lines = if found_none && result.is_err() { Vec::new() } else { lines };
    Ok(
        match summary::print_with(
            context,
            output,
            report,
            &notes.warnings(),
            result,
            (counts, lines),
        )? {
            Exit::Done if counts.left > 0 => Exit::RecordsSetAside,
            outcome => outcome,
        },
    )
}

fn count_lines(counts: &Counts) -> Vec<String> {
    [("Cleared", counts.cleared), ("Could not apply", counts.left)]
        .into_iter()
        .filter(|(_, count)| *count > 0)
        .map(|(verb, count)| {
            format!("{verb} {}.", counted(count, "file or message", "files or messages"))
        })
        .collect()
}
