//! Reads rows by their addresses, which must be sorted and distinct.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow_array::RecordBatch;
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use arrow_select::concat::concat_batches;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::files::run_concurrently;
use super::index;
use super::reader::{ParquetFile, Projection};
use super::view::{
    INDEXES_AT_ONCE, MAX_BYTES_AT_ONCE, RowAddress, SnapshotView, concurrency, read_wanted,
};
use crate::engine::Rows;
use crate::engine::sizes::bytes_of;
use crate::error::Result;

/// A page is in memory several times while it is decoded.
const COPIES_OF_A_PAGE: u64 = 4;
/// Each of them may need a page of its own.
const INDEXED_ROWS_AT_ONCE: usize = 256;

pub fn by_file(places: &[RowAddress]) -> impl Iterator<Item = &[RowAddress]> {
    places.chunk_by(|a, b| a.file == b.file)
}

impl SnapshotView {
    /// Gives up with `None` as soon as the rows take more than `max_bytes`.
    pub async fn fetch(
        &self,
        places: &[RowAddress],
        projection: &Projection,
        max_bytes: usize,
    ) -> Result<Option<Vec<RecordBatch>>> {
        let (by_file, held) = (by_file(places).collect_vec(), AtomicUsize::new(0));
        let in_indexes = by_file.iter().map(|it| self.in_index(it, projection, &held, max_bytes));
        let in_indexes = stream::iter(in_indexes.collect_vec()).buffered(INDEXES_AT_ONCE);
        let mut found: Vec<_> = in_indexes.try_collect().await?;

        let rest = found.iter_mut().filter(|(_, rest)| !rest.is_empty()).collect_vec();
        let files = rest.iter().map(|(_, places)| self.parquet(places[0].file)).collect();
        let files = run_concurrently(files).await?;
        let reading_bytes =
            |file: &ParquetFile| file.size.max(COPIES_OF_A_PAGE * file.largest_page_bytes());
        let at_once = concurrency(files.iter().map(reading_bytes));
        let fetches = files.into_iter().zip(rest).map(|(file, (batches, places))| {
            collect(rows_at(file, places, projection), batches, &held, max_bytes)
        });
        stream::iter(fetches.collect_vec()).buffered(at_once).try_collect::<()>().await?;
        let rows = found.into_iter().flat_map(|(batches, _)| batches).collect();
        Ok((held.load(Relaxed) <= max_bytes).then_some(rows))
    }

    /// The first of one file's rows, as far as its row index has them, and the places of the rest.
    async fn in_index<'a>(
        &self,
        places: &'a [RowAddress],
        projection: &Projection,
        held: &AtomicUsize,
        max_bytes: usize,
    ) -> Result<(Vec<RecordBatch>, &'a [RowAddress])> {
        let (mut batches, mut rest) = (Vec::new(), places);
        while !rest.is_empty() && held.load(Relaxed) <= max_bytes {
            let next = rest.iter().take(INDEXED_ROWS_AT_ONCE).map(|it| it.position).collect_vec();
            let rows = index::rows_at(self, rest[0].file, &next, places.len(), projection);
            let Some(rows) = rows.await? else {
                break;
            };
            held.fetch_add(bytes_of(&rows, 0..rows.num_rows()), Relaxed);
            batches.push(rows);
            rest = &rest[next.len()..];
        }
        Ok((batches, rest))
    }

    /// The bytes that each row takes in memory. It reads them, since no statistic bounds one row.
    pub async fn measure(
        &self,
        places: &[RowAddress],
        projection: &Projection,
    ) -> Result<Vec<usize>> {
        let mut sizes = Vec::with_capacity(places.len());
        for places in by_file(places).collect_vec() {
            let mut batches = rows_at(self.parquet(places[0].file).await?, places, projection);
            while let Some(rows) = batches.try_next().await? {
                sizes.extend((0..rows.num_rows()).map(|row| bytes_of(&rows, row..row + 1)));
            }
        }
        Ok(sizes)
    }
}

async fn collect(
    mut rows: Rows,
    batches: &mut Vec<RecordBatch>,
    held: &AtomicUsize,
    max_bytes: usize,
) -> Result<()> {
    while held.load(Relaxed) <= max_bytes
        && let Some(batch) = rows.try_next().await?
    {
        held.fetch_add(bytes_of(&batch, 0..batch.num_rows()), Relaxed);
        batches.push(batch);
    }
    Ok(())
}

/// Streams rows of one file.
pub fn rows_at(file: ParquetFile, places: &[RowAddress], projection: &Projection) -> Rows {
    let groups = file.metadata().row_groups().iter();
    let largest = groups.map(|group| group.compressed_size().unsigned_abs()).max();
    if largest.unwrap_or(0) <= MAX_BYTES_AT_ONCE {
        let chunks = read_wanted(&file, projection, wanted(&file, places));
        return chunks.map_ok(|chunk| chunk.rows).boxed();
    }
    let before = |row: usize| places.partition_point(|place| (place.position as usize) < row);
    let by_group = file.groups().map(|rows| places[before(rows.start)..before(rows.end)].to_vec());
    let by_group = by_group.filter(|places| !places.is_empty()).collect_vec();
    let projection = projection.clone();
    let read = move |places| by_column(file.clone(), places, projection.clone());
    stream::iter(by_group).then(read).boxed()
}

/// Other writers' large row groups may have no page index, so one column is read at a time.
async fn by_column(
    file: ParquetFile,
    places: Vec<RowAddress>,
    projection: Projection,
) -> Result<RecordBatch> {
    let (wanted, mut columns) = (wanted(&file, &places), Vec::new());
    for column in 0..projection.fields.len() {
        let only = projection.only(column)?;
        let chunks = read_wanted(&file, &only, wanted.clone());
        let batches: Vec<_> = chunks.map_ok(|chunk| chunk.rows).try_collect().await?;
        columns.push(concat_batches(&only.schema, &batches)?.column(0).clone());
    }
    Ok(RecordBatch::try_new(projection.schema, columns)?)
}

fn wanted(file: &ParquetFile, places: &[RowAddress]) -> BooleanBuffer {
    let row_count = file.groups().last().unwrap_or_default().end;
    let mut wanted = BooleanBufferBuilder::new(row_count);
    wanted.append_n(row_count, false);
    places.iter().for_each(|place| wanted.set_bit(place.position as usize, true));
    wanted.finish()
}
