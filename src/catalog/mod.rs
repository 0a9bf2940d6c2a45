//! Finds a table's current metadata file and commits a new one. A warehouse on local disk has a
//! SQLite catalog, and one on S3 uses Glue.

pub mod current;
pub mod fields;
pub mod glue;
pub mod moved;
pub mod sqlite;
pub mod uri;

use std::fs::File;
use std::sync::Arc;

use async_trait::async_trait;
use iceberg::spec::TableMetadata;

use crate::config::{Location, TableName, Warehouse};
use crate::error::Result;
use crate::store::Store;

/// A table's entry as it was read. A commit succeeds only if the entry is still the same.
#[derive(Debug, Clone)]
pub struct CatalogEntry {
    pub metadata_uri: String,
    glue_entry: Option<Arc<aws_sdk_glue::types::Table>>,
}

/// Points a table's entry at a new metadata file, or creates the entry if there is no `base`.
pub struct EntryUpdate<'a> {
    pub name: &'a TableName,
    pub base: Option<&'a CatalogEntry>,
    pub metadata_uri: &'a str,
    pub metadata: &'a TableMetadata,
}

#[async_trait]
pub trait Catalog: Send + Sync {
    async fn entry(&self, name: &TableName) -> Result<Option<CatalogEntry>>;

    async fn tables(&self, database: Option<&str>) -> Result<Vec<TableName>>;

    /// Creates the table's database if it is missing, and returns the folder for the table.
    async fn ensure_database(&self, name: &TableName) -> Result<Location>;

    /// Applies the updates in order, and atomically if the catalog can. It fails with a conflict if
    /// an entry is no longer its update's `base`. After any error the updates may still have been
    /// applied.
    async fn commit(&self, updates: &[EntryUpdate<'_>]) -> Result<()>;

    /// Removes the entry and none of the table's files.
    async fn remove(&self, name: &TableName) -> Result<()>;

    /// Deletes the catalog's own copies of earlier entries.
    async fn delete_old_versions(&self, _name: &TableName) -> Result<()> {
        Ok(())
    }

    /// Locks a table and its tombstones against other dynaberg writers until the file is dropped,
    /// if the catalog can.
    async fn lock(&self, _name: &TableName) -> Result<Option<File>> {
        Ok(None)
    }
}

pub fn open(warehouse: &Warehouse, store: &Store) -> Arc<dyn Catalog> {
    match &warehouse.0 {
        Location::Local(folder) => Arc::new(sqlite::Sqlite::new(folder)),
        Location::S3 { .. } => {
            Arc::new(glue::Glue { warehouse: warehouse.clone(), store: store.clone() })
        }
    }
}
