//! Dotted paths into maps and lists, as `exclude`, `hash`, `columns`, `rename` and `track` take them.

use std::borrow::Cow;

use itertools::Itertools;

use super::names::{is_hashed_column_name, name_by, snake_case};
use crate::change::{Item, Value, same_name};
use crate::config::{Definition, Naming};

/// The path, and the same path by the other name of a renamed attribute or of a path's own column.
pub fn spellings(path: &str, rules: &Definition) -> Vec<String> {
    let named_columns = (declared_paths(rules).filter(|it| !rules.rename.contains_key(*it)))
        .map(|it| (it.clone(), name_by(rules.names, it, &[])));
    let aliases = rules.rename.clone().into_iter().chain(named_columns);
    let pairs = aliases.flat_map(|(name, column)| [(name.clone(), column.clone()), (column, name)]);
    let pairs = pairs.collect_vec();
    let with_others = |path: String| {
        let others = pairs.iter().filter_map(|(from, to)| match below(&path, from, rules.names)? {
            "" => Some(to.clone()),
            rest => Some(format!("{to}.{rest}")),
        });
        std::iter::once(path.clone()).chain(others).collect_vec()
    };
    // A path's own column can name a path whose attribute is renamed, so only dotted ones go on.
    let once = with_others(path.to_owned());
    let twice =
        once.iter().filter(|it| it.contains('.')).cloned().flat_map(with_others).collect_vec();
    once.into_iter().chain(twice).unique().collect()
}

/// The paths that `columns` and `rename` make columns of.
pub fn declared_paths(rules: &Definition) -> impl Iterator<Item = &String> {
    let names = rules.columns.keys().chain(rules.shared_columns.keys()).chain(rules.rename.keys());
    names.filter(|name| name.contains('.')).unique()
}

/// The rest of `path` below the attribute `name`, which is empty if it names the attribute itself.
/// A dot may be part of a name, so every dot is tried.
pub fn below<'a>(path: &'a str, name: &str, naming: Naming) -> Option<&'a str> {
    let splits = path.match_indices('.').map(|(at, _)| (&path[..at], &path[at + 1..]));
    let mut splits = splits.filter(|(_, rest)| !rest.is_empty()).chain([(path, "")]);
    splits.find(|(head, _)| !head.is_empty() && names(head, name, naming)).map(|(_, rest)| rest)
}

/// As [`below`], but only if the path goes on.
pub fn inside<'a>(path: &'a str, name: &str, naming: Naming) -> Option<&'a str> {
    below(path, name, naming).filter(|rest| !rest.is_empty())
}

/// Whether the start of a path names this attribute: in any case, or as their column is named.
pub fn names(head: &str, name: &str, naming: Naming) -> bool {
    let is_punctuation = |byte: u8| byte.is_ascii() && !byte.is_ascii_alphanumeric();
    // A dot in a path matches only a dot, or `address.street` would reach `address_street`.
    let is_same = |(ours, theirs): (u8, u8)| {
        ours.eq_ignore_ascii_case(&theirs)
            || (ours != b'.' && is_punctuation(ours) && is_punctuation(theirs))
    };
    (head.len() == name.len() && head.bytes().zip(name.bytes()).all(is_same))
        || (!head.is_ascii() && same_name(head, name))
        || is_hashed_column_name(head, name)
        || is_hashed_column_name(name, head)
        || (naming == Naming::SnakeCase && !head.contains('.') && same_in_snake_case(head, name))
}

fn same_in_snake_case(a: &str, b: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().filter(u8::is_ascii_alphanumeric).map(|byte| byte.to_ascii_lowercase())
    }
    // This runs for every attribute of every item, and the first test allocates nothing.
    (!a.is_ascii() || !b.is_ascii() || letters(a).eq(letters(b))) && snake_case(a) == snake_case(b)
}

/// What the path names in a map. `None` also for NULL.
pub fn member_at<'a>(item: &'a Item, path: &str, naming: Naming) -> Option<Cow<'a, Value>> {
    let exact = item.get(path).and_then(|value| part_at(value, "", naming));
    exact.or_else(|| {
        item.iter().find_map(|(name, value)| part_at(value, below(path, name, naming)?, naming))
    })
}

/// What the rest of a path names in a value. In a list, that is a list with an entry for each element.
pub fn part_at<'a>(value: &'a Value, rest: &str, naming: Naming) -> Option<Cow<'a, Value>> {
    match value {
        Value::Null => None,
        _ if rest.is_empty() => Some(Cow::Borrowed(value)),
        Value::Map(item) => member_at(item, rest, naming),
        Value::List(elements) => {
            let part =
                |element| part_at(element, rest, naming).map_or(Value::Null, Cow::into_owned);
            Some(Cow::Owned(Value::List(elements.iter().map(part).collect())))
        }
        _ => None,
    }
}

/// The value less what these paths name in it. A map that is left empty is `None`.
pub fn without(value: &Value, paths: &[&str], naming: Naming) -> Option<Value> {
    match value {
        Value::Null => None,
        _ if paths.contains(&"") => None,
        _ if paths.is_empty() => Some(value.clone()),
        Value::Map(item) => {
            let kept = item.iter().filter_map(|(name, member)| {
                let deeper = paths.iter().filter_map(|path| below(path, name, naming));
                Some((name.clone(), without(member, &deeper.collect_vec(), naming)?))
            });
            Some(kept.collect::<Item>()).filter(|item| !item.is_empty()).map(Value::Map)
        }
        Value::List(elements) => {
            let rest = |element| without(element, paths, naming).unwrap_or(Value::Null);
            Some(Value::List(elements.iter().map(rest).collect()))
        }
        _ => Some(value.clone()),
    }
}
