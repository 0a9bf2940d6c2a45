//! Finds the stored versions that a batch could alter, without reading their values.
//!
//! A change can alter the version that it falls in or before, and the version after that one. The
//! work therefore follows the batch's size, however many versions its keys have.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{BooleanArray, RecordBatch, StringArray};
use arrow_select::nullif::nullif;
use itertools::Itertools;

use super::bounds::TextRange;
use super::keys::Keys;
use super::lookup::{KeyMatches, Lookup};
use super::manifests::ManifestEntry;
use super::view::{RowAddress, SnapshotView};
use crate::engine::rows::{replaced, texts};
use crate::error::Result;
use crate::schema::table::{END, POSITION, START, VALID_FROM};

/// A stored version that a batch could alter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Affected {
    pub place: RowAddress,
    /// The batch's first row with the version's key.
    pub key: u32,
    /// The batch's first row that needs the version.
    pub needed_from: u32,
}

/// A stored version's key, its end unless it is open, and its address.
type Hit<'a> = (u32, Option<&'a str>, RowAddress);

/// Returns the versions in the order of their addresses. `changes` has the batch's rows of each key.
pub async fn find(
    view: &SnapshotView,
    keys: &Keys,
    changes: &[Range<usize>],
    positions: &StringArray,
) -> Result<Vec<Affected>> {
    let ends = Lookup::new(keys, Some(END));
    let (earliest, latest) = positions.iter().flatten().minmax().into_option().unwrap_or_default();
    let is_closed = |entry: &ManifestEntry| view.table.is_all_closed(&entry.file);
    let range = |name, least, greatest| TextRange::of(&view.table, name, least, greatest);
    let limits = |latest_start| {
        let limits = [range(END, Some(earliest), None), range(START, None, latest_start)];
        limits.into_iter().flatten().collect_vec()
    };
    let open = view.find(ends, |entry| !is_closed(entry)).await?;
    let closed = view.find(Lookup { ranges: &limits(Some(latest)), ..ends }, is_closed).await?;

    // The version after a key's last change may start later than the search went.
    let later = range(START, Some(latest), None);
    let has_later = |entry: &ManifestEntry| {
        is_closed(entry) && later.as_ref().is_none_or(|later| later.may_be_in(&entry.file))
    };
    if !view.data.iter().any(|entry| has_later(entry)) {
        return Ok(choose(hits(&open).chain(hits(&closed)), changes, positions));
    }
    let latest_start = latest_start(hits(&open).chain(hits(&closed)), changes, positions);
    let wider = view.find(Lookup { ranges: &limits(latest_start), ..ends }, is_closed).await?;
    Ok(choose(hits(&open).chain(hits(&wider)), changes, positions))
}

/// The batch, without the `valid_from` of a key that has a row which ended before its first change.
/// [`find`] leaves such rows out, so that change would pass for the key's first.
pub async fn with_checked_valid_from(
    view: &SnapshotView,
    keys: &Keys,
    batch: &RecordBatch,
) -> Result<RecordBatch> {
    let valid_from = batch.column_by_name(VALID_FROM);
    let Some(valid_from) = valid_from.filter(|values| values.null_count() < values.len()) else {
        return Ok(batch.clone());
    };
    let (positions, mut has_older) = (texts(batch, POSITION)?, vec![false; batch.num_rows()]);
    for (key, end, _) in hits(&view.find(Lookup::new(keys, Some(END)), |_| true).await?) {
        has_older[key as usize] |= end.is_some_and(|end| end < positions.value(key as usize));
    }
    replaced(batch, [(VALID_FROM, nullif(valid_from, &BooleanArray::from(has_older))?)])
}

fn hits(found: &[KeyMatches]) -> impl Iterator<Item = Hit<'_>> {
    let hits = found.iter().flat_map(|it| it.hits.iter().zip(it.values.as_string::<i32>()));
    hits.map(|((key, place), end)| (*key, end, *place))
}

fn index_of(key: u32, changes: &[Range<usize>]) -> usize {
    changes.partition_point(|rows| rows.start < key as usize)
}

/// No version that starts after the first end beyond its key's last change is needed. `None` if
/// some key has no such end among the hits.
fn latest_start<'a>(
    hits: impl Iterator<Item = Hit<'a>>,
    changes: &[Range<usize>],
    positions: &StringArray,
) -> Option<&'a str> {
    let mut next_ends = vec![None; changes.len()];
    for (key, end, _) in hits {
        let at = index_of(key, changes);
        let end = end.filter(|end| *end > positions.value(changes[at].end - 1));
        next_ends[at] = next_ends[at].into_iter().chain(end).min();
    }
    next_ends.into_iter().try_fold("", |latest, end| Some(latest.max(end?)))
}

/// Takes the open versions, and for each change those that end at it or at the next two ends.
fn choose<'a>(
    hits: impl Iterator<Item = Hit<'a>>,
    changes: &[Range<usize>],
    positions: &StringArray,
) -> Vec<Affected> {
    let (mut affected, mut closed) = (Vec::new(), Vec::new());
    for (key, end, place) in hits {
        match end {
            None => affected.push(Affected { place, key, needed_from: key }),
            Some(end) if end >= positions.value(key as usize) => closed.push((key, end, place)),
            Some(_) => {}
        }
    }
    closed.sort_unstable();
    for of_key in closed.chunk_by(|a, b| a.0 == b.0) {
        let by_end = of_key.chunk_by(|a, b| a.1 == b.1).collect_vec();
        let mut taken = 0;
        for row in changes[index_of(of_key[0].0, changes)].clone() {
            let position = positions.value(row);
            let from = by_end.partition_point(|it| it[0].1 < position).max(taken);
            taken = by_end.len().min(by_end.partition_point(|it| it[0].1 <= position) + 2);
            for &(key, _, place) in by_end[from..taken].iter().copied().flatten() {
                affected.push(Affected { place, key, needed_from: row as u32 });
            }
        }
    }
    affected.sort_unstable_by_key(|version| version.place);
    affected
}
