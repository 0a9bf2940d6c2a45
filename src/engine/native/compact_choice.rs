//! Where compaction pays: by the share of deleted rows, and by the number of small files. No I/O.

use itertools::Itertools;

use super::data_files::{FULL_FILE_BYTES, FULL_FILE_ROWS};
use super::small_files::Candidate;

/// This is far enough below a full file that one run does not rewrite the output of the last.
pub const SMALL_FILE_BYTES: u64 = FULL_FILE_BYTES as u64 / 2;
/// Up to this size, rewriting a table whole costs next to nothing.
pub const SMALL_TABLE_BYTES: u64 = FULL_FILE_BYTES as u64;
/// Each row's origin takes 8 bytes of memory. Two small files must fit in one run.
pub const MAX_ROWS_PER_RUN: u64 = 2 * FULL_FILE_ROWS;
/// A file is rewritten when one of this many of its rows is deleted. Each deleted row then costs
/// three rewritten ones.
const ROWS_PER_DELETED_ROW: u64 = 4;
/// Each file costs a reader a request or two.
const MIN_SMALL_FILES: usize = 8;

pub fn has_many_deleted_rows(rows: u64, deleted: u64) -> bool {
    deleted > 0 && deleted * ROWS_PER_DELETED_ROW >= rows
}

/// Chooses among files that can be merged with each other. With `takes_all`, it leaves no deleted
/// row and at most one small file.
pub fn choose(files: Vec<Candidate>, takes_all: bool) -> Vec<Candidate> {
    let (mut chosen, mut small): (Vec<_>, Vec<_>) = files.into_iter().partition(|file| {
        let deleted = file.rows - file.live_rows;
        has_many_deleted_rows(file.rows, deleted) || (takes_all && deleted > 0)
    });
    small.retain(|file| file.bytes < SMALL_FILE_BYTES && file.rows < FULL_FILE_ROWS);
    small.sort_by_key(|file| file.bytes);
    if !takes_all {
        // A few tiny files are no reason to rewrite one that is far larger.
        let mut total: u64 = chosen.iter().chain(&small).map(|file| file.bytes).sum();
        while let Some(largest) =
            small.pop_if(|largest| largest.bytes > 2 * (total - largest.bytes))
        {
            total -= largest.bytes;
        }
    }
    if !chosen.is_empty() || small.len() >= if takes_all { 2 } else { MIN_SMALL_FILES } {
        chosen.extend(small);
    }
    chosen.into_iter().sorted_by_key(|file| file.id).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each file is its megabytes, and the percentage of its rows that are deleted.
    fn chosen(files: &[(u64, u64)], takes_all: bool) -> Vec<usize> {
        let candidate = |(id, (megabytes, deleted)): (usize, &(u64, u64))| Candidate {
            id,
            bytes: megabytes << 20,
            rows: 100,
            live_rows: 100 - deleted,
        };
        let files = files.iter().enumerate().map(candidate).collect();
        choose(files, takes_all).iter().map(|file| file.id).collect()
    }

    #[test]
    fn a_few_deleted_rows_or_small_files_are_left_unless_all_is_asked_for() {
        let files = [(32, 1), (32, 24), (32, 0), (1, 0), (1, 0)];
        assert_eq!(chosen(&files, false), [0; 0]);
        assert_eq!(chosen(&files, true), [0, 1, 3, 4]);
        assert_eq!(chosen(&[(32, 0), (1, 0)], true), [0; 0]);
    }

    #[test]
    fn files_that_one_run_could_not_join_are_not_small() {
        let file =
            |id| Candidate { id, bytes: 1, rows: MAX_ROWS_PER_RUN, live_rows: MAX_ROWS_PER_RUN };
        assert!(choose((0..10).map(file).collect(), true).is_empty());
    }

    #[test]
    fn many_deleted_rows_or_small_files_are_rewritten_without_a_much_larger_file() {
        assert_eq!(chosen(&[(32, 24), (32, 25), (1, 0)], false), [1, 2]);
        assert_eq!(chosen(&[(15, 0), (1, 50)], false), [1]);
        assert_eq!(chosen(&[(1, 0); 8], false).len(), 8);
    }
}
