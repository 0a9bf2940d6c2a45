//! Makes tables match their config: columns, types, names, and what `exclude` and `hash` hide.
//!
//! A table gets its new columns, rows and definition in one commit. What must then be removed from
//! its past is noted in that definition, so the same command finishes a run that was stopped.

mod columns;
mod convert;
mod items;
mod plan;
mod reading;
mod refusals;
mod steps;

use std::sync::Arc;

use serde::Serialize;

use self::plan::Plan;
pub use self::steps::Step;
use crate::config::{EngineKind, Location, Settings, TableName};
use crate::engine::{self, Engine, Inspect, Past, Write};
use crate::error::{Error, Result};
use crate::sink::{Context, MergeTime, Writer};
use crate::target::SourceFacts;

/// One table of the config.
pub struct TableAlter<'a> {
    context: &'a Context,
    /// Reads in this process, which costs no query, whatever engine writes the table.
    reader: Arc<dyn Engine>,
    writer: Writer,
}

#[derive(Debug, Serialize)]
pub struct TableOutcome {
    pub table: TableName,
    pub exists: bool,
    pub steps: Vec<Step>,
    /// The time travel that is given up, if the steps remove values.
    pub expires: Option<Past>,
    pub is_altered: bool,
    pub bytes_scanned: u64,
    pub warnings: Vec<String>,
}

impl<'a> TableAlter<'a> {
    pub async fn for_each_target(context: &'a Context) -> Result<Vec<Self>> {
        let in_process =
            Settings { engine: EngineKind::Native, ..Settings::clone(&context.settings) };
        let (reader, mut all) = (engine::open(&in_process, &context.store).engine, Vec::new());
        for config in &context.settings.targets {
            if !config.states_rules {
                return Err(Error::usage("alter needs the rules that the tables are to have")
                    .with_hint("pass --config with a file that has a [[target]] for each table"));
            }
            let name = match &config.table {
                Some(name) => name.clone(),
                None => super::tables::only(context).await?.1.name,
            };
            let source = SourceFacts { alters: true, ..SourceFacts::default() };
            all.push(Self {
                context,
                reader: reader.clone(),
                writer: Writer::new(context, config, name, source),
            });
        }
        Ok(all)
    }

    async fn plan(&self) -> Result<Option<Plan>> {
        Plan::new(self.context, &*self.reader, &self.writer).await
    }

    /// What [`TableAlter::apply`] would do now.
    pub async fn preview(&self) -> Result<TableOutcome> {
        let (table, plan) = (self.writer.name(), self.writer.retrying(|| self.plan()).await?);
        let scrubs =
            plan.as_ref().is_some_and(|it| !it.definition.alterations.unscrubbed.is_empty());
        let expires = match scrubs {
            true => Some(self.reader.inspect(Inspect::Past(table)).await?.past),
            false => None,
        };
        Ok(TableOutcome {
            table: table.clone(),
            exists: plan.is_some(),
            steps: plan.map(|plan| plan.steps).unwrap_or_default(),
            expires,
            is_altered: false,
            bytes_scanned: 0,
            warnings: Vec::new(),
        })
    }

    /// Plans again while the writers stand back, since the table may have changed since `preview`.
    pub async fn apply(&self, outcome: &mut TableOutcome) -> Result<()> {
        let may_destroy = outcome.steps.iter().any(|step| step.destroys_values);
        let work = async {
            let (is_altered, scrubs) = self.writer.retrying(|| self.commit(may_destroy)).await?;
            outcome.is_altered = is_altered && !self.context.is_dry_run();
            if scrubs { self.scrub().await } else { Ok(()) }
        };
        self.context.journal.with_lease(self.writer.name(), work).await?;
        // This brings the live view up to date.
        self.writer.merge_changes(MergeTime::WhenDue).await?;
        let report = self.writer.report();
        outcome.bytes_scanned = report.bytes_scanned;
        outcome.warnings = report.warnings;
        Ok(())
    }

    /// Returns whether there was anything to commit, and whether values must be removed from the past.
    async fn commit(&self, may_destroy: bool) -> Result<(bool, bool)> {
        let Some(plan) = self.plan().await?.filter(|it| it.has_new_rules || !it.steps.is_empty())
        else {
            return Ok((false, false));
        };
        if !may_destroy && plan.steps.iter().any(|step| step.destroys_values) {
            return Err(Error::failed(
                "the table has changed, so that this would now destroy values",
            )
            .at(self.writer.name())
            .with_hint("run it again, and check the new plan"));
        }
        let link =
            self.context.journal.save_definition(self.writer.name(), &plan.definition).await?;
        let (companions, table) = plan.alterations(&*self.reader, &link).await?;
        let _ = self.writer.write(Write::Alter { companions: &companions, table: &table }).await?;
        Ok((true, !plan.definition.alterations.unscrubbed.is_empty()))
    }

    /// Removes the clear values that are left outside the current rows.
    async fn scrub(&self) -> Result<()> {
        let (name, mut left) = (self.writer.name(), Vec::new());
        let scrubbed = self.context.journal.scrub(&self.writer.load().await?.target, false).await?;
        let unreadable = scrubbed.iter().flat_map(|it| &it.unreadable);
        left.extend(
            unreadable
                .map(|file: &Location| format!("{file} cannot be read, and may still hold them")),
        );
        for name in [name.changes(), name.clone()] {
            if self.reader.load(&name).await?.is_none() {
                continue;
            }
            if self.reader.inspect(Inspect::Past(&name)).await?.past.tagged_snapshots > 0 {
                left.push(format!("the tags or branches of {name} still hold them"));
            }
            let purge = || self.writer.write(Write::Purge { name: &name });
            if self.writer.retrying(purge).await?.more_runs_needed {
                left.push(format!("files that another engine has written to {name} and may yet commit can hold them for 24 hours"));
            }
        }
        if !left.is_empty() {
            return Err(Error::failed(format!("clear values may be left: {}", left.join("; ")))
                .at(name)
                .with_hint("remove those, or wait, and run the same command again"));
        }
        let finish = || async {
            let loaded = self.writer.load().await?;
            let mut definition = loaded.target.definition().clone();
            definition.alterations.unscrubbed.clear();
            self.writer.record_revision(&loaded, &definition).await
        };
        self.writer.retrying(finish).await
    }
}
