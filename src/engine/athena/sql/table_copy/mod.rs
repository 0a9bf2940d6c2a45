//! Compares a source table with a target in SQL, by the same rules as a snapshot from files. The
//! differences become the batch of the same MERGE that applies staged changes.

mod convert;
mod source;
mod stored;

use itertools::Itertools;

pub use self::source::{SOURCE_CHANGED, Source};
pub use self::stored::audit;
use super::select::as_text;
use super::{
    BatchSql, MAX_ARGUMENTS, alias, as_rows, cast_if_nested, key_aliases, quoted, table_name,
    text_literal, time_literal, type_name,
};
use crate::change::verdict::Verdict;
use crate::change::versions::Closure;
use crate::change::{Operation, Position, Time};
use crate::config::{OnDelete, TableName};
use crate::schema::table::{
    CLOSED_BY, DELETED, END, HAS_OLD_IMAGE, OPENS, POSITION, REMOVAL_CAUSE, RESCUED_HASH, START,
    VALID_FROM,
};
use crate::schema::{Column, MetadataRole, Table};

fn null(column: &Column) -> String {
    format!("CAST(NULL AS {})", type_name(&column.kind))
}

/// `spell_key` of the key's working names.
fn key_text(table: &Table) -> String {
    let part = |key: &Column| {
        let name = text_literal(&format!("{}=", key.name));
        format!("{name} || coalesce(substr({}, 1, 100), 'NULL')", as_text(&alias(key), &key.kind))
    };
    table.key_columns().map(part).join(" || ', ' || ")
}

/// Each column's name and type.
pub fn view_columns(name: &TableName) -> String {
    format!(
        "SELECT column_name, data_type FROM information_schema.columns
WHERE table_schema = {} AND table_name = {} ORDER BY ordinal_position",
        text_literal(name.database()),
        text_literal(name.table())
    )
}

fn flag(verdict: Verdict) -> String {
    text_literal(verdict.flag())
}

/// The `WITH` entry `_cdc_rows`: every stored row and tombstone that has a key.
fn stored_rows(source: &Source<'_>) -> String {
    let (copy, table) = (source.copy, &source.copy.table);
    let stamp = text_literal(copy.position.as_str());
    let is_streamed = |position| {
        format!(
            "substr({position}, {}, {}) = '{}'",
            Time::WIDTH + 1,
            Position::STREAMED.len(),
            Position::STREAMED
        )
    };
    let tombstones = copy.has_tombstones.then(|| {
        let keys = table.key_columns().map(|key| quoted(&key.name));
        format!(
            "\n    UNION ALL SELECT {}, false, false, {POSITION} > {stamp}, false, false, NULL, {POSITION}, {}, false FROM {}",
            keys.chain(table.compared_columns().map(|_| "NULL".to_owned())).format(", "),
            is_streamed(POSITION),
            table_name(&table.name.tombstones())
        )
    });
    format!(
        "_cdc_rows AS (
    SELECT {values}, {END} IS NULL OR {END} > {stamp} AS _cdc_is_row,
      {END} IS NULL AND NOT _cdc_is_flagged AS _cdc_is_current,
      {POSITION} > {stamp} OR {END} > {stamp} AS _cdc_is_later,
      {START} <= {stamp} AND coalesce({END} > {stamp}, true) AS _cdc_covers,
      {END} > {stamp} AND {CLOSED_BY} IS DISTINCT FROM '{update}' AS _cdc_is_removed_later,
      coalesce({POSITION}, '') AS _cdc_row_at, CAST(NULL AS varchar) AS _cdc_tombstone_at,
      {streamed} OR {streamed_end} AS _cdc_is_streamed, _cdc_is_unadopted
    FROM _cdc_table WHERE {has_key}{tombstones})",
        values = table.key_columns().chain(table.compared_columns()).map(alias).join(", "),
        update = Closure::Update.as_str(),
        streamed = is_streamed(POSITION),
        streamed_end = is_streamed(END),
        has_key =
            table.key_columns().map(|key| format!("{} IS NOT NULL", alias(key))).join(" AND "),
        tombstones = tombstones.unwrap_or_default(),
    )
}

/// `WITH` entries that end in `_cdc_verdicts`, which has a row for each key: `_cdc_flag` (NULL if
/// the key is current on neither side), `_cdc_is_written`, `_cdc_has_duplicates`, and the source's
/// values or else the target's. `extra` adds columns from `_cdc_copy` and `_cdc_rows`.
fn verdicts(source: &Source<'_>, extra: &str) -> String {
    let (copy, table) = (source.copy, &source.copy.table);
    let either = table.key_columns().chain(table.compared_columns()).map(|column| {
        format!("IF(_cdc_is_copied, _cdc_copy.{0}, _cdc_rows.{0}) AS {0}", alias(column))
    });
    let value = |side, column| cast_if_nested(format!("{side}.{}", alias(column)), column);
    let rows = |side| as_rows(table.compared_columns().map(|column| value(side, column)));
    let same_values = std::iter::zip(rows("_cdc_copy"), rows("_cdc_rows"))
        .map(|(copied, stored)| format!("{copied} IS NOT DISTINCT FROM {stored}"));
    let by_key = format!("PARTITION BY {}", key_aliases(table));
    let any = |test: &str| format!("coalesce(bool_or({test}) OVER ({by_key}), false)");
    let is_history = table.history.is_some();
    format!(
        "{copied},
  {stored},
  {stored_rows},
  _cdc_paired AS (
    SELECT {either},
      coalesce(_cdc_is_copied, false) AS _cdc_is_copied, _cdc_is_row AND {same_values} AS _cdc_is_same,
      _cdc_is_row, _cdc_is_current, _cdc_is_later, _cdc_covers, _cdc_is_removed_later, _cdc_row_at, _cdc_tombstone_at,
      _cdc_is_streamed, _cdc_is_unadopted{extra}
    FROM _cdc_copy FULL JOIN _cdc_rows ON {same_key}),
  _cdc_by_key AS (
    SELECT *, row_number() OVER ({by_key} ORDER BY _cdc_is_current DESC NULLS LAST) AS _cdc_rank,
      count_if(_cdc_is_current) OVER ({by_key}) AS _cdc_current_rows,
      {is_mirror} AND count_if(_cdc_is_row) OVER ({by_key}) > 1 AS _cdc_is_repeated,
      coalesce(max(_cdc_tombstone_at) OVER ({by_key}) > _cdc_row_at, false) AS _cdc_has_newer_tombstone,
      {any_later} AS _cdc_any_later, {any_covers} AS _cdc_any_covers,
      {any_same} AS _cdc_any_same, {any_removed_later} AS _cdc_any_removed_later,
      {any_streamed} AS _cdc_any_streamed, {any_unadopted} AS _cdc_any_unadopted
    FROM _cdc_paired),
  _cdc_flagged AS (
    SELECT *, CASE
        WHEN NOT _cdc_is_copied THEN CASE WHEN _cdc_current_rows = 0 THEN NULL
          WHEN {keeps} THEN {kept} WHEN _cdc_any_later THEN {later} ELSE {deleted} END
        WHEN _cdc_current_rows = 1 AND _cdc_is_same AND NOT _cdc_is_repeated AND NOT _cdc_has_newer_tombstone THEN {identical}
        WHEN _cdc_any_later THEN {later}
        WHEN _cdc_current_rows > 0 THEN {changed} ELSE {new} END AS _cdc_flag
    FROM _cdc_by_key WHERE _cdc_rank = 1),
  _cdc_verdicts AS (
    SELECT *, _cdc_flag IN ({new}, {changed}) AND _cdc_is_repeated AS _cdc_has_duplicates,
      _cdc_flag IN ({new}, {changed}, {deleted})
        OR ({is_history} AND _cdc_flag IN ({identical}, {later}) AND IF(_cdc_is_copied,
          NOT (_cdc_any_same AND (_cdc_any_covers OR {has_had_snapshot})),
          _cdc_any_covers AND NOT _cdc_any_removed_later)) AS _cdc_is_written
    FROM _cdc_flagged)",
        copied = source.relation(),
        stored = stored::relation(copy),
        stored_rows = stored_rows(source),
        either = either.format(", "),
        same_values = same_values.format(" AND "),
        same_key = table.key_columns().map(|key| format!("_cdc_copy.{0} = _cdc_rows.{0}", alias(key))).join(" AND "),
        is_mirror = !is_history,
        any_later = any("_cdc_is_later"),
        any_covers = any("_cdc_covers"),
        any_same = any("_cdc_is_same"),
        any_removed_later = any("_cdc_is_removed_later"),
        has_had_snapshot = table.format.snapshot.is_some(),
        any_streamed = any("_cdc_is_streamed"),
        any_unadopted = any("_cdc_is_unadopted"),
        keeps = copy.removal == OnDelete::Ignore,
        new = flag(Verdict::New),
        changed = flag(Verdict::Changed),
        deleted = flag(Verdict::Deleted),
        identical = flag(Verdict::Identical),
        later = flag(Verdict::Later),
        kept = flag(Verdict::Kept),
    )
}

/// One row: the counts of `Verdict::ALL`, then the other fields of a `CopyComparison` in their order.
pub fn compare(source: &Source<'_>) -> String {
    let counts = Verdict::ALL.map(|verdict| format!("count_if(_cdc_flag = {})", flag(verdict)));
    format!(
        "WITH {}
SELECT {}, count_if(_cdc_current_rows > 0), count_if(_cdc_is_written), count_if(_cdc_has_duplicates),
  count_if(_cdc_any_streamed) > 0, count_if(_cdc_any_unadopted) > 0
FROM _cdc_verdicts",
        verdicts(source, ""),
        counts.join(", ")
    )
}

/// Each key's flag, its parts as `select` spells them, and the columns that differ.
pub fn list(source: &Source<'_>) -> String {
    let table = &source.copy.table;
    let differing = table.compared_columns().map(|column| {
        format!(
            "IF(_cdc_copy.{0} IS DISTINCT FROM _cdc_rows.{0}, {1})",
            alias(column),
            text_literal(&column.name)
        )
    });
    let differing = differing.collect_vec();
    let differing =
        differing.chunks(MAX_ARGUMENTS).map(|some| format!("ARRAY[{}]", some.join(", ")));
    let extra = format!(
        ",\n      IF(_cdc_is_copied AND _cdc_is_current, array_join({}, ' '), '') AS _cdc_differing",
        differing.format(" || ")
    );
    format!(
        "WITH {}\nSELECT _cdc_flag, {}, _cdc_differing FROM _cdc_verdicts WHERE _cdc_flag IS NOT NULL",
        verdicts(source, &extra),
        table.key_columns().map(|key| as_text(&alias(key), &key.kind)).join(", ")
    )
}

/// The rows that differ, as a batch of changes.
pub struct Differences<'a> {
    pub source: &'a Source<'a>,
    pub fingerprint: &'a str,
    /// If set, the batch instead removes the keys that a mirror holds more than once.
    pub removes_duplicates: bool,
}

impl BatchSql for Differences<'_> {
    fn rows(&self) -> String {
        let copy = self.source.copy;
        let (position, is_wanted, is_gone) = match copy.removal {
            _ if self.removes_duplicates => (&copy.clearing, "_cdc_has_duplicates", "true"),
            OnDelete::Flag => (&copy.position, "_cdc_is_written", "false"),
            OnDelete::Apply | OnDelete::Ignore => {
                (&copy.position, "_cdc_is_written", "NOT _cdc_is_copied")
            }
        };
        let value = |column: &Column| match column.name.as_str() {
            POSITION => format!("CAST({} AS varchar)", text_literal(position.as_str())),
            REMOVAL_CAUSE => format!("IF({is_gone}, '{}')", Closure::Delete.as_str()),
            OPENS | HAS_OLD_IMAGE | RESCUED_HASH => null(column),
            DELETED => "NOT _cdc_is_copied".to_owned(),
            VALID_FROM => copy.valid_from.map_or_else(
                || null(column),
                |time| format!("IF(_cdc_is_copied, {})", time_literal(time)),
            ),
            _ => match copy.table.role_of(column) {
                None => alias(column),
                Some(MetadataRole::ChangedAt) => time_literal(position.time()),
                Some(MetadataRole::LoadedAt) => time_literal(Time::now()),
                Some(MetadataRole::Operation) => format!(
                    "CAST(IF(_cdc_is_copied, '{}', '{}') AS varchar)",
                    Operation::Backfill.as_str(),
                    Operation::Delete.as_str()
                ),
            },
        };
        let columns = copy.table.batch_columns();
        let values = columns.iter().map(|column| format!("{} AS {}", value(column), alias(column)));
        let is_unchanged = self.source.is_unchanged(self.fingerprint);
        format!(
            "{},\n  _cdc_staged AS (\n    SELECT {}\n    FROM _cdc_verdicts WHERE {is_wanted} AND {is_unchanged})",
            verdicts(self.source, ""),
            values.format(", "),
        )
    }

    fn checked_rows(&self, _: &Table) -> String {
        format!("{},\n  _cdc_checked AS (SELECT * FROM _cdc_staged)", self.rows())
    }
}
