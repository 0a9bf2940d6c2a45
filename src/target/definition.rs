//! A run's rules laid over a table's stored definition, and how the two differ.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::Privacy;
use crate::config::{Definition, HistoryColumns, Mode, OnDelete, Selection, TargetConfig};
use crate::schema::has_time_unit;
use crate::schema::paths::spellings;

/// A `[[target]]` states every rule. Any other run follows `stored`, but for its flags.
/// The sources and the secret's fingerprint are left as they are stored.
pub fn merge(
    config: &TargetConfig,
    stored: &Definition,
    history: Option<HistoryColumns>,
    warnings: &mut Vec<String>,
) -> Definition {
    let mut merged = stored.clone();
    if config.states_rules {
        let Selection { matches, except, taken_by_others } = config.selection();
        let (exclude, hash) = private_paths(config);
        merged = Definition {
            source_column: config.source_column.clone(),
            matches,
            except,
            taken_by_others,
            exclude,
            hash,
            rename: config.rename.clone(),
            columns: config.columns.clone(),
            shared_columns: config.shared_columns.clone(),
            names: config.names.unwrap_or(stored.names),
            nested: config.nested.unwrap_or_default(),
            extract: config.extract.clone(),
            round: config.round.clone(),
            metadata_columns: config.metadata_columns.clone().unwrap_or_default(),
            backfill_from: config.backfill_from.clone(),
            schema: config.schema.unwrap_or_default(),
            on_delete: config.on_delete,
            on_ttl: config.on_ttl.unwrap_or(config.on_delete),
            partition_by: config.partition_by.clone(),
            track: config.track.clone(),
            ignore: config.ignore.clone(),
            effective_time: config.effective_time.clone(),
            ..merged
        };
        keep_private_paths(&mut merged, stored, warnings);
    }
    merged.schema = config.schema.unwrap_or(merged.schema);
    merged.changes_days = config.changes_days.or(merged.changes_days);
    merged.merge_minutes = config.merge_minutes.unwrap_or(merged.merge_minutes);
    if config.changes == Some(false) {
        (merged.changes, merged.merge_minutes) = (merged.changes.map(|_| false), 0);
    } else if config.changes.is_some() || merged.merge_minutes > 0 {
        merged.changes = Some(true);
    }
    // A log can rebuild its table in the other mode, where some of its rules mean nothing.
    if history.is_some() {
        for removal in [&mut merged.on_delete, &mut merged.on_ttl] {
            if *removal == OnDelete::Flag {
                *removal = OnDelete::Apply;
            }
        }
    } else {
        (merged.track, merged.ignore, merged.effective_time) = (None, None, None);
        merged.backfill_from = None;
    }
    merged.mode = if history.is_some() { Mode::Scd2 } else { Mode::Upsert };
    merged.history = history;
    merged
}

/// The config's `exclude` and `hash`. A catch-all also hides what the other targets hide, since
/// it gets their items too if the attribute that they match is misspelt.
fn private_paths(config: &TargetConfig) -> (Vec<String>, Vec<String>) {
    let (mut exclude, mut hash) = (config.exclude.clone(), config.hash.clone());
    let (mut excluded, mut hashed) = (BTreeSet::new(), BTreeSet::new());
    for other in &config.hidden_by_others {
        excluded.extend(other.exclude.iter().flat_map(|path| spellings(path, other)));
        hashed.extend(other.hash.iter().flat_map(|path| spellings(path, other)));
    }
    let is_new = |path: &String| !config.exclude.contains(path) && !config.hash.contains(path);
    hash.extend(hashed.into_iter().filter(|path| is_new(path) && !excluded.contains(path)));
    exclude.extend(excluded.into_iter().filter(is_new));
    (exclude, hash)
}

/// Whatever `stored` hides stays hidden, also where its path relied on a `rename` that has gone.
fn keep_private_paths(merged: &mut Definition, stored: &Definition, warnings: &mut Vec<String>) {
    let asked = Privacy::new(merged, None);
    let mut keep = |setting: &str, stored_paths: &[String], asked_paths: &[String]| {
        let mut paths = Vec::new();
        for path in stored_paths {
            let all = spellings(path, stored);
            let is_listed = |as_hashed| all.iter().any(|path| asked.lists(path, as_hashed));
            if setting == "hash" && all.iter().all(|path| asked.lists(path, false)) {
                continue;
            }
            if !is_listed(setting == "hash") {
                warnings.push(format!(
                    "the table's {setting} of {path} stays in force, although this config does not list it; `dynaberg alter` takes it away"
                ));
            }
            let still_reached = spellings(path, merged);
            paths.push(path.clone());
            paths.extend(all.into_iter().filter(|other| !still_reached.contains(other)));
        }
        paths.into_iter().chain(asked_paths.iter().cloned()).unique().collect_vec()
    };
    (merged.exclude, merged.hash) = (
        keep("exclude", &stored.exclude, &merged.exclude),
        keep("hash", &stored.hash, &merged.hash),
    );
}

/// The paths of `new` that `stored` does not hide in the same way, each with its setting.
pub fn new_private_paths<'a>(
    stored: &Definition,
    new: &'a Definition,
) -> Vec<(&'static str, &'a String)> {
    let before = Privacy::new(stored, None);
    let excluded = new.exclude.iter().map(|path| ("exclude", path));
    let paths = excluded.chain(new.hash.iter().map(|path| ("hash", path)));
    paths.filter(|(setting, path)| !before.lists(path, *setting == "hash")).collect()
}

/// A line for each rule that differs.
pub fn changes(stored: &Definition, new: &Definition) -> Vec<String> {
    const REPORTED_OTHERWISE: [&str; 6] = [
        "exclude",
        "hash",
        "lowercase_columns",
        "secret_fingerprint",
        "source_names",
        "source_tables",
    ];
    // A declared type only matters until its column exists, which is reported by itself.
    let rules = |definition: &Definition| {
        let mut definition = definition.clone();
        definition.columns.retain(|_, kind| has_time_unit(kind));
        definition.shared_columns.retain(|_, kind| has_time_unit(kind));
        definition.rules()
    };
    let both = rules(stored).into_iter().merge_join_by(rules(new), |was, is| was.0.cmp(&is.0));
    let changed = both.filter_map(|rule| {
        let name = rule.as_ref().into_left().0.clone();
        let (was, is) = rule
            .map_any(|it| it.1.to_string(), |it| it.1.to_string())
            .or("its default".into(), "its default".into());
        (was != is && !REPORTED_OTHERWISE.contains(&name.as_str()))
            .then(|| format!("{name} changed from {was} to {is}"))
    });
    let tightened = new_private_paths(stored, new).into_iter().map(|(setting, path)| {
        format!("{setting} now has {path}; rows that are already stored are not changed until you run `dynaberg alter`")
    });
    let source = (!stored.source_tables.is_empty() && stored.source_tables != new.source_tables)
        .then(|| {
            let [was, is] = [stored, new].map(|it| it.source_tables.iter().join(", "));
            format!("its source table changed from {was} to {is}")
        });
    changed.chain(tightened).chain(source).collect()
}
