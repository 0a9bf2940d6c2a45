//! The parts of a MERGE that mirrors and histories share.

use itertools::Itertools;

use super::{alias, cast_if_nested, quoted, table_name};
use crate::schema::table::revision;
use crate::schema::{Column, Table};

/// A MERGE into a table with another number of columns fails with this name in its message.
pub const COLUMN_COUNT_CHECK: &str = "_cdc_width";

/// One of the statements that apply a batch.
#[derive(Debug)]
pub struct Statement {
    pub sql: String,
    pub role: Role,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    WritesTombstones,
    /// The update counts of these statements add up to the rows that the batch changes.
    ChangesRows,
    /// Deletes rows that an earlier statement has counted.
    DeletesCountedRows,
    /// Fails if the staged batch is missing. Not run if the statement before it wrote a row.
    ChecksStagedRows,
}

/// Conditions and values name the table `_cdc_target`, and the rows of `source` `_cdc_source`.
pub(super) struct MergeParts {
    pub with: Vec<String>,
    /// A query over the entries of `with`.
    pub source: String,
    pub on: String,
    /// The values of the columns outside the image. The image is taken from the source unchanged.
    pub values: Vec<(String, String)>,
    /// No row may meet more than one of these three conditions.
    pub insert_if: String,
    pub update_if: String,
    pub delete_if: Option<String>,
}

#[derive(Debug)]
pub struct Merge {
    head: String,
    /// Inserts come first, so that a history loses nothing if the run stops between clauses. The
    /// next MERGE of the batch then derives the same versions.
    clauses: Vec<String>,
}

/// Trino compiles all clauses into one JVM method of at most 64 KB, in which each clause names
/// every column. On Trino 434, three clauses compiled with 160 columns but not 180, and two with
/// 220 but not 250.
pub fn clauses_per_statement(table: &Table) -> usize {
    match table.columns.len() {
        ..=150 => 3,
        151..=210 => 2,
        _ => 1,
    }
}

impl Merge {
    pub(super) fn new(table: &Table, parts: MergeParts) -> Self {
        let MergeParts { with, source, on, values, insert_if, update_if, delete_if } = parts;
        let with = std::iter::once(column_count_check(table)).chain(with);
        let head = format!(
            "MERGE INTO {} AS _cdc_target\nUSING (\n  WITH {}\n  {source}\n) AS _cdc_source\nON {on}",
            table_name(&table.name),
            with.format(",\n  ")
        );
        let source_value = |column: &Column| format!("_cdc_source.{}", alias(column));
        let image = |value: &dyn Fn(&Column) -> String| {
            let image = table.image_columns().map(|column| (quoted(&column.name), value(column)));
            image.chain(values.iter().cloned()).collect_vec()
        };
        let inserted = image(&source_value);
        // The key is set too: a column that is not set has to be read from the table.
        let updated = image(&|column| cast_if_nested(source_value(column), column));
        let insert = format!(
            "WHEN NOT MATCHED AND {insert_if} THEN INSERT ({})\n  VALUES ({})",
            inserted.iter().map(|(name, _)| name).format(", "),
            inserted.iter().map(|(_, value)| value).format(", ")
        );
        let update = format!(
            "WHEN MATCHED AND {update_if} THEN UPDATE SET {}",
            updated.iter().map(|(name, value)| format!("{name} = {value}")).format(", ")
        );
        let delete = delete_if.map(|condition| format!("WHEN MATCHED AND {condition} THEN DELETE"));
        Self { head, clauses: [insert, update].into_iter().chain(delete).collect() }
    }

    /// The statements must be run in order.
    pub fn statements(&self, table: &Table) -> Vec<Statement> {
        self.in_steps(clauses_per_statement(table))
    }

    pub fn in_steps(&self, clauses_in_each: usize) -> Vec<Statement> {
        self.clauses
            .chunks(clauses_in_each)
            .map(|clauses| format!("{}\n{}", self.head, clauses.iter().rev().format("\n")))
            .map(|sql| Statement { sql, role: Role::ChangesRows })
            .collect()
    }
}

/// `WITH` entries that nothing reads, but that fail to compile if the table has gained a column or
/// a revision since it was loaded. The MERGE would leave stale values, or follow older rules.
pub(super) fn column_count_check(table: &Table) -> String {
    let names = (1..=table.columns.len()).map(|number| format!("c{number}")).join(", ");
    let name = table_name(&table.name);
    let revised = revision(&table.columns)
        .map(|(column, _)| format!(",\n  _cdc_revised AS (SELECT {} FROM {name})", column.name));
    format!(
        "_cdc_known AS (SELECT 1 AS _cdc_one FROM {name} AS {COLUMN_COUNT_CHECK} ({names})){}",
        revised.unwrap_or_default()
    )
}
