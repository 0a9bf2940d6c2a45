//! Table definitions and maintenance, in Hive's dialect: backticks, and backslashes in text.

use std::time::Duration;

use itertools::Itertools;

use crate::config::{Location, Partition, TableName};
use crate::engine::retention::{ATHENA_PROPERTY, storable};
use crate::schema::{Column, NewField};

/// The words that Athena's guide lists as reserved in DDL statements.
const RESERVED_WORDS: &str = "all alter and array as authorization between bigint binary boolean \
    both by case cashe cast char column commit conf constraint create cross cube current \
    current_date current_timestamp cursor database date dayofweek decimal delete describe distinct \
    div double drop else end exchange exists extended external extract false fetch float floor \
    following for foreign from full function grant group grouping having if import in inner insert \
    int integer intersect interval into is join lateral left less like local macro map more none \
    not null numeric of on only or order out outer over partialscan partition percent preceding \
    precision preserve primary procedure range reads reduce references regexp revoke right rlike \
    rollback rollup row rows select set smallint start table tablesample then time timestamp to \
    transform trigger true truncate unbounded union uniquejoin update user using utc_timestamp \
    values varchar views when where window with";

fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// For the places where Athena is known to accept a bare name, but not known to accept backticks.
fn quoted_if_needed(name: &str) -> String {
    let is_plain = name.starts_with(|letter: char| letter.is_ascii_alphabetic())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        && !RESERVED_WORDS.split(' ').any(|word| word.eq_ignore_ascii_case(name));
    if is_plain { name.to_owned() } else { quoted(name) }
}

fn text_literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'"))
}

fn table_name(name: &TableName) -> String {
    format!("{}.{}", quoted(name.database()), quoted(name.table()))
}

fn definition(column: &Column) -> String {
    let comment = column.comment.as_deref().map(|text| format!(" COMMENT {}", text_literal(text)));
    let kind = column.kind.render(&quoted_if_needed);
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

/// Athena changes a nested type only through dotted names, such as `items.element.price`.
pub fn add_fields(name: &TableName, fields: &[NewField]) -> String {
    let definition = |NewField { parent, name, kind }: &NewField| {
        let path = parent.iter().chain([name]).map(|step| quoted_if_needed(step)).join(".");
        format!("{path} {}", kind.render(&quoted_if_needed))
    };
    let fields = fields.iter().map(definition).join(", ");
    format!("ALTER TABLE {} ADD COLUMNS ({fields})", table_name(name))
}

pub fn comment(name: &TableName, column: &Column) -> String {
    let (table, old_name) = (table_name(name), quoted(&column.name));
    format!("ALTER TABLE {table} CHANGE COLUMN {old_name} {}", definition(column))
}

pub fn drop(name: &TableName) -> String {
    format!("DROP TABLE IF EXISTS {}", table_name(name))
}

pub fn set_retention(name: &TableName, retention: Duration) -> String {
    let (table, seconds) = (table_name(name), storable(retention).as_secs());
    format!("ALTER TABLE {table} SET TBLPROPERTIES ('{ATHENA_PROPERTY}' = '{seconds}')")
}

// VACUUM refuses a quoted database, so these two take theirs from the query's context.

pub fn optimize(name: &TableName) -> String {
    format!("OPTIMIZE {} REWRITE DATA USING BIN_PACK", quoted_if_needed(name.table()))
}

pub fn vacuum(name: &TableName) -> String {
    format!("VACUUM {}", quoted_if_needed(name.table()))
}
