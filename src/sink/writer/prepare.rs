//! Makes a table ready for a batch: creates, adopts or extends it, and records its definition.

use std::sync::Arc;

use super::Writer;
use super::state::Loaded;
use crate::change::Change;
use crate::config::{BackfillFrom, Definition, Mode};
use crate::engine::Write;
use crate::error::{Error, Result};
use crate::schema::table::{PREFIX, RESCUED};
use crate::schema::{Column, ColumnMapping, Table};
use crate::sink::adoption;
use crate::target::{Plan, Step, Target};

/// A table that can take a target's changes as it is.
#[derive(Clone)]
pub struct ReadyTable {
    pub table: Table,
    pub mapping: ColumnMapping,
}

impl Writer {
    /// Creates, adopts or extends the table so that it can take changes like these.
    pub async fn prepare(&self, sample: &[&Change]) -> Result<ReadyTable> {
        self.retrying(|| async { self.try_prepare(self.load().await?, sample).await }).await
    }

    /// Plans again after every step, since another writer may have taken it first, and differently.
    pub(super) async fn try_prepare(
        &self,
        mut loaded: Loaded,
        sample: &[&Change],
    ) -> Result<ReadyTable> {
        let first = loaded.target.clone();
        // Create or adopt, add columns, add fields, and find nothing left to do.
        for _ in 0..4 {
            let Loaded { stored, target } = &loaded;
            if !target.hides_the_same_as(&first) {
                break;
            }
            let Plan { mut table, step, key_disagreement } =
                target.plan(stored.columns.clone(), sample)?;
            match key_disagreement {
                Some(error) if !self.state().has_seen_the_key => return Err(error),
                None if !sample.is_empty() => self.state().has_seen_the_key = true,
                _ => {}
            }
            match step {
                Step::Create { partition_by } => {
                    let link = self.save_definition(target).await?;
                    let columns = &mut table.columns;
                    for (column, link) in
                        columns.iter_mut().filter(|it| it.name == RESCUED).zip(link)
                    {
                        *column = link;
                    }
                    let create =
                        Write::Create { name: &self.name, columns, partition_by: &partition_by };
                    let _ = self.write(create).await?;
                    self.state().report.created = true;
                }
                Step::Adopt { add } => self.adopt(target, &table, add).await?,
                Step::Extend { add } if !add.is_empty() => {
                    self.merge_before_extending(&table).await?;
                    self.add_columns(&add).await?;
                    self.warn_of_empty_columns(target, &add, &loaded);
                }
                Step::AddFields { fields } => {
                    self.merge_before_extending(&table).await?;
                    let _ =
                        self.write(Write::AddFields { name: &self.name, fields: &fields }).await?;
                    self.state()
                        .report
                        .columns_added
                        .extend(fields.iter().map(|it| it.to_string()));
                }
                Step::Extend { .. } => {
                    self.record(&loaded).await?;
                    self.ensure_tombstones(&table).await?;
                    self.note_ready(&loaded, &table);
                    return Ok(ReadyTable { table, mapping: target.mapping().clone() });
                }
            }
            loaded = self.load().await?;
        }
        Err(Error::conflict(format!("{}: its columns or its rules keep changing", self.name)))
    }

    fn warn_of_empty_columns(&self, target: &Target, added: &[Column], loaded: &Loaded) {
        let is_new = |column: &&Column| {
            let has = |rules: &Definition| {
                rules.columns.keys().any(|name| target.mapping().column_name(name) == column.name)
            };
            has(target.definition())
                && loaded.stored.definition.as_deref().is_some_and(|it| !has(it))
        };
        let warning = |Column { name, .. }: &Column| {
            format!(
                "stored rows are NULL in the new column {name}; `dynaberg alter` fills it from what they hold"
            )
        };
        self.state().warn(&added.iter().filter(is_new).map(warning).collect::<Vec<_>>());
    }

    /// A history's rescued values move into a new column only in the table, not in unmerged changes.
    async fn merge_before_extending(&self, table: &Table) -> Result<()> {
        if table.history.is_some() { self.merge_before_reading().await } else { Ok(()) }
    }

    /// For records that are written beside the table. It need not exist, and gains no column.
    pub(super) async fn record_definition(&self) -> Result<Arc<Target>> {
        let loaded = self.load().await?;
        let Loaded { stored, target } = &loaded;
        // A disagreement is for the committer to report, so that the stream keeps flowing.
        if stored.is_ours() && target.plan(stored.columns.clone(), &[]).is_err() {
            return Ok(loaded.target);
        }
        self.record(&loaded).await.map(|()| loaded.target)
    }

    async fn record(&self, loaded: &Loaded) -> Result<()> {
        if loaded.is_recorded() {
            return Ok(());
        }
        let link = self.save_definition(&loaded.target).await?;
        if let Some(column) = link.as_ref().filter(|_| loaded.stored.is_ours()) {
            // Another writer may have hidden more since the table was loaded, which must not be undone.
            let replaces = loaded.stored.columns.iter().flatten().find(|it| it.name == column.name);
            let _ = self.write(Write::Comment { name: &self.name, column, replaces }).await?;
        }
        Ok(())
    }

    /// Returns the column whose comment is to name it.
    async fn save_definition(&self, target: &Target) -> Result<Option<Column>> {
        if target.definition().keeps_changes() {
            self.prepare_change_table().await?;
        }
        let link = self.context.journal.save_definition(&self.name, target.definition()).await?;
        self.state().warn(target.changes());
        self.context.links_definitions.then(|| link.column()).transpose()
    }

    async fn add_columns(&self, columns: &[Column]) -> Result<()> {
        let _ = self.write(Write::AddColumns { name: &self.name, columns }).await?;
        self.state().report.columns_added.extend(
            columns
                .iter()
                .map(|column| column.name.clone())
                .filter(|name| !name.starts_with(PREFIX)),
        );
        Ok(())
    }

    /// Each step can be repeated, and the table counts as ours only after the last.
    async fn adopt(&self, target: &Target, table: &Table, mut add: Vec<Column>) -> Result<()> {
        adoption::check(&*self.context.engine, table, &add)
            .await
            .map_err(|error| error.at(&self.name))?;
        self.save_definition(target).await?;
        add.iter_mut().for_each(|column| column.comment = None);
        if !add.is_empty() {
            self.add_columns(&add).await?;
        }
        if table.history.is_some() {
            let _ = self.write(Write::AdoptVersions { table }).await?;
        }
        for column in table.commented_columns() {
            let _ = self.write(Write::Comment { name: &self.name, column, replaces: None }).await?;
        }
        self.state().report.adopted = true;
        Ok(())
    }

    async fn ensure_tombstones(&self, table: &Table) -> Result<()> {
        if table.format.mode != Mode::Upsert || self.state().has_tombstones {
            return Ok(());
        }
        let (name, columns) = (self.name.tombstones(), table.tombstone_columns());
        match self.context.engine.load(&name).await.map_err(|error| error.at(&name))? {
            None => drop(
                self.write(Write::Create { name: &name, columns: &columns, partition_by: &[] })
                    .await?,
            ),
            Some(found)
                if found
                    .iter()
                    .map(|column| (&column.name, &column.kind))
                    .eq(columns.iter().map(|column| (&column.name, &column.kind))) => {}
            Some(_) => {
                return Err(Error::usage(format!("{name} has another key than {}", self.name))
                    .with_hint("drop it, if it is left from an earlier table of that name"));
            }
        }
        self.state().has_tombstones = true;
        Ok(())
    }

    fn note_ready(&self, Loaded { stored, target }: &Loaded, table: &Table) {
        let (mapping, rules) = (target.mapping(), target.definition());
        let overruled = mapping.declared.iter().filter_map(|(name, declared)| {
            let column = table.column(name).filter(|column| !column.kind.covers(declared))?;
            Some(format!(
                "columns declares {name} as {declared}, but the table has it as {}, and keeps that type until you run `dynaberg alter`",
                column.kind
            ))
        });
        let listed = rules.track.iter().chain(&rules.ignore).flatten();
        let has_column = |name: &str| mapping.locate(name, &table.columns).is_some();
        let is_path = |name: &str| name.split_once('.').is_some_and(|(head, _)| has_column(head));
        let unknown = listed
            .filter(|name| !has_column(name) && !is_path(name))
            .map(|name| format!("track or ignore names {name}, which is no column so far"));
        let start = rules.backfill_from.iter().filter_map(|start| match start {
            BackfillFrom::Attribute(name) => Some(("backfill_from", name)),
            BackfillFrom::Beginning => None,
        });
        let others = (rules.round.iter().map(|name| ("round", name)).chain(start))
            .filter(|(_, name)| !has_column(name))
            .map(|(setting, name)| format!("{setting} names {name}, which is no column so far"));
        let mut state = self.state();
        state.report.mode = Some(table.format.mode);
        state.column_warnings = overruled.chain(unknown).chain(others).collect();
        state.ready_columns.clone_from(&stored.columns);
    }
}
