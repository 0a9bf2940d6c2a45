//! New columns for a table, and the new values of its rows, as one commit.

use std::fmt;
use std::sync::Arc;

use arrow_array::RecordBatch;

use crate::config::TableName;
use crate::error::Result;
use crate::schema::table::revision;
use crate::schema::{Column, Table};

#[derive(Debug, Clone)]
pub struct Alteration {
    pub name: TableName,
    /// The columns that the table must still have, comments included.
    pub old_columns: Vec<Column>,
    /// All of its columns afterwards, in order.
    pub columns: Vec<AlteredColumn>,
    /// `None` changes only the metadata.
    pub rewrite: Option<Rewrite>,
}

#[derive(Debug, Clone)]
pub struct AlteredColumn {
    pub column: Column,
    pub origin: Origin,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Origin {
    /// It is this old column, so files need no rewrite. Its structs may gain fields.
    Kept(String),
    /// It takes the place of this old column, whose type it does not have.
    Converted(String),
    New,
}

/// Turns rows of the old columns into the same rows with the new columns.
pub type Convert = Arc<dyn Fn(&RecordBatch) -> Result<RecordBatch> + Send + Sync>;

#[derive(Clone)]
pub struct Rewrite {
    pub convert: Convert,
    pub files: RewrittenFiles,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RewrittenFiles {
    /// Only the rows that have rescued values change.
    WithRescuedValues,
    All,
    /// All, and for a row without rescued values `convert` does no more than SQL's casts would.
    AllByCasts,
}

impl fmt::Debug for Rewrite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.files.fmt(f)
    }
}

impl Alteration {
    /// Changes no row: each of `columns` is the old column of its name, or new.
    pub fn of_metadata(name: TableName, old_columns: Vec<Column>, columns: Vec<Column>) -> Self {
        let altered = |column: Column| match old_columns.iter().any(|it| it.name == column.name) {
            true => AlteredColumn { origin: Origin::Kept(column.name.clone()), column },
            false => AlteredColumn { origin: Origin::New, column },
        };
        let columns = columns.into_iter().map(altered).collect();
        Self { name, old_columns, columns, rewrite: None }
    }

    /// Makes the table's revision its last column, in place of the one that it had.
    pub fn with_revision_of(mut self, table: &Table) -> Self {
        self.columns.retain(|it| revision(std::slice::from_ref(&it.column)).is_none());
        let column = revision(&table.columns).map(|(column, _)| column.clone());
        self.columns.extend(column.map(|column| AlteredColumn { column, origin: Origin::New }));
        self
    }

    pub fn new_columns(&self) -> Vec<Column> {
        self.columns.iter().map(|it| it.column.clone()).collect()
    }

    pub(super) fn can_be_cast(&self) -> bool {
        self.rewrite.as_ref().is_some_and(|it| it.files == RewrittenFiles::AllByCasts)
    }

    /// The table that Athena writes the converted rows to. It is in Glue only while that runs.
    pub(super) fn copy_name(&self) -> TableName {
        self.name.sibling(format!("{}_cdc_altering", self.name.table()))
    }
}
