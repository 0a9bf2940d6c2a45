//! Merges sorted runs of rows into one.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use arrow_array::RecordBatch;
use arrow_row::Rows;
use arrow_schema::SchemaRef;
use arrow_select::interleave::interleave_record_batch;
use itertools::Itertools;

use super::{Batches, encode};
use crate::engine::rows::reshaped;
use crate::error::Result;

/// Of equal rows, those of the earlier run come first.
pub fn merged(runs: Vec<Batches>, by: Vec<usize>, schema: SchemaRef) -> Result<Batches> {
    let mut merge = Merge { by, schema, runs: Vec::new(), heads: BinaryHeap::new() };
    for mut rest in runs {
        if let Some((rows, keys)) = next_rows(&mut rest, &merge.by, &merge.schema)? {
            merge.heads.push(Reverse((keys.row(0).data().to_vec(), merge.runs.len(), 0)));
            merge.runs.push(Run { rows, keys, rest });
        }
    }
    Ok(Box::new(std::iter::from_fn(move || merge.next_batch().transpose())))
}

struct Merge {
    by: Vec<usize>,
    schema: SchemaRef,
    runs: Vec<Run>,
    /// The next row of each run: its key, the run, and its place in the run's current batch.
    heads: BinaryHeap<Reverse<(Vec<u8>, usize, usize)>>,
}

struct Run {
    rows: RecordBatch,
    keys: Rows,
    rest: Batches,
}

fn next_rows(
    run: &mut Batches,
    by: &[usize],
    schema: &SchemaRef,
) -> Result<Option<(RecordBatch, Rows)>> {
    let Some(rows) = run.filter_ok(|rows| rows.num_rows() > 0).next().transpose()? else {
        return Ok(None);
    };
    Ok(Some((reshaped(&rows, schema)?, encode(&rows, by)?)))
}

impl Merge {
    /// Takes rows until one run's batch is used up.
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let mut places = Vec::new();
        while let Some(mut head) = self.heads.peek_mut() {
            let Reverse((key, run, row)) = &mut *head;
            places.push((*run, *row));
            *row += 1;
            let mut taken = None;
            if *row == self.runs[*run].rows.num_rows() {
                let batches = self.runs.iter().map(|run| &run.rows).collect_vec();
                taken = Some(interleave_record_batch(&batches, &places)?);
                let run = &mut self.runs[*run];
                let Some(next) = next_rows(&mut run.rest, &self.by, &self.schema)? else {
                    PeekMut::pop(head);
                    return Ok(taken);
                };
                ((run.rows, run.keys), *row) = (next, 0);
            }
            key.clear();
            key.extend(self.runs[*run].keys.row(*row).data());
            if taken.is_some() {
                return Ok(taken);
            }
        }
        Ok(None)
    }
}
