//! The MERGE for a history's batch whose changes are all newer than what is stored for their keys.
//! Its versions are derived beforehand, so only each key's first is joined to the open version.

use itertools::Itertools;

use super::history::{self, BatchFacts, is_recent};
use super::merge::{Merge, MergeParts, Statement};
use super::origin::{self, OPERATION};
use super::stage::{FIRST, StagedBatch};
use super::{BatchSql, alias, as_rows, cast_if_nested, key_aliases, quoted, same_key, table_name};
use crate::change::versions::{Closure, MAX_REPEATS};
use crate::config::HistoryColumns;
use crate::schema::table::{
    CLOSED_BY, END, OPENS, POSITION, REPEATS, REPEATS_SEPARATOR, START, VALID_FROM,
};
use crate::schema::{Column, Table};

/// Writes at least one row, or none if the batch needs `history::merge`.
/// `staged` holds versions.
pub fn merge(
    table: &Table,
    history_columns: &HistoryColumns,
    staged: &StagedBatch,
    facts: BatchFacts,
) -> Vec<Statement> {
    let parts = MergeParts {
        with: vec![staged.rows(), joined_to_stored(table, staged.rows, facts)],
        source: outcomes(table),
        on: history::same_version(table, facts),
        values: history::values(table, history_columns),
        insert_if: "true".to_owned(),
        update_if: "true".to_owned(),
        delete_if: None,
    };
    Merge::new(table, parts).statements(table)
}

/// Each image column outside the key, with the alias of its stored value.
fn values(table: &Table) -> impl Iterator<Item = (&Column, String)> {
    let columns = table.image_columns().filter(|column| !table.is_key(&column.name));
    columns.enumerate().map(|(at, column)| (column, format!("_cdc_old_{at}")))
}

/// Joins each key's first staged version to every stored version that it can change. The batch is
/// in order if that is at most one older, open version. The row count also exposes a missing file
/// (no rows) and a duplicated open version (a row too many).
fn joined_to_stored(table: &Table, count: usize, facts: BatchFacts) -> String {
    let (staged, valid_from) = origin::checked_valid_from(table, facts, "_cdc_staged", START);
    let renamed = values(table).map(|(column, old)| format!("{} AS {old}", quoted(&column.name)));
    let tracked = || values(table).filter(|(column, _)| table.tracked_columns().contains(column));
    let old = tracked().map(|(column, old)| cast_if_nested(old, column));
    let new = tracked().map(|(column, _)| cast_if_nested(alias(column), column));
    let same_values = std::iter::zip(as_rows(old), as_rows(new))
        .map(|(old, new)| format!("\n        AND {old} IS NOT DISTINCT FROM {new}"));
    // The stored side is on the left, so that the batch is the side held in memory.
    format!(
        "_cdc_joined AS (
    SELECT _cdc_staged.*, {old_values}{origins},
      _cdc_stored.{START} AS _cdc_old_start, _cdc_stored.{POSITION} AS _cdc_old_position,
      _cdc_stored.{OPENS} AS _cdc_old_opens, _cdc_stored.{REPEATS} AS _cdc_old_repeats,
      _cdc_staged.{START} IS NOT DISTINCT FROM _cdc_staged.{END} AS _cdc_is_marker,
      _cdc_stored.{START} IS NOT NULL AND _cdc_staged.{START} IS DISTINCT FROM _cdc_staged.{END}
        AND NOT coalesce(_cdc_staged.{OPENS}, false){same_values} AS _cdc_continues,
      count(*) OVER () = {count} AND {count} = count_if(_cdc_stored.{START} IS NULL
        OR (_cdc_stored.{END} IS NULL AND _cdc_stored.{POSITION} < _cdc_staged.{START})) OVER () AS _cdc_is_in_order
    FROM (SELECT {keys}, {START}, {POSITION}, {END}, {OPENS}, {REPEATS}, {renamed}{old_origin}
      FROM {target} AS _cdc_stored WHERE {recent} AND {START} IS NOT NULL) AS _cdc_stored
    RIGHT JOIN {staged} ON {same_key} AND {FIRST}
      AND coalesce(_cdc_stored.{END} >= _cdc_staged.{START}, true))",
        old_values = values(table).map(|(_, old)| old).format(", "),
        origins = origin::listed(
            table,
            "_cdc_old_operation",
            format!("_cdc_old_from, {valid_from} AS _cdc_new_from")
        ),
        old_origin = origin::listed(
            table,
            format!("{} AS _cdc_old_operation", origin::stored_operation(table)),
            format!("{VALID_FROM} AS _cdc_old_from")
        ),
        keys = table.key_columns().map(|key| quoted(&key.name)).format(", "),
        renamed = renamed.format(", "),
        same_values = same_values.format(""),
        target = table_name(&table.name),
        recent = is_recent("_cdc_stored", facts.earliest),
        same_key = same_key(table, "_cdc_stored", "_cdc_staged"),
    )
}

/// A first version continues the open one or closes it. A marker that closes one is not kept.
fn outcomes(table: &Table) -> String {
    let image = values(table).map(|(column, old)| {
        format!("IF(_cdc_closes, {old}, {name}) AS {name}", name = alias(column))
    });
    let repeats = format!(
        "split(concat_ws('{REPEATS_SEPARATOR}', _cdc_old_repeats, IF({OPENS} IS NULL, {START}), {REPEATS}), '{REPEATS_SEPARATOR}')"
    );
    format!(
        "SELECT {keys}, {image},
    IF(_cdc_closes OR _cdc_continues, _cdc_old_start, {START}) AS {START},
    IF(_cdc_closes OR _cdc_continues, _cdc_old_opens, {OPENS}) AS {OPENS},
    IF(_cdc_closes, _cdc_old_position, {POSITION}) AS {POSITION},
    IF(_cdc_closes, {START}, {END}) AS {END},
    IF(_cdc_closes AND NOT _cdc_is_marker, '{update}', {CLOSED_BY}) AS {CLOSED_BY},
    CASE WHEN _cdc_closes THEN _cdc_old_repeats WHEN NOT _cdc_continues THEN {REPEATS}
      ELSE nullif(array_join(reverse(slice(reverse({repeats}), 1, {MAX_REPEATS})), '{REPEATS_SEPARATOR}'), '') END AS {REPEATS}{origin}
  FROM _cdc_joined CROSS JOIN UNNEST(ARRAY[false, true]) AS _cdc_outcome (_cdc_closes)
  WHERE _cdc_is_in_order AND IF(_cdc_closes,
    _cdc_old_start IS NOT NULL AND NOT _cdc_continues,
    _cdc_old_start IS NULL OR NOT _cdc_is_marker)",
        origin = origin::listed(
            table,
            format!(
                "IF(_cdc_closes OR _cdc_continues, _cdc_old_operation, {}) AS {OPERATION}",
                origin::staged_operation(table)
            ),
            format!(
                "CASE WHEN _cdc_closes OR _cdc_continues THEN _cdc_old_from
      WHEN _cdc_old_start IS NULL THEN _cdc_new_from END AS {VALID_FROM}"
            )
        ),
        keys = key_aliases(table),
        image = image.format(", "),
        update = Closure::Update.as_str(),
    )
}
