//! What a run does when its config asks for something that only `alter` can do, or is older than
//! the last `alter`.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::definition::{merge, new_private_paths};
use crate::config::{Definition, StatedRules, TargetConfig};
use crate::error::Result;
use crate::schema::paths::spellings;
use crate::schema::{Column, ColumnMapping, bare_name, has_time_unit};

/// The config without its rules, if an `alter` has replaced them.
pub fn without_superseded_rules(
    config: &TargetConfig,
    stored: &Definition,
) -> Option<TargetConfig> {
    let superseded = &stored.alterations.superseded;
    if !config.states_rules || superseded.is_empty() {
        return None;
    }
    let asked =
        merge(config, &without_private_paths(stored), stored.history.clone(), &mut Vec::new());
    let (asked, present) = (StatedRules::of(&asked), StatedRules::of(stored));
    let is_old = |old: &StatedRules| {
        old.may_come_from(&asked) && !old.has_part_of_removed_paths(&present, &asked)
    };
    let is_superseded = superseded.iter().any(is_old) && !present.may_come_from(&asked);
    let TargetConfig { table, mode, key, sources, sources_of_run, .. } = config.clone();
    is_superseded.then(|| TargetConfig {
        table,
        mode,
        key,
        sources,
        sources_of_run,
        ..Default::default()
    })
}

/// A config merged onto this has only its own `exclude` and `hash`.
pub fn without_private_paths(stored: &Definition) -> Definition {
    Definition { exclude: Vec::new(), hash: Vec::new(), ..stored.clone() }
}

/// Notes what a later `alter` must know of this change of rules.
pub fn note_change(new: &mut Definition, stored: &Definition) {
    if new == stored {
        return;
    }
    let paths =
        new_private_paths(stored, new).into_iter().map(|(_, path)| path.clone()).collect_vec();
    new.alterations.unscrubbed.extend(paths);
    let rules = StatedRules::of(new);
    new.alterations.note_change(StatedRules::of(stored), &rules);
}

/// Takes back each `rename` that would leave an attribute's stored values behind in another column.
/// Returns warnings.
pub fn keep_columns(
    new: &mut Definition,
    stored: &Definition,
    columns: &[Column],
) -> Result<Vec<String>> {
    if new.rename == stored.rename {
        return Ok(Vec::new());
    }
    let (before, asked) = (ColumnMapping::new(stored, columns)?, ColumnMapping::new(new, columns)?);
    let mut warnings = Vec::new();
    for attribute in stored.rename.keys().chain(new.rename.keys()).unique().cloned().collect_vec() {
        let (old, wanted) = (before.column_name(&attribute), asked.column_name(&attribute));
        if old == wanted || columns.iter().all(|column| column.name != old) {
            continue;
        }
        // The config's other rules may know the attribute only by the name that it does not get.
        let with_spellings = |paths: &[String]| {
            let all = paths.iter().flat_map(|path| spellings(path, new));
            let of_attribute = all.filter(|path| path.starts_with(&attribute));
            paths.iter().cloned().chain(of_attribute).unique().collect_vec()
        };
        (new.exclude, new.hash) = (with_spellings(&new.exclude), with_spellings(&new.hash));
        let listed = new.track.iter_mut().chain(&mut new.ignore).flatten().chain(&mut new.round);
        listed.filter(|name| **name == wanted).for_each(|name| name.clone_from(&attribute));
        if let Some(kind) = new.columns.remove(&wanted) {
            new.columns.insert(attribute.clone(), kind);
        }
        new.rename.remove(&attribute);
        new.rename
            .extend(stored.rename.get_key_value(&attribute).map(|(a, b)| (a.clone(), b.clone())));
        warnings.push(format!(
            "{attribute} stays in column {old}, where its stored values are; `dynaberg alter` renames that to {wanted}"
        ));
    }
    Ok(warnings)
}

/// Takes back each change that would fill a column otherwise than its stored rows were filled:
/// a path or a pattern that is gone or different, or a converted column's time unit that is gone.
/// Returns warnings.
pub fn keep_sources(
    new: &mut Definition,
    stored: &Definition,
    columns: &[Column],
) -> Result<Vec<String>> {
    let (before, asked) = (ColumnMapping::new(stored, columns)?, ColumnMapping::new(new, columns)?);
    let copy = |name: &str, from: &BTreeMap<String, String>, to: &mut BTreeMap<String, String>| {
        to.extend(from.get(name).map(|value| (name.to_owned(), value.clone())));
    };
    let mut kept = Vec::new();
    for derived in
        before.derived.iter().filter(|it| columns.iter().any(|column| column.name == it.column))
    {
        match derived.cut_from() {
            Some(attribute) if new.extract.get(attribute) != stored.extract.get(attribute) => {
                copy(attribute, &stored.extract, &mut new.extract);
            }
            None if asked.derived.iter().all(|it| it.column != derived.column) => {
                copy(&derived.name, &stored.columns, &mut new.columns);
                copy(&derived.name, &stored.shared_columns, &mut new.shared_columns);
                copy(&derived.name, &stored.rename, &mut new.rename);
            }
            _ => continue,
        }
        kept.push(derived.column.clone());
    }
    for (attribute, _) in stored.columns.iter().filter(|(_, kind)| has_time_unit(kind)) {
        let column = before.column_name(attribute);
        if stored.alterations.converted.contains(&bare_name(attribute))
            && asked.unit(&column).is_none()
        {
            new.columns.retain(|name, _| asked.column_name(name) != column);
            copy(attribute, &stored.columns, &mut new.columns);
            kept.push(column);
        }
    }
    let warning = |column| {
        format!(
            "column {column} is filled by the same rule as its stored rows; `dynaberg alter` gives it this config's"
        )
    };
    Ok(kept.into_iter().map(warning).collect())
}
