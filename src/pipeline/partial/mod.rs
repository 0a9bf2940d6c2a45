//! Logs whose updates hold only the columns that changed. Each batch is filled into whole images
//! from the tables, so it is written before the next one is looked at.

mod fill;
mod past;

use itertools::Itertools;

use self::fill::{Filler, Known, Outcome};
use super::batches::Batches;
use super::{Context, Pipeline, Races, Report, Routed, Writer, dead_letters};
use crate::change::{Change, Entry, Record};
use crate::config::Mode;
use crate::error::{Error, Result};
use crate::source::{Entries, Progress};

/// What the user should hear of, for one target: how often, and where first.
#[derive(Default)]
struct Noted {
    skipped: u64,
    surprises: u64,
    first_surprise: Option<Record>,
}

struct Run {
    pipeline: Pipeline,
    /// Both in the order of the targets.
    fillers: Vec<Filler>,
    noted: Vec<Noted>,
}

/// As `replay::replay`, for the entries of a partial `Log`.
pub async fn replay(
    context: &Context,
    entries: Entries,
    input_name: &str,
    progress: &Progress,
) -> (Report, Result<()>) {
    let mut run = match Run::new(context, input_name).await {
        Ok(run) => run,
        Err(error) => return (Report::default(), Err(error)),
    };
    let applied = run.apply_all(Batches::new(entries, context.settings.batch_size)).await;
    let finished = run.pipeline.finish(Races::All).await;
    for (writer, noted) in run.pipeline.writers().zip(&run.noted) {
        noted.warn(writer, progress);
    }
    (run.pipeline.report(), applied.and(finished))
}

impl Run {
    async fn new(context: &Context, input_name: &str) -> Result<Self> {
        let pipeline = Pipeline::new(context, input_name)?;
        let mut fillers = Vec::new();
        for Writer { target, name, .. } in pipeline.writers() {
            let history = match context.find_table(name).await? {
                Some(table) => table.history,
                None => (target.mode == Some(Mode::Scd2))
                    .then(|| target.history.clone().unwrap_or_default()),
            };
            fillers.push(Filler::new(context, target, history.as_ref())?);
        }
        let noted = fillers.iter().map(|_| Noted::default()).collect();
        Ok(Self { pipeline, fillers, noted })
    }

    async fn apply_all(&mut self, mut batches: Batches) -> Result<()> {
        if batches.look_ahead().await? > 1 {
            for (writer, filler) in self.pipeline.writers().zip(&self.fillers) {
                let sample =
                    batches.peeked().flatten().filter(|change| filler.surely_takes(change));
                let sample: Vec<_> = sample.map(|change| filler.concealed(change)).try_collect()?;
                if !sample.is_empty() {
                    writer.prepare(&sample.iter().collect_vec()).await?;
                }
            }
        }
        while let Some(entries) = batches.next().await? {
            self.pipeline.records += entries.len() as u64;
            let shares = self.fill(entries).await?;
            // A target that lends its rows must never be ahead of one that borrows them.
            let lanes = self.pipeline.lanes.iter_mut().zip(shares).zip(&self.fillers);
            for ((lane, share), _) in lanes.sorted_by_key(|(_, filler)| !filler.matches_on_values())
            {
                lane.failure = lane.writer.apply(share).await.err();
                lane.failure.clone().map_or(Ok(()), Err)?;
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
        let stories = by_key.into_values().sorted_by_key(|story| story[0].0).collect_vec();

        let mut known: Vec<Vec<Known>> = Vec::new();
        for (writer, filler) in self.pipeline.writers().zip(&self.fillers) {
            let firsts: Vec<_> =
                stories.iter().map(|story| filler.concealed(story[0].1)).try_collect()?;
            let pasts = past::read(writer, &firsts.iter().collect_vec()).await?;
            known.push(pasts.into_iter().map(|past| filler.known(past)).collect());
        }

        let mut shares = self.fillers.iter().map(|_| Routed::default()).collect_vec();
        let borrowers_first = (0..self.fillers.len())
            .sorted_by_key(|at| !self.fillers[*at].matches_on_values())
            .collect_vec();
        for (key, story) in stories.iter().enumerate() {
            for ((_, change), &at) in story.iter().cartesian_product(&borrowers_first) {
                let filler = &self.fillers[at];
                let borrow = || {
                    self.fillers
                        .iter()
                        .zip(&known)
                        .find_map(|(lender, known)| filler.borrow(lender, &known[key], change))
                };
                let outcome = filler
                    .fill(change, &known[at][key], borrow)
                    .map_err(|error| error.at(&self.pipeline.lanes[at].writer.name))?;
                match outcome {
                    Outcome::Whole { change, is_surprise } => {
                        if is_surprise {
                            self.noted[at].surprises += 1;
                            self.noted[at]
                                .first_surprise
                                .get_or_insert_with(|| change.record.clone());
                        }
                        filler.remember(&change, &mut known[at][key]);
                        shares[at].changes.push(change);
                    }
                    Outcome::Unfillable { change, reason } => {
                        shares[at].rejected.push(dead_letters::reject(&change, reason.to_owned()))
                    }
                    Outcome::Unmatched => shares[at].unmatched += 1,
                    Outcome::Past => self.noted[at].skipped += 1,
                }
            }
        }
        Ok(shares)
    }
}

impl Noted {
    fn warn(&self, writer: &Writer, progress: &Progress) {
        let Self { skipped, surprises, first_surprise } = self;
        if *skipped > 0 {
            progress.warn(format_args!(
                "{}: skipped {skipped} change(s) that are no newer than what the table holds; that is right if this log was applied before, or a snapshot since",
                writer.name
            ));
        }
        if let Some(record) = first_surprise {
            progress.warn(format_args!(
                "{}: {surprises} update(s) replaced other values than their UO rows show, the first at {record}; an earlier log may be missing",
                writer.name
            ));
        }
    }
}
