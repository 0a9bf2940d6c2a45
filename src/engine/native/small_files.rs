//! Chooses the small files that a commit merges into its own, so that their number stays low.

use itertools::Itertools;

/// Files are merged when this many are of about one size, so a row is rewritten only a few times.
const FILES_PER_TIER: usize = 4;
const SMALLEST_TIER_BYTES: u64 = 64 << 10;
/// Larger files are left to compaction.
pub const MAX_MERGED_FILE_BYTES: u64 = 4 << 20;
/// Bounds the time that merging adds to one commit.
pub const MAX_MERGED_BYTES: u64 = 32 << 20;

/// A data file, and how many of its rows are still needed.
#[derive(Debug, Clone, Copy)]
pub struct Candidate {
    pub id: usize,
    pub bytes: u64,
    pub rows: u64,
    pub live_rows: u64,
}

impl Candidate {
    fn live_bytes(&self) -> u64 {
        (u128::from(self.bytes) * u128::from(self.live_rows) / u128::from(self.rows.max(1))) as u64
    }

    fn tier(&self) -> Option<u32> {
        (self.live_bytes() / SMALLEST_TIER_BYTES).checked_ilog(FILES_PER_TIER as u64)
    }

    fn is_mostly_deleted(&self) -> bool {
        self.live_rows * 4 <= self.rows
    }
}

/// Chooses among files that can be merged with each other, and subtracts their size from `budget`.
pub fn choose(candidates: impl IntoIterator<Item = Candidate>, budget: &mut u64) -> Vec<usize> {
    let small: Vec<_> = (candidates.into_iter())
        .filter(|file| file.live_bytes() <= MAX_MERGED_FILE_BYTES)
        .sorted_by_key(Candidate::live_bytes)
        .collect();
    let tiers = small.iter().filter(|file| !file.is_mostly_deleted()).counts_by(Candidate::tier);
    small
        .iter()
        .filter(|file| file.is_mostly_deleted() || tiers[&file.tier()] >= FILES_PER_TIER)
        .map_while(|file| {
            *budget = budget.checked_sub(file.live_bytes())?;
            Some(file.id)
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_small_commits_leave_few_files_and_rewrite_each_byte_a_few_times() {
        let (mut sizes, mut rewritten) = (Vec::<u64>::new(), 0);
        for _ in 0..2_000 {
            let candidate =
                |(id, bytes): (usize, &u64)| Candidate { id, bytes: *bytes, rows: 1, live_rows: 1 };
            let mut budget = MAX_MERGED_BYTES;
            let chosen = choose(sizes.iter().enumerate().map(candidate), &mut budget);
            let folded: u64 = chosen.iter().sorted().rev().map(|id| sizes.remove(*id)).sum();
            sizes.push(folded + 10_000);
            rewritten += folded;
            assert!(sizes.len() <= 25, "{sizes:?}");
        }
        assert!(rewritten < 5 * sizes.iter().sum::<u64>());
    }
}
