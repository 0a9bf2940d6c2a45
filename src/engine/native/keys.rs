//! The keys that a lookup searches for.

use std::sync::OnceLock;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_row::{RowConverter, Rows, SortField};
use foldhash::HashMap;
use itertools::Itertools;

use super::bounds::{Bounds, Scalar};
use crate::engine::rows::column;
use crate::error::Result;
use crate::schema::Column;

/// The distinct keys of a batch. Each is identified by the index of the first row that has it.
pub struct Keys {
    pub columns: Vec<Column>,
    pub values: Vec<ArrayRef>,
    /// In key order.
    pub sorted: Vec<u32>,
    converter: RowConverter,
    encoded: Rows,
    /// Made when a data file is first searched, which indexes and bounds often spare.
    by_encoding: OnceLock<HashMap<Box<[u8]>, u32>>,
}

impl Keys {
    pub fn new(columns: Vec<Column>, rows: &RecordBatch) -> Result<Self> {
        let values = columns.iter().map(|key| column(rows, &key.name).cloned());
        let values: Vec<_> = values.try_collect()?;
        let fields = values.iter().map(|part| SortField::new(part.data_type().clone()));
        let converter = RowConverter::new(fields.collect())?;
        let encoded = converter.convert_columns(&values)?;
        let encoding = |row: &u32| encoded.row(*row as usize).data();
        let mut sorted: Vec<_> = (0..).take(rows.num_rows()).sorted_by_key(encoding).collect();
        sorted.dedup_by_key(|row| encoding(row));
        Ok(Self { columns, values, sorted, converter, encoded, by_encoding: OnceLock::new() })
    }

    pub fn retain(&mut self, is_wanted: impl Fn(usize) -> bool) {
        self.sorted.retain(|key| is_wanted(*key as usize));
        self.by_encoding.take();
    }

    /// Each row that has one of the keys, with that key. `rows` starts with the key's columns.
    pub fn matches(&self, rows: &RecordBatch) -> Result<Vec<(u32, u32)>> {
        let encoded = self.converter.convert_columns(&rows.columns()[..self.values.len()])?;
        let entry = |key: &u32| (self.encoded.row(*key as usize).data().into(), *key);
        let by_encoding = self.by_encoding.get_or_init(|| self.sorted.iter().map(entry).collect());
        let found = (0..)
            .zip(&encoded)
            .filter_map(|(row, encoding)| by_encoding.get(encoding.data()).map(|key| (row, *key)));
        Ok(found.collect())
    }

    pub fn part(&self, key: u32, part: usize) -> Option<Scalar<'_>> {
        Scalar::at(&self.values[part], key as usize)
    }

    /// Those of `sorted` that could be among rows whose key columns have these bounds.
    pub fn within<'a>(
        &'a self,
        mut sorted: &'a [u32],
        bounds: &'a [Bounds<'a>],
    ) -> impl Iterator<Item = u32> + 'a {
        // Keys are sorted by a part only where the parts before it are equal.
        for (part, bounds) in bounds.iter().enumerate() {
            let first = sorted.first().and_then(|key| self.part(*key, part));
            let Some((least, greatest)) = first.and(*bounds) else {
                break;
            };
            sorted = &sorted[sorted.partition_point(|key| self.part(*key, part) < Some(least))..];
            sorted =
                &sorted[..sorted.partition_point(|key| self.part(*key, part) <= Some(greatest))];
            if least != greatest {
                break;
            }
        }
        sorted.iter().copied().filter(move |key| {
            bounds.iter().enumerate().skip(1).all(|(part, bounds)| {
                let known = self.part(*key, part).zip(*bounds);
                known.is_none_or(|(value, (least, greatest))| least <= value && value <= greatest)
            })
        })
    }
}
