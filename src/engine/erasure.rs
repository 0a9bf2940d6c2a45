//! The keys that an erasure removes from a table, and what is found of them. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use arrow_array::RecordBatch;
use arrow_select::concat::concat_batches;
use arrow_select::filter::filter_record_batch;

use super::rows::{text_at, texts};
use super::versions::{self, Version};
use crate::change::versions::{Closure, Origin};
use crate::change::{Position, Time};
use crate::error::Result;
use crate::schema::table::{END, POSITION, START};
use crate::schema::{Column, Table};

/// Keys that name the same columns, which may be only some of a table's key.
#[derive(Debug, Clone)]
pub struct ErasedKeys {
    pub columns: Vec<Column>,
    pub values: RecordBatch,
    /// For each row of `values`: the key's number, and the time before which its changes are erased.
    pub requests: Vec<(usize, Time)>,
}

#[derive(Debug, Clone, Default)]
pub struct Traces {
    /// The live rows from before the erasure.
    pub rows: u64,
    /// The live rows of the keys' new lives, which stay.
    pub later_rows: u64,
    /// The current snapshot's data files that have an erased row, live or deleted.
    pub files: u64,
    pub bytes: u64,
    /// The numbers of the keys that have any row.
    pub keys_found: BTreeSet<usize>,
    /// By a key's number, the time of its newest change, if that is not from before its erasure.
    pub newest: BTreeMap<usize, Time>,
    /// Such files that the current snapshot does not have.
    pub other_files: Vec<String>,
    /// Indexes of data files that are gone, which may hold any row.
    pub unused_indexes: usize,
}

/// Returns a function that tells whether a row has a change from before a time. So has a row
/// that the user wrote.
pub fn is_from_before(rows: &RecordBatch) -> Result<impl Fn(usize, Time) -> bool> {
    let (positions, starts) = (texts(rows, POSITION)?, texts(rows, START).ok());
    Ok(move |row, before| {
        let start = starts.and_then(|starts| text_at(starts, row));
        text_at(positions, row).is_none_or(|it| Position::is_from_before(it, before))
            || start.is_some_and(|it| Position::is_from_before(it, before))
    })
}

/// The columns that have the positions of a row's changes.
pub const POSITIONS: [&str; 3] = [POSITION, START, END];

/// Returns a function that gives the time of a row's newest change, unless that is before a time.
pub fn newest_since(rows: &RecordBatch) -> impl Fn(usize, Time) -> Option<Time> {
    let columns = POSITIONS.map(|name| texts(rows, name).ok());
    move |row, since| {
        let positions = columns.iter().filter_map(|column| text_at((*column)?, row));
        let later = positions.filter(|it| !Position::is_from_before(it, since));
        later.filter_map(Position::time_written).max()
    }
}

/// The rows less what is erased. `times` has the erasure's time for each row of an erased key.
pub fn without_erased(
    table: Option<&Table>,
    rows: &RecordBatch,
    times: &[Option<Time>],
) -> Result<RecordBatch> {
    let is_earlier = is_from_before(rows)?;
    let erased = |row: usize| times[row].filter(|before| is_earlier(row, *before));
    let keep = (0..rows.num_rows()).map(|row| Some(erased(row).is_none())).collect();
    let kept = filter_record_batch(rows, &keep)?;
    let Some((table, history)) = table.and_then(|it| Some((it, it.history.as_ref()?))) else {
        return Ok(kept);
    };
    let rests: Vec<_> = (versions::read(table, 0, rows)?.enumerate())
        .filter_map(|(row, version)| later_part(version, erased(row)?))
        .collect();
    if rests.is_empty() {
        return Ok(kept);
    }
    let rests = versions::rows(table, history, std::slice::from_ref(rows), &rests)?;
    Ok(concat_batches(&rows.schema(), [&kept, &rests])?)
}

/// A later change that came before the rows were erased may have continued or closed an erased
/// version. This is what it would have made by itself.
fn later_part(version: Version<'_>, before: Time) -> Option<Version<'_>> {
    let is_later = |position: &&str| !Position::is_from_before(position, before);
    let puts = [version.start].into_iter().chain(version.repeats.clone()).chain([version.position]);
    let mut puts: Vec<_> = puts.filter(is_later).collect();
    puts.dedup();
    let (start, position, repeats) = match &puts[..] {
        [] if version.closed_by == Some(Closure::Update) => return None,
        [] => version.end.filter(is_later).map(|end| (end, end, Vec::new()))?,
        [first, rest @ ..] => (*first, *rest.last().unwrap_or(first), rest.to_vec()),
    };
    let origin = if puts.is_empty() { Origin::default() } else { Origin::remembered(start) };
    Some(Version { start, position, repeats, opens: None, origin, ..version })
}
