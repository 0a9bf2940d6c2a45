//! Column names, which match without regard to case.

use itertools::Itertools;

use crate::change::{Item, Text, Value};
use crate::error::{Error, Result};

pub fn same_name(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() {
        a.eq_ignore_ascii_case(b)
    } else {
        a.to_lowercase() == b.to_lowercase()
    }
}

/// A file's names, in the spelling of `known` where they are among them. Empty ones stay empty.
pub(super) fn respelled<'a>(
    names: impl Iterator<Item = &'a str>,
    known: &[String],
) -> Result<Vec<String>> {
    let respell = |name| {
        known
            .iter()
            .map(String::as_str)
            .find(|known| same_name(known, name))
            .unwrap_or(name)
            .to_owned()
    };
    let names = names.map(respell).collect_vec();
    match names
        .iter()
        .filter(|name| !name.is_empty())
        .duplicates_by(|name| name.to_lowercase())
        .next()
    {
        Some(name) => Err(Error::input(format!("two columns are named {name:?}"))),
        None => Ok(names),
    }
}

fn named<'a>(item: &'a Item, name: &str) -> Option<(&'a Text, &'a Value)> {
    item.iter().find(|(candidate, _)| same_name(candidate, name))
}

pub(super) fn cell<'a>(item: &'a Item, name: &str) -> Option<&'a Value> {
    item.get(name).or_else(|| named(item, name).map(|(_, value)| value))
}

/// Takes out the column of this name, in whichever case.
pub fn remove(item: &mut Item, name: &str) {
    if item.remove(name).is_none()
        && let Some(name) = named(item, name).map(|(name, _)| name.clone())
    {
        item.remove(&name);
    }
}
