//! The statements that keep a mirror and its tombstones.

use itertools::Itertools;

use super::stage::Staged;
use super::{
    image_values, key_aliases, quoted, same_key, table_name, time_literal, update_and_insert,
    width_check,
};
use crate::change::Time;
use crate::schema::Table;
use crate::schema::table::{GONE, POSITION, WRITTEN_AT};

/// Writes the batch's removals to the tombstones. It needs no check of the staged rows: the MERGE
/// that follows has one, and a retry repeats both.
pub fn bury(table: &Table, staged: &Staged) -> String {
    let tombstones = table_name(&table.name.tombstones());
    format!(
        "INSERT INTO {tombstones} ({names}, {POSITION}, {WRITTEN_AT})
WITH {staged}
SELECT {keys}, {POSITION}, CAST(current_timestamp AT TIME ZONE 'UTC' AS timestamp(6))
FROM _cdc_staged
WHERE {GONE} IS NOT NULL AND NOT EXISTS (
  SELECT 1 FROM {tombstones} AS _cdc_tombstone
  WHERE {same_key} AND _cdc_tombstone.{POSITION} >= _cdc_staged.{POSITION})",
        names = table.key_columns().map(|key| quoted(&key.name)).join(", "),
        staged = staged.rows(),
        keys = key_aliases(table),
        same_key = same_key(table, "_cdc_tombstone", "_cdc_staged"),
    )
}

pub fn merge(table: &Table, staged: &Staged, has_removals: bool) -> String {
    let is_newer = format!("coalesce(_cdc_target.{POSITION} < _cdc_source.{POSITION}, true)");
    let is_put = format!("_cdc_source.{GONE} IS NULL");
    let delete = if has_removals {
        format!("WHEN MATCHED AND {is_newer} AND _cdc_source.{GONE} IS NOT NULL THEN DELETE\n")
    } else {
        String::new()
    };
    let values: Vec<_> = image_values(table)
        .chain([(POSITION.to_owned(), format!("_cdc_source.{POSITION}"))])
        .collect();
    format!(
        "MERGE INTO {target} AS _cdc_target
USING (
  WITH {width_check},
  {staged}
  SELECT _cdc_checked.*, _cdc_buried_at
  FROM _cdc_checked LEFT JOIN (
    SELECT {names}, max({POSITION}) AS _cdc_buried_at FROM {tombstones} GROUP BY {names}
  ) AS _cdc_tombstone ON {same_tombstone}
) AS _cdc_source
ON {same_row}
{delete}{update_and_insert}",
        target = table_name(&table.name),
        width_check = width_check(table),
        staged = staged.checked_rows(table),
        names = table.key_columns().map(|key| quoted(&key.name)).join(", "),
        tombstones = table_name(&table.name.tombstones()),
        same_tombstone = same_key(table, "_cdc_tombstone", "_cdc_checked"),
        same_row = same_key(table, "_cdc_target", "_cdc_source"),
        update_and_insert = update_and_insert(
            &values,
            &is_newer,
            &format!(
                "{is_put} AND coalesce(_cdc_source._cdc_buried_at < _cdc_source.{POSITION}, true)"
            ),
        ),
    )
}

/// Deletes the rows that are older than a tombstone of their key.
pub fn sweep(table: &Table) -> String {
    let target = table_name(&table.name);
    // DELETE takes no alias, so the subquery keeps its own names out of the way.
    let keys = table
        .key_columns()
        .enumerate()
        .map(|(at, key)| (quoted(&key.name), format!("_cdc_key_{at}")))
        .collect_vec();
    format!(
        "DELETE FROM {target} WHERE EXISTS (
  SELECT 1 FROM (SELECT {renamed}, {POSITION} AS _cdc_buried_at FROM {tombstones}) AS _cdc_tombstone
  WHERE {same_key} AND _cdc_buried_at > coalesce({POSITION}, ''))",
        renamed = keys.iter().map(|(name, renamed)| format!("{name} AS {renamed}")).join(", "),
        tombstones = table_name(&table.name.tombstones()),
        same_key = keys.iter().map(|(name, renamed)| format!("{name} = {renamed}")).join(" AND "),
    )
}

pub fn forget(table: &Table, before: Time) -> String {
    let tombstones = table_name(&table.name.tombstones());
    format!("DELETE FROM {tombstones} WHERE {WRITTEN_AT} < {}", time_literal(before))
}
