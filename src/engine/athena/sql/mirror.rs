//! The statements that keep a mirror and its tombstones.

use itertools::Itertools;

use super::merge::{Merge, MergeParts, Role, Statement};
use super::{BatchSql, alias, position_bound, quoted, same_key, table_name, time_literal};
use crate::change::Time;
use crate::schema::table::{POSITION, REMOVAL_CAUSE, WRITTEN_AT};
use crate::schema::{Column, Table};

/// A small mirror gets as few statements as possible, and a large one statements that scan little.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MirrorSize {
    Small,
    Large,
}

fn key_names(table: &Table) -> String {
    table.key_columns().map(|key| quoted(&key.name)).join(", ")
}

/// Inserts a tombstone for each removal. It does not check the number of staged rows, because the
/// batch's last statement does, and a retry repeats every statement.
fn write_tombstones(table: &Table, staged: &impl BatchSql, earliest: Time) -> String {
    let now = "CAST(current_timestamp AT TIME ZONE 'UTC' AS timestamp(6))";
    format!(
        "INSERT INTO {tombstones} ({names}, {POSITION}, {WRITTEN_AT})
WITH {check},
  {staged}
SELECT {keys}, _cdc_staged.{POSITION}, {now}
FROM _cdc_staged LEFT JOIN {tombstones} AS _cdc_tombstone
  ON {same_key} AND _cdc_tombstone.{POSITION} >= _cdc_staged.{POSITION}
    AND _cdc_tombstone.{POSITION} >= {bound}
WHERE {REMOVAL_CAUSE} IS NOT NULL AND _cdc_tombstone.{POSITION} IS NULL",
        tombstones = table_name(&table.name.tombstones()),
        names = key_names(table),
        // A removal that was planned before an erasure must not store its key afterwards.
        check = super::merge::column_count_check(table),
        staged = staged.rows(),
        keys = table.key_columns().map(|key| format!("_cdc_staged.{}", alias(key))).format(", "),
        same_key = same_key(table, "_cdc_tombstone", "_cdc_staged"),
        bound = position_bound(earliest),
    )
}

/// What a batch's removals hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Removals {
    None,
    KeysOnly,
    /// Every removal has `HAS_OLD_IMAGE` set.
    WithOldImages,
}

/// The facts about a batch and its mirror that decide which statements apply it.
#[derive(Debug, Clone, Copy)]
pub struct MergeFacts {
    /// The time of the batch's oldest change.
    pub earliest: Time,
    pub removals: Removals,
    pub size: MirrorSize,
}

/// A batch's statements, in order.
///
/// A MERGE that can delete reads every column of its table, and one that cannot reads only those
/// in its conditions. So a large table's removals get a statement of their own, and its positions
/// are compared in a scan that skips the files older than the batch.
///
/// That DELETE would read all keys a second time. To avoid this, the MERGE moves each removed row
/// into its new file, with the old image and a position just below the removal's.
pub fn statements(table: &Table, staged: &impl BatchSql, facts: MergeFacts) -> Vec<Statement> {
    let MergeFacts { earliest, removals, size } = facts;
    let is_newer_than = |other: &str| format!("coalesce({other} < _cdc_source.{POSITION}, true)");
    let recent = |name, is_row| {
        let (names, name, bound) = (key_names(table), table_name(name), position_bound(earliest));
        format!(
            "SELECT {names}, {POSITION}, {is_row} AS _cdc_is_row FROM {name} WHERE {POSITION} >= {bound}"
        )
    };
    let tombstones = table.name.tombstones();
    let (tombstones, rows) = (recent(&tombstones, false), recent(&table.name, true));
    let (stored, replaces) = match size {
        MirrorSize::Small => (tombstones, is_newer_than(&format!("_cdc_target.{POSITION}"))),
        MirrorSize::Large => (
            format!("{tombstones}\n      UNION ALL {rows}"),
            is_newer_than("_cdc_source._cdc_stored_at"),
        ),
    };
    let is_put = format!("_cdc_source.{REMOVAL_CAUSE} IS NULL");
    let removes = format!("_cdc_source.{REMOVAL_CAUSE} IS NOT NULL AND {replaces}");
    let mut position = format!("_cdc_source.{POSITION}");
    let mut update_if = format!("{is_put} AND {replaces}");
    let (mut delete_if, mut before, mut after) = (None, Vec::new(), None);
    if removals != Removals::None {
        before.push(Statement {
            sql: write_tombstones(table, staged, earliest),
            role: Role::WritesTombstones,
        });
    }
    match (removals, size) {
        (Removals::None, _) => {}
        (_, MirrorSize::Small) => delete_if = Some(removes),
        (Removals::KeysOnly, MirrorSize::Large) => {
            let (staged, changes) =
                (staged.rows(), with_newest_positions(table, "_cdc_staged", &rows));
            let source =
                format!("(\n  WITH {staged}\n  {changes}\n) AS _cdc_source WHERE {removes}");
            let sql = delete(table, alias, &source, RowsToDelete::All);
            before.push(Statement { sql, role: Role::ChangesRows });
        }
        (Removals::WithOldImages, MirrorSize::Large) => {
            // A time followed by `|` sorts below every position of that time.
            position =
                format!("IF({is_put}, {position}, substr({position}, 1, {}))", Time::WIDTH + 1);
            update_if = replaces;
            let source = format!(
                "(\n  WITH {}\n  SELECT * FROM _cdc_staged\n) AS _cdc_source WHERE {REMOVAL_CAUSE} IS NOT NULL",
                staged.rows()
            );
            let sql = delete(table, alias, &source, RowsToDelete::Older { since: Some(earliest) });
            after = Some(Statement { sql, role: Role::DeletesCountedRows });
        }
    }
    let parts = MergeParts {
        with: vec![staged.checked_rows(table)],
        source: with_newest_positions(table, "_cdc_checked", &stored),
        on: same_key(table, "_cdc_target", "_cdc_source"),
        values: vec![(POSITION.to_owned(), position)],
        insert_if: format!("{is_put} AND {}", is_newer_than("_cdc_source._cdc_tombstone_at")),
        update_if,
        delete_if,
    };
    let merges = Merge::new(table, parts).statements(table);
    before.into_iter().chain(merges).chain(after).collect()
}

/// Adds to each change its key's newest tombstone position and newest row position in `stored`.
fn with_newest_positions(table: &Table, changes: &str, stored: &str) -> String {
    format!(
        "SELECT {changes}.*, _cdc_tombstone_at, _cdc_stored_at
  FROM {changes} LEFT JOIN (
    SELECT {names}, max(IF(NOT _cdc_is_row, {POSITION})) AS _cdc_tombstone_at, max(IF(_cdc_is_row, {POSITION})) AS _cdc_stored_at
    FROM ({stored}) AS _cdc_recent
    GROUP BY {names}
  ) AS _cdc_newest ON {same_key}",
        names = key_names(table),
        same_key = same_key(table, "_cdc_newest", changes),
    )
}

fn is_since(time: Option<Time>) -> String {
    time.map_or_else(|| "true".to_owned(), |time| format!("{POSITION} >= {}", position_bound(time)))
}

/// Which rows of a removed key are deleted.
#[derive(Clone, Copy)]
enum RowsToDelete {
    All,
    /// Those older than the removal. With `since`, older files are not read.
    Older {
        since: Option<Time>,
    },
}

/// `source` has the removals, and `spell` gives the name of a key part there. DELETE takes no
/// alias, so the subquery renames its columns to avoid ambiguity.
fn delete(
    table: &Table,
    spell: fn(&Column) -> String,
    source: &str,
    to_delete: RowsToDelete,
) -> String {
    let (since, condition) = match to_delete {
        RowsToDelete::All => (None, "true".to_owned()),
        RowsToDelete::Older { since } => {
            (since, format!("coalesce({POSITION}, '') < _cdc_removed_at"))
        }
    };
    let keys = || table.key_columns().enumerate();
    format!(
        "DELETE FROM {target} WHERE {is_since} AND EXISTS (SELECT 1 FROM (
  SELECT {renamed}, {POSITION} AS _cdc_removed_at FROM {source}
) AS _cdc_removal WHERE {same_key} AND {condition})",
        target = table_name(&table.name),
        is_since = is_since(since),
        renamed = keys().map(|(at, key)| format!("{} AS _cdc_key_{at}", spell(key))).join(", "),
        same_key =
            keys().map(|(at, key)| format!("{} = _cdc_key_{at}", quoted(&key.name))).join(" AND "),
    )
}

/// Deletes the rows that are older than a tombstone of their key: all, or those from `since` on.
pub fn sweep(table: &Table, since: Option<Time>) -> String {
    let tombstones = format!("{} WHERE {}", table_name(&table.name.tombstones()), is_since(since));
    delete(table, |key| quoted(&key.name), &tombstones, RowsToDelete::Older { since })
}

pub fn delete_old_tombstones(table: &Table, before: Time) -> String {
    let tombstones = table_name(&table.name.tombstones());
    format!("DELETE FROM {tombstones} WHERE {WRITTEN_AT} < {}", time_literal(before))
}
