//! Applies recorded entries in batches, reading and drafting the next while one is written.

use std::collections::VecDeque;
use std::pin::pin;

use futures::future::{maybe_done, try_join_all};
use itertools::{Itertools, izip};

use super::batches::Batches;
use super::draft::EarlyDraft;
use super::{Context, Lane, Pipeline, Races, Report, Routed, source_table};
use crate::error::{Error, Result};
use crate::source::Entries;

/// Applies all entries. The report tells what was done even when the result is an error.
/// `input_name` names the table when neither the settings nor the records do.
pub async fn replay(context: &Context, entries: Entries, input_name: &str) -> (Report, Result<()>) {
    let mut batches = Batches::on_demand(entries, context.settings.batch_size);
    let (mut pipeline, sampled) = match start(context, &mut batches, input_name).await {
        Ok(started) => started,
        Err(error) => return (Report::default(), Err(error)),
    };
    let applied = apply_all(&mut pipeline, &mut batches, sampled).await;
    let finished = pipeline.finish(Races::Own).await;
    (pipeline.report(), applied.and(finished))
}

/// Returns the pipeline, and how many batches were read ahead for the tables that do not exist yet.
async fn start(
    context: &Context,
    batches: &mut Batches,
    input_name: &str,
) -> Result<(Pipeline, usize)> {
    let mut needs_sample = false;
    for target in &context.settings.targets {
        needs_sample |= match &target.table {
            Some(name) => context.find_table(name).await.is_ok_and(|table| table.is_none()),
            None => true,
        };
    }
    let sampled = if needs_sample { batches.look_ahead().await? } else { 0 };
    let wanted_source = context
        .settings
        .targets
        .iter()
        .flat_map(|target| &target.sources)
        .next()
        .map(String::as_str);
    Ok((
        Pipeline::new(
            context,
            wanted_source.or(source_table(batches.peeked())).unwrap_or(input_name),
        )?,
        sampled,
    ))
}

/// One batch: each lane's share, and its draft if one could be made.
type Drafted = Vec<(Routed, Option<EarlyDraft>)>;

async fn apply_all(pipeline: &mut Pipeline, batches: &mut Batches, sampled: usize) -> Result<()> {
    let mut sample = VecDeque::new();
    for _ in 0..sampled {
        sample.push_back(pipeline.route(batches.next().await?.unwrap_or_default())?);
    }
    for (at, lane) in pipeline.lanes.iter_mut().enumerate() {
        let changes = sample.iter().flat_map(|shares| &shares[at].changes).collect_vec();
        if sampled > 1 && !changes.is_empty() {
            lane.failure = lane.writer.prepare(&changes).await.err();
        }
    }
    let Pipeline { router, lanes, records } = pipeline;
    let mut current = Drafted::new();
    loop {
        let mut newly_read = 0;
        let next = async {
            let shares = match sample.pop_front() {
                Some(shares) => shares,
                None => {
                    let Some(entries) = batches.next().await? else {
                        return Ok(None);
                    };
                    newly_read = entries.len() as u64;
                    router.route(entries)?
                }
            };
            let drafts = lanes.iter().zip(shares).map(async |(lane, share)| match lane.failure {
                None => lane.writer.draft(share).await,
                Some(_) => Ok((share, None)),
            });
            try_join_all(drafts).await.map(Some)
        };
        let (failures, next) = apply_beside(lanes, current, next).await;
        lanes.iter_mut().zip(failures).for_each(|(lane, failure)| lane.failure = failure);
        let Some(next) = next else {
            return Ok(());
        };
        *records += newly_read;
        match next? {
            Some(drafted) => current = drafted,
            None => return Ok(()),
        }
    }
}

/// Applies a batch while `other` runs. Once every lane has failed, `other` is given up, since
/// standard input may never end.
async fn apply_beside<T>(
    lanes: &[Lane],
    batch: Drafted,
    other: impl Future<Output = T>,
) -> (Vec<Option<Error>>, Option<T>) {
    let (mut applying, mut other) = (pin!(apply(lanes, batch)), pin!(maybe_done(other)));
    let failures = tokio::select! {
        biased;
        failures = &mut applying => failures,
        () = &mut other => applying.await,
    };
    if failures.iter().all(Option::is_some) {
        return (failures, None);
    }
    other.as_mut().await;
    (failures, other.take_output())
}

/// Returns each lane's failure, old or new.
async fn apply(lanes: &[Lane], batch: Drafted) -> Vec<Option<Error>> {
    let mut failures = lanes.iter().map(|lane| lane.failure.clone()).collect_vec();
    for (lane, failure, (share, early)) in izip!(lanes, &mut failures, batch) {
        if failure.is_none() {
            *failure = lane.writer.apply_drafted(share, early).await.err();
        }
    }
    failures
}
