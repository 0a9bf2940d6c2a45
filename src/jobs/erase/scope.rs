//! The tables that an erasure reaches, and the keys of each.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;

use super::keys::Key;
use crate::change::{Item, Time, Value};
use crate::config::{ErasureGroup, KeyDigest, TableName, TargetConfig};
use crate::engine::erasure::ErasedKeys;
use crate::error::{Error, Result};
use crate::jobs::tables;
use crate::schema::change_table::is_change_table;
use crate::schema::{Column, ColumnType, KeyBuilder, Table};
use crate::sink::{Context, Writer};
use crate::target::{SourceFacts, Target, are_alike, erased_value};

/// A table with its files in the journal. It may have only those.
pub struct Scope {
    pub writer: Writer,
    pub target: Arc<Target>,
    pub table: Option<Table>,
    /// Empty if nothing is stored that would show it.
    key: Vec<Column>,
    /// Each key that it takes: its number from 1, the columns that it names, and their values.
    pub keys: Vec<(usize, Vec<Column>, Item)>,
}

/// A scope's keys, in the forms in which they are recorded and searched for.
#[derive(Default)]
pub struct Erasure {
    pub groups: Vec<ErasureGroup>,
    /// For each group, the numbers of the keys that are not `repeated`.
    pub numbers: Vec<BTreeMap<KeyDigest, usize>>,
    pub rows: Vec<ErasedKeys>,
    /// The numbers of the keys that keep the time of an earlier erasure.
    pub repeated: BTreeSet<usize>,
}

/// The tables that the settings name, or else all that the warehouse has anything of.
pub async fn find(context: &Context) -> Result<Vec<Scope>> {
    let mut scopes = Vec::new();
    for config in &context.settings.targets {
        let mut names: BTreeSet<_> = config.table.iter().cloned().collect();
        if config.table.is_none() {
            for table in tables::in_warehouse(context, config).await? {
                names.insert(table?.name);
            }
            names.extend(context.journal.tables_with_records().await?);
        }
        for name in names {
            scopes.push(Scope::open(context, config, name).await?);
        }
    }
    if scopes.iter().all(|scope| scope.key.is_empty() && !scope.target.has_erasures()) {
        return Err(tables::none_found(context));
    }
    Ok(scopes)
}

/// Gives each scope the keys whose names are all part of its key.
pub fn assign(scopes: &mut [Scope], keys: &[Key]) -> Result<()> {
    let listed = scopes.iter().filter(|it| !it.key.is_empty()).map(Scope::describe_key).join("; ");
    let sole = scopes.iter().filter_map(Scope::sole_key_column).unique().exactly_one().ok();
    let sole = sole.map(str::to_owned);
    for (number, key) in (1..).zip(keys) {
        let refused = |cause: &str| {
            Error::usage(format!("key {number} {cause}"))
                .with_hint(format!("write NAME=VALUE for each part: {listed}"))
        };
        let named = match (key.get(""), &sole) {
            (None, _) => key.clone(),
            (Some(value), Some(name)) => [(name.clone(), value.clone())].into(),
            (Some(_), None) => return Err(refused("does not say which column it is a value of")),
        };
        let in_terms_of = |scope: &Scope| -> Key {
            named.iter().map(|(name, it)| (scope.own_name(name, scopes), it.clone())).collect()
        };
        let keys = scopes.iter().map(in_terms_of).collect_vec();
        if !scopes.iter().zip(&keys).any(|(it, key)| key.keys().all(|name| it.has_key_name(name))) {
            return Err(refused("fits no table"));
        }
        scopes.iter_mut().zip(&keys).for_each(|(scope, key)| scope.take(number, key));
    }
    Ok(())
}

impl Scope {
    async fn open(context: &Context, config: &TargetConfig, name: TableName) -> Result<Self> {
        // An erasure changes no other rule, so a table that has a definition is read by that alone.
        let stored = context.stored_table(&name, true).await?;
        let config = if stored.definition.is_some() { &TargetConfig::default() } else { config };
        let writer = Writer::new(context, config, name.clone(), SourceFacts::of_own_files());
        writer.note_input(std::iter::empty(), true);
        let (target, table) = (writer.load().await?.target, context.find_table(&name).await?);
        let key = match &table {
            Some(table) => table.key_columns().cloned().collect(),
            None => columns_of(&target, &context.journal.any_key(&name).await?.unwrap_or_default()),
        };
        Ok(Self { writer, target, table, key, keys: Vec::new() })
    }

    pub fn name(&self) -> &TableName {
        self.writer.name()
    }

    fn describe_key(&self) -> String {
        format!("{} has {}", self.name(), self.key.iter().map(|it| &it.name).join(" and "))
    }

    fn sole_key_column(&self) -> Option<&str> {
        let source = self.target.definition().source_column.as_ref();
        let source = source.map(|name| self.target.mapping().column_name(name));
        let own = self.key.iter().filter(|column| Some(&column.name) != source.as_ref());
        Some(&own.exactly_one().ok()?.name)
    }

    fn key_column(&self, name: &str) -> Option<&Column> {
        let located = self.target.mapping().locate(name, &self.key).map(|at| &self.key[at]);
        located.or_else(|| self.key.iter().find(|column| are_alike(&column.name, name)))
    }

    /// The attribute that `rename` gives this name.
    fn renamed_to(&self, name: &str) -> Option<&String> {
        let is_it = |it: &&String| are_alike(&self.target.mapping().column_name(it), name);
        self.target.definition().rename.keys().find(is_it).filter(|_| self.has_key_name(name))
    }

    /// A name that only other tables give to a part of the key stands for their attribute. Tables
    /// of other sources have other items under the same attribute, and so have no say.
    fn own_name(&self, name: &String, scopes: &[Self]) -> String {
        let shares_source = |other: &&Self| {
            let [a, b] = [self, other].map(|it| &it.target.definition().source_tables);
            a.is_empty() || b.is_empty() || !a.is_disjoint(b)
        };
        let attribute = (scopes.iter().filter(shares_source))
            .filter_map(|other| other.renamed_to(name))
            .find(|attribute| self.key.is_empty() || self.has_key_name(attribute));
        attribute.filter(|_| !self.has_key_name(name)).unwrap_or(name).clone()
    }

    /// If an erasure has emptied a table's logs before the table was created, only it shows the key.
    pub fn has_key_name(&self, name: &str) -> bool {
        let groups = self.target.definition().erasures.iter().flat_map(|it| it.groups.iter());
        let mut erased = groups.flat_map(|group| &group.key).filter(|_| self.key.is_empty());
        self.key_column(name).is_some() || erased.any(|part| are_alike(&part.name, name))
    }

    /// A table of which nothing is stored yet takes every key, since old changes may still reach it.
    fn take(&mut self, number: usize, key: &Key) {
        let column = |name: &String| match self.key.is_empty() {
            true => Some(Column::new(self.target.mapping().column_name(name), ColumnType::String)),
            false => self.key_column(name).cloned(),
        };
        let parts = key.iter().map(|(name, text)| Some((column(name)?, text)));
        let Some(mut parts) = parts.collect::<Option<Vec<_>>>() else {
            return;
        };
        parts.sort_by(|a, b| a.0.name.cmp(&b.0.name));
        parts.dedup_by(|a, b| a.0.name == b.0.name);
        let item =
            parts.iter().map(|(it, text)| (it.name.as_str(), erased_value(it, text))).collect();
        self.keys.push((number, parts.into_iter().map(|(column, _)| column).collect(), item));
    }

    /// The change table, the tombstones and the table, as far as they exist.
    pub async fn iceberg_tables(&self, context: &Context) -> Result<Vec<TableName>> {
        Ok(match &self.table {
            Some(table) => [self.companions(context).await?, vec![table.name.clone()]].concat(),
            None => Vec::new(),
        })
    }

    pub async fn companions(&self, context: &Context) -> Result<Vec<TableName>> {
        let (name, mut names) = (self.name(), Vec::new());
        let changes = context.engine.load(&name.changes()).await?;
        names.extend(changes.filter(|it| is_change_table(it)).map(|_| name.changes()));
        names.extend(context.engine.load(&name.tombstones()).await?.map(|_| name.tombstones()));
        Ok(names)
    }

    /// `time_of` gives the time for a key's number. Unless it is erased `again`, a key that was
    /// erased before keeps that time.
    pub fn erasure(&self, time_of: impl Fn(usize) -> Time, again: bool) -> Result<Erasure> {
        let (target, mut erasure) = (&self.target, Erasure::default());
        let names = |it: &&(usize, Vec<Column>, Item)| it.2.names().iter().cloned().collect_vec();
        let groups = self.keys.iter().into_group_map_by(names).into_values();
        for keys in groups.sorted_by_key(|keys| keys[0].0) {
            let (columns, mut stored) = (&keys[0].1, Vec::new());
            let (mut group, mut numbers) = (target.erasure_group(columns)?, BTreeMap::new());
            for (number, _, given) in keys {
                let as_stored = self.stored_forms(given)?;
                // The source has the given form, and logs have the others.
                let (mut digests, mut earlier) = (Vec::new(), None);
                for form in as_stored.iter().chain([given]).dedup() {
                    digests.extend(target.key_digest(&group, form)?);
                    earlier = earlier.max(target.recorded_erasure(form)?.filter(|_| !again));
                }
                erasure.repeated.extend(earlier.map(|_| *number));
                let before = earlier.unwrap_or_else(|| time_of(*number));
                for digest in digests {
                    let time = group.before.entry(digest).or_insert(before);
                    *time = before.max(*time);
                    numbers.extend(earlier.is_none().then_some((digest, *number)));
                }
                stored.extend(as_stored.into_iter().map(|it| (it, (*number, before))));
            }
            erasure.groups.push(group);
            erasure.numbers.push(numbers);
            if let Some(table) = &self.table {
                erasure.rows.push(self.as_rows(table, columns, &stored)?);
            }
        }
        Ok(erasure)
    }

    /// A value that looks like a hash may be the clear one, or the one that the table shows.
    fn stored_forms(&self, key: &Item) -> Result<Vec<Item>> {
        let (privacy, mut forms) = (self.target.privacy(), vec![key.clone(), key.clone()]);
        privacy.conceal_item(&mut forms[0], &[], &mut |_| {})?;
        privacy.conceal_item(&mut forms[1], &privacy.hashed_paths(), &mut |_| {})?;
        forms.dedup();
        Ok(forms)
    }

    /// A key that does not fit its columns has no row, though it may have dead letters.
    fn as_rows(
        &self,
        table: &Table,
        columns: &[Column],
        keys: &[(Item, (usize, Time))],
    ) -> Result<ErasedKeys> {
        let mut named = table.clone();
        named.format.key = columns.iter().map(|column| column.name.clone()).collect();
        let mut builder = KeyBuilder::new(&named, self.target.mapping());
        let fitting = keys.iter().filter(|(key, _)| builder.append(key, true).is_ok());
        let requests = fitting.map(|(_, request)| *request).collect();
        Ok(ErasedKeys { columns: columns.to_vec(), values: builder.finish()?, requests })
    }
}

/// The columns that a logged key would get, as far as that decides how its values are compared.
fn columns_of(target: &Target, key: &Item) -> Vec<Column> {
    let column = |(name, value): (&crate::change::Text, &Value)| {
        let name = target.mapping().column_name(name);
        let kind = target.mapping().declared.get(&name).cloned().unwrap_or(match value {
            Value::Number(_) => ColumnType::Bigint,
            _ => ColumnType::String,
        });
        Column::new(name, kind)
    };
    key.iter().map(column).collect()
}
