//! Finds a target's key among the attributes of an item. No I/O.

use itertools::Itertools;

use super::table_job::TableJob;
use crate::change::{Change, Entry, Item, Names, Number, Text, Value};
use crate::error::{Error, Result};
use crate::schema::{ColumnMapping, Table};

pub struct KeyFinder {
    mapping: ColumnMapping,
    parts: Vec<Part>,
    /// Those of the last key.
    names: Names,
}

struct Part {
    column: String,
    /// As the settings or the table spell it.
    wanted: Text,
    /// As the copy last spelled it.
    found: Text,
}

impl KeyFinder {
    pub(super) fn for_job(job: &TableJob<'_>, table: Option<&Table>) -> Result<Self> {
        let attributes = match (job.target.key(), table) {
            (Some(key), _) => key.to_vec(),
            (None, Some(table)) => (table.format.key.iter())
                .filter(|column| job.source_column().as_ref() != Some(column))
                .map(|column| job.target.attribute_of(column))
                .collect(),
            (None, None) => return Err(super::no_key(job.name())),
        };
        Ok(Self::new(job.target.mapping(), attributes))
    }

    pub fn new(mapping: &ColumnMapping, attributes: Vec<String>) -> Self {
        let part = |name: String| Part {
            column: mapping.column_name(&name),
            wanted: (&name).into(),
            found: name.into(),
        };
        Self {
            mapping: mapping.clone(),
            parts: attributes.into_iter().map(part).collect(),
            names: Names::default(),
        }
    }

    /// Gives each item its key.
    pub fn fill(&mut self, entries: &mut [Entry]) {
        for change in entries.iter_mut().flatten() {
            change.key = change.new.as_ref().map(|item| self.find(item)).unwrap_or_default();
        }
    }

    /// The parts that the item has, whatever the case or punctuation of their names.
    pub fn find(&mut self, item: &Item) -> Item {
        // Most items spell their key as the last one did.
        if self.parts.iter().all(|part| {
            self.names.iter().contains(&part.wanted) && item.get(&part.wanted).is_some()
        }) {
            let mut values = self.names.iter().filter_map(|name| item.get(name).cloned());
            return self.names.with_values(|_| values.next().unwrap_or(Value::Null));
        }
        let find = |part: &mut Part| {
            if let Some(value) = item.get(&part.wanted) {
                return Some((part.wanted.clone(), value.clone()));
            }
            if item.get(&part.found).is_none() {
                part.found = item
                    .iter()
                    .find(|(name, _)| self.mapping.column_name(name) == part.column)?
                    .0
                    .clone();
            }
            Some((part.found.clone(), item.get(&part.found)?.clone()))
        };
        let key: Item = self.parts.iter_mut().filter_map(find).collect();
        self.names = key.names().clone();
        key
    }

    /// Refuses a copy without rows whose header lacks a part. Any file of one line, such as an
    /// error message, reads as such a copy, and would empty the table.
    pub(super) fn check_header(&self, names: &[String]) -> Result<()> {
        let has = |part: &&Part| {
            names.iter().any(|it| *it == part.wanted || self.mapping.column_name(it) == part.column)
        };
        self.parts.iter().find(|part| !has(part)).map_or(Ok(()), |lacking| {
            let cause = format!("it has no rows, and no column for the key {}", lacking.wanted);
            Err(Error::input(cause).with_hint(
                "check the file, and the job that wrote it; an empty copy still has its header",
            ))
        })
    }

    /// Refuses a change that lacks a part. Items that the target does not take need none.
    pub fn check(&self, change: &Change) -> Result<()> {
        check_types(change)?;
        let present =
            || change.key.iter().filter(|(_, value)| !value.is_null()).map(|(name, _)| name);
        let has = |part: &&Part| {
            present().any(|name| *name == part.wanted || *name == part.found)
                || present().any(|name| self.mapping.column_name(name) == part.column)
        };
        let Some(lacking) = self.parts.iter().find(|part| !has(part)) else {
            return Ok(());
        };
        let names = change
            .new
            .iter()
            .flat_map(Item::iter)
            .map(|(name, _)| name.escape_debug())
            .take(20)
            .join(", ");
        Err(Error::input(format!(
            "its key {} is NULL or missing; it has the attributes: {names}",
            lacking.wanted
        ))
        .at(&change.record)
        .with_hint("give every row a key, or check --key against the copy's names"))
    }
}

pub fn check_types(change: &Change) -> Result<()> {
    let nested = |(name, value): (&Text, &Value)| match value {
        Value::Map(_) => Some((name.clone(), "an object")),
        Value::List(_) | Value::Set(..) => Some((name.clone(), "a list")),
        _ => None,
    };
    change.key.iter().find_map(nested).map_or(Ok(()), |(name, kind)| {
        Err(Error::input(format!("its key {} is {kind}, not a single value", name.escape_debug()))
            .at(&change.record)
            .with_hint(r#"check --key; in DynamoDB JSON, every attribute needs a type, as in {"S": "text"}"#))
    })
}

/// Warnings for the key columns of a new table that a few rows, such as a spreadsheet's total, turn
/// from numbers into text.
pub fn text_key_warnings(mapping: &ColumnMapping, sample: &[&Change]) -> Vec<String> {
    let parts = sample.iter().filter(|change| change.record.untyped).flat_map(|change| {
        change.key.iter().map(move |(name, value)| (name, (&change.record, value)))
    });
    let by_name = parts.into_group_map().into_iter().sorted_by_key(|(name, _)| *name);
    let warnings = by_name.filter_map(|(name, values)| {
        let is_number = |value: &Value| Number::parse(&value.to_text()).is_some();
        let others = values.iter().filter(|(_, value)| !is_number(value)).collect_vec();
        let (first, _) = others.first()?;
        let numbers = values.len() - others.len();
        let column = mapping.column_name(name);
        let are_few = numbers > 0 && others.len() <= (numbers / 100).max(1);
        (are_few && !mapping.declared.contains_key(&column)).then(|| {
            format!(
                "key column {column} is text, because {first} has no number there as the other rows do; if that row is a total or a note, take it out and load a new table"
            )
        })
    });
    warnings.collect()
}
