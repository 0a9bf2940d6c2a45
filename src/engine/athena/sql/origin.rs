//! `versions::Origin` in SQL: what both of a history's statements say of a version's first change.
//! A table without the columns for it gets none of this.

use itertools::Itertools;

use super::history::BatchFacts;
use super::{alias, dates, key_aliases, quoted, table_name};
use crate::change::{Operation, Position, Time};
use crate::schema::table::{END, POSITION, START, VALID_FROM};
use crate::schema::{MetadataRole, Table};

/// The name of the operation inside a statement.
pub const OPERATION: &str = "_cdc_operation";

/// The expressions that the table has columns for, each after a comma.
pub fn listed(table: &Table, operation: impl AsRef<str>, valid_from: impl AsRef<str>) -> String {
    let operation = table.operation_column().map(|_| operation.as_ref());
    let valid_from = table.column(VALID_FROM).map(|_| valid_from.as_ref());
    operation.into_iter().chain(valid_from).flat_map(|sql| [", ", sql]).collect()
}

/// The operation's column in the table.
pub fn stored_operation(table: &Table) -> String {
    table.operation_column().map(|column| quoted(&column.name)).unwrap_or_default()
}

/// The operation's column in a batch.
pub fn staged_operation(table: &Table) -> String {
    table.operation_column().map(alias).unwrap_or_default()
}

/// [`Position::as_written`].
fn as_written(position: &str) -> String {
    let (mark, at) = (Position::BACKDATED, Time::WIDTH + 1);
    format!(
        "IF(substr({position}, {at}, {}) = '{mark}', substr({position}, {}), {position})",
        mark.len(),
        at + mark.len()
    )
}

/// The operation of a put that a version remembers only by its position.
pub fn remembered_operation(position: &str) -> String {
    format!(
        "IF(substr({}, {}, {}) = '{}', '{}', '{}')",
        as_written(position),
        Time::WIDTH + 1,
        Position::STREAMED.len(),
        Position::STREAMED,
        Operation::Update.as_str(),
        Operation::Backfill.as_str()
    )
}

/// The relation `batch` for a FROM clause, and the `valid_from` of its rows. That is NULL if the
/// key has a row that ended before `position`, which the statement does not otherwise read.
pub fn checked_valid_from(
    table: &Table,
    facts: BatchFacts,
    batch: &str,
    position: &str,
) -> (String, String) {
    if !facts.has_valid_from {
        return (batch.to_owned(), format!("{batch}.{VALID_FROM}"));
    }
    let keys = table.key_columns().map(|key| format!("{} AS {}", quoted(&key.name), alias(key)));
    let same_key =
        table.key_columns().map(|key| format!("_cdc_ended.{0} = {batch}.{0}", alias(key)));
    let relation = format!(
        "(SELECT {batch}.*, _cdc_first_end FROM {batch} LEFT JOIN (
      SELECT {aliases}, min({END}) AS _cdc_first_end
      FROM (SELECT {keys}, {END} FROM {target} WHERE {END} IS NOT NULL) AS _cdc_closed
      GROUP BY {aliases}) AS _cdc_ended ON {same_key}) AS {batch}",
        aliases = key_aliases(table),
        keys = keys.format(", "),
        target = table_name(&table.name),
        same_key = same_key.format(" AND "),
    );
    let is_first = format!("coalesce(_cdc_first_end >= {batch}.{position}, true)");
    (relation, format!("IF({is_first}, {batch}.{VALID_FROM})"))
}

/// The time from which the version in `_cdc_source` is valid.
pub fn from_value(table: &Table) -> String {
    let start = dates::time_of(&format!("_cdc_source.{START}"));
    match table.column(VALID_FROM) {
        Some(_) => format!("coalesce(_cdc_source.{VALID_FROM}, {start})"),
        None => start,
    }
}

/// The values of the columns that are derived for the version in `_cdc_source`. A marker has none.
pub fn values(table: &Table) -> Vec<(String, String)> {
    let changed_at = format!(
        "IF(_cdc_source.{START} IS DISTINCT FROM _cdc_source.{END}, {})",
        dates::time_of(&as_written(&format!("_cdc_source.{POSITION}")))
    );
    let of_role = |role, value: String| {
        table.columns_with(role).map(move |column| (quoted(&column.name), value.clone()))
    };
    let valid_from = table.column(VALID_FROM);
    of_role(MetadataRole::ChangedAt, changed_at)
        .chain(of_role(MetadataRole::Operation, format!("_cdc_source.{OPERATION}")))
        .chain(valid_from.map(|_| (VALID_FROM.to_owned(), format!("_cdc_source.{VALID_FROM}"))))
        .collect()
}
