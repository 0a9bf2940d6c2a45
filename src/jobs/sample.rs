//! The part of a source that `init` and `discover` judge it by.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::snapshot::open_copy;
use crate::change::{Entry, Position, Time};
use crate::config::TargetConfig;
use crate::error::{ErrorKind, Result};
use crate::sink::Context;
use crate::sink::batches::Batches;
use crate::source::copy::{CopyOptions, FullCopy, ScanOptions, Source};
use crate::source::rows::RowOptions;
use crate::source::{self, Entries, Input, Progress};
use crate::target::{SourceFacts, takes_source};

/// Small, so that the sample ends close to its limits.
const RECORDS_AT_ONCE: usize = 1_000;
/// Under a low read limit, a full sample would take hours.
const LONGEST_SCAN: Duration = Duration::from_secs(60);

pub struct Sample {
    pub entries: Vec<Entry>,
    /// Set for a full copy, whose items do not say which attributes are their key.
    pub copy: Option<SourceFacts>,
    /// Whether the source was read to its end.
    pub is_whole: bool,
    /// Of the whole source, if it says.
    pub item_count: Option<u64>,
}

impl Sample {
    /// The start of recorded changes or, if the source is not that, of a full copy.
    pub async fn take(
        context: &Context,
        source: &Source,
        rows: RowOptions,
        read_units: Option<u32>,
        progress: &Progress,
    ) -> Result<Self> {
        let scan = ScanOptions { read_units, ..ScanOptions::default() };
        let options = &CopyOptions { rows, scan, partial: true, is_sample: true };
        let targets = &context.settings.targets;
        let has_key = targets.iter().all(|target| target.key.is_some());
        let mut not_changes = None;
        // Standard input can be read only once, so there the key decides.
        if let Source::Files(input) = source
            && !(has_key && *input == Input::Stdin)
        {
            let inputs = std::slice::from_ref(input);
            let changes = async {
                Self::start_of(source::recorded(&context.store, inputs, progress).await?, None)
                    .await
            };
            match changes.await {
                Ok(sample) => return Ok(sample),
                Err(error) if error.kind() != ErrorKind::Input => return Err(error),
                // These are changes, so reading them as a copy would not help.
                Err(error) if error.hint() == Some(source::VIEW_TYPE_HINT) => return Err(error),
                Err(error) => {
                    let hint = "if it is a full copy or plain rows, name its key with --key";
                    not_changes = (!has_key).then(|| error.with_hint(hint));
                }
            }
        }
        let knows_key = |copy: &FullCopy| {
            let mut keyless = targets.iter().filter(|target| target.key.is_none());
            let skips = |target: &TargetConfig| {
                copy.table
                    .as_ref()
                    .is_some_and(|table| !takes_source(target.named_sources(), table))
            };
            copy.key.is_some() || keyless.all(skips)
        };
        let copy = match not_changes {
            Some(error) if *source == Source::Files(Input::Stdin) => return Err(error),
            Some(error) => {
                let copy = open_copy(context, source, options, progress).await;
                copy.ok().filter(knows_key).ok_or(error)?
            }
            None => open_copy(context, source, options, progress).await?,
        };
        let facts = SourceFacts {
            key: copy.key.clone(),
            types: copy.types.clone(),
            ..SourceFacts::default()
        };
        let (item_count, time_limit) = (copy.item_count, copy.is_live.then_some(LONGEST_SCAN));
        let entries = copy.into_entries(Position::copied(Time::EPOCH, Time::EPOCH));
        Ok(Self { copy: Some(facts), item_count, ..Self::start_of(entries, time_limit).await? })
    }

    async fn start_of(mut entries: Entries, time_limit: Option<Duration>) -> Result<Self> {
        // The reader runs ahead of the sample, so its end alone does not show that all was taken.
        let (length, started) = (Arc::new(OnceLock::new()), Instant::now());
        let (ended, mut count) = (length.clone(), 0);
        let limited = std::iter::from_fn(move || {
            if count > 0 && time_limit.is_some_and(|limit| started.elapsed() > limit) {
                return None;
            }
            let entry = entries.next();
            match entry {
                Some(_) => count += 1,
                None => drop(ended.set(count)),
            }
            entry
        });
        let mut batches = Batches::new(Box::new(limited), RECORDS_AT_ONCE);
        let mut entries = Vec::new();
        for _ in 0..batches.look_ahead().await? {
            entries.extend(batches.next().await?.into_iter().flatten());
        }
        let is_whole = length.get() == Some(&entries.len());
        Ok(Self { entries, copy: None, is_whole, item_count: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::change::{Record, Rejected};

    fn entries(count: usize) -> Entries {
        let entry = Err(Rejected { record: Record::default(), reason: String::new() });
        Box::new(std::iter::repeat_n(entry, count).map(Ok))
    }

    #[tokio::test]
    async fn a_sample_knows_whether_a_limit_cut_it_short() {
        for (count, time_limit, expected) in [
            (1_500, None, (1_500, true)),
            (100_001, None, (100_000, false)),
            (1_500, Some(Duration::ZERO), (1, false)),
        ] {
            let sample = Sample::start_of(entries(count), time_limit).await.unwrap();
            assert_eq!((sample.entries.len(), sample.is_whole), expected);
        }
    }
}
