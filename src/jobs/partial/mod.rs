//! Logs whose updates hold only the columns that changed. Each batch is filled into whole images
//! from the tables, so it is written before the next one is looked at.

mod fill;
mod past;

use itertools::Itertools;

use self::fill::{Filled, Filler, Known};
use crate::change::{Change, Entry, Record, Rejected};
use crate::config::Delivery;
use crate::engine::SweepScope;
use crate::error::{Error, Result};
use crate::sink::batches::Batches;
use crate::sink::{Context, Report, Sink, Writer};
use crate::source::{Entries, Progress};
use crate::target::Routed;

/// What the user should hear of, for one target: how often, and where first.
#[derive(Default)]
struct Warnings {
    skipped: u64,
    mismatches: u64,
    first_mismatch: Option<Record>,
}

struct Run<'a> {
    context: &'a Context,
    sink: Sink,
    /// Both in the order of the targets.
    fillers: Vec<Filler>,
    warnings: Vec<Warnings>,
    matched_no_target: u64,
}

/// As `replay::apply_all`, for the entries of a partial `Log`.
pub async fn replay(
    context: &Context,
    sink: Sink,
    entries: Entries,
    progress: &Progress,
) -> (Report, Result<()>) {
    let warnings = sink.writers().iter().map(|_| Warnings::default()).collect();
    let mut run = Run { context, sink, fillers: Vec::new(), warnings, matched_no_target: 0 };
    let applied = run.apply_all(Batches::new(entries, context.settings.batch_size)).await;
    let finished = run.sink.finish(SweepScope::AllRows).await;
    for (writer, warnings) in run.sink.writers().iter().zip(&run.warnings) {
        warnings.warn(writer, progress);
    }
    (
        Report { matched_no_target: run.matched_no_target, ..run.sink.report() },
        applied.and(finished),
    )
}

impl Run<'_> {
    async fn load_rules(&mut self) -> Result<()> {
        self.fillers.clear();
        for writer in self.sink.writers() {
            let target = writer.load().await?.target;
            self.fillers.push(Filler::new(target, self.context.transform.is_some())?);
        }
        Ok(())
    }

    async fn apply_all(&mut self, mut batches: Batches) -> Result<()> {
        self.load_rules().await?;
        for writer in self.sink.writers() {
            writer.merge_from_now_on().await?;
        }
        if batches.look_ahead().await? > 1 {
            for (writer, filler) in self.sink.writers().iter().zip(&self.fillers) {
                let sample =
                    batches.peeked().flatten().filter(|change| filler.surely_takes(change));
                let sample: Vec<_> = sample.map(|change| filler.concealed(change)).try_collect()?;
                if !sample.is_empty() {
                    writer.prepare(&sample.iter().collect_vec()).await?;
                }
            }
        }
        while let Some(entries) = batches.next().await? {
            self.load_rules().await?;
            let mut records = entries.len();
            let shares = self.fill(entries).await?;
            // A target that others copy rows from must never be ahead of them.
            let shares = self.sink.writers().to_vec().into_iter().zip(shares).zip(&self.fillers);
            for (share, _) in shares.sorted_by_key(|(_, filler)| !filler.matches_on_values()) {
                self.sink
                    .commit(vec![share], std::mem::take(&mut records), Delivery::Direct)
                    .await?;
            }
        }
        Ok(())
    }

    async fn fill(&mut self, entries: Vec<Entry>) -> Result<Vec<Routed>> {
        let changes: Vec<Change> = entries
            .into_iter()
            .try_collect()
            .map_err(|rejected| Error::input(rejected.reason).at(rejected.record))?;
        let by_key = changes.iter().enumerate().into_group_map_by(|(_, change)| &change.key);
        let histories = by_key.into_values().sorted_by_key(|history| history[0].0).collect_vec();

        let mut known: Vec<Vec<Known>> = Vec::new();
        for (writer, filler) in self.sink.writers().iter().zip(&self.fillers) {
            let firsts: Vec<_> =
                histories.iter().map(|history| filler.concealed(history[0].1)).try_collect()?;
            let mut pasts = past::read(self.context, writer, &firsts.iter().collect_vec()).await?;
            for (past, first) in pasts.iter_mut().zip(&firsts) {
                if filler.target.erases_at(first, past.last.as_deref().unwrap_or_default())? {
                    past.image = None;
                }
            }
            known.push(pasts.into_iter().map(|past| filler.known(past)).try_collect()?);
        }

        let mut shares =
            self.fillers.iter().map(|filler| Routed::new(&filler.target)).collect_vec();
        let borrowers_first = (0..self.fillers.len())
            .sorted_by_key(|at| !self.fillers[*at].matches_on_values())
            .collect_vec();
        for (key, history) in histories.iter().enumerate() {
            let mut is_matched = vec![false; history.len()];
            let changes = history.iter().enumerate();
            for ((nth, (_, change)), &at) in changes.cartesian_product(&borrowers_first) {
                let filler = &self.fillers[at];
                // Before it is remembered, since later changes are filled from it.
                if filler.target.erases(change)? {
                    shares[at].erased += 1;
                    continue;
                }
                let borrow = || {
                    self.fillers
                        .iter()
                        .zip(&known)
                        .find_map(|(lender, known)| filler.borrow(lender, &known[key], change))
                };
                let outcome = filler
                    .fill(change, &known[at][key], borrow)
                    .map_err(|error| error.at(filler.target.table()))?;
                is_matched[nth] |= match &outcome {
                    Filled::Unmatched => false,
                    Filled::Whole { change: whole, .. } => {
                        whole.op.removes() == change.op.removes()
                    }
                    Filled::Unfillable { .. } | Filled::Past => true,
                };
                match outcome {
                    Filled::Whole { change, is_mismatch } => {
                        if is_mismatch {
                            self.warnings[at].mismatches += 1;
                            self.warnings[at]
                                .first_mismatch
                                .get_or_insert_with(|| change.record.clone());
                        }
                        filler.remember(&change, &mut known[at][key]);
                        let change = match filler.target.has_erasures() {
                            true => filler.target.as_stored_now(change)?,
                            false => Some(change),
                        };
                        shares[at].changes.extend(change);
                    }
                    Filled::Unfillable { change, reason } => {
                        shares[at].rejected.push(Rejected::of(&change, reason.to_owned()))
                    }
                    Filled::Unmatched => shares[at].unmatched += 1,
                    Filled::Past => self.warnings[at].skipped += 1,
                }
            }
            self.matched_no_target += is_matched.iter().filter(|it| !**it).count() as u64;
        }
        Ok(shares)
    }
}

impl Warnings {
    fn warn(&self, writer: &Writer, progress: &Progress) {
        let Self { skipped, mismatches, first_mismatch } = self;
        if *skipped > 0 {
            progress.warn(format_args!(
                "{}: skipped {skipped} change(s) that are no newer than what the table holds; that is expected if this log was applied before, or a newer full copy was loaded",
                writer.name()
            ));
        }
        if let Some(record) = first_mismatch {
            progress.warn(format_args!(
                "{}: {mismatches} update(s) replaced other values than their UO rows show, the first at {record}; an earlier log may be missing",
                writer.name()
            ));
        }
    }
}
