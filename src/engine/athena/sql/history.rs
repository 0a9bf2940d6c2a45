//! `versions::derive` as one MERGE. docs/internals/athena-engine.md explains its steps.

use itertools::Itertools;

use super::merge::{Merge, MergeParts};
use super::origin::{self, OPERATION};
use super::{
    BatchSql, alias, as_rows, cast_if_nested, dates, key_aliases, position_bound, quoted, same_key,
    table_name,
};
use crate::change::Time;
use crate::change::versions::{Closure, MAX_REPEATS};
use crate::config::HistoryColumns;
use crate::schema::Table;
use crate::schema::table::{
    CLOSED_BY, END, OPENS, POSITION, REMOVAL_CAUSE, REPEATS, REPEATS_SEPARATOR, START, VALID_FROM,
};

// Where an event comes from. Of several events at one position, the lowest number is kept.
const STORED_START: u8 = 1;
const STORED_REPEAT: u8 = 2;
const STORED_LAST: u8 = 3;
const STORED_MARKER: u8 = 4;
const STORED_END: u8 = 5;
const BATCH: u8 = 6;

/// The facts about a batch that decide which stored rows its statement reads.
#[derive(Debug, Clone, Copy)]
pub struct BatchFacts {
    /// The lowest time among its positions.
    pub earliest: Time,
    /// Whether a change may have a [`VALID_FROM`], which depends on all older rows of its key.
    pub has_valid_from: bool,
}

impl BatchFacts {
    #[cfg(test)]
    pub fn since(earliest: Time) -> Self {
        Self { earliest, has_valid_from: false }
    }
}

pub fn merge(
    table: &Table,
    history_columns: &HistoryColumns,
    staged: &impl BatchSql,
    facts: BatchFacts,
) -> Merge {
    let parts = MergeParts {
        with: vec![staged.checked_rows(table), events(table, facts), versions(table)],
        source: differences(table),
        on: same_version(table, facts),
        values: values(table, history_columns),
        insert_if: "NOT _cdc_source._cdc_obsolete".to_owned(),
        update_if: "NOT _cdc_source._cdc_obsolete".to_owned(),
        delete_if: Some("_cdc_source._cdc_obsolete".to_owned()),
    };
    Merge::new(table, parts)
}

/// Carries out `Write::ReplaceImages`. `earliest` is as in [`BatchFacts`].
pub fn replace_images(table: &Table, staged: &impl BatchSql, earliest: Time) -> Merge {
    let parts = MergeParts {
        with: vec![staged.checked_rows(table)],
        source: "SELECT * FROM _cdc_checked".to_owned(),
        on: format!(
            "{} AND _cdc_target.{POSITION} = _cdc_source.{POSITION}\n  AND {}",
            same_key(table, "_cdc_target", "_cdc_source"),
            is_recent("_cdc_target", earliest)
        ),
        values: Vec::new(),
        insert_if: "false".to_owned(),
        update_if: "true".to_owned(),
        delete_if: None,
    };
    Merge::new(table, parts)
}

/// Iceberg may detect conflicts by this condition, so it covers every row that the source reads.
pub(super) fn same_version(table: &Table, facts: BatchFacts) -> String {
    let earliest = if facts.has_valid_from { Time::MIN } else { facts.earliest };
    format!(
        "{} AND _cdc_target.{START} = _cdc_source.{START}\n  AND {}",
        same_key(table, "_cdc_target", "_cdc_source"),
        is_recent("_cdc_target", earliest)
    )
}

/// The values of dynaberg's own columns. The dates and the flag are computed from the positions.
pub(super) fn values(table: &Table, history_columns: &HistoryColumns) -> Vec<(String, String)> {
    let source = |name: &str| format!("_cdc_source.{name}");
    let own = [START, POSITION, END, CLOSED_BY, OPENS, REPEATS];
    let dates = [
        (quoted(&history_columns.from), origin::from_value(table)),
        (quoted(&history_columns.to), dates::to_value(history_columns, &source(END))),
        (quoted(&history_columns.active), format!("{} IS NULL", source(END))),
    ];
    let own = own.into_iter().map(|name| (name.to_owned(), source(name)));
    own.chain(dates).chain(origin::values(table)).collect()
}

/// Whether the batch can change a version. As a range on one column, this lets Iceberg skip the
/// files of older closed versions. It tests `_cdc_end` because an adopted row's dates are the
/// user's, and may be wrong.
pub(super) fn is_recent(version: &str, earliest: Time) -> String {
    let bound = position_bound(earliest);
    format!("({version}.{END} IS NULL OR {version}.{END} >= {bound})")
}

/// Joins all that can differ between two versions with the same start. The image is left out,
/// because the position determines it. The start determines the origin, until a late change takes
/// `valid_from` away.
fn signature(table: &Table, others: [&str; 4], valid_from: &str) -> String {
    let is_cleared =
        table.column(VALID_FROM).map(|_| format!("CAST({valid_from} IS NULL AS varchar)"));
    let others = others.into_iter().chain(is_cleared.as_deref()).join(", ");
    format!("array_join(ARRAY[CAST({OPENS} AS varchar), {others}], ' ; ', '')")
}

/// The batch's changes, and the changes that produced the stored versions of its keys. The event at
/// a version's start carries its signature, so the table is not read again to compare.
fn events(table: &Table, facts: BatchFacts) -> String {
    let (checked, valid_from) = origin::checked_valid_from(table, facts, "_cdc_checked", POSITION);
    let stored_image = table
        .image_columns()
        .map(|column| format!("_cdc_stored.{} AS {}", quoted(&column.name), alias(column)));
    format!(
        "_cdc_stored_events AS (
    SELECT {stored_image}, _cdc_at, {CLOSED_BY}, {OPENS}{stored_origin},
      CASE _cdc_nth WHEN 1 THEN {STORED_START} WHEN 2 THEN {STORED_LAST}
        WHEN 3 THEN IF({START} = {END}, {STORED_MARKER}, {STORED_END}) ELSE {STORED_REPEAT} END AS _cdc_priority,
      {signature} AS _cdc_signature
    FROM {target} AS _cdc_stored
    JOIN (SELECT {keys}, min({POSITION}) AS _cdc_earliest FROM _cdc_staged GROUP BY {keys}) AS _cdc_touched
      ON {same_key} AND coalesce({END} >= _cdc_earliest, true)
    CROSS JOIN UNNEST(ARRAY[{START}, {POSITION}, {END}] || split(coalesce({REPEATS}, ''), '{REPEATS_SEPARATOR}'))
      WITH ORDINALITY AS _cdc_event (_cdc_at, _cdc_nth)
    WHERE {recent}
      AND {START} IS NOT NULL AND _cdc_at <> '' AND (_cdc_nth = 3 OR {START} IS DISTINCT FROM {END})),
  _cdc_events AS (
    SELECT {image}, {POSITION} AS _cdc_at, {BATCH} AS _cdc_priority, {REMOVAL_CAUSE} IS NOT NULL AS _cdc_removes,
      {REMOVAL_CAUSE} AS _cdc_cause, IF({REMOVAL_CAUSE} IS NULL, {OPENS}) AS _cdc_proves_change, CAST(NULL AS varchar) AS _cdc_signature{staged_origin}
    FROM {checked}
    UNION ALL
    SELECT {image}, _cdc_at, _cdc_priority, _cdc_priority >= {STORED_MARKER}, {CLOSED_BY},
      CASE _cdc_priority WHEN {STORED_START} THEN {OPENS} WHEN {STORED_LAST} THEN false END,
      IF(_cdc_priority IN ({STORED_START}, {STORED_MARKER}), _cdc_signature){remembered_origin}
    FROM _cdc_stored_events)",
        stored_image = stored_image.format(", "),
        stored_origin = origin::listed(
            table,
            format!("_cdc_stored.{} AS {OPERATION}", origin::stored_operation(table)),
            VALID_FROM
        ),
        staged_origin = origin::listed(
            table,
            format!("{} AS {OPERATION}", origin::staged_operation(table)),
            format!("{valid_from} AS {VALID_FROM}")
        ),
        remembered_origin = origin::listed(
            table,
            format!(
                "IF(_cdc_priority = {STORED_START}, {OPERATION}, {})",
                origin::remembered_operation("_cdc_at")
            ),
            format!("IF(_cdc_priority = {STORED_START}, {VALID_FROM})")
        ),
        signature = signature(table, [POSITION, END, CLOSED_BY, REPEATS], VALID_FROM),
        target = table_name(&table.name),
        keys = key_aliases(table),
        same_key = same_key(table, "_cdc_stored", "_cdc_touched"),
        recent = is_recent("_cdc_stored", facts.earliest),
        image = table.image_columns().map(alias).join(", "),
    )
}

/// Adds to each event the version that it would be the last change of. All windows share one
/// partitioning, so the rows are shuffled once.
fn versions(table: &Table) -> String {
    let keys = key_aliases(table);
    let by_priority = format!("PARTITION BY {keys} ORDER BY _cdc_at, _cdc_priority");
    let copies = format!("{by_priority} RANGE BETWEEN CURRENT ROW AND CURRENT ROW");
    let in_order = format!("PARTITION BY {keys} ORDER BY _cdc_at");
    // Only a run's last event gets a whole frame. Otherwise the cost would grow with the square of
    // a key's changes.
    let run = format!(
        "{in_order} ROWS BETWEEN IF(_cdc_is_last, _cdc_number - _cdc_first, 0) PRECEDING AND CURRENT ROW"
    );
    let tracked = table.tracked_columns().map(|column| cast_if_nested(alias(column), column));
    let same_values = as_rows(tracked).into_iter().map(|row| {
        format!("\n        AND {row} IS NOT DISTINCT FROM lag({row}) OVER ({in_order})")
    });
    format!(
        "_cdc_ranked AS (
    SELECT *, lag(_cdc_at) OVER ({by_priority}) AS _cdc_previous,
      IF(min(_cdc_signature) OVER ({copies}) <> max(_cdc_signature) OVER ({copies}),
        'copies differ', _cdc_signature) AS _cdc_as_stored
    FROM _cdc_events),
  _cdc_compared AS (
    SELECT *, row_number() OVER ({in_order}) AS _cdc_number,
      _cdc_removes AND NOT lag(_cdc_removes, 1, true) OVER ({in_order}) AS _cdc_closes,
      NOT _cdc_removes AND NOT coalesce(_cdc_proves_change, false) AND NOT lag(_cdc_removes, 1, true) OVER ({in_order}){same_values}
        AS _cdc_continues
    FROM _cdc_ranked WHERE _cdc_at IS DISTINCT FROM _cdc_previous),
  _cdc_runs AS (
    SELECT *, max(IF(NOT _cdc_continues, _cdc_number)) OVER ({in_order} ROWS UNBOUNDED PRECEDING) AS _cdc_first,
      NOT _cdc_closes AND NOT lead(_cdc_continues, 1, false) OVER ({in_order}) AS _cdc_is_last,
      IF(_cdc_removes, _cdc_at, lead(_cdc_at) OVER ({in_order})) AS {END},
      IF(_cdc_removes, _cdc_cause, lead(IF(_cdc_removes, _cdc_cause, '{update}')) OVER ({in_order})) AS {CLOSED_BY}
    FROM _cdc_compared),
  _cdc_versions AS (
    SELECT *, first_value(_cdc_at) OVER ({run}) AS _cdc_run_start,
      first_value(_cdc_proves_change) OVER ({run}) AS {OPENS},
      first_value(_cdc_as_stored) OVER ({run}) AS _cdc_stored_signature,
      nullif(array_join(reverse(max(IF(_cdc_continues AND _cdc_proves_change IS NULL, _cdc_at), {MAX_REPEATS})
        OVER ({run})), '{REPEATS_SEPARATOR}'), '') AS {REPEATS}{run_origin}
    FROM _cdc_runs)",
        run_origin = origin::listed(
            table,
            format!("first_value({OPERATION}) OVER ({run}) AS _cdc_run_operation"),
            format!("IF(_cdc_first = 1, first_value({VALID_FROM}) OVER ({run})) AS _cdc_run_from")
        ),
        same_values = same_values.format(""),
        update = Closure::Update.as_str(),
    )
}

/// The versions that are new or changed, and the stored ones that no longer start a version.
/// One event can give both.
fn differences(table: &Table) -> String {
    let image = table.image_columns().map(|column| {
        let name = alias(column);
        if table.is_key(&column.name) {
            name
        } else {
            format!("IF(_cdc_removes, NULL, {name}) AS {name}")
        }
    });
    format!(
        "SELECT {image},
    IF(_cdc_obsolete, _cdc_at, _cdc_run_start) AS {START}, _cdc_at AS {POSITION},
    {END}, {CLOSED_BY}, {OPENS}, {REPEATS}, _cdc_obsolete{origin}
  FROM _cdc_versions CROSS JOIN UNNEST(ARRAY[false, true]) AS _cdc_outcome (_cdc_obsolete)
  WHERE IF(_cdc_obsolete,
    _cdc_as_stored IS NOT NULL AND (_cdc_continues OR _cdc_closes),
    _cdc_is_last AND _cdc_stored_signature IS DISTINCT FROM {signature})",
        image = image.format(", "),
        origin = origin::listed(
            table,
            format!("IF(NOT _cdc_removes, _cdc_run_operation) AS {OPERATION}"),
            format!("_cdc_run_from AS {VALID_FROM}")
        ),
        signature = signature(table, ["_cdc_at", END, CLOSED_BY, REPEATS], "_cdc_run_from"),
    )
}
