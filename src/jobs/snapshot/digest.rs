//! Keys and values as hashes, so that a table of any width is compared in little space. No I/O.

use std::hash::{BuildHasher, RandomState};

use arrow_array::{Array, ArrayRef, RecordBatch};
use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use crate::change::Value;
use crate::error::{Error, Result};
use crate::schema::{comparable_rows, members_at, value_at};

/// 96 bits: among a billion keys, two meet in fewer than one run in 10^11.
pub type KeyHash = [u32; 3];

/// SipHash under keys that are random in each run, so no input collides by design, or twice.
#[derive(Default)]
pub struct Hasher([RandomState; 2]);

/// The hashes of one batch's compared values.
pub struct Cells {
    /// By column and then by row. NULL is 0, so a column that a table lacks equals an empty one.
    columns: Vec<Vec<u64>>,
}

impl Cells {
    pub fn of_row(&self, row: usize) -> impl Iterator<Item = u64> {
        self.columns.iter().map(move |column| column[row])
    }

    pub fn sum(&self, row: usize) -> u64 {
        self.of_row(row).fold(0, u64::wrapping_add)
    }
}

impl Hasher {
    pub fn keys(&self, parts: &[ArrayRef]) -> Result<Vec<KeyHash>> {
        let hash = |key: arrow_row::Row<'_>| {
            let [first, second] = self.0.each_ref().map(|state| state.hash_one(key.data()));
            [first as u32, (first >> 32) as u32, second as u32]
        };
        Ok(comparable_rows(parts)?.iter().map(hash).collect())
    }

    pub fn cells(&self, batch: &RecordBatch, columns: &[String]) -> Result<Cells> {
        let state = &self.0[0];
        let hash_column = |name: &String| -> Result<Vec<u64>> {
            let (values, salt) = (column(batch, name)?, state.hash_one(name));
            // A map's entries come in any order, which only a `Value` forgets.
            let flat = (!values.data_type().is_nested())
                .then(|| comparable_rows(std::slice::from_ref(values)))
                .transpose()?;
            let hash = |row| match &flat {
                _ if values.is_null(row) => 0,
                Some(rows) => state.hash_one((salt, rows.row(row).data())),
                None => state.hash_one((salt, members_at(values, row))),
            };
            Ok((0..values.len()).map(hash).collect())
        };
        Ok(Cells { columns: columns.iter().map(hash_column).try_collect()? })
    }
}

pub fn key_parts(key: &[String], batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    key.iter().map(|name| column(batch, name).cloned()).collect()
}

pub fn key_at(parts: &[ArrayRef], row: usize) -> Vec<Value> {
    parts.iter().map(|part| value_at(part, row)).collect()
}

fn column<'a>(batch: &'a RecordBatch, name: &str) -> Result<&'a ArrayRef> {
    batch
        .column_by_name(name)
        .ok_or_else(|| Error::failed(format!("the rows have no column {name}")))
}

/// Notices a key that comes again, in 9 to 20 bytes a key.
///
/// It keeps 76 bits of each. If two of a billion keys share them, which one run in 100,000 will see,
/// that run refuses the copy and the next one takes it.
#[derive(Default)]
pub struct KeySet {
    /// Many small sets, so that growing never copies much at once.
    by_first_bits: HashMap<u32, HashSet<[u32; 2]>>,
}

impl KeySet {
    /// Whether the key is new.
    pub fn insert(&mut self, [first, rest @ ..]: KeyHash) -> bool {
        self.by_first_bits.entry(first >> 20).or_default().insert(rest)
    }
}
