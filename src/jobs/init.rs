//! Readies each target's table for a sample of its source, without writing any row.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;

use super::sample::Sample;
use super::snapshot::keys::{KeyFinder, check_types, text_key_warnings};
use crate::change::{Change, Record, Rejected, Text};
use crate::error::{Error, Result};
use crate::schema::{ColumnMapping, Table};
use crate::sink::{Context, ReadyTable, Sink, TableReport};
use crate::target::{self, Routed, Target};

/// One target's table, and what the sample showed of its columns.
pub struct SampledTable {
    pub table: Table,
    pub target: Arc<Target>,
    /// The key's attributes, as the source spells them.
    pub key: Vec<String>,
    pub items: u64,
    pub evidence: BTreeMap<String, Evidence>,
    pub report: TableReport,
}

#[derive(Default)]
pub struct Evidence {
    pub attributes: BTreeSet<Text>,
    /// How many values there were of each DynamoDB type.
    pub values: BTreeMap<&'static str, u64>,
}

impl Sample {
    /// Creates, adopts or extends the tables of the targets that take this source.
    pub async fn prepare_tables(
        &self,
        context: &Context,
        input_name: &str,
    ) -> Result<Vec<SampledTable>> {
        let mut sink = Sink::new(context, self.copy.clone().unwrap_or_default(), Some(input_name));
        sink.note_origins(self.entries.iter()).await?;
        let mut found = Vec::new();
        for (at, writer) in sink.writers().iter().enumerate() {
            let loaded = writer.load().await?;
            let (is_new, target) = (loaded.stored.columns.is_none(), loaded.target);
            let is_last_chance = found.is_empty() && at + 1 == sink.writers().len();
            let reads_source = self.entries.iter().any(|entry| target.reads(Record::of(entry)));
            if !is_last_chance && !reads_source {
                continue;
            }
            let Routed { changes, rejected, .. } = self.route(&target, context)?;
            let is_catch_all = target.definition().is_catch_all();
            if changes.is_empty() {
                // A catch-all, or a rare entity among several, often has no item in a sample.
                let may_be_empty = reads_source
                    && rejected.is_empty()
                    && (is_catch_all || sink.writers().len() > 1);
                match (may_be_empty, declares_key(&target)) {
                    (true, true) => {}
                    // Its first item will show the key's types, and create the table.
                    (true, false) if is_catch_all && !is_last_chance => continue,
                    _ => return Err(no_item(&target, rejected.first())),
                }
            }
            changes.iter().try_for_each(check_types)?;
            let sample = changes.iter().collect_vec();
            let ReadyTable { table, mapping } = writer.prepare(&sample).await?;
            let mut report = writer.report();
            if is_new {
                report.warnings.extend(text_key_warnings(target.mapping(), &sample));
            }
            if changes.is_empty() && !is_catch_all {
                report.warnings.push(format!("the sample holds no item for {}", target.table()));
            }
            let names = changes.iter().take(1).flat_map(|change| change.key.names().iter());
            let sampled_key = || names.map(Text::to_string).collect();
            found.push(SampledTable {
                key: target.key().map_or_else(sampled_key, <[_]>::to_vec),
                items: changes.iter().filter(|change| change.new.is_some()).count() as u64,
                evidence: evidence(&mapping, &changes),
                report,
                table,
                target,
            });
        }
        Ok(found)
    }

    fn route(&self, target: &Arc<Target>, context: &Context) -> Result<Routed> {
        let (mut entries, mut input) = (self.entries.clone(), target::Input::Changes);
        if self.copy.is_some() {
            KeyFinder::new(target.mapping(), target.key().unwrap_or_default().to_vec())
                .fill(&mut entries);
            input = target::Input::Items;
        }
        target.route(entries, input, context.transform.as_deref())
    }
}

fn declares_key(target: &Target) -> bool {
    let mapping = target.mapping();
    let is_declared = |name: &String| mapping.declared.contains_key(&mapping.column_name(name));
    target.key().is_some_and(|key| key.iter().all(is_declared))
}

fn no_item(target: &Target, rejected: Option<&Rejected>) -> Error {
    let cause = rejected.map(|it| format!(" ({}: {})", it.record, it.reason)).unwrap_or_default();
    Error::input(format!("the sample holds no item for {}{cause}", target.table()))
        .with_hint("sample a source that has some, or choose another target with --table")
}

fn evidence(mapping: &ColumnMapping, changes: &[Change]) -> BTreeMap<String, Evidence> {
    let attributes =
        changes.iter().filter_map(|change| change.new.as_ref()).flat_map(|item| item.iter());
    let mut evidence = BTreeMap::<String, Evidence>::new();
    for ((name, tag), count) in attributes.map(|(name, value)| (name, value.tag())).counts() {
        let column = evidence.entry(mapping.column_name(name)).or_default();
        column.attributes.insert(name.clone());
        *column.values.entry(tag).or_default() += count as u64;
    }
    evidence
}
