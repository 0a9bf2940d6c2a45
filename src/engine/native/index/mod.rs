//! Indexes of data files, with which a batch costs its own size instead of the table's.
//!
//! An index is a function of one immutable data file, so no other writer can make it stale, and no
//! commit mentions it. If it is missing or damaged, the data file is read instead.

mod build;
mod by_key;
mod by_position;
mod disk_cache;
mod file;
mod pages;
mod search;
mod unused;

use iceberg::spec::{DataFile, NestedFieldRef};
use itertools::Itertools;

pub use self::build::{Builder, Built};
pub use self::disk_cache::DiskCache;
pub use self::search::{KeySearch, rows_at};
pub use self::unused::{remove_all, remove_unused, unused};
use super::table::LoadedTable;

/// Smaller data files are read as cheaply as an index of theirs would be.
pub const MIN_FILE_BYTES: u64 = 256 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    ByKey,
    ByPosition,
}

impl Kind {
    fn is_for(self, table: &LoadedTable, file: &DataFile) -> bool {
        // An index is built in memory, so another engine's very large file gets none.
        let (least_bytes, is_too_large) = match self {
            Self::ByKey => (table.files.min_indexed_bytes, file.record_count() > 2 << 20),
            Self::ByPosition => {
                (4 * table.files.min_indexed_bytes, file.file_size_in_bytes() > 96 << 20)
            }
        };
        // Changes that arrive in order need no closed version, and late ones search them by time.
        file.file_size_in_bytes() >= least_bytes && !is_too_large && !table.is_all_closed(file)
    }
}

/// The places of a key's columns, in the order in which they are hashed.
fn in_hashed_order(key: &[NestedFieldRef]) -> impl Iterator<Item = usize> {
    (0..key.len()).sorted_by_key(|part| key[*part].id)
}
