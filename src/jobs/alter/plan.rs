//! Finds out what a table needs to match its config. It reads the table, and writes nothing.

use std::sync::Arc;

use itertools::Itertools;

use super::columns::{ColumnChanges, how_to_rebuild, is_removed};
use super::convert::Converter;
use super::items::Rules;
use super::reading::{as_puts, count_effects, rescued_items};
use super::refusals::{check_private_paths, check_source_column};
use super::steps::{Findings, Size, Step};
use crate::config::{Definition, StatedRules, TableName};
use crate::engine::{self, Alteration, Engine, Inspect, Origin, Rewrite, RewrittenFiles};
use crate::error::Result;
use crate::schema::change_table::{self, is_change_table};
use crate::schema::table::{DefinitionLink, revision};
use crate::schema::{Column, ColumnMapping, Table, bare_name};
use crate::sink::{Context, Writer};
use crate::target::Privacy;

pub struct Plan {
    pub steps: Vec<Step>,
    pub definition: Definition,
    /// Whether the table's definition is another one.
    pub has_new_rules: bool,
    old: Table,
    changes: ColumnChanges,
    rules: Rules,
    files: Option<RewrittenFiles>,
}

impl Plan {
    /// `reader` reads in this process. `None` if dynaberg keeps no such table yet.
    pub async fn new(
        context: &Context,
        reader: &dyn Engine,
        writer: &Writer,
    ) -> Result<Option<Self>> {
        let loaded = writer.load().await?;
        let (name, target) = (writer.name(), &loaded.target);
        let old = loaded.stored.columns.map(|columns| Table::recognize(name, columns));
        let Some(old) = old.transpose()?.flatten() else {
            return Ok(None);
        };
        if old.format.key.iter().any(|key| is_removed(target, key)) {
            let refusal = target.privacy().check_key(old.format.key.iter().map(String::as_str));
            refusal.map_err(|error| error.at(name).with_hint(how_to_rebuild(name)))?;
        }
        let mut definition = target.definition().clone();
        // A table of an earlier release was written by some of these rules, and does not say which.
        let unknown = || Definition { rename: Default::default(), ..definition.clone() };
        let stored = loaded.stored.definition.as_deref().cloned().unwrap_or_else(unknown);
        check_source_column(&old, &stored, &definition)?;
        let sample = rescued_items(reader, &old, target).await?;
        let changes =
            ColumnChanges::new(&old, &stored, target, |table| as_puts(&sample, table, target))?;

        let columns = changes.origins(&old.columns, changes.table.columns.clone());
        let converted =
            columns.iter().filter(|it| matches!(it.origin, Origin::Converted(_))).collect_vec();
        let named =
            [&definition.rename, &stored.rename, &definition.columns, &definition.shared_columns];
        let named = named.into_iter().chain([&stored.columns, &stored.shared_columns]);
        let named_attributes = named.flat_map(|it| it.keys()).cloned().collect_vec();
        let mut mapping = target.mapping().clone();
        for column in converted.iter().map(|it| &it.column.name) {
            let attribute = named_attributes.iter().find(|it| mapping.column_name(it) == *column);
            mapping.converted.insert(bare_name(attribute.unwrap_or(column)));
        }
        definition.alterations.converted.clone_from(&mapping.converted);
        let mut hashed_before = Privacy::new(&stored, None).hashed_paths();
        hashed_before.extend(stored.alterations.no_longer_hashed.iter().cloned());
        let no_longer_hashed = hashed_before.iter().filter(|it| !target.privacy().lists(it, true));
        definition.alterations.no_longer_hashed = no_longer_hashed.cloned().collect();
        let mut rules = Rules {
            old_mapping: ColumnMapping::new(&stored, &old.columns)?,
            hashed_before,
            table: changes.table.clone(),
            target: target.clone(),
            loses_values: false,
            named_attributes,
            mapping,
        };

        let converter = converter(&rules, &changes, &old.columns, columns.clone());
        let effects = count_effects(reader, &old, &converter).await?;
        let private_paths =
            definition.exclude.iter().chain(&definition.hash).cloned().collect_vec();
        let unscrubbed = &mut definition.alterations.unscrubbed;
        unscrubbed.retain(|path| private_paths.contains(path));
        let removes_columns = old.data_columns().any(|it| is_removed(target, changes.new_name(it)));
        if unscrubbed.is_empty() && !private_paths.is_empty() {
            // The rule may be older than the definition that would have noted it.
            let logs = context.journal.scrub(target, true).await?;
            if effects.concealed > 0 || removes_columns || logs.iter().any(|it| it.records > 0) {
                unscrubbed.extend(private_paths);
            }
        }
        let is_derived =
            |it: &Column| rules.old_mapping.derived.iter().any(|derived| derived.column == it.name);
        let names = old
            .data_columns()
            .filter(|it| !is_derived(it))
            .map(|it| (changes.new_name(it), &it.kind));
        check_private_paths(unscrubbed, names, target.definition()).map_err(|it| it.at(name))?;
        rules.loses_values = !unscrubbed.is_empty() || effects.rounded_values > 0;
        let is_cast = |it: &&&engine::AlteredColumn| {
            let mut sources =
                old.columns.iter().filter(|old| *changes.new_name(old) == it.column.name);
            sources.next().is_some_and(|old| it.column.kind.is_cast_from(&old.kind))
                && sources.next().is_none()
        };
        let files = match effects {
            _ if !unscrubbed.is_empty() || effects.filled_from_columns > 0 => {
                Some(RewrittenFiles::All)
            }
            _ if !converted.iter().all(|it| is_cast(&it)) => Some(RewrittenFiles::All),
            _ if converted.is_empty() => {
                (effects.filled > 0).then_some(RewrittenFiles::WithRescuedValues)
            }
            _ if rules.loses_values || converter.reads_every_row() => Some(RewrittenFiles::All),
            _ => Some(RewrittenFiles::AllByCasts),
        };
        definition.alterations.supersede_all_but(&StatedRules::of(target.definition()));

        let found = reader.inspect(Inspect::FilesAndRows(&old)).await?;
        let whole = Size { rows: found.rows, bytes: found.files.bytes };
        let (rows, bytes) = found.files_with_rescued_values;
        let findings = Findings {
            old: &old,
            stored: &stored,
            new: &definition,
            changes: &changes,
            columns: &columns,
            rescued: Size { rows, bytes },
            effects,
            whole,
        };
        let steps = findings.steps();
        let has_new_rules = loaded.stored.definition.as_deref() != Some(&definition);
        Ok(Some(Self { steps, definition, has_new_rules, old, changes, rules, files }))
    }

    /// The alterations of the companions that exist, and that of the table.
    pub async fn alterations(
        &self,
        reader: &dyn Engine,
        link: &DefinitionLink,
    ) -> Result<(Vec<Alteration>, Alteration)> {
        let (new, mut companions) = (self.changes.table.revised(link)?, Vec::new());
        let name = new.name.changes();
        if let Some(old) = reader.load(&name).await?.filter(|columns| is_change_table(columns)) {
            let mut wanted = change_table::columns(&new);
            // It keeps the columns that were dropped from the table by hand, unless they are private.
            let is_left = |it: &&Column| {
                wanted.iter().all(|column| column.name != *self.changes.new_name(it))
                    && revision(std::slice::from_ref(it)).is_none()
                    && self.rules.target.privacy().concealment(&it.name).is_none()
            };
            wanted.extend(old.iter().filter(is_left).cloned().collect_vec());
            let mut rules = self.rules.clone();
            // A run that was stopped may have converted this table, and not yet the other.
            if revision(&old).map(|it| it.1) == revision(&new.columns).map(|it| it.1) {
                rules.hashed_before = rules.target.privacy().hashed_paths();
            }
            // Changes that wait for their merge may lack what the table's rows have already.
            companions.push(self.alteration(
                &rules,
                name,
                old,
                wanted,
                self.files.map(|_| RewrittenFiles::All),
            ));
        }
        let name = new.name.tombstones();
        if let Some(old) = reader.load(&name).await?.filter(|_| new.history.is_none()) {
            let wanted = new.tombstone_columns();
            let is_converted = old.iter().any(|it| {
                wanted
                    .iter()
                    .any(|new| new.name == *self.changes.new_name(it) && new.kind != it.kind)
            });
            if old != wanted {
                companions.push(self.alteration(
                    &self.rules,
                    name,
                    old,
                    wanted,
                    is_converted.then_some(RewrittenFiles::All),
                ));
            }
        }
        let old = self.old.columns.clone();
        Ok((companions, self.alteration(&self.rules, new.name, old, new.columns, self.files)))
    }

    fn alteration(
        &self,
        rules: &Rules,
        name: TableName,
        old_columns: Vec<Column>,
        wanted: Vec<Column>,
        files: Option<RewrittenFiles>,
    ) -> Alteration {
        let columns = self.changes.origins(&old_columns, wanted);
        // A companion can need a conversion that its table has had already.
        let is_converted = columns.iter().any(|it| matches!(it.origin, Origin::Converted(_)));
        let files = files.or(is_converted.then_some(RewrittenFiles::All));
        let converter = converter(rules, &self.changes, &old_columns, columns.clone());
        let convert = Arc::new(move |rows: &_| converter.convert(rows));
        Alteration {
            name,
            old_columns,
            columns,
            rewrite: files.map(|files| Rewrite { convert, files }),
        }
    }
}

fn converter(
    rules: &Rules,
    changes: &ColumnChanges,
    old: &[Column],
    new: Vec<engine::AlteredColumn>,
) -> Converter {
    Converter::new(
        rules.clone(),
        &old.iter().map(|it| (it, changes.new_name(it))).collect_vec(),
        new,
    )
}
