//! Makes a [`Target`] from a run's settings, its source and what its table has stored.

use std::sync::Arc;

use itertools::Itertools;

use super::route::{Route, Steps};
use super::{
    Log, Privacy, Secret, SourceFacts, StoredTable, Target, before_alter, definition, sources,
};
use crate::change::{Routing, Step, same_name};
use crate::config::{
    Alterations, Definition, Erasures, HistoryColumns, Mode, Naming, SchemaPolicy, TableName,
    TargetConfig,
};
use crate::error::{Error, Result};
use crate::schema::table::PREFIX;
use crate::schema::{Column, ColumnMapping, Table, column_name};

/// The only code that reads a [`TargetConfig`]'s rules.
pub fn resolve(
    table: &TableName,
    config: &TargetConfig,
    source: &SourceFacts,
    stored: &StoredTable,
    secret: Option<&Secret>,
) -> Result<Target> {
    let (own, mut warnings) = (stored.definition.as_deref(), Vec::new());
    // Settings that name no table are for the one that is named after its source, and no other.
    let is_another_table = source.takes_only_its_log
        && config.table.is_none()
        && own.is_some_and(|own| !sources::is_named_by_default(table, config, own));
    let config = if is_another_table { &TargetConfig::default() } else { config };
    let followed = own.and_then(|own| before_alter::without_superseded_rules(config, own));
    let followed = followed.filter(|_| !source.alters).inspect(|_| {
        warnings.push(
            "this config is from before the last `dynaberg alter`, so the table's own rules apply, its exclude and hash too"
                .into(),
        )
    });
    let config = followed.as_ref().unwrap_or(config);
    match stored.check_definition() {
        Err(lost) if config.states_rules => {
            warnings.push(format!("{lost}, so this config's rules take its place"))
        }
        checked => checked?,
    }
    let logged = source.log.as_ref().and_then(|log| log.stored.definition.as_deref());
    let base = own.cloned().unwrap_or_else(|| first_rules(config, source, stored, logged));
    let base = if source.alters { before_alter::without_private_paths(&base) } else { base };
    let history = history_columns(table, config, stored.columns.as_deref(), &base)?;
    let mut definition = definition::merge(config, &base, history, &mut warnings);
    config.check_mode(definition.mode)?;
    keep_column_names(&mut definition, &base, stored)?;
    if let Some((own, columns)) = own.zip(stored.columns.as_ref()) {
        if !source.alters {
            warnings.extend(before_alter::keep_columns(&mut definition, own, columns)?);
            warnings.extend(before_alter::keep_sources(&mut definition, own, columns)?);
        }
        before_alter::note_change(&mut definition, own);
    }
    let patterns = sources::settle(&mut definition, config, source, &mut warnings)?;
    if !definition.hash.is_empty() && definition.secret_fingerprint.is_none() {
        definition.secret_fingerprint = secret.map(Secret::fingerprint);
    }
    match source.is_transformed {
        Some(false) if definition.transform && config.transform != Some(false) => {
            return Err(Error::usage("it is written through a transform, which this program does not have")
                .with_hint("use the program that has it; to stop using it, set transform = false in the [[target]]"));
        }
        is_transformed => definition.transform = is_transformed.unwrap_or(definition.transform),
    }
    let changes = own.map(|own| definition::changes(own, &definition)).unwrap_or_default();
    let new_paths = own.map(|own| definition::new_private_paths(own, &definition));
    let hashes_more = new_paths.iter().flatten().any(|(setting, _)| *setting == "hash");

    let of_log = logged.and_then(|logged| logged.erasures.as_ref());
    for inherited in stored.earlier_erasures.iter().chain(of_log) {
        definition.erasures = match &definition.erasures {
            Some(own) if own != inherited => Erasures::with(Some(own), &inherited.groups),
            _ => Some(inherited.clone()),
        };
    }

    // From here on, attributes are spelled as this source spells them.
    let respell = |name: &String| spelling_in(&source.names, name).unwrap_or(name).clone();
    let respelled = definition.rename.keys().map(respell);
    let respelled = respelled.filter(|name| !definition.rename.contains_key(name)).collect_vec();
    definition.source_names.extend(respelled);
    let mut spelled = definition.clone();
    for (name, column) in &definition.rename {
        let is_same = |it: &&String| spelling_in(std::slice::from_ref(it), name).is_some();
        for spelling in definition.source_names.iter().filter(is_same) {
            spelled.rename.entry(spelling.clone()).or_insert_with(|| column.clone());
        }
    }
    let privacy = Privacy::new(&spelled, secret);
    // A log that is hashed already can be applied without the secret, as long as none is recorded.
    let is_hashed_already = source.is_transformed.is_none()
        && definition.secret_fingerprint.is_none()
        && config.hash.is_empty()
        && !source.hashed_in_log.is_empty();
    if !source.only_reads && !is_hashed_already {
        privacy.check_secret()?;
    }
    let key = config.key.as_ref().or(source.key.as_ref());
    let key = key.map(|key| key.iter().map(respell).collect_vec());
    privacy.check_key(key.iter().flatten().map(String::as_str))?;
    let existing = stored.columns.as_deref();
    let names = ColumnMapping::new(&spelled, existing.unwrap_or_default())?;
    warnings.extend(names.warnings());
    warnings.extend(check_extracted(&names, &privacy)?);
    let unstored_time_column = source.time_column.clone().filter(|name| {
        // As a tracked column it would make every row a version. It is in the dates instead.
        let column = names.column_name(name);
        let is_key = key.iter().flatten().any(|key| names.column_name(key) == column);
        definition.history.is_some() && names.versions.listed.includes(&column) && !is_key
    });

    let is_wanted = |name: &str| {
        (existing.is_none() || definition.schema == SchemaPolicy::Evolve)
            && !names.declared.contains_key(&names.column_name(name))
            && !names.shared.contains_key(&names.column_name(name))
            && names.locate(name, existing.unwrap_or_default()).is_none()
    };
    let typed = source.types.clone().into_iter().filter(|(name, _)| {
        is_wanted(name)
            && privacy.concealment(name).is_none()
            && unstored_time_column.as_ref() != Some(name)
    });
    spelled.columns.extend(typed);
    let mut mapping = ColumnMapping::new(&spelled, existing.unwrap_or_default())?;
    for (column, kind) in mapping.declared.iter_mut().chain(&mut mapping.shared) {
        privacy.type_after_hashing(column, kind);
    }
    let mut settled = source.columns.clone();
    if existing.is_none() && settled.is_empty() {
        settled = columns_of_log(source.log.as_ref(), &definition)?;
        settled.iter_mut().for_each(|it| it.name = names.avoiding_iceberg_names(it.name.clone()));
        if definition.schema == SchemaPolicy::Evolve {
            mapping.preferred = settled.drain(..).map(|it| (it.name, it.kind)).collect();
        }
    }
    for column in settled.iter().filter(|column| !names.is_reserved(&column.name)) {
        let is_new = !existing.unwrap_or_default().iter().any(|other| other.name == column.name);
        let declared = mapping.declared.get(&column.name);
        // A settled struct may have more fields than the declared or the stored one.
        if (is_new || column.kind.is_nested()) && declared.is_none_or(|it| column.kind.covers(it)) {
            mapping.declared.insert(column.name.clone(), column.kind.clone());
        }
    }

    let route = Route {
        unstored_time_column,
        takes_only_its_log: source.takes_only_its_log,
        rebuilds: match &source.log {
            Some(log) => {
                Some((log.table.to_string(), Steps::for_log(&definition, &privacy, logged)?))
            }
            None => None,
        },
        ..Route::new(&definition, &patterns, &privacy, &names)
    };
    let routing = Routing {
        table: Some(table.to_string().into()),
        hashed: privacy.hashed_paths(),
        step: Step::Routed,
    };
    let target = Target {
        table: table.clone(),
        infers_first_columns: settled.is_empty(),
        routing: Arc::new(routing),
        listed_private_paths: config.exclude.iter().chain(&config.hash).cloned().collect(),
        definition,
        key,
        route,
        privacy,
        mapping,
        hashes_more,
        changes,
        warnings,
    };
    if !source.only_reads {
        target.check_erasure_secret()?;
    }
    let ours = stored.columns.clone().map(|columns| Table::recognize(table, columns));
    if let Some(table) =
        ours.transpose()?.flatten().filter(|_| !source.only_reads && !source.alters)
    {
        target.check_key_privacy(&table)?;
    }
    Ok(target)
}

/// What stands for the stored definition of a table that has none.
fn first_rules(
    config: &TargetConfig,
    source: &SourceFacts,
    stored: &StoredTable,
    logged: Option<&Definition>,
) -> Definition {
    match logged.or(source.mirror.as_deref()) {
        Some(logged) if !config.states_rules => {
            Definition { alterations: Alterations::default(), ..logged.clone() }
        }
        // What the log holds hashed stays hashed, whatever the new table's other rules are.
        Some(logged) => Definition {
            hash: logged.hash.clone(),
            secret_fingerprint: logged.secret_fingerprint.clone(),
            rename: logged.rename.clone(),
            source_names: logged.source_names.clone(),
            source_tables: logged.source_tables.clone(),
            ..Definition::default()
        },
        // An earlier release let a config stop hashing, so its table may have older, hashed logs.
        None if config.states_rules && stored.columns.is_some() => Definition::default(),
        None => Definition {
            hash: source.hashed_in_log.iter().cloned().collect(),
            ..Definition::default()
        },
    }
}

/// A change of `names` applies to new attributes only.
fn keep_column_names(new: &mut Definition, old: &Definition, stored: &StoredTable) -> Result<()> {
    let Some(columns) = stored.columns.as_ref().filter(|_| new.names != old.names) else {
        return Ok(());
    };
    if new.names == Naming::Lowercase {
        return Err(Error::usage("its columns are named in snake_case, which cannot be undone")
            .with_hint("remove names from the config, or write to a new table with --table"));
    }
    // The table's format records the tracked names, also those that have no column yet.
    let tracked = old.track.iter().chain(&old.ignore).flatten().map(|it| column_name(it, &[]));
    let columns = columns.iter().map(|it| it.name.clone()).filter(|it| !it.starts_with(PREFIX));
    new.lowercase_columns = columns.chain(tracked).collect();
    Ok(())
}

/// Hiding only the part would leave it readable in its attribute. Returns warnings.
fn check_extracted(mapping: &ColumnMapping, privacy: &Privacy) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for (part, attribute) in
        mapping.derived.iter().filter_map(|it| Some((&it.name, it.cut_from()?)))
    {
        if privacy.concealment(attribute).is_some() {
            warnings.push(format!(
                "{attribute} is hashed or excluded, so extract finds no {part} in it"
            ));
        } else if privacy.concealment(part).is_some() {
            return Err(Error::usage(format!(
                "{part} is hashed or excluded, but extract takes it from {attribute}, which is not"
            ))
            .with_hint(format!("list {attribute} under hash too")));
        }
    }
    Ok(warnings)
}

/// The name as the source spells it, if it has it: `Changed At` for `changed_at`.
pub fn spelling_in<'a>(names: &'a [String], wanted: &str) -> Option<&'a String> {
    let find = |spell: fn(&str) -> String| {
        names.iter().find(|name| same_name(&spell(name), wanted.trim()))
    };
    find(str::to_owned).or_else(|| find(|name| column_name(name, &[])))
}

/// `None` for a mirror.
fn history_columns(
    name: &TableName,
    config: &TargetConfig,
    existing: Option<&[Column]>,
    base: &Definition,
) -> Result<Option<HistoryColumns>> {
    let ours = existing.map(|columns| Table::recognize(name, columns.to_vec())).transpose()?;
    let ours = ours.flatten();
    let stored = ours.as_ref().map_or(&base.history, |table| &table.history);
    let history = config.history.as_ref().or(stored.as_ref()).cloned().unwrap_or_default();
    // Taking a dimension that the user made for a mirror would overwrite its versions.
    let has = |name: &String| existing.unwrap_or_default().iter().any(|it| it.name == *name);
    let unnamed = if has(&history.from) && has(&history.to) { Mode::Scd2 } else { base.mode };
    let mode = config.mode.or(ours.map(|table| table.format.mode)).unwrap_or(unnamed);
    Ok((mode == Mode::Scd2).then_some(history))
}

/// The columns of the log's own table, if its rules would give the same ones. Inferring them from
/// another sample could give other types, or a column to an attribute that the table rescued.
fn columns_of_log(log: Option<&Log>, definition: &Definition) -> Result<Vec<Column>> {
    let Some(Log {
        table,
        stored: StoredTable { columns: Some(columns), definition: Some(logged), .. },
    }) = log
    else {
        return Ok(Vec::new());
    };
    let rules = |it: &Definition| {
        let Definition { rename, exclude, hash, names, lowercase_columns, nested, extract, .. } =
            it.clone();
        (rename, exclude, hash, names, lowercase_columns, nested, extract)
    };
    let table = Table::recognize(table, columns.clone())?;
    let table = table.filter(|_| rules(logged) == rules(definition));
    Ok(table.iter().flat_map(Table::data_columns).cloned().collect())
}
