//! Sorts rows in memory, or through a temporary file when there are too many.

mod merge;
mod run_file;

use arrow_array::RecordBatch;
use arrow_row::Rows;
use arrow_schema::{Schema, SchemaRef};
use arrow_select::interleave::interleave_record_batch;
use futures::{StreamExt, stream};
use itertools::Itertools;

use self::run_file::RunFile;
use super::rows::reshaped;
use super::sizes::slices;
use crate::error::Result;
use crate::schema::{comparable_rows, sorted_by_key};
use crate::store::run_blocking;

/// What a sorter holds in memory before it writes a run to disk.
const RUN_BYTES: usize = 64 << 20;
/// Each run has one batch in memory while runs are merged.
const BATCHES_PER_RUN: usize = 256;
const MIN_BATCH_BYTES: usize = 16 << 10;
/// Of the batches that [`sorted`] makes.
const BATCH_BYTES: usize = RUN_BYTES / BATCHES_PER_RUN;

pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

fn encode(rows: &RecordBatch, by: &[usize]) -> Result<Rows> {
    let columns: Vec<_> = by.iter().map(|column| rows.column(*column).clone()).collect();
    comparable_rows(&columns)
}

/// The first `limit` rows in the order of the columns `by`. Equal rows keep their order.
pub fn sorted(batches: Vec<RecordBatch>, by: &[usize], limit: usize) -> Result<Batches> {
    let encoded: Vec<_> = batches.iter().map(|rows| encode(rows, by)).try_collect()?;
    let places = (0u32..).zip(&batches);
    let places =
        places.flat_map(|(batch, rows)| (0..rows.num_rows() as u32).map(move |row| (batch, row)));
    let key = |(batch, row): (u32, u32)| encoded[batch as usize].row(row as usize).data();
    if places.clone().nth(limit).is_none() && places.clone().map(key).is_sorted() {
        return Ok(Box::new(batches.into_iter().map(Ok)));
    }
    let mut order = sorted_by_key(places, key, |place| place);
    order.truncate(limit);
    let step = batch_rows(&batches);
    Ok(Box::new((0..order.len()).step_by(step).map(move |start| {
        let places = order[start..].iter().take(step);
        let places = places.map(|(batch, row)| (*batch as usize, *row as usize)).collect_vec();
        Ok(interleave_record_batch(&batches.iter().collect_vec(), &places)?)
    })))
}

fn batch_rows(batches: &[RecordBatch]) -> usize {
    let bytes: usize = batches.iter().map(RecordBatch::get_array_memory_size).sum();
    let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
    (BATCH_BYTES * rows / bytes.max(1)).max(1)
}

/// Sorts any number of rows in bounded memory. The calls that are not `async` block.
pub struct Sorter {
    by: Vec<usize>,
    limit: usize,
    run_bytes: usize,
    /// That of the last rows, which all rows get.
    schema: SchemaRef,
    held: Vec<RecordBatch>,
    runs: RunFile,
}

impl Sorter {
    pub fn new(by: Vec<usize>, limit: Option<usize>) -> Self {
        let (limit, schema) = (limit.unwrap_or(usize::MAX), Schema::empty().into());
        Self { by, limit, run_bytes: RUN_BYTES, schema, held: Vec::new(), runs: RunFile::default() }
    }

    /// Sets how many bytes of rows it keeps in memory.
    pub fn holding(self, run_bytes: usize) -> Self {
        Self { run_bytes, ..self }
    }

    pub fn bytes_on_disk(&self) -> u64 {
        self.runs.bytes()
    }

    /// Later rows may have more columns and fields, in which the earlier ones are NULL.
    pub fn push(&mut self, rows: RecordBatch) -> Result<()> {
        self.schema = rows.schema();
        self.held.push(rows);
        if self.held.iter().map(RecordBatch::num_rows).sum::<usize>() / 2 > self.limit {
            self.held = self.sort_held()?.try_collect()?;
        }
        if self.held.iter().map(RecordBatch::get_array_memory_size).sum::<usize>() > self.run_bytes
        {
            self.spill()?;
        }
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        let batch_bytes = (self.run_bytes / BATCHES_PER_RUN).max(MIN_BATCH_BYTES);
        let run = self.sort_held()?.map_ok(move |rows| slices(rows, batch_bytes)).flatten_ok();
        self.runs.add(&self.schema, Box::new(run))
    }

    pub async fn pushed(mut self, rows: RecordBatch) -> Result<Self> {
        run_blocking(move || self.push(rows).map(|()| self)).await
    }

    fn sort_held(&mut self) -> Result<Batches> {
        let held = self.held.drain(..).map(|rows| reshaped(&rows, &self.schema));
        sorted(held.try_collect()?, &self.by, self.limit)
    }

    /// May give more rows than the limit.
    pub fn finish(mut self) -> Result<Batches> {
        if self.runs.bytes() == 0 {
            return self.sort_held();
        }
        self.spill()?;
        merge::merged(self.runs.read()?, self.by, self.schema)
    }

    /// As [`Sorter::finish`].
    pub async fn into_rows(self) -> Result<super::Rows> {
        let batches = run_blocking(move || self.finish()).await?;
        let next = |mut rest: Batches| {
            run_blocking(move || Ok(rest.next().transpose()?.map(|rows| (rows, rest))))
        };
        Ok(stream::try_unfold(batches, next).boxed())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::Int64Array;
    use arrow_array::cast::AsArray;
    use arrow_array::types::Int64Type;

    use super::*;

    fn sort(limit: Option<usize>, run_bytes: usize) -> (Vec<i64>, u64) {
        let mut sorter = Sorter::new(vec![0], limit).holding(run_bytes);
        for batch in 0..30 {
            let numbers: Int64Array = (0..100).map(|row| (batch * 100 + row) * 7 % 3_000).collect();
            sorter
                .push(RecordBatch::try_from_iter([("n", Arc::new(numbers) as _)]).unwrap())
                .unwrap();
        }
        let on_disk = sorter.bytes_on_disk();
        let numbers =
            |rows: RecordBatch| rows.column(0).as_primitive::<Int64Type>().values().to_vec();
        (sorter.finish().unwrap().flat_map(|rows| numbers(rows.unwrap())).collect(), on_disk)
    }

    #[test]
    fn more_rows_than_fit_in_memory_are_sorted_through_a_file() {
        for run_bytes in [1, 3_000] {
            let (numbers, on_disk) = sort(None, run_bytes);
            assert!(on_disk > 3_000);
            assert_eq!(numbers, (0..3_000).collect_vec());
        }
    }

    #[test]
    fn earlier_rows_are_null_in_a_later_column() {
        let column = |values: &[i64]| Arc::new(Int64Array::from(values.to_vec())) as _;
        let batch = |columns: Vec<(&str, _)>| {
            let columns = columns.into_iter().map(|(name, values)| (name, values, true));
            RecordBatch::try_from_iter_with_nullable(columns).unwrap()
        };
        for run_bytes in [1, RUN_BYTES] {
            let mut sorter = Sorter::new(vec![0], None).holding(run_bytes);
            sorter.push(batch(vec![("n", column(&[3, 1]))])).unwrap();
            sorter.push(batch(vec![("n", column(&[2])), ("later", column(&[7]))])).unwrap();
            let later =
                |rows: RecordBatch| rows["later"].as_primitive::<Int64Type>().iter().collect_vec();
            let found = sorter.finish().unwrap().flat_map(|rows| later(rows.unwrap()));
            assert_eq!(found.collect_vec(), [None, Some(7), None]);
        }
    }

    #[test]
    fn rows_that_come_sorted_are_merged_in_small_batches_too() {
        let mut sorter = Sorter::new(vec![0], None).holding(1);
        let numbers = Arc::new(Int64Array::from_iter_values(0..MIN_BATCH_BYTES as i64));
        sorter.push(RecordBatch::try_from_iter([("n", numbers as _)]).unwrap()).unwrap();
        assert_eq!(sorter.finish().unwrap().count(), 8);
    }

    #[test]
    fn a_limit_keeps_only_the_top_rows_in_memory() {
        assert_eq!(sort(Some(10), 3_000), ((0..10).collect(), 0));
    }
}
