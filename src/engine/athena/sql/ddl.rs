//! Table definitions and maintenance, in Hive's dialect: backticks, and backslashes in text.

use std::time::Duration;

use itertools::Itertools;

use crate::config::{Location, Partition, TableName};
use crate::schema::Column;

fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn text_literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'"))
}

fn table_name(name: &TableName) -> String {
    format!("{}.{}", quoted(name.database()), quoted(name.table()))
}

fn definition(column: &Column) -> String {
    let comment = column.comment.as_deref().map(|text| format!(" COMMENT {}", text_literal(text)));
    let kind = column.kind.render(&quoted);
    format!("{} {kind}{}", quoted(&column.name), comment.unwrap_or_default())
}

pub fn create(
    name: &TableName,
    columns: &[Column],
    partition_by: &[Partition],
    location: &Location,
) -> String {
    let partitions =
        partition_by.iter().map(|entry| entry.render(&quoted(&entry.column))).join(", ");
    let partitioning = if partitions.is_empty() {
        String::new()
    } else {
        format!("PARTITIONED BY ({partitions})\n")
    };
    format!(
        "CREATE TABLE {} (\n  {})\n{partitioning}LOCATION {}\nTBLPROPERTIES ('table_type' = 'ICEBERG')",
        table_name(name),
        columns.iter().map(definition).join(",\n  "),
        text_literal(&format!("{location}/")),
    )
}

pub fn add_columns(name: &TableName, columns: &[Column]) -> String {
    let columns = columns.iter().map(definition).join(", ");
    format!("ALTER TABLE {} ADD COLUMNS ({columns})", table_name(name))
}

pub fn comment(name: &TableName, column: &Column) -> String {
    let (table, old_name) = (table_name(name), quoted(&column.name));
    format!("ALTER TABLE {table} CHANGE COLUMN {old_name} {}", definition(column))
}

pub fn drop(name: &TableName) -> String {
    format!("DROP TABLE IF EXISTS {}", table_name(name))
}

/// VACUUM takes no options, so its retention is a property. Athena wants at least a second.
pub fn set_retention(name: &TableName, retention: Duration) -> String {
    format!(
        "ALTER TABLE {} SET TBLPROPERTIES ('vacuum_max_snapshot_age_seconds' = '{}')",
        table_name(name),
        retention.as_secs().max(1)
    )
}

// VACUUM refuses a quoted database, so these two take theirs from the query's context.

pub fn optimize(name: &TableName) -> String {
    format!("OPTIMIZE {} REWRITE DATA USING BIN_PACK", quoted(name.table()))
}

pub fn vacuum(name: &TableName) -> String {
    format!("VACUUM {}", quoted(name.table()))
}
