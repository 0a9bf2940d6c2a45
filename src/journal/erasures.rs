//! The files of erased keys that definitions name, and what an erasure must know of the journal.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::scrub::Holder;
use super::{Journal, change_log, dead_letters};
use crate::change::{Entry, Item};
use crate::config::{Erasures, TableName, Warehouse};
use crate::error::{Error, ErrorKind, Result};
use crate::store::Object;

/// A writer that runs for long meets a new file with each erasure, and each has all earlier keys.
const MAX_KNOWN_KEYS: usize = 500_000;

impl Journal {
    pub(super) async fn save_erasures(&self, erasures: &Erasures) -> Result<()> {
        self.put(&self.warehouse.erasures(&erasures.id), erasures.to_json().into()).await
    }

    pub(super) async fn read_erasures(&self, warehouse: &Warehouse, id: &str) -> Result<Erasures> {
        let known =
            self.known().values().find_map(|it| it.erasures.clone().filter(|it| it.id == id));
        if let Some(known) = known {
            return Ok(known);
        }
        let file = warehouse.erasures(id);
        let json = self.get(&file).await?.filter(|json| Erasures::id_of(json) == id);
        let groups = json.and_then(|json| serde_json::from_slice(&json).ok()).ok_or_else(|| {
            Error::usage("the record of its erased keys is missing or cannot be read")
                .at(&file)
                .with_hint("upgrade dynaberg if a later release wrote it; if not, restore it, since erased items could otherwise come back")
        })?;
        self.forget_erasures_if_many();
        Ok(Erasures { id: id.to_owned(), groups: Arc::new(groups) })
    }

    /// Those that are still in use are read again. A dry run has some that were never written.
    fn forget_erasures_if_many(&self) {
        let mut known = self.known();
        let all = known.values().flat_map(|it| &it.erasures).flat_map(|it| it.groups.iter());
        if !self.is_dry_run && all.map(|it| it.before.len()).sum::<usize>() > MAX_KNOWN_KEYS {
            known.retain(|_, definition| definition.erasures.is_none());
        }
    }

    /// The tables that have logs or dead letters, whether or not they exist.
    pub async fn tables_with_records(&self) -> Result<BTreeSet<TableName>> {
        let mut names = BTreeSet::new();
        for holder in Holder::ALL.into_iter().filter(|holder| holder.has_records()) {
            let tables = self.list_by_table(&holder.root(&self.warehouse), None).await?;
            names.extend(tables.into_iter().map(|(name, _)| name));
        }
        Ok(names)
    }

    /// The key of one of the table's records, which shows its names and types.
    pub async fn any_key(&self, table: &TableName) -> Result<Option<Item>> {
        for holder in Holder::ALL.into_iter().filter(|holder| holder.has_records()) {
            for object in self.list(&holder.folder(&self.warehouse, table)).await? {
                let entries = match self.first_entries(holder, &object).await {
                    Err(error) if error.kind() == ErrorKind::Input => continue,
                    entries => entries?,
                };
                let key = |entry: Entry| {
                    entry.map_or_else(|it| crate::target::readable_key(&it.record), |it| it.key)
                };
                if let Some(key) = entries.into_iter().map(key).find(|key| !key.is_empty()) {
                    return Ok(Some(key));
                }
            }
        }
        Ok(None)
    }

    async fn first_entries(&self, holder: Holder, object: &Object) -> Result<Vec<Entry>> {
        match (self.get(&object.location).await?, holder) {
            (None, _) => Ok(Vec::new()),
            (Some(stored), Holder::DeadLetters) => {
                dead_letters::parse(dead_letters::text_of(&stored)?)
            }
            (Some(stored), _) => {
                change_log::decode_in_parts(&stored).next().unwrap_or(Ok(Vec::new()))
            }
        }
    }
}
