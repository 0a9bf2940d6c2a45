//! Turns a stored row's values back into an item, as the new rules would have seen it. No I/O.

use std::sync::Arc;

use serde::de::IgnoredAny;

use crate::change::{Item, Text, Value};
use crate::error::Result;
use crate::schema::derived::Derived;
use crate::schema::refill::{is_part_of, is_stored_form_of};
use crate::schema::{Column, ColumnMapping, ColumnType, Table};
use crate::source::json::{Cursor, parse_plain_item};
use crate::target::{Concealment, Target};

/// What the conversions of a table and of its companions share.
#[derive(Clone)]
pub struct Rules {
    pub target: Arc<Target>,
    pub table: Table,
    pub mapping: ColumnMapping,
    pub old_mapping: ColumnMapping,
    /// The attributes that the old or the new rules spell out.
    pub named_attributes: Vec<String>,
    /// The paths whose stored values may be hashes already.
    pub hashed_before: Vec<String>,
    /// Values are concealed or rounded, so neighbouring versions may become equal.
    pub loses_values: bool,
}

/// A column whose values are stored again.
pub struct Moved {
    pub old: Column,
    pub attribute: Text,
    pub was_derived: bool,
    /// Its values are needed as they were before they became timestamps or JSON text.
    as_number: bool,
    as_document: bool,
}

impl Rules {
    /// Whether the column is the source of a derived one, or a derived one that may change.
    pub fn derives_again(&self, old: &Column, name: &str) -> bool {
        let (before, after) = (&self.old_mapping.derived, &self.mapping.derived);
        let may_change = |it: &&Derived| !after.contains(it) || !self.target.privacy().is_empty();
        let is_new_source = |it: &Derived| it.is_part_of(name);
        let is_old_column_or_source =
            |it: &Derived| it.column == old.name || it.is_part_of(&old.name);
        after.iter().any(is_new_source)
            || before.iter().filter(may_change).any(is_old_column_or_source)
    }

    pub fn moved(&self, old: &Column, new: &Column) -> Moved {
        let attribute = self.named_attributes.iter().find(|it| {
            self.old_mapping.column_name(it) == old.name && self.mapping.column_name(it) == new.name
        });
        Moved {
            old: old.clone(),
            attribute: attribute.unwrap_or(&new.name).into(),
            was_derived: self.old_mapping.derived.iter().any(|it| it.column == old.name),
            as_number: old.kind == ColumnType::Timestamp && new.kind != old.kind,
            as_document: new.kind.is_nested()
                || self.mapping.reads_inside(&new.name)
                || self.old_mapping.reads_inside(&old.name)
                || self.target.privacy().concealment(&new.name) == Some(Concealment::Nested),
        }
    }

    pub fn add_value(&self, item: &mut Item, moved: &Moved, value: Value) {
        let before = &self.old_mapping;
        if value.is_null() || is_part_of(&value, &moved.old, item, before) {
            return;
        }
        let number = moved.as_number.then(|| before.as_number(&moved.old.name, &value)).flatten();
        let value =
            number.unwrap_or_else(|| if moved.as_document { unpacked(value) } else { value });
        // The attribute is rescued only if another attribute had its column.
        let others = (0..).map(|count| format!("{}{}", moved.old.name, "_".repeat(count)).into());
        let mut names = std::iter::once(moved.attribute.clone()).chain(others);
        names
            .find(|name| item.get(name).is_none())
            .into_iter()
            .for_each(|it| item.insert(it, value.clone()));
    }

    /// Leaves out what the old rules derived from the item, so that the new ones derive their own.
    pub fn remove_derived_values(&self, key: &Item, item: &mut Item, moved: &[Moved]) {
        for derived in &self.old_mapping.derived {
            let Some(value) = derived.value(key, item).map(|it| it.into_owned()) else {
                continue;
            };
            if item.get(&derived.name) == Some(&value) {
                item.remove(&derived.name);
            }
            for Moved { old, attribute, .. } in
                moved.iter().filter(|it| it.old.name == derived.column)
            {
                let is_derived = |it| is_stored_form_of(it, &value, old, &self.old_mapping);
                if item.get(attribute).is_some_and(is_derived) {
                    item.remove(attribute);
                }
            }
        }
    }

    /// Returns whether anything changed. A derived column goes with what it was derived from.
    pub fn conceal(&self, key: &Item, item: &mut Item) -> Result<bool> {
        let Self { target, mapping, old_mapping, hashed_before, table, .. } = self;
        if target.privacy().is_empty() {
            return Ok(false);
        }
        let clear = item.clone();
        target.privacy().conceal_item(item, hashed_before, &mut |_| {})?;
        for derived in mapping.derived.iter().chain(&old_mapping.derived) {
            let has_source = table.columns.iter().any(|it| derived.is_part_of(&it.name));
            let is_hidden = derived.source_paths().any(|path| {
                target.privacy().concealment(path).is_some_and(|it| it != Concealment::Nested)
            });
            // Without its attribute, nothing tells a derived value from one that is the item's own.
            let has_lost_source = is_hidden && !has_source && self.loses_values;
            if has_lost_source || derived.value(key, &clear) != derived.value(key, item) {
                let column = mapping.column_name(&derived.name);
                let names = clear.names().iter().filter(|it| mapping.column_name(it) == column);
                names.for_each(|name| drop(item.remove(name)));
            }
        }
        Ok(*item != clear)
    }
}

/// Turns text back into the map or list that was stored as that text, at any depth.
fn unpacked(value: Value) -> Value {
    match value {
        Value::String(text) if text.starts_with(['{', '[']) => {
            let json = format!(r#"{{"v":{text}}}"#);
            let item = serde_json::from_str::<IgnoredAny>(&json)
                .ok()
                .and_then(|_| parse_plain_item(Cursor::new(&json)).ok());
            let document = item.and_then(|mut item| item.remove("v"));
            document.filter(|it| it.to_text() == text.as_str()).unwrap_or(Value::String(text))
        }
        Value::List(elements) => Value::List(elements.into_iter().map(unpacked).collect()),
        Value::Map(item) => {
            Value::Map(item.into_iter().map(|(name, it)| (name, unpacked(it))).collect())
        }
        other => other,
    }
}
