//! Runs a snapshot from another table inside Athena, from which only counts and keys are read.

use aws_sdk_glue::types::Column as GlueColumn;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use super::read::pages;
use super::results::{self, TextRow, field};
use super::sql::merge::{Role, Statement};
use super::sql::mirror::{MergeFacts, MirrorSize, Removals};
use super::sql::table_copy::{self as sql, Differences, Source};
use super::sql::{history, mirror};
use super::{Athena, is_current};
use crate::catalog::glue;
use crate::change::verdict::{Finding, Tally, Verdict};
use crate::config::{OnDelete, TableName};
use crate::engine::table_copy::{CopyCheck, CopyComparison, TableCopy};
use crate::engine::{Rows, Written};
use crate::error::{Error, Result};
use crate::retry::retry;
use crate::schema::table::RESCUED;
use crate::schema::{Column, ColumnType};

const UNLOAD_HINT: &str =
    "or UNLOAD the table and load the files, which keeps such values in _cdc_rescued";

impl Athena {
    /// The columns of a view, or of a table in any format. It is `None` if there is neither.
    pub async fn source_columns(&self, name: &TableName) -> Result<Option<Vec<Column>>> {
        let Some(table) = retry(|| glue::table(&self.store.aws, name)).await? else {
            return Ok(None);
        };
        // A view's columns are those of its query, whatever its entry in Glue says.
        if table.table_type() == Some("VIRTUAL_VIEW") {
            let sql = sql::view_columns(name);
            let rows = retry(|| self.all_rows(name, &sql)).await?;
            let column = |row| source_column(&field::<String>(row, 0)?, &field::<String>(row, 1)?);
            return rows.iter().map(column).try_collect().map(Some);
        }
        let stored =
            table.storage_descriptor().map(|storage| storage.columns()).unwrap_or_default();
        let listed = stored.iter().chain(table.partition_keys()).filter(is_current);
        let column =
            |column: &GlueColumn| source_column(column.name(), column.r#type().unwrap_or_default());
        listed.map(column).try_collect().map(Some)
    }

    /// Reads the source, and fails if the target could not hold one of its values exactly.
    pub async fn check_copy(&self, copy: &TableCopy) -> Result<CopyCheck> {
        let source = Source::new(copy)?;
        let row = self.query_copy(copy, &source.check()).await?;
        let counts: Vec<u64> = (1..row.len()).map(|at| field(&row, at)).try_collect()?;
        let [rows, all_rows, null_keys, rescued, by_column @ ..] = &counts[..] else {
            return Err(Error::failed("Athena returned too few counts"));
        };
        if *rescued > 0 {
            return Err(Error::input(format!(
                "{rescued} of its rows have values in {RESCUED}, which cannot be moved into columns inside Athena"
            ))
            .with_hint("take the copy from that table's own source"));
        }
        if let Some(((from, to), count)) =
            copy.feeds.iter().zip(by_column).find(|(_, count)| **count > 0)
        {
            return Err(Error::input(format!(
                "{count} of the values in column {} ({}) do not fit the target's {} exactly",
                from.name, from.kind, to.kind
            ))
            .with_hint(format!("widen the target's column, cast them in a view, {UNLOAD_HINT}")));
        }
        // This follows the check above, so that a value lost in a cast is not reported as a NULL or
        // repeated key.
        let repeated = self.query_copy(copy, &source.repeated_key()).await?;
        Ok(CopyCheck {
            rows: *rows,
            unmatched: all_rows.saturating_sub(*rows),
            null_keys: *null_keys,
            repeated_key: repeated.into_iter().next().flatten(),
            dropped: by_column.iter().skip(copy.feeds.len()).copied().collect(),
            fingerprint: field(&row, 0)?,
        })
    }

    pub async fn compare_copy(&self, copy: &TableCopy) -> Result<CopyComparison> {
        let row = self.query_copy(copy, &sql::compare(&Source::new(copy)?)).await?;
        let mut tally = Tally::default();
        for (at, verdict) in Verdict::ALL.into_iter().enumerate() {
            *tally.of(verdict) = field(&row, at)?;
        }
        let next = Verdict::ALL.len();
        Ok(CopyComparison {
            tally,
            current_keys: field(&row, next)?,
            writes: field(&row, next + 1)?,
            clearings: field(&row, next + 2)?,
            is_stream_fed: field(&row, next + 3)?,
            has_unadopted_rows: field(&row, next + 4)?,
        })
    }

    /// Streams each key's flag, its parts, and the names of the columns that differ.
    pub async fn list_copy(&self, copy: &TableCopy) -> Result<Rows> {
        let sql = sql::list(&Source::new(copy)?);
        let finished = retry(|| self.client.run(&copy.table.name, &sql)).await?;
        let [flag, differing] =
            ["_cdc_flag", "_cdc_differing"].map(|name| Column::new(name, ColumnType::String));
        let columns = [flag]
            .into_iter()
            .chain(copy.table.key_columns().cloned())
            .chain([differing])
            .collect_vec();
        let pages = pages(self.client.clone(), finished.id);
        Ok(pages.and_then(move |rows| std::future::ready(results::batch(&columns, &rows))).boxed())
    }

    /// Checks the target for rows that contradict each other.
    pub async fn audit_copy(&self, copy: &TableCopy) -> Result<Vec<Finding>> {
        let (flaws, sql) = sql::audit(copy);
        let row = self.query_copy(copy, &sql).await?;
        let finding = |(at, flaw)| {
            Ok(Finding { flaw, keys: field(&row, 2 * at)?, example: field(&row, 2 * at + 1)? })
        };
        flaws.into_iter().enumerate().map(finding).filter_ok(|finding| finding.keys > 0).collect()
    }

    pub(super) async fn merge_copy(
        &self,
        copy: &TableCopy,
        check: &CopyCheck,
        comparison: &CopyComparison,
    ) -> Result<Written> {
        let mut written = Written::default();
        for Statement { sql, role } in merge_statements(copy, check, comparison)? {
            let finished = self.client.run(&copy.table.name, &sql).await?;
            written.bytes_scanned += finished.bytes_scanned;
            if role == Role::ChangesRows {
                written.rows += self.client.update_count(&finished.id).await?;
            }
        }
        Ok(written)
    }

    /// Runs a query that returns one row, and retries it.
    async fn query_copy(&self, copy: &TableCopy, sql: &str) -> Result<TextRow> {
        retry(|| self.one_row(&copy.table.name, sql)).await
    }
}

pub(super) fn merge_statements(
    copy: &TableCopy,
    check: &CopyCheck,
    comparison: &CopyComparison,
) -> Result<Vec<Statement>> {
    let (table, source, earliest) = (&copy.table, Source::new(copy)?, copy.position.time());
    let mut statements = Vec::new();
    for (removes_duplicates, _) in [(true, comparison.clearings), (false, comparison.writes)]
        .into_iter()
        .filter(|(_, keys)| *keys > 0)
    {
        let changes =
            Differences { source: &source, fingerprint: &check.fingerprint, removes_duplicates };
        if let Some(history_columns) = &table.history {
            let facts = history::BatchFacts { earliest, has_valid_from: copy.valid_from.is_some() };
            let merge = history::merge(table, history_columns, &changes, facts);
            statements.extend(merge.statements(table));
            continue;
        }
        let removes =
            removes_duplicates || (copy.removal == OnDelete::Apply && comparison.tally.deleted > 0);
        let removals = if removes { Removals::KeysOnly } else { Removals::None };
        // The comparison reads every column anyway, so one commit costs no more than two.
        let facts = MergeFacts { earliest, removals, size: MirrorSize::Small };
        statements.extend(mirror::statements(table, &changes, facts));
    }
    Ok(statements)
}

fn source_column(name: &str, kind: &str) -> Result<Column> {
    let kind = widened(kind).parse().map_err(|cause| {
        Error::usage(format!("column {name:?}: {cause}"))
            .with_hint("cast it or leave it out, in a view")
    })?;
    Ok(Column::new(name.to_lowercase(), kind))
}

/// Replaces each type that Iceberg lacks with a wider one that it has.
fn widened(kind: &str) -> String {
    let kind = (0..=6).fold(kind.to_owned(), |kind, digits| {
        kind.replace(&format!("timestamp({digits})"), "timestamp")
    });
    let mut widened = String::new();
    let mut is_in_length = false;
    for token in kind.split_inclusive(['<', '>', '(', ')', ',', ':']) {
        let (word, mark) =
            token.split_at(token.trim_end_matches(['<', '>', '(', ')', ',', ':']).len());
        match (word.trim().to_ascii_lowercase().as_str(), mark) {
            _ if is_in_length => is_in_length = false,
            ("char" | "varchar", "(") => (widened, is_in_length) = (widened + "string", true),
            ("tinyint" | "smallint", mark) if mark != ":" => widened.extend(["int", mark]),
            _ => widened.push_str(token),
        }
    }
    widened
}

#[cfg(test)]
mod tests {
    #[test]
    fn hive_types_widen_at_any_depth_and_field_names_stay() {
        let kind = "struct<smallint:tinyint,b:map<varchar(10),char(2)>,c:decimal(8,2)>";
        assert_eq!(
            super::widened(kind),
            "struct<smallint:int,b:map<string,string>,c:decimal(8,2)>"
        );
    }
}
