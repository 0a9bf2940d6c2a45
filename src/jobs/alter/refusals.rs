//! Configs that `alter` refuses, since it would seem to follow them and would not. No I/O.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::columns::how_to_rebuild;
use crate::config::Definition;
use crate::error::{Error, Result};
use crate::schema::paths::{below, spellings};
use crate::schema::{ColumnType, Table, bare_name, column_name};

pub fn check_source_column(old: &Table, stored: &Definition, new: &Definition) -> Result<()> {
    if stored.source_column == new.source_column {
        return Ok(());
    }
    let error = Error::usage("source_column is part of its key, and this config has another");
    Err(error.at(&old.name).with_hint(how_to_rebuild(&old.name)))
}

/// A column does not keep its attribute's spelling, so a path such as `email` can hide the
/// attribute `eMail` and yet miss its column `e_mail`.
pub fn check_private_paths<'a>(
    paths: &BTreeSet<String>,
    columns: impl Iterator<Item = (&'a String, &'a ColumnType)>,
    rules: &Definition,
) -> Result<()> {
    // A column that `rename` lists has said which attribute it holds.
    let is_listed = |it: &[&String]| rules.rename.values().any(|name| it == [name]);
    let stored = columns.flat_map(|(name, kind)| fields(vec![name], kind)).collect_vec();
    let reaches = |path: &String, names: &[&String]| {
        let below = |rest, name: &&String| {
            if str::is_empty(rest) { Some("") } else { below(rest, name, rules.names) }
        };
        spellings(path, rules)
            .iter()
            .any(|it| names.iter().try_fold(it.as_str(), below) == Some(""))
    };
    for path in paths {
        let is_alike = |it: &&Vec<&String>| is_alike(&it.iter().join("."), path);
        let alike = stored.iter().filter(is_alike).filter(|it| !is_listed(it)).collect_vec();
        let is_hidden = |it: &&Vec<&String>| {
            rules.exclude.iter().chain(&rules.hash).any(|path| reaches(path, it))
        };
        if let Some(missed) = alike.first().filter(|_| !alike.iter().any(is_hidden)) {
            let missed = missed.iter().join(".");
            return Err(Error::usage(format!("{path} does not name {missed}, which may hold its values"))
                .with_hint(format!("list {missed} beside it; if that column holds another attribute, give that attribute its column under rename")));
        }
    }
    Ok(())
}

/// A name outside ASCII ends in a hash of its attribute's exact spelling.
fn is_alike(stored: &str, path: &str) -> bool {
    let (lower, upper) = (path.to_lowercase(), path.to_uppercase());
    let capitalized = upper.chars().take(1).chain(lower.chars().skip(1)).collect();
    bare_name(stored) == bare_name(path)
        || [lower, upper, capitalized].iter().any(|it| column_name(it, &[]) == stored)
}

/// The column, and each field of its structs at any depth.
fn fields<'a>(path: Vec<&'a String>, kind: &'a ColumnType) -> Vec<Vec<&'a String>> {
    match kind {
        ColumnType::Array(element) => fields(path, element),
        ColumnType::Struct(members) => {
            let inner = |(name, kind): &'a (_, _)| fields([&path[..], &[name]].concat(), kind);
            members.iter().flat_map(inner).chain([path.clone()]).collect()
        }
        _ => vec![path],
    }
}
