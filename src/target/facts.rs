//! What a target is resolved from, besides its settings: the run's input, and what its table stores.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Filter;
use crate::change::{Entry, Record};
use crate::config::{Definition, Erasures, Location, TableName, TargetConfig};
use crate::error::{Error, Result};
use crate::schema::Column;
use crate::schema::table::Format;

/// What a run knows of its input.
#[derive(Debug, Clone, Default)]
pub struct SourceFacts {
    /// The first record of each source table so far.
    pub tables: Vec<Record>,
    /// The key's attributes, if the source knows them.
    pub key: Option<Vec<String>>,
    /// The source's own column names, which settings may spell in another way.
    pub names: Vec<String>,
    /// The types that the source declares, by attribute.
    pub types: BTreeMap<String, String>,
    /// Columns that are settled already, because a copy has been compared in them.
    pub columns: Vec<Column>,
    /// The column that dates the changes of a plain log.
    pub time_column: Option<String>,
    /// Another table's log, from which this table is rebuilt.
    pub log: Option<Log>,
    /// For the history of `mode = "both"`, its mirror's rules. A run without a config starts it on them.
    pub mirror: Option<Arc<Definition>>,
    /// The paths that its logged records hold hashed.
    pub hashed_in_log: BTreeSet<String>,
    /// The table is written only because the input has its log, so it takes nothing else.
    pub takes_only_its_log: bool,
    /// Whether source records pass a `Transform`. `None` if the run has only logged ones.
    pub is_transformed: Option<bool>,
    /// The run is `alter`, which takes all of its config's rules as they are.
    pub alters: bool,
    /// The run changes nothing, and needs the secret only if it hashes something.
    pub only_reads: bool,
}

impl SourceFacts {
    /// Of a source that says which table it is, if any, before its first record.
    pub fn of_table(origin: &str, table: Option<&str>) -> Self {
        let record = |table: &str| Record {
            origin: origin.into(),
            source_table: Some(table.into()),
            ..Record::default()
        };
        Self { tables: table.map(record).into_iter().collect(), ..Self::default() }
    }

    /// Of a table's own pending changes or dead letters.
    pub fn of_own_files() -> Self {
        Self { takes_only_its_log: true, ..Self::default() }
    }

    /// Adds what the entries show of the input that is meant for this target.
    pub fn note<'a>(
        &mut self,
        entries: impl Iterator<Item = &'a Entry>,
        table: &TableName,
        config: &TargetConfig,
        has_transform: bool,
    ) {
        let (own, filter) = (table.to_string(), Filter::of(&config.selection(), &|_| None));
        let rebuilt = self.log.as_ref().map(|log| log.table.to_string());
        let log_has_definition = self.log.as_ref().is_some_and(|it| it.stored.definition.is_some());
        for entry in entries {
            let record = Record::of(entry);
            let owner = record.routing.as_ref().map(|routing| routing.table.as_deref());
            let shows_source = match owner {
                Some(Some(owner)) if owner == own => false,
                _ if self.takes_only_its_log => continue,
                // A definition knows which of its log's source tables replaced the others.
                Some(Some(owner)) if Some(owner) == rebuilt.as_deref() => !log_has_definition,
                Some(Some(_)) => continue,
                Some(None) => true,
                None => {
                    self.is_transformed = Some(has_transform);
                    true
                }
            };
            for path in record.hashed() {
                if !self.hashed_in_log.contains(path) {
                    self.hashed_in_log.insert(path.clone());
                }
            }
            if shows_source
                && record.source_table.is_some()
                && self.tables.iter().all(|seen| seen.source_table != record.source_table)
                && (owner.is_some() || !entry.as_ref().is_ok_and(|it| filter.op_for(it).is_none()))
            {
                self.tables.push(Record { json: Default::default(), ..record.clone() });
            }
        }
    }
}

#[derive(Debug, Clone)]
pub struct Log {
    pub table: TableName,
    pub stored: StoredTable,
}

/// What a table has stored. One that does not exist yet may have a definition already.
#[derive(Debug, Clone, Default)]
pub struct StoredTable {
    pub columns: Option<Vec<Column>>,
    pub definition: Option<Arc<Definition>>,
    /// Where the definition should be, if the table names one that is missing.
    pub lost_definition: Option<Location>,
    /// Of a definition that is lost or no longer counts. They outlast a dropped table.
    pub earlier_erasures: Option<Erasures>,
}

impl StoredTable {
    /// Whether the table exists, and dynaberg has created or adopted it.
    pub fn is_ours(&self) -> bool {
        Format::recorded_in(self.columns.as_deref().unwrap_or_default())
            .is_ok_and(|it| it.is_some())
    }

    pub fn check_definition(&self) -> Result<()> {
        self.lost_definition.as_ref().map_or(Ok(()), |file| {
            Err(Error::usage(format!("its definition, {file}, is missing")).with_hint(
                "restore the file, or write with a --config that has all of the table's rules",
            ))
        })
    }
}
