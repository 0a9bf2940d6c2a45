//! Finds the attributes and members that look personal, and those that repeat their values.

use std::borrow::Cow;
use std::collections::BTreeMap;

use foldhash::HashSet;
use itertools::Itertools;
use serde_json::Value as Json;

use super::items::{Items, text_of, values_by_name};
use super::personal_signs::{
    MIN_DIGITS, PERSONS_NAME, STREET, by_form, by_name, is_personal_number, one_in, segments,
};
use super::types::{Kind, elements, maps};
use super::words::{is_among, is_noun, marks_main_item};
use crate::change::Value;
use crate::schema::ColumnType;

/// Shorter words turn up inside other values by chance.
const MIN_LENGTH: usize = 3;

/// A path to suggest for `hash`.
#[derive(Debug, serde::Serialize)]
pub struct Personal {
    pub path: String,
    pub reason: String,
}

/// The values of personal attributes in the whole sample, and the words of names, in lower case.
#[derive(Default)]
pub struct PersonalValues(HashSet<String>);

impl PersonalValues {
    /// Learns from the items of one entity, whose table has this name.
    pub fn add(&mut self, items: &Items, places: &[usize], table: &str) {
        for (name, values) in values_by_name(items.at(places)) {
            visit(table, name, &values, &mut |what, text| self.learn(what, text));
        }
    }

    fn learn(&mut self, what: &str, text: &str) {
        let text = text.to_lowercase();
        for word in words(&text).filter(|_| what == PERSONS_NAME) {
            // Someone called `Test User` does not make every `USER#` personal.
            if word.len() >= MIN_LENGTH
                && word.contains(char::is_alphabetic)
                && !self.0.contains(word)
                && !is_noun(word)
                && !marks_main_item(word)
            {
                self.0.insert(word.to_owned());
            }
        }
        self.0.insert(text);
    }

    /// Whether these parts of keys, which follow this label, are personal.
    pub fn are_in<'a>(&self, label: Option<&str>, texts: impl Iterator<Item = &'a str>) -> bool {
        let (label, texts) = (label.unwrap_or_default(), texts.collect_vec());
        is_among(label, "email phone ssn")
            || one_in(10, &texts, |text| is_personal_number(label, text))
            || self.found_in(&texts).is_some()
    }

    /// What these texts hold, alone or among other text.
    fn found_in(&self, texts: &[&str]) -> Option<&'static str> {
        // `NAME_rossi` and `Rossi, Ada` are mostly a name, and a sentence that has one is not.
        let is_mostly_copied = |segment: &str| {
            let words = words(segment).collect_vec();
            self.0.contains(segment) || one_in(2, &words, |word| self.0.contains(word))
        };
        let has_copy = |text: &str| {
            let text = text.to_lowercase();
            self.0.contains(&text) || segments(&text).any(is_mostly_copied)
        };
        by_form(texts)
            .or_else(|| one_in(2, texts, has_copy).then_some("the value of a personal attribute"))
    }

    /// The personal paths in one attribute or member. `owner` names what it is a part of.
    pub fn paths(&self, owner: &str, name: &str, values: &[&Value], kind: &Kind) -> Vec<Personal> {
        match kind {
            Kind::Struct(fields) => {
                let members = values_by_name(maps(values).into_iter());
                let owner = owner_of(&members, name);
                let found = fields.iter().flat_map(|(field, kind)| {
                    let values = members.get(field.as_str()).map_or(&[][..], Vec::as_slice);
                    self.paths(owner, field, values, kind)
                });
                found.map(|it| Personal { path: format!("{name}.{}", it.path), ..it }).collect()
            }
            Kind::Array(element) if matches!(**element, Kind::Struct(_)) => {
                self.paths(owner, name, &elements(values), element)
            }
            Kind::Plain(ColumnType::Boolean) => Vec::new(),
            _ => {
                let mut texts = Vec::new();
                values.iter().for_each(|value| collect_texts(value, &mut texts));
                // A path can neither skip a map's keys nor reach into JSON, so the whole is named.
                let mut inside = None;
                visit(owner, name, values, &mut |what, _| inside = inside.or(Some(what)));
                let held = inside.or_else(|| self.found_in(&texts));
                let reason = (by_name(owner, name).map(|what| format!("looks like {what}")))
                    .or_else(|| held.map(|what| format!("holds {what}")));
                reason
                    .map(|reason| Personal { path: name.to_owned(), reason })
                    .into_iter()
                    .collect()
            }
        }
    }
}

/// Calls `found` with each value under a personal name, here or further down, also in JSON text.
fn visit(owner: &str, name: &str, values: &[&Value], found: &mut dyn FnMut(&'static str, &str)) {
    let parsed = values.iter().filter_map(|value| json_in(text_of(value)?)).collect_vec();
    let values = values.iter().copied().chain(&parsed).collect_vec();
    if let Some(what) = by_name(owner, name) {
        values.iter().filter_map(|value| telling_text(value)).for_each(|text| found(what, &text));
    }
    let elements = elements(&values);
    if !elements.is_empty() {
        visit(owner, name, &elements, found);
    }
    let members = values_by_name(maps(&values).into_iter());
    let owner = owner_of(&members, name);
    members.iter().for_each(|(member, values)| visit(owner, member, values, found));
}

/// A map with a street is an address, whatever it is called, so its `name` is a person's.
fn owner_of<'a>(members: &BTreeMap<&str, Vec<&Value>>, name: &'a str) -> &'a str {
    let has_street = members.keys().any(|member| by_name("", member) == Some(STREET));
    if has_street { "address" } else { name }
}

/// A text or a number that is too long to occur by chance.
fn telling_text(value: &Value) -> Option<Cow<'_, str>> {
    let text = matches!(value, Value::String(_) | Value::Number(_)).then(|| value.to_text())?;
    let shortest = if text.contains(char::is_alphabetic) { MIN_LENGTH } else { MIN_DIGITS };
    (text.len() >= shortest).then_some(text)
}

/// The map or list that a text spells, with every other value as text.
fn json_in(text: &str) -> Option<Value> {
    fn value(json: &Json) -> Value {
        match json {
            Json::Object(members) => {
                Value::Map(members.iter().map(|(name, it)| (name.as_str(), value(it))).collect())
            }
            Json::Array(elements) => Value::List(elements.iter().map(value).collect()),
            Json::String(text) => text.as_str().into(),
            Json::Number(number) => number.to_string().as_str().into(),
            Json::Null | Json::Bool(_) => Value::Null,
        }
    }
    let text = Some(text).filter(|text| text.starts_with(['{', '[']))?;
    serde_json::from_str(text).ok().as_ref().map(value)
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_alphanumeric()).filter(|word| !word.is_empty())
}

/// With the names of members, which may be data.
fn collect_texts<'a>(value: &'a Value, texts: &mut Vec<&'a str>) {
    match value {
        Value::String(text) => texts.push(text),
        Value::List(all) | Value::Set(_, all) => all.iter().for_each(|it| collect_texts(it, texts)),
        Value::Map(map) => map.iter().for_each(|(name, member)| {
            texts.push(name);
            collect_texts(member, texts);
        }),
        _ => {}
    }
}
