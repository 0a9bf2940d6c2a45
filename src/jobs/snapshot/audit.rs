//! Whether a table is sound in itself, by the dates and flags that its users query. No I/O.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::digest::KeyHash;
use super::index::{IndexEntry, RowNumber};
use crate::change::Time;
use crate::change::verdict::Flaw;
use crate::config::HistoryColumns;

/// A version's audit columns.
#[derive(Debug, Clone, Copy)]
pub struct Dates {
    pub from: Option<Time>,
    pub to: Option<Time>,
    pub active: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub key: KeyHash,
    pub from: i64,
    /// The first instant that it does not cover.
    pub until: i64,
    pub row: RowNumber,
}

#[derive(Default)]
pub struct Audit {
    /// By row: whether it is active, and whether that contradicts `_cdc_end`.
    states: Vec<(bool, bool)>,
    /// How many keys have each flaw, and a row of one of them.
    found: BTreeMap<Flaw, (u64, RowNumber)>,
}

impl Audit {
    pub fn note(&mut self, flaw: Flaw, row: RowNumber) {
        self.found.entry(flaw).or_insert((0, row)).0 += 1;
    }

    /// Returns the `from` and `until` of its span.
    pub fn add_version(
        &mut self,
        conventions: &HistoryColumns,
        row: RowNumber,
        dates: Dates,
        is_current: bool,
    ) -> [i64; 2] {
        let is_open = dates.to.is_none_or(|to| to >= conventions.open_end.unwrap_or(Time::MAX));
        let is_active = dates.active.unwrap_or(is_open);
        let from = dates.from.unwrap_or(Time::EPOCH).micros();
        let until = match dates.to {
            Some(to) => to.micros() + conventions.gap_micros(),
            None if is_active => i64::MAX,
            None => from,
        };
        self.states.resize(row as usize, (false, false));
        self.states.push((is_active, is_active != is_current));
        [from, until]
    }

    /// Takes the spans of one key's versions.
    pub fn check_versions(&mut self, spans: &[Span]) {
        let spans = spans.iter().copied().sorted_unstable().collect_vec();
        let states = || spans.iter().map(|span| self.states[span.row as usize]);
        let flaws = [
            (Flaw::SeveralActive, states().filter(|(is_active, _)| *is_active).count() > 1),
            (Flaw::WrongFlag, states().any(|(_, is_wrong)| is_wrong)),
            (Flaw::Overlap, overlap(&spans)),
        ];
        for (flaw, _) in flaws.into_iter().filter(|(_, is_found)| *is_found) {
            self.note(flaw, spans[0].row);
        }
    }

    /// Takes a mirror's rows of one key.
    pub fn check_rows(&mut self, rows: &[IndexEntry]) {
        if let [first, _, ..] = rows {
            self.note(Flaw::SeveralRows, first.row);
        }
    }

    /// Each flaw with how many keys have it, by a row of one of them.
    pub fn finish(self) -> Vec<(RowNumber, (Flaw, u64))> {
        self.found.into_iter().map(|(flaw, (keys, row))| (row, (flaw, keys))).collect()
    }
}

/// Among spans sorted by their start, if any two overlap then two neighbours do.
fn overlap(spans: &[Span]) -> bool {
    let covering = spans.iter().filter(|span| span.from < span.until);
    covering.clone().zip(covering.skip(1)).any(|(earlier, later)| later.from < earlier.until)
}
