//! `dynaberg history`: the versions of one item, with what changed marked.

use arrow_array::RecordBatch;
use itertools::Itertools;

use super::Exit;
use super::output::{Output, written};
use super::rows::{Format, Printer};
use crate::change::{Item, Value};
use crate::engine::{self, Selection};
use crate::error::{Error, Result};
use crate::jobs::tables;
use crate::schema::table::{CLOSED_BY, END, RESCUED, START};
use crate::schema::{KeyBuilder, Table, key_value, value_at};
use crate::sink::{Context, Writer};
use crate::target::{SourceFacts, Target};

/// The columns that differ from the version before. It is printed, not stored.
const CHANGED: &str = "_cdc_changed";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dynaberg history 5
  dynaberg history --table shop.orders pk=CUSTOMER#1 sk=ORDER#7")]
pub struct Arguments {
    /// The item's key: NAME=VALUE for each part, or the value alone if there is one part
    #[arg(required = true, value_name = "KEY", allow_negative_numbers = true)]
    parts: Vec<String>,
    #[arg(long, default_value = "table", ignore_case = true)]
    format: Format,
}

pub async fn run(arguments: Arguments, context: &Context, output: &Output) -> Result<Exit> {
    let (config, table) = tables::only(context).await?;
    let Some(history) = &table.history else {
        return Err(Error::usage(format!("{} is a mirror, which keeps no history", table.name))
            .with_hint("replay the changes into another table with --mode scd2"));
    };
    let source = SourceFacts { only_reads: true, ..SourceFacts::default() };
    let target = Writer::new(context, config, table.name.clone(), source).load().await?.target;
    let keys = Some(key_batch(&table, &target, &arguments.parts)?);
    let selection = Selection { keys, sorted: true, ..Selection::default() };
    let batches = engine::read_all(&*context.engine, &table, selection).await?;
    let as_item = |batch: &RecordBatch, row| {
        table
            .columns
            .iter()
            .zip(batch.columns())
            .map(|(column, values)| (column.name.as_str(), value_at(values, row)))
            .collect::<Item>()
    };
    let rows =
        batches.iter().flat_map(|batch| (0..batch.num_rows()).map(|row| as_item(batch, row)));
    let versions = rows.filter(|row| row.get(START) != row.get(END)).collect_vec();
    if versions.is_empty() {
        return Err(Error::failed(format!(
            "{} has no item {}",
            table.name,
            arguments.parts.join(" ")
        ))
        .with_hint("`dynaberg show --all-versions` lists the items that it has"));
    }

    let has_rescued =
        versions.iter().any(|version| version.get(RESCUED).is_some_and(|json| !json.is_null()));
    let compared = table
        .data_columns()
        .map(|column| column.name.as_str())
        .chain(has_rescued.then_some(RESCUED))
        .collect_vec();
    let metadata = table.metadata_columns().map(|column| &column.name);
    let dates = history.column_names().chain(metadata).map(String::as_str).chain([CLOSED_BY]);
    let names =
        compared.iter().copied().chain(dates).chain([CHANGED]).map(str::to_owned).collect_vec();
    let print = || {
        let mut printer = Printer::start(arguments.format, output, &table.name, names.clone())?;
        for (at, version) in versions.iter().enumerate() {
            let changed = compared
                .iter()
                .copied()
                .filter(|name| at > 0 && versions[at - 1].get(name) != version.get(name))
                .collect_vec();
            let listed = if printer.is_table() {
                changed.join(", ").as_str().into()
            } else {
                Value::List(changed.iter().map(|name| (*name).into()).collect())
            };
            let values =
                names.iter().map(|name| version.get(name).unwrap_or(&listed).clone()).collect_vec();
            printer.row(&values, |at| changed.contains(&names[at].as_str()))?;
        }
        printer.finish()
    };
    written(print()).map(|()| Exit::Done)
}

fn key_batch(table: &Table, target: &Target, parts: &[String]) -> Result<RecordBatch> {
    let mapping = target.mapping();
    let columns = table.key_columns().cloned().collect_vec();
    let usage = |cause: String| {
        Error::usage(cause).with_hint(format!(
            "write the key as {}",
            columns.iter().map(|column| format!("{}=VALUE", column.name)).join(" ")
        ))
    };
    let part = |text: &String| {
        let named = text
            .split_once('=')
            .and_then(|(name, value)| Some((&columns[mapping.locate(name, &columns)?], value)));
        let (column, value) = named
            .or((columns.len() == 1).then(|| (&columns[0], text.as_str())))
            .ok_or_else(|| usage(format!("{text:?} names no key column")))?;
        Ok((column.name.as_str().into(), key_value(column, value)))
    };
    let mut key = Item::new(parts.iter().map(part).collect::<Result<_>>()?)
        .map_err(|name| usage(format!("{name} is given twice")))?;
    target.privacy().conceal_item(&mut key, &[], &mut |_| {})?;
    let mut keys = KeyBuilder::new(table, mapping);
    keys.append(&key, true)
        .map_err(|cause| usage(format!("that is not a valid key for {}: {cause}", table.name)))?;
    keys.finish()
}
