//! Prepares the in-order MERGE for a history. It does half the work of the full MERGE, but applies
//! only if every change is newer than what is stored for its key. No I/O.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use arrow_array::{BooleanArray, RecordBatch};

use super::split;
use super::sql::stage::{FIRST, version_columns};
use crate::change::versions::derive;
use crate::config::{HistoryColumns, TableName};
use crate::engine::lock::lock;
use crate::engine::rows::{replaced, reshaped};
use crate::engine::versions;
use crate::error::Result;
use crate::schema::{Table, arrow_schema};

/// A late batch wastes one query, so the in-order MERGE is skipped for this many batches after it.
const BATCHES_TO_SKIP: u8 = 10;

/// The versions that the batch would give in an empty table, as `version_columns`.
pub fn versions(
    table: &Table,
    history_columns: &HistoryColumns,
    batch: &RecordBatch,
) -> Result<RecordBatch> {
    let sources = [reshaped(batch, &arrow_schema(&version_columns(table)))?];
    let (change, same_values) =
        (versions::changes(table, batch)?, versions::tracked_values_equal(table, &sources)?);
    let (mut derived, mut is_first) = (Vec::new(), Vec::new());
    for rows in split::key_ranges(table, batch)? {
        derived.extend(derive(&[], rows.map(change), &same_values));
        is_first.push(true);
        is_first.resize(derived.len(), false);
    }
    let rows = versions::rows(table, history_columns, &sources, &derived)?;
    replaced(&rows, [(FIRST, Arc::new(BooleanArray::from(is_first)))])
}

/// For each history that has had a late batch, how many more batches skip the in-order MERGE.
#[derive(Default)]
pub struct InOrderBackoff(Mutex<HashMap<TableName, u8>>);

impl InOrderBackoff {
    pub fn record_late_batch(&self, name: &TableName) {
        lock(&self.0).insert(name.clone(), BATCHES_TO_SKIP);
    }

    /// Call this once for each batch, because it counts down the batches to skip.
    pub fn should_try_in_order_merge(&self, name: &TableName) -> bool {
        lock(&self.0).get_mut(name).filter(|left| **left > 0).map(|left| *left -= 1).is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_batch_pauses_the_in_order_merge_for_its_table_alone() {
        let [late, other] = ["db.late", "db.other"].map(|name| name.parse().unwrap());
        let in_order_backoff = InOrderBackoff::default();
        in_order_backoff.record_late_batch(&late);
        assert!(in_order_backoff.should_try_in_order_merge(&other));
        assert_eq!(
            (0..99).position(|_| in_order_backoff.should_try_in_order_merge(&late)),
            Some(10)
        );
        assert!(in_order_backoff.should_try_in_order_merge(&late));
    }
}
