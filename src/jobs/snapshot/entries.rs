//! A record of each stored row, sorted by key in a temporary file, so that memory holds few of them.

use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{RecordBatch, UInt64Array};
use itertools::Itertools;

use super::digest::KeyHash;
use super::index::{IndexEntry, RowNumber};
use crate::engine::sort::Sorter;
use crate::error::Result;
use crate::store::local::{temporary_error, temporary_file};

const SORTED_IN_MEMORY_BYTES: usize = 4 << 20;
const RECORDS_AT_ONCE: usize = 1 << 12;
/// The first key of each block is in memory, and a search reads about one block.
const ENTRIES_PER_BLOCK: usize = 32;

/// Sorts records of `WORDS` numbers, the first two of which are made by [`key_words`].
pub struct Records<const WORDS: usize> {
    waiting: Vec<[u64; WORDS]>,
    sorter: Sorter,
}

pub fn key_words([a, b, c]: KeyHash, row: RowNumber) -> [u64; 2] {
    [[a, b], [c, row]].map(|[high, low]| u64::from(high) << 32 | u64::from(low))
}

pub fn key_and_row([first, second]: [u64; 2]) -> (KeyHash, RowNumber) {
    ([(first >> 32) as u32, first as u32, (second >> 32) as u32], second as u32)
}

impl<const WORDS: usize> Records<WORDS> {
    pub fn new() -> Self {
        let sorter = Sorter::new(vec![0, 1], None).holding(SORTED_IN_MEMORY_BYTES);
        Self { waiting: Vec::new(), sorter }
    }

    pub fn push(&mut self, record: [u64; WORDS]) -> Result<()> {
        self.waiting.push(record);
        if self.waiting.len() == RECORDS_AT_ONCE { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        let column = |word: usize| {
            let values = UInt64Array::from_iter_values(waiting.iter().map(|record| record[word]));
            (word.to_string(), Arc::new(values) as _)
        };
        self.sorter.push(RecordBatch::try_from_iter((0..WORDS).map(column))?)
    }

    /// By key, and then by row.
    pub fn sorted(mut self) -> Result<impl Iterator<Item = Result<[u64; WORDS]>>> {
        self.flush()?;
        let records = |rows: RecordBatch| {
            let columns: [_; WORDS] =
                std::array::from_fn(|word| rows.column(word).as_primitive::<UInt64Type>().clone());
            (0..rows.num_rows()).map(move |row| columns.each_ref().map(|values| values.value(row)))
        };
        Ok(self.sorter.finish()?.map_ok(records).flatten_ok())
    }
}

type Stored = [[u8; 8]; 3];

fn entry(stored: &Stored) -> IndexEntry {
    let [first, second, values] = stored.map(u64::from_le_bytes);
    let (key, row) = key_and_row([first, second]);
    IndexEntry { key, row, values }
}

/// The default has no entries.
#[derive(Default)]
pub struct Entries {
    file: Option<File>,
    count: usize,
    first_keys: Vec<KeyHash>,
    /// Buffers of the last search.
    read: Vec<Stored>,
    found: Vec<IndexEntry>,
}

impl Entries {
    /// The last word of a record is the hash of the row's values.
    pub fn new(records: Records<3>) -> Result<Self> {
        let (mut entries, mut file) = (Self::default(), BufWriter::new(temporary_file()?));
        for record in records.sorted()? {
            let stored = record?.map(u64::to_le_bytes);
            if entries.count.is_multiple_of(ENTRIES_PER_BLOCK) {
                entries.first_keys.push(entry(&stored).key);
            }
            entries.count += 1;
            file.write_all(stored.as_flattened()).map_err(temporary_error)?;
        }
        let file = file.into_inner().map_err(|error| temporary_error(error.into_error()))?;
        Ok(Self { file: Some(file), ..entries })
    }

    pub fn of(&mut self, key: KeyHash) -> Result<&[IndexEntry]> {
        let later = self.first_keys.partition_point(|first| *first < key);
        let end =
            later + self.first_keys[later..].iter().take_while(|first| **first == key).count();
        let [start, end] =
            [later.saturating_sub(1), end].map(|it| self.count.min(it * ENTRIES_PER_BLOCK));
        self.read.resize(end - start, Stored::default());
        if let Some(file) = self.file.as_mut().filter(|_| start < end) {
            (file.seek(SeekFrom::Start((start * size_of::<Stored>()) as u64)))
                .and_then(|_| file.read_exact(self.read.as_flattened_mut().as_flattened_mut()))
                .map_err(temporary_error)?;
        }
        self.found.clear();
        self.found.extend(self.read.iter().map(entry).filter(|entry| entry.key == key));
        Ok(&self.found)
    }

    pub fn for_each_key(&self, visit: impl FnMut(&[IndexEntry])) -> Result<()> {
        let Some(mut file) = self.file.as_ref().map(BufReader::new) else {
            return Ok(());
        };
        file.rewind().map_err(temporary_error)?;
        let next = |_| {
            let mut stored = Stored::default();
            file.read_exact(stored.as_flattened_mut()).map_err(temporary_error)?;
            Ok(entry(&stored))
        };
        for_each_group((0..self.count).map(next), |entry| entry.key, visit)
    }
}

/// Visits the neighbours that share a key together.
pub fn for_each_group<T>(
    sorted: impl Iterator<Item = Result<T>>,
    key: impl Fn(&T) -> KeyHash,
    mut visit: impl FnMut(&[T]),
) -> Result<()> {
    let mut group = Vec::new();
    for next in sorted {
        let next = next?;
        if group.first().is_some_and(|first| key(first) != key(&next)) {
            visit(&group);
            group.clear();
        }
        group.push(next);
    }
    if !group.is_empty() {
        visit(&group);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_keys_entries_are_found_whole_across_blocks() {
        let rows_of = |key: u32| if key.is_multiple_of(7) { 70 } else { key % 3 };
        let mut records = Records::new();
        for (key, row) in
            (1..200).rev().flat_map(|key| (0..rows_of(key)).map(move |row| (key, row)))
        {
            let [first, second] = key_words([0, 1, key], row);
            records.push([first, second, key.into()]).unwrap();
        }
        let mut entries = Entries::new(records).unwrap();
        let expected = |number: u32| {
            let rows = 0..if (1..200).contains(&number) { rows_of(number) } else { 0 };
            rows.map(|row| IndexEntry { key: [0, 1, number], row, values: number.into() })
                .collect_vec()
        };
        for key in 0..=200 {
            assert_eq!(entries.of([0, 1, key]).unwrap(), expected(key));
        }
        let mut all = Vec::new();
        entries.for_each_key(|rows| all.push(rows.to_vec())).unwrap();
        assert_eq!(all, (1..200).map(expected).filter(|it| !it.is_empty()).collect_vec());
    }
}
