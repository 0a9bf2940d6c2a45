//! Replays a change log of plain rows: settles its columns against the targets and their tables.

use itertools::Itertools;

use super::{partial, replay};
use crate::change::same_name;
use crate::config::Location;
use crate::error::{Error, Result};
use crate::schema::table::Format;
use crate::sink::{Context, Report, Sink, Writer};
use crate::source::rows::{self, Log, LogLayout, RowOptions, RowSource};
use crate::source::{Input, Progress};
use crate::target::{SourceFacts, spelling_in};

pub struct PlainLog<'a> {
    pub inputs: &'a [Input],
    /// Names the table when the settings do not.
    pub name: &'a str,
    pub options: RowOptions,
    /// With names as the user typed them, and no key: that comes from the targets.
    pub layout: LogLayout,
}

/// As [`replay::replay`].
pub async fn replay(
    context: &Context,
    log: PlainLog<'_>,
    progress: &Progress,
) -> (Report, Result<()>) {
    match open(context, &log, progress).await {
        Ok((sink, entries)) if log.layout.partial => {
            partial::replay(context, sink, Box::new(entries), progress).await
        }
        Ok((sink, entries)) => replay::apply_all(sink, Box::new(entries)).await,
        Err(error) => (Report::default(), Err(error)),
    }
}

/// A sink that knows the log's columns, and the log's changes.
async fn open(context: &Context, log: &PlainLog<'_>, progress: &Progress) -> Result<(Sink, Log)> {
    let mut options = log.options.clone();
    if let Some(op) = &log.layout.op {
        options.change_columns = [op].into_iter().chain(&log.layout.sequence).cloned().collect();
    }
    let mut rows = rows::open(&context.store, log.inputs, &options, progress).await?;
    // The first file may be a full load, which lacks the columns that describe a change.
    let mut names = rows.names.clone();
    if let Some(op) = log.layout.op.clone().filter(|op| spelling_in(&names, op).is_none()) {
        let has_op = move |names: &[String]| spelling_in(names, &op).is_some();
        names.extend(rows.later_names(&context.store, has_op).await?);
    }
    let optional = |name: &Option<String>, option| {
        name.as_ref().map(|name| column(&names, name, option)).transpose()
    };
    let mut layout = LogLayout {
        time: column(&rows.names, &log.layout.time, "--time-column")?,
        sequence: optional(&log.layout.sequence, "--sequence-column")?,
        op: optional(&log.layout.op, "--op-column")?,
        ..log.layout.clone()
    };
    let mut source = SourceFacts {
        names: rows.names.clone(),
        types: rows.types.clone(),
        time_column: Some(layout.time.clone()),
        ..SourceFacts::default()
    };
    source.types.retain(|name, _| !layout.sequence.iter().chain(&layout.op).contains(name));
    let (mut sink, mut keys) = (Sink::new(context, source, Some(log.name)), Vec::new());
    for writer in sink.open_writers().await? {
        keys.push(key_of(writer, &rows, progress).await?);
    }
    let Ok(key) = keys.into_iter().all_equal_value() else {
        return Err(Error::usage("the targets have different keys, and a log has one")
            .with_hint("replay it once for each key"));
    };
    layout.key = key;
    if let Some(name) =
        layout.sequence.iter().chain(&layout.op).find(|name| layout.key.contains(name))
    {
        return Err(Error::usage(format!(
            "the key has the column {name:?}, which describes a change and is not stored"
        ))
        .with_hint("take it out of --key"));
    }
    if layout.in_order || layout.partial {
        check_first(context, log, &options, &layout).await?;
    }
    let ignored = ignored_partitions(&sink, rows.partition_names(), &layout, progress).await?;
    rows.ignore_partitions(ignored);
    Ok((sink, Log::new(rows, layout, progress)))
}

/// A log that must be in order is read through before any of it is applied, unless it is a pipe.
async fn check_first(
    context: &Context,
    log: &PlainLog<'_>,
    options: &RowOptions,
    layout: &LogLayout,
) -> Result<()> {
    let is_pipe = |input: &Input| match input {
        Input::At(Location::Local(path)) => !path.is_file() && !path.is_dir(),
        other => *other == Input::Stdin,
    };
    if log.inputs.iter().any(is_pipe) {
        return Ok(());
    }
    let unseen = Progress::default();
    let mut entries = Log::new(
        rows::open(&context.store, log.inputs, options, &unseen).await?,
        layout.clone(),
        &unseen,
    );
    tokio::task::spawn_blocking(move || entries.try_for_each(|entry| entry.map(drop))).await?
}

/// A row's position depends on its values, so a log that was applied without a folder's column
/// would count as new changes with it. Tables that exist therefore gain no such column unasked.
async fn ignored_partitions(
    sink: &Sink,
    mut names: Vec<String>,
    layout: &LogLayout,
    progress: &Progress,
) -> Result<Vec<String>> {
    let in_use = layout.key.iter().chain([&layout.time]).chain(&layout.sequence).chain(&layout.op);
    names.retain(|name| !in_use.clone().contains(name));
    for writer in sink.writers() {
        if names.is_empty() {
            break;
        }
        let loaded = writer.load().await?;
        let (target, columns) = (&loaded.target, loaded.stored.columns.as_deref());
        let is_taken = |name: &String| {
            let mapping = target.mapping();
            columns.is_none_or(|columns| mapping.locate(name, columns).is_some())
                || mapping.declared.contains_key(&mapping.column_name(name))
                || target.definition().selection().attributes().iter().any(|it| same_name(it, name))
                || target.privacy().concealment(name).is_some()
        };
        names.retain(|name| !is_taken(name));
    }
    for name in &names {
        progress.warn(format_args!(
            "the folders' names give a column {name:?}, which the table does not have and which is left out; to store it, declare it under columns"
        ));
    }
    Ok(names)
}

fn column(names: &[String], wanted: &str, option: &str) -> Result<String> {
    match spelling_in(names, wanted) {
        Some(name) => Ok(name.clone()),
        // An empty JSON array has no names, and no rows to need them.
        None if names.is_empty() => Ok(wanted.to_owned()),
        None => {
            Err(Error::usage(format!("{option} names {wanted:?}, and the log has no such column"))
                .with_hint(format!(
                    "its columns are {}",
                    names.iter().map(|name| format!("{name:?}")).join(", ")
                )))
        }
    }
}

/// The log's columns that are this writer's key, sorted.
async fn key_of(writer: &Writer, rows: &RowSource, progress: &Progress) -> Result<Vec<String>> {
    let loaded = writer.load().await?;
    let (columns, mapping) = (loaded.stored.columns.unwrap_or_default(), loaded.target.mapping());
    let stored = Format::recorded_in(&columns)?.map(|format| format.key);
    let Some(key) = loaded.target.key().or(stored.as_deref()) else {
        return Err(Error::usage("plain rows do not say which columns are their key")
            .with_hint("name its columns with --key"));
    };
    let key_column = |wanted: &String| {
        let mapped = rows.names.iter().find(|name| mapping.column_name(name) == *wanted);
        mapped.cloned().map_or_else(|| column(&rows.names, wanted, "the key"), Ok)
    };
    let key: Vec<_> = key.iter().map(key_column).try_collect()?;
    writer.update_source(|source| source.key = Some(key.clone()));

    if let Some(time) =
        loaded.target.unstored_time_column().filter(|time| !key.iter().any(|it| it == time))
        && let Some(at) = mapping.locate(time, &columns)
    {
        let (table, column) = (writer.name(), &columns[at].name);
        progress.warn(format_args!("{table}: column {column} is tracked, so the log's times are not written to it; a table that lists it under ignore keeps them"));
    }
    Ok(key.into_iter().sorted().collect())
}
