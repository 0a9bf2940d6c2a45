//! What some rows of an Arrow batch take in memory. No I/O.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_schema::DataType;

/// Unlike Arrow's own count, this leaves out spare capacity and the batch's other rows.
pub fn bytes_of(batch: &RecordBatch, rows: Range<usize>) -> usize {
    batch.columns().iter().map(|values| bytes_of_values(values, rows.clone())).sum()
}

fn bytes_of_values(values: &dyn Array, rows: Range<usize>) -> usize {
    let inner = |offsets: &[i32]| offsets[rows.start] as usize..offsets[rows.end] as usize;
    let offset_bytes = rows.len() * size_of::<i32>();
    match values.data_type() {
        DataType::Utf8 => offset_bytes + inner(values.as_string::<i32>().value_offsets()).len(),
        DataType::Binary => offset_bytes + inner(values.as_binary::<i32>().value_offsets()).len(),
        DataType::LargeBinary => {
            let offsets = values.as_binary::<i64>().value_offsets();
            2 * offset_bytes + (offsets[rows.end] - offsets[rows.start]) as usize
        }
        DataType::List(_) => {
            let lists = values.as_list::<i32>();
            offset_bytes + bytes_of_values(lists.values(), inner(lists.value_offsets()))
        }
        DataType::Map(..) => {
            let maps = values.as_map();
            offset_bytes + bytes_of_values(maps.entries(), inner(maps.value_offsets()))
        }
        DataType::Struct(_) => {
            let fields = values.as_struct().columns().iter();
            fields.map(|field| bytes_of_values(field, rows.clone())).sum()
        }
        kind => rows.len() * kind.primitive_width().unwrap_or(1),
    }
}

/// Cuts the batch into slices of at most `max_bytes`, or of one row. Their lengths are powers of
/// two, so that they end where Parquet pages would.
pub fn slices(batch: RecordBatch, max_bytes: usize) -> impl Iterator<Item = RecordBatch> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let left = Some(batch.num_rows() - start).filter(|left| *left > 0)?;
        let mut count = left;
        while count > 1 && bytes_of(&batch, start..start + count) > max_bytes {
            count = count.next_power_of_two() / 2;
        }
        start += count;
        Some(batch.slice(start - count, count))
    })
}
