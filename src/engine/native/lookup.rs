//! Finds the rows of a snapshot by key: in a data file's index if it has one, and else in the file.

use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray, UInt32Array, new_null_array};
use arrow_select::take::take;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::bounds::{self, Bounds, Scalar, TextRange};
use super::fetch::rows_at;
use super::index::KeySearch;
use super::keys::Keys;
use super::manifests::ManifestEntry;
use super::prune;
use super::reader::{Chunk, Projection};
use super::view::{INDEXES_AT_ONCE, RowAddress, SnapshotView, concurrency};
use crate::engine::rows::{text_at, text_column};
use crate::error::Result;

#[derive(Clone, Copy)]
pub struct Lookup<'a> {
    pub keys: &'a Keys,
    /// A text column that is read from each row.
    pub column: Option<&'a str>,
    /// For each key, a value of that column. A lower one may be given as NULL, which saves reading it.
    pub exact_from: Option<&'a StringArray>,
    /// Rows outside one of these may be left out.
    pub ranges: &'a [TextRange<'a>],
}

impl<'a> Lookup<'a> {
    pub fn new(keys: &'a Keys, column: Option<&'a str>) -> Self {
        Self { keys, column, exact_from: None, ranges: &[] }
    }
}

/// Rows that have a wanted key.
pub struct KeyMatches {
    /// For each row, the index by which [`Keys`] identifies its key, and its address.
    pub hits: Vec<(u32, RowAddress)>,
    /// The column that the lookup asked for.
    pub values: ArrayRef,
}

struct Search<'a> {
    view: &'a SnapshotView,
    lookup: Lookup<'a>,
    /// The key's columns, and then the lookup's own.
    projection: Projection,
}

impl SnapshotView {
    /// Searches the files that `is_relevant`. The rows are in the order of their addresses, unless the
    /// lookup has `exact_from`.
    pub async fn find(
        &self,
        lookup: Lookup<'_>,
        is_relevant: impl Fn(&ManifestEntry) -> bool,
    ) -> Result<Vec<KeyMatches>> {
        let Lookup { keys, column, ranges, .. } = lookup;
        let columns = keys.columns.iter().cloned().chain([text_column(column.unwrap_or_default())]);
        let projection = Projection::new(&self.table, &columns.collect_vec());
        let search = Search { view: self, lookup, projection };
        let could_hold_a_key = |entry: &Arc<ManifestEntry>| {
            is_relevant(entry)
                && ranges.iter().all(|range| range.may_be_in(&entry.file))
                && keys.within(&keys.sorted, &search.key_bounds(entry)).next().is_some()
        };
        let files = self.data.iter().positions(could_hold_a_key).collect_vec();

        let indexes = KeySearch::new(self, keys, &files);
        let in_indexes =
            files.iter().map(|it| search.in_index(indexes.as_ref(), *it)).collect_vec();
        let found: Vec<_> =
            stream::iter(in_indexes).buffered(INDEXES_AT_ONCE).try_collect().await?;
        let unindexed = files.iter().zip(&found).filter(|(_, found)| found.is_none());
        let at_once = concurrency(unindexed.map(|it| self.data[*it.0].file.file_size_in_bytes()));
        let completed = files.iter().zip(found).map(|(file, found)| search.complete(*file, found));
        stream::iter(completed.collect_vec()).buffered(at_once).try_concat().await
    }
}

impl Search<'_> {
    fn key_bounds<'e>(&self, entry: &'e ManifestEntry) -> Vec<Bounds<'e>> {
        let parts = self.projection.fields[..self.lookup.keys.columns.len()].iter();
        parts.map(|field| bounds::of_file(&entry.file, field.as_ref()?.id)).collect()
    }

    /// The keys and addresses of the live rows that the file's index has, if there is one.
    async fn in_index(
        &self,
        indexes: Option<&KeySearch<'_>>,
        file: usize,
    ) -> Result<Option<Vec<(u32, RowAddress)>>> {
        let Some(indexes) = indexes else {
            return Ok(None);
        };
        let (keys, bounds) = (self.lookup.keys, self.key_bounds(&self.view.data[file]));
        let candidates = keys.within(&keys.sorted, &bounds).collect_vec();
        let Some(mut found) = indexes.find(file, candidates.into_iter()).await? else {
            return Ok(None);
        };
        if !found.is_empty() {
            let deleted = self.view.deleted_rows(file).await?;
            found.retain(|(position, _)| !deleted.contains(*position));
        }
        Ok(Some(
            found.into_iter().map(|(position, key)| (key, RowAddress { file, position })).collect(),
        ))
    }

    async fn complete(
        &self,
        file: usize,
        hits: Option<Vec<(u32, RowAddress)>>,
    ) -> Result<Vec<KeyMatches>> {
        let Some(hits) = hits else {
            return self.in_data_file(file).await;
        };
        let column = self.projection.only(self.lookup.keys.columns.len())?;
        let data = &self.view.data[file].file;
        let field = column.fields[0].as_ref().map(|field| field.id);
        let field =
            field.filter(|id| data.null_value_counts().get(id) != Some(&data.record_count()));
        let greatest = field.and_then(|id| bounds::of_file(data, id)).map(|(_, greatest)| greatest);
        let is_lower = |key: u32| {
            let least_exact = self.lookup.exact_from.and_then(|all| text_at(all, key as usize));
            greatest.zip(least_exact).is_some_and(|(a, b)| a < Scalar::Bytes(b.as_bytes()))
        };
        let (unread, read): (Vec<_>, Vec<_>) =
            hits.into_iter().partition(|(key, _)| field.is_none() || is_lower(*key));
        let values = new_null_array(column.schema.field(0).data_type(), unread.len());
        let mut found = vec![KeyMatches { hits: unread, values }];
        if !read.is_empty() {
            let places = read.iter().map(|(_, place)| *place).collect_vec();
            let mut batches = rows_at(self.view.parquet(file).await?, &places, &column);
            let mut hits = read.into_iter();
            while let Some(rows) = batches.try_next().await? {
                let hits = hits.by_ref().take(rows.num_rows()).collect();
                found.push(KeyMatches { hits, values: rows.column(0).clone() });
            }
        }
        Ok(found)
    }

    async fn in_data_file(&self, file: usize) -> Result<Vec<KeyMatches>> {
        let (Lookup { keys, ranges, .. }, parquet) = (self.lookup, self.view.parquet(file).await?);
        let row_ranges = prune::row_ranges(&parquet, &self.projection, keys, ranges).await?;
        if row_ranges.is_empty() {
            return Ok(Vec::new());
        }
        let deleted = self.view.deleted_rows(file).await?;
        let mut chunks = parquet.read(&self.projection, row_ranges);
        let mut found = Vec::new();
        while let Some(Chunk { rows, positions }) = chunks.try_next().await? {
            let mut matches = keys.matches(&rows)?;
            matches.retain(|(row, _)| !deleted.contains(positions[*row as usize]));
            let place = |row: u32| RowAddress { file, position: positions[row as usize] };
            let hits = matches.iter().map(|(row, key)| (*key, place(*row))).collect();
            let taken: UInt32Array = matches.iter().map(|(row, _)| *row).collect();
            found.push(KeyMatches {
                hits,
                values: take(rows.column(keys.columns.len()), &taken, None)?,
            });
        }
        Ok(found)
    }
}
