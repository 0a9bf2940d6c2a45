//! `dynaberg replay`: applies recorded changes.

use super::output::{Output, with_progress};
use super::{Outcome, summary};
use crate::error::Result;
use crate::pipeline::{Context, replay};
use crate::source::{self, Input, Progress};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dynaberg replay events/employees --mode scd2
  dynaberg replay s3://logs/orders/ --engine athena --warehouse s3://lake/warehouse --table shop.orders")]
pub struct Arguments {
    /// Files, folders or s3:// prefixes, plain or gzip; - is standard input
    #[arg(required = true, value_name = "PATH")]
    inputs: Vec<Input>,
}

pub async fn run(arguments: Arguments, context: &Context, output: &Output) -> Result<Outcome> {
    let progress = Progress::default();
    let entries = source::recorded(&context.store, &arguments.inputs, &progress).await?;
    let (report, result) =
        with_progress(&progress, replay::replay(context, entries, input_name(&arguments.inputs)))
            .await;
    summary::print(context, output, &report, &progress.warnings(), result)
}

/// The first input's name, without its extensions.
pub fn input_name(inputs: &[Input]) -> &str {
    match inputs.first() {
        Some(Input::At(location)) => location.name().split('.').next().unwrap_or_default(),
        _ => "",
    }
}
