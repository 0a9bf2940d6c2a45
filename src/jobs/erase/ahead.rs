//! Finds the keys whose stored changes are dated ahead of this machine's clock. Such changes would
//! pass for a new life, so the key's erasure must reach past them.

use std::collections::BTreeMap;

use super::scope::{Erasure, Scope};
use crate::change::{Entry, Record, Time};
use crate::error::Result;
use crate::sink::Context;
use crate::target::key_if_made_since;

/// By a key's number, the time of its newest change.
#[derive(Default)]
pub struct Ahead(BTreeMap<usize, Time>);

impl Ahead {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, number: usize, time: Time) {
        self.0.entry(number).and_modify(|it| *it = time.max(*it)).or_insert(time);
    }

    /// Adds the changes in the logs and dead letters that were made at `now` or later.
    pub async fn add_records(
        &mut self,
        context: &Context,
        scope: &Scope,
        erasure: &Erasure,
        now: Time,
    ) -> Result<()> {
        let visit = |entry: &Entry| {
            if let Some((key, time)) = key_if_made_since(entry, now)
                && let groups = erasure.groups.iter().zip(&erasure.numbers)
                && let Some(number) = scope.target.find_key(groups, &key, Record::of(entry))?
            {
                self.add(number, time);
            }
            Ok(())
        };
        context.journal.visit_records(scope.name(), visit).await
    }

    /// The erasure times of the keys that need a later one than `now`.
    pub fn later_times(&self, now: Time) -> BTreeMap<usize, Time> {
        let times = self.0.iter().map(|(number, newest)| (*number, end_of_second(*newest)));
        times.filter(|(_, time)| *time > now).collect()
    }
}

/// Streams round times down to the second, so the whole of a second is erased.
pub fn end_of_second(time: Time) -> Time {
    time.start_of_second().plus_micros(1_000_000)
}
