//! Queries. Athena returns every value as text, so each is first formatted in a way that loses
//! nothing. `results` parses those formats.

use itertools::Itertools;

use super::keys::BoundKeys;
use super::stage::StagedBatch;
use super::{
    BatchSql, MAX_ARGUMENTS, dates, position_bound, quoted, same_key, table_name, text_literal,
    time_literal, type_name,
};
use crate::change::Time;
use crate::config::TableName;
use crate::engine::{Selection, Snapshot, Versions};
use crate::schema::table::{DELETED, END, POSITION, RESCUED, START, VALID_FROM};
use crate::schema::{Column, ColumnType, Table};

/// Which keys a query reads.
#[derive(Debug, Clone, Copy)]
pub enum Keys<'a> {
    All,
    Bound(&'a BoundKeys),
    Staged(&'a StagedBatch),
}

/// A snapshot, and the columns that the table had then.
#[derive(Debug)]
pub struct PastSnapshot {
    pub snapshot: i64,
    pub columns: Vec<String>,
}

pub fn rows(
    table: &Table,
    selection: &Selection,
    columns: &[Column],
    keys: Keys<'_>,
    past: Option<&PastSnapshot>,
) -> String {
    let field = |name: &str| format!("_cdc_row.{}", quoted(name));
    let name = selection.table_name(table);
    let source = match past {
        Some(past) => at_snapshot(&name, &selection.all_columns(table), past),
        None => table_name(&name),
    };
    let values = columns.iter().map(|column| as_text(&field(&column.name), &column.kind));
    let mut sql = format!("SELECT {}\nFROM {source} AS _cdc_row", values.format(", "));

    let mut conditions = Vec::new();
    match keys {
        Keys::All => {}
        Keys::Bound(keys) => conditions.push(keys.condition.clone()),
        Keys::Staged(staged) => {
            let same_key = same_key(table, "_cdc_row", "_cdc_checked");
            sql = format!(
                "WITH {}\n{sql} JOIN _cdc_checked ON {same_key}",
                staged.checked_rows(table)
            );
        }
    }
    if selection.rescued_only {
        conditions.push(format!("{} IS NOT NULL", field(RESCUED)));
    }
    if let Some(times) = &selection.changed_in {
        let [start, end] = [times.start, times.end].map(position_bound);
        conditions.push(format!("{0} >= {start} AND {0} < {end}", field(POSITION)));
    }
    match selection.versions {
        _ if table.history.is_none() => {}
        Versions::All => {}
        Versions::Current => conditions.push(format!("{END} IS NULL")),
        Versions::AsOf(time) => {
            // This sorts above every position of that time, and below those of the next
            // microsecond.
            let bound = text_literal(&format!("{time}~"));
            let mut has_begun = format!("{START} < {bound}");
            if table.column(VALID_FROM).is_some() {
                has_begun = format!("({has_begun} OR {VALID_FROM} <= {})", time_literal(time));
            }
            conditions.push(format!("{has_begun} AND ({END} IS NULL OR {END} > {bound})"));
        }
    }
    if !conditions.is_empty() {
        sql += &format!("\nWHERE {}", conditions.join(" AND "));
    }
    if selection.sorted {
        let order = table.format.key.iter().map(String::as_str);
        let order = order.chain(table.history.is_some().then_some(START)).map(field);
        sql += &format!("\nORDER BY {}", order.format(", "));
    }
    // Trino plans ORDER BY with a limit as a top-N, whose limit must fit 32 bits.
    if let Some(limit) = selection.limit.filter(|limit| i32::try_from(*limit).is_ok()) {
        sql += &format!("\nLIMIT {limit}");
    }
    sql
}

fn at_snapshot(name: &TableName, columns: &[Column], past: &PastSnapshot) -> String {
    let columns = columns.iter().map(|column| {
        if past.columns.contains(&column.name) {
            quoted(&column.name)
        } else {
            format!("CAST(NULL AS {}) AS {}", type_name(&column.kind), quoted(&column.name))
        }
    });
    let (table, snapshot) = (table_name(name), past.snapshot);
    format!("(SELECT {} FROM {table} FOR VERSION AS OF {snapshot})", columns.format(", "))
}

pub(super) fn as_text(value: &str, kind: &ColumnType) -> String {
    match kind {
        // Floats are sent as their bits, because their decimal text can be rounded.
        ColumnType::Float => format!("to_hex(to_ieee754_32({value}))"),
        ColumnType::Double => format!("to_hex(to_ieee754_64({value}))"),
        ColumnType::Binary => format!("to_base64({value})"),
        ColumnType::Timestamp => dates::time_text(&format!("CAST({value} AS timestamp(6))")),
        _ if kind.is_nested() => format!("json_format({})", as_json(value, kind, 0)),
        _ => format!("CAST({value} AS varchar)"),
    }
}

/// Scalars are strings; a struct is an array of its fields, and a map an array of pairs.
fn as_json(value: &str, kind: &ColumnType, depth: usize) -> String {
    let each = format!("_cdc_each_{depth}");
    let tuple = |row: &str, kinds: Vec<&ColumnType>| {
        let fields =
            (1..).zip(kinds).map(|(at, kind)| as_json(&format!("{row}[{at}]"), kind, depth + 1));
        let fields = fields.collect_vec();
        fields.chunks(MAX_ARGUMENTS).map(|some| format!("ARRAY[{}]", some.join(", "))).join(" || ")
    };
    let content = match kind {
        ColumnType::Array(element) => {
            format!("transform({value}, {each} -> {})", as_json(&each, element, depth + 1))
        }
        ColumnType::Map(key, entry) => {
            format!("transform(map_entries({value}), {each} -> {})", tuple(&each, vec![key, entry]))
        }
        ColumnType::Struct(fields) => {
            let kinds = fields.iter().map(|(_, kind)| kind).collect();
            format!("IF({value} IS NOT NULL, {})", tuple(value, kinds))
        }
        _ => as_text(value, kind),
    };
    format!("CAST({content} AS json)")
}

/// Returns no rows, but names the columns that the table had in this snapshot.
pub fn columns_in(name: &TableName, snapshot: i64) -> String {
    format!("SELECT * FROM {} FOR VERSION AS OF {snapshot} LIMIT 0", table_name(name))
}

fn metadata_table(name: &TableName, suffix: &str) -> String {
    table_name(&name.sibling(format!("{}${suffix}", name.table())))
}

/// Id, time and operation of the ten newest snapshots, or of the newest that fit `wanted`.
pub fn snapshots(name: &TableName, wanted: Option<Snapshot>) -> String {
    let time = "CAST(committed_at AT TIME ZONE 'UTC' AS timestamp(6))";
    let condition = match wanted {
        None => String::new(),
        Some(Snapshot::Id(id)) => format!(" WHERE snapshot_id = {id}"),
        Some(Snapshot::At(at)) => format!(" WHERE {time} <= {}", time_literal(at)),
    };
    format!(
        "SELECT snapshot_id, {}, operation FROM {}{condition} ORDER BY committed_at DESC LIMIT 10",
        dates::time_text(time),
        metadata_table(name, "snapshots")
    )
}

/// The counts and the time of an `Inspection`, in its order.
pub fn count_rows(table: &Table) -> String {
    let latest = |column| format!("coalesce(max(substr({column}, 1, {})), '')", Time::WIDTH);
    let (is_row, is_current, newest) = if table.history.is_some() {
        (
            format!("coalesce({START} <> {END}, true)"),
            format!("{END} IS NULL"),
            format!("greatest({}, {})", latest(POSITION), latest(END)),
        )
    } else if table.column(DELETED).is_some() {
        ("true".to_owned(), format!("NOT coalesce({DELETED}, false)"), latest(POSITION))
    } else {
        ("true".to_owned(), "true".to_owned(), latest(POSITION))
    };
    format!(
        "SELECT count_if({is_row}), count_if({is_current}), count({RESCUED}), {newest} FROM {}",
        table_name(&table.name)
    )
}

/// The fields of a `FileCounts`, in its order, from the totals that each commit records.
/// `$files` would leave out delete files.
pub fn count_files(name: &TableName) -> String {
    let totals = ["total-data-files", "total-delete-files", "total-files-size"].map(|total| {
        format!("coalesce(max(IF(_cdc_current IS NOT NULL, element_at(summary, '{total}'))), '0')")
    });
    format!(
        "SELECT {}, count(*)
FROM {} LEFT JOIN (SELECT snapshot_id AS _cdc_current FROM {} WHERE name = 'main') AS _cdc_main
  ON snapshot_id = _cdc_current",
        totals.join(",\n  "),
        metadata_table(name, "snapshots"),
        metadata_table(name, "refs")
    )
}
