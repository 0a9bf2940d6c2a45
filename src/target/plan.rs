//! What a table lacks before it can take a target's changes, or why it cannot.

use itertools::Itertools;

use super::{Concealment, Target, own_columns};
use crate::change::Change;
use crate::config::{HistoryColumns, Partition, SchemaPolicy, Transform};
use crate::error::{Error, Result};
use crate::schema::change_table::is_change_table;
use crate::schema::table::Format;
use crate::schema::{
    Column, ColumnMapping, Inference, MAX_DATA_COLUMNS, NewField, Table, Tracking, add_fields,
};

pub struct Plan {
    /// The table once the plan is carried out.
    pub table: Table,
    pub step: Step,
    /// Set if there are sampled changes and none has the table's key.
    pub key_disagreement: Option<Error>,
}

pub enum Step {
    Create {
        partition_by: Vec<Partition>,
    },
    /// The user's table becomes ours when `_cdc_position` gets its comment, so that comes last.
    Adopt {
        add: Vec<Column>,
    },
    Extend {
        add: Vec<Column>,
    },
    /// It lacks no column, but its structs lack these fields.
    AddFields {
        fields: Vec<NewField>,
    },
}

impl Target {
    /// `existing` is the table's columns, if there is one. `sample` shows the key and the attributes.
    pub fn plan(&self, existing: Option<Vec<Column>>, sample: &[&Change]) -> Result<Plan> {
        plan(self, existing, sample).map_err(|error| error.at(&self.table))
    }

    /// Refuses to exclude a part of the key, or to give one item two keys: a clear and a hashed
    /// one, or two hashed ones.
    pub(super) fn check_key_privacy(&self, table: &Table) -> Result<()> {
        let (Format { key, hashed, .. }, paths) = (&table.format, &self.definition.hash);
        self.privacy.check_key(self.without_source_column(key).map(String::as_str))?;
        // Earlier releases hashed a key in any spelling, but marked it only in these.
        let is_listed =
            |key: &&String| paths.iter().any(|it| self.mapping.column_name(it) == **key);
        let is_earlier_mark = *hashed == self.privacy.key_mark(key.iter().filter(is_listed));
        if *hashed == self.key_mark(key) || (is_earlier_mark && !self.hashes_more) {
            return Ok(());
        }
        Err(Error::usage("the table's key is hashed in another way than this run's")
            .with_hint("use the table's hash list and DYNABERG_HASH_SECRET, or write to a new table with --table"))
    }

    /// What `Format::hashed` holds for these key columns.
    pub fn key_mark(&self, key: &[String]) -> Option<String> {
        let is_hashed = |it: &&String| self.privacy.concealment(it) == Some(Concealment::Hashed);
        self.privacy.key_mark(self.without_source_column(key).filter(is_hashed))
    }

    fn without_source_column<'a>(&self, key: &'a [String]) -> impl Iterator<Item = &'a String> {
        let source = self.definition.source_column.as_ref().map(|it| self.mapping.column_name(it));
        key.iter().filter(move |column| source.as_ref() != Some(column))
    }
}

fn plan(target: &Target, existing: Option<Vec<Column>>, sample: &[&Change]) -> Result<Plan> {
    let Target { table: name, definition, mapping, .. } = target;
    let ours = existing.clone().map(|it| Table::recognize(name, it)).transpose()?.flatten();
    let (is_new, mode, history) = (existing.is_none(), definition.mode, definition.history.clone());
    let (mut columns, sample) = (existing.unwrap_or_default(), sample.iter().copied());
    if ours.is_none() && is_change_table(&columns) {
        return Err(Error::usage("it is the change table of another table")
            .with_hint("choose another name with --table"));
    }
    if let Some(table) = ours.as_ref().filter(|table| table.format.mode != mode) {
        return Err(disagreement("mode", table.format.mode, mode));
    }

    let column_of = |attribute: &str| {
        mapping
            .locate(attribute, &columns)
            .map_or_else(|| mapping.column_name(attribute), |at| columns[at].name.clone())
    };
    let key_of = |change: &Change| {
        change.key.iter().map(|(attribute, _)| column_of(attribute)).sorted().collect_vec()
    };
    let asked_key = target.key.as_ref().map(|key| {
        key.iter()
            .chain(&definition.source_column)
            .map(|attribute| column_of(attribute))
            .sorted()
            .collect_vec()
    });
    let key = match asked_key.or(ours.as_ref().map(|table| table.format.key.clone())) {
        Some(key) => key,
        None => commonest(sample.clone().take(100).map(key_of)).ok_or_else(|| {
            Error::usage("no record says which attributes are the key")
                .with_hint("name it with --key")
        })?,
    };
    if let Some(twice) = key.iter().duplicates().next() {
        return Err(Error::usage(format!("two key attributes map to the same column, {twice}"))
            .with_hint("give one of them another name with rename"));
    }
    let mut format = Format::new(mode, key, &mapping.versions.listed);
    format.dated_by = definition.effective_time.as_deref().map(column_of);
    format.hashed = target.key_mark(&format.key);
    if let Some(table) = &ours {
        format.hashed.clone_from(&table.format.hashed);
        check_agreement(table, &format, history.as_ref())?;
        target.check_key_privacy(table)?;
        (format.version, format.snapshot) = (table.format.version, table.format.snapshot);
    }

    let key_disagreement = match sample.clone().next() {
        Some(first) if !sample.clone().any(|change| key_of(change) == format.key) => {
            Some(disagreement("key", format.key.join(","), key_of(first).join(",")).at(name))
        }
        _ => None,
    };

    let mut table =
        Table { name: name.clone(), columns: Vec::new(), format, history, tracking: Tracking::All };
    let evolves = mapping.policy == SchemaPolicy::Evolve;
    // A record with another key is set aside, and must leave no column behind.
    let mut last_key = None;
    let sample = sample.filter(|_| is_new || evolves).filter(|change| {
        let fits = last_key == Some(change.key.names()) || key_of(change) == table.format.key;
        last_key = if fits { Some(change.key.names()) } else { last_key };
        fits
    });
    let sample = sample.collect_vec();
    let mut inference = Inference::new(mapping, &columns);
    for change in &sample {
        match target.infers_first_columns || evolves {
            true => inference.observe(change),
            false => inference.observe_key(change),
        }
    }
    table.columns = columns.clone();
    let mut add = inference.finish(MAX_DATA_COLUMNS.saturating_sub(table.data_columns().count()));
    add.extend(own_columns::missing(target, &table, &mut columns)?);
    check_key(&table.format.key, if is_new { &add } else { &columns })?;
    table.columns = columns.iter().cloned().chain(add).collect();
    add_fields(&mut table.columns, mapping, sample.into_iter().filter(|_| evolves));
    table.tracking = mapping.versions.compared(&table.columns);
    let (kept, add) = table.columns.split_at(columns.len());
    let fields = columns.iter().zip(kept).flat_map(|(old, new)| NewField::between(old, &new.kind));
    let (fields, add) = (fields.collect_vec(), add.to_vec());
    let step = match ours {
        Some(_) if add.is_empty() && !fields.is_empty() => Step::AddFields { fields },
        Some(_) => Step::Extend { add },
        None if is_new => Step::Create { partition_by: partitioning(target, &table)? },
        None => check_adoption(mapping, &columns).map(|()| Step::Adopt { add })?,
    };
    Ok(Plan { table, step, key_disagreement })
}

/// The earliest of the most frequent, so that one odd record does not decide the key.
fn commonest(keys: impl Iterator<Item = Vec<String>>) -> Option<Vec<String>> {
    let keys = keys.collect_vec();
    let counts = keys.iter().counts();
    keys.iter().min_by_key(|key| std::cmp::Reverse(counts[key])).cloned()
}

fn disagreement(
    setting: &str,
    stored: impl std::fmt::Display,
    asked: impl std::fmt::Display,
) -> Error {
    Error::usage(format!("the table's {setting} is {stored}, and this run's is {asked}"))
        .with_hint("use the table's settings, or write to a new table with --table")
}

fn check_agreement(table: &Table, format: &Format, history: Option<&HistoryColumns>) -> Result<()> {
    if table.format.key != format.key {
        return Err(disagreement("key", table.format.key.join(","), format.key.join(",")));
    }
    if table.format.track != format.track {
        return Err(disagreement("tracked set", &table.format.track, &format.track));
    }
    if table.format.dated_by != format.dated_by {
        let [stored, asked] =
            [&table.format, format].map(|format| format.dated_by.as_deref().unwrap_or("not set"));
        return Err(disagreement("effective_time", stored, asked));
    }
    if table.history.as_ref() != history {
        let spell = |history| serde_json::to_string(&history).unwrap_or_default();
        return Err(disagreement("history", spell(table.history.as_ref()), spell(history)));
    }
    Ok(())
}

/// The user's versions have no hash of their tracked parts, so the first put of each would differ.
fn check_adoption(mapping: &ColumnMapping, columns: &[Column]) -> Result<()> {
    match columns.iter().find(|column| mapping.versions.splits(&column.name)) {
        Some(Column { name, .. }) => Err(Error::usage(format!(
            "track or ignore has a path into {name}, and dynaberg did not create this table"
        ))
        .with_hint(format!("list {name} whole, or write to a new table with --table"))),
        None => Ok(()),
    }
}

fn check_key(key: &[String], columns: &[Column]) -> Result<()> {
    for name in key {
        match columns.iter().find(|column| column.name == *name) {
            Some(column) if !column.kind.is_nested() => {}
            Some(column) => {
                return Err(Error::usage(format!(
                    "key column {name} is of the nested type {}",
                    column.kind
                ))
                .with_hint("choose a key of text, numbers or binaries"));
            }
            None => {
                return Err(Error::usage(format!("there is no column for the key attribute {name}"))
                    .with_hint("check --key against the records' Keys, or map the attribute to an existing column with rename"));
            }
        }
    }
    Ok(())
}

/// A history keeps its closed versions apart, so that a batch in order need not read them.
fn partitioning(target: &Target, table: &Table) -> Result<Vec<Partition>> {
    let mut partitions = table
        .history
        .iter()
        .map(|history| Partition { column: history.active.clone(), transform: Transform::Identity })
        .collect_vec();
    for wanted in &target.definition.partition_by {
        let column = [wanted.column.to_lowercase(), target.mapping.column_name(&wanted.column)]
            .iter()
            .find_map(|name| table.column(name));
        let column = column.ok_or_else(|| {
            Error::usage(format!("partition_by names {}, which is not a column", wanted.column))
                .with_hint("correct the name, or declare its type under columns")
        })?;
        let partition = Partition { column: column.name.clone(), transform: wanted.transform };
        if !partitions.contains(&partition) {
            partitions.push(partition);
        }
    }
    Ok(partitions)
}
