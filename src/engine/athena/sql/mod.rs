//! The text of every statement, with no I/O. This file holds the quoting of DML, which follows
//! Trino; DDL follows Hive, and is quoted in `ddl`. Every alias starts with `_cdc_`, as no
//! attribute's column can.

pub mod adopt;
mod dates;
pub mod ddl;
pub mod history;
pub mod mirror;
pub mod select;
pub mod stage;

use itertools::Itertools;

use crate::change::{Time, short_hash};
use crate::config::TableName;
use crate::schema::{Column, ColumnType, Table};

/// A statement over a table of the wrong width fails with this name in its message.
pub const WIDTH_CHECK: &str = "_cdc_width";
/// How many values one `ARRAY[]` or `ROW()` takes, well under Athena's limits of 254 and 127.
const MAX_ARGUMENTS: usize = 50;

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn table_name(name: &TableName) -> String {
    format!("{}.{}", quoted(name.database()), quoted(name.table()))
}

fn text_literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// The one way from text to a typed value. `text` is an expression: a literal, a parameter or a
/// staged column, spelled as `Value::to_text` spells it.
fn typed(text: &str, kind: &ColumnType) -> String {
    match kind {
        ColumnType::String => text.to_owned(),
        ColumnType::Binary => format!("from_base64({text})"),
        _ => format!("CAST({text} AS {})", type_name(kind)),
    }
}

fn time_literal(time: Time) -> String {
    typed(&text_literal(&time.to_string()), &ColumnType::Timestamp)
}

/// Text that is below every position of this time or later.
fn position_bound(earliest: Time) -> String {
    text_literal(&earliest.start_of_second().to_string())
}

fn type_name(kind: &ColumnType) -> String {
    match kind {
        ColumnType::Int => "integer".to_owned(),
        ColumnType::Float => "real".to_owned(),
        ColumnType::Timestamp => "timestamp(6)".to_owned(),
        ColumnType::String => "varchar".to_owned(),
        ColumnType::Binary => "varbinary".to_owned(),
        ColumnType::Array(element) => format!("array({})", type_name(element)),
        ColumnType::Map(key, value) => format!("map({}, {})", type_name(key), type_name(value)),
        ColumnType::Struct(fields) => {
            let mut fields =
                fields.iter().map(|(name, kind)| format!("{} {}", quoted(name), type_name(kind)));
            format!("row({})", fields.join(", "))
        }
        ColumnType::Boolean
        | ColumnType::Bigint
        | ColumnType::Double
        | ColumnType::Decimal { .. }
        | ColumnType::Date => kind.to_string(),
    }
}

/// A column's name in a staging table and inside a statement, where it occurs many times.
/// Long names are replaced so that 300 of them fit in a statement, and odd ones so that Hive
/// takes them.
fn working_name(column: &Column) -> String {
    let is_plain = column.name.len() <= 32
        && column.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if is_plain {
        column.name.clone()
    } else {
        format!("_cdc_{}", short_hash(column.name.as_bytes(), 8))
    }
}

fn alias(column: &Column) -> String {
    quoted(&working_name(column))
}

fn key_aliases(table: &Table) -> String {
    table.key_columns().map(alias).join(", ")
}

/// Joins a stored table, whose columns have their own names, to a relation with working names.
fn same_key(table: &Table, stored: &str, working: &str) -> String {
    table
        .key_columns()
        .map(|key| format!("{stored}.{} = {working}.{}", quoted(&key.name), alias(key)))
        .join(" AND ")
}

/// A `WITH` entry that nothing reads, but that fails to compile if another writer has added a
/// column since ours were read. The MERGE would leave old values standing in that column.
fn width_check(table: &Table) -> String {
    let names = (1..=table.columns.len()).map(|number| format!("c{number}")).join(", ");
    let table = table_name(&table.name);
    format!("_cdc_known AS (SELECT 1 AS _cdc_one FROM {table} AS {WIDTH_CHECK} ({names}))")
}

/// The last two clauses of a MERGE from `_cdc_source`. `values` pairs columns with expressions.
///
/// The key is set too: a column that is not set has to be read from the table.
fn update_and_insert(values: &[(String, String)], update_if: &str, insert_if: &str) -> String {
    let assignments = values.iter().map(|(name, value)| format!("{name} = {value}")).join(", ");
    let names = values.iter().map(|(name, _)| name).join(", ");
    let values = values.iter().map(|(_, value)| value).join(", ");
    format!(
        "WHEN MATCHED AND {update_if} THEN UPDATE SET {assignments}
WHEN NOT MATCHED AND {insert_if} THEN INSERT ({names})
  VALUES ({values})"
    )
}

/// Each image column, with its value in `_cdc_source`.
fn image_values(table: &Table) -> impl Iterator<Item = (String, String)> {
    table
        .image_columns()
        .map(|column| (quoted(&column.name), format!("_cdc_source.{}", alias(column))))
}

#[cfg(test)]
mod tests;
