//! The rule of a snapshot: each key's verdict, from a compact index of the stored rows. No I/O.
//! `engine::athena::sql::table_copy` says the same in SQL.

use foldhash::HashSet;

use super::digest::{KeyHash, KeySet};
use crate::change::Time;
use crate::change::verdict::Verdict;

/// Neither closed nor flagged as deleted.
pub const CURRENT: u8 = 1;
/// It holds a change from after the stamp.
pub const LATER: u8 = 1 << 1;
/// A version that spans the stamp.
pub const COVERS: u8 = 1 << 2;
/// A mirror's row that is older than its tombstone, which the next sweep would delete.
pub const OLDER_THAN_TOMBSTONE: u8 = 1 << 3;
/// From another source table than the copy.
pub const OTHER_SOURCE: u8 = 1 << 4;
/// A version that a removal closed after the stamp.
pub const REMOVED_LATER: u8 = 1 << 5;
const SEEN: u8 = 1 << 6;

/// A row's place in the order in which the table was read.
pub type RowNumber = u32;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct IndexEntry {
    pub key: KeyHash,
    pub row: RowNumber,
    pub values: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Judgement {
    pub verdict: Verdict,
    pub is_written: bool,
    /// A mirror has the key more than once, so its rows must go before the item is written.
    pub clears: bool,
    pub current: Option<RowNumber>,
}

#[derive(Default)]
pub struct Index {
    pub is_history: bool,
    /// The table has had a whole snapshot, so it knows which keys did not exist.
    pub has_had_snapshot: bool,
    /// The copy is read after the table, and may hold changes that the table has yet to get.
    pub is_copy_live: bool,
    /// The flags above, by row.
    pub flags: Vec<u8>,
    /// Only under `effective_time`: by row, the date of its last change.
    pub dates: Vec<Time>,
    /// Keys with a tombstone from after the stamp.
    pub removed_later: HashSet<KeyHash>,
    /// The copy's keys that have no entry.
    unmatched: KeySet,
}

impl Index {
    /// Judges an item of the copy, which `effective_time` may date, by its key's stored `rows`.
    /// `None` if its key came before.
    pub fn judge(
        &mut self,
        key: KeyHash,
        rows: &[IndexEntry],
        values: u64,
        date: Option<Time>,
    ) -> Option<Judgement> {
        let is_first = match rows.first().map(|entry| entry.row as usize) {
            Some(row) => {
                let before = self.flags[row];
                self.flags[row] |= SEEN;
                before & SEEN == 0
            }
            None => self.unmatched.insert(key),
        };
        let current = self.with(rows, CURRENT).next();
        let clears = !self.is_history && rows.len() > 1;
        let is_sound = !clears
            && self.with(rows, CURRENT).count() == 1
            && !self.any(rows, OLDER_THAN_TOMBSTONE);
        let is_outdated = date.is_some_and(|date| self.date_of(rows) > Some(date));
        let verdict = match current {
            Some(row) if is_sound && row.values == values => Verdict::Identical,
            _ if is_outdated || self.is_later(key, rows) => Verdict::Later,
            Some(_) => Verdict::Changed,
            None => Verdict::New,
        };
        let is_written = matches!(verdict, Verdict::New | Verdict::Changed)
            || (self.is_history && self.lacks_version_at_stamp(rows, values, date.is_some()));
        let (clears, current) = (clears && is_written, current.map(|entry| entry.row));
        is_first.then_some(Judgement { verdict, is_written, clears, current })
    }

    /// Whether a history must gain the copy's values at the stamp, as if the copy had come first.
    ///
    /// Copying takes time, so values that a later version has may come from that version. They are
    /// left out only if the table knows the key's state at the stamp without them.
    fn lacks_version_at_stamp(&self, rows: &[IndexEntry], values: u64, is_dated: bool) -> bool {
        let is_stored = rows.iter().any(|row| row.values == values);
        match self.any(rows, COVERS) {
            true => !is_stored && !self.is_copy_live,
            false => !(is_stored && (self.has_had_snapshot || is_dated)),
        }
    }

    /// The same for a key that the copy lacks, which a later removal may explain.
    fn lacks_removal_at_stamp(&self, rows: &[IndexEntry]) -> bool {
        self.any(rows, COVERS) && !self.any(rows, REMOVED_LATER) && !self.is_copy_live
    }

    /// If the copy did not have the key of these rows: its current row, its verdict, and whether a
    /// removal is written.
    pub fn missing(
        &self,
        rows: &[IndexEntry],
        deletes: bool,
    ) -> Option<(RowNumber, Verdict, bool)> {
        let current =
            self.with(rows, CURRENT).next().filter(|_| !self.any(rows, SEEN | OTHER_SOURCE))?;
        let verdict = match deletes {
            false => Verdict::Kept,
            true if self.is_later(current.key, rows) => Verdict::Later,
            true => Verdict::Deleted,
        };
        let is_written = verdict == Verdict::Deleted
            || (verdict == Verdict::Later && self.lacks_removal_at_stamp(rows));
        Some((current.row, verdict, is_written))
    }

    /// Whether the key of these rows is of the copy's source table, and has a current row.
    pub fn is_current(&self, rows: &[IndexEntry]) -> bool {
        self.any(rows, CURRENT) && !self.any(rows, OTHER_SOURCE)
    }

    fn date_of(&self, rows: &[IndexEntry]) -> Option<Time> {
        rows.iter().filter_map(|entry| self.dates.get(entry.row as usize).copied()).max()
    }

    fn is_later(&self, key: KeyHash, rows: &[IndexEntry]) -> bool {
        self.any(rows, LATER) || self.removed_later.contains(&key)
    }

    fn with<'a>(&self, rows: &'a [IndexEntry], flags: u8) -> impl Iterator<Item = &'a IndexEntry> {
        rows.iter().filter(move |entry| self.flags[entry.row as usize] & flags != 0)
    }

    fn any(&self, rows: &[IndexEntry], flags: u8) -> bool {
        self.with(rows, flags).next().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: KeyHash = [1, 2, 3];

    /// One key's rows, as flags and values.
    fn index(is_history: bool, rows: &[(u8, u64)]) -> (Index, Vec<IndexEntry>) {
        let flags = rows.iter().map(|(flags, _)| *flags).collect();
        let entries = (0..).zip(rows).map(|(row, it)| IndexEntry { key: KEY, row, values: it.1 });
        (Index { is_history, flags, ..Index::default() }, entries.collect())
    }

    #[test]
    fn an_item_is_written_only_where_nothing_later_stands_against_it() {
        let (mirror, history) = (false, true);
        for (is_history, rows, expected) in [
            (mirror, &[][..], (Verdict::New, true)),
            (mirror, &[(CURRENT | LATER, 7)], (Verdict::Identical, false)),
            (mirror, &[(CURRENT | LATER, 8)], (Verdict::Later, false)),
            (mirror, &[(CURRENT | OLDER_THAN_TOMBSTONE, 7)], (Verdict::Changed, true)),
            (mirror, &[(CURRENT, 7), (CURRENT, 7)], (Verdict::Changed, true)),
            (mirror, &[(0, 7)], (Verdict::New, true)),
            (history, &[(COVERS | CURRENT, 7)], (Verdict::Identical, false)),
            (history, &[(COVERS | LATER, 7), (CURRENT | LATER, 8)], (Verdict::Later, false)),
            (history, &[(COVERS | LATER, 6), (CURRENT | LATER, 7)], (Verdict::Identical, false)),
            (history, &[(COVERS | LATER, 6), (CURRENT | LATER, 8)], (Verdict::Later, true)),
            (history, &[(LATER, 7), (CURRENT | LATER, 8)], (Verdict::Later, true)),
            (history, &[(LATER, 8), (CURRENT | LATER, 7)], (Verdict::Identical, true)),
            (history, &[(CURRENT | LATER, 8)], (Verdict::Later, true)),
        ] {
            let (mut index, rows) = index(is_history, rows);
            let judgement = index.judge(KEY, &rows, 7, None).unwrap();
            assert_eq!((judgement.verdict, judgement.is_written), expected, "{rows:?}");
            assert_eq!(index.judge(KEY, &rows, 7, None), None, "the key is repeated");
            assert_eq!(index.missing(&rows, true), None);
        }
    }

    #[test]
    fn a_change_made_while_copying_is_not_written_into_a_history_that_knows_better() {
        let is_written =
            |mut index: Index, rows: Vec<_>| index.judge(KEY, &rows, 7, None).unwrap().is_written;
        let (inserted, rows) = index(true, &[(CURRENT | LATER, 7)]);
        assert!(!is_written(Index { has_had_snapshot: true, ..inserted }, rows));
        let (busy, rows) = index(true, &[(COVERS | LATER, 5), (CURRENT | LATER, 6)]);
        assert!(!is_written(Index { is_copy_live: true, ..busy }, rows));
    }

    #[test]
    fn a_missing_key_is_closed_at_the_stamp_unless_a_later_removal_explains_it() {
        for (first, expected) in [(COVERS, true), (COVERS | REMOVED_LATER, false), (0, false)] {
            let (index, rows) = index(true, &[(first | LATER, 6), (CURRENT | LATER, 8)]);
            let (_, verdict, is_written) = index.missing(&rows, true).unwrap();
            assert_eq!((verdict, is_written), (Verdict::Later, expected));
            assert!(index.missing(&rows, false).is_some_and(|(_, _, is_written)| !is_written));
        }
    }
}
