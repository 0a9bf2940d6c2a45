//! Applies recorded entries in batches, reading the next while one is written.

use std::collections::VecDeque;

use itertools::Itertools;
use tokio::sync::mpsc;

use super::route::record_of;
use super::{Context, Pipeline, Report, Routed, source_table};
use crate::change::Entry;
use crate::error::Result;
use crate::source::Entries;

/// Bounds a batch's memory whatever the size of its records.
pub const MAX_BATCH_BYTES: usize = 48 << 20;
/// A new table's types are inferred from this much.
const SAMPLE_RECORDS: usize = 100_000;
const SAMPLE_BYTES: usize = 2 * MAX_BATCH_BYTES;

/// Whole batches. An error ends them, and the batch that it interrupts is never handed out.
pub struct Batches {
    receiver: mpsc::Receiver<Result<Batch>>,
    peeked: VecDeque<Batch>,
}

struct Batch {
    entries: Vec<Entry>,
    bytes: usize,
}

impl Batches {
    pub fn new(entries: Entries, batch_size: usize) -> Self {
        let (sender, receiver) = mpsc::channel(1);
        let runtime = tokio::runtime::Handle::current();
        // Not a task of the runtime, which would wait on exit for a read of standard input.
        std::thread::spawn(move || {
            let _runtime = runtime.enter();
            let mut entries = entries.fuse();
            // A place in the queue is taken first, so that only one batch waits beside the one being written.
            while let Ok(place) = futures::executor::block_on(sender.reserve()) {
                let batch = next_batch(&mut entries, batch_size);
                let is_last = !batch.as_ref().is_ok_and(|batch| !batch.entries.is_empty());
                place.send(batch);
                if is_last {
                    break;
                }
            }
        });
        Self { receiver, peeked: VecDeque::new() }
    }

    /// The empty batch marks the end, so a reader that died is not taken for one that finished.
    async fn receive(&mut self) -> Result<Batch> {
        self.receiver
            .recv()
            .await
            .unwrap_or_else(|| Err(crate::Error::failed("the reader stopped unexpectedly")))
    }

    pub async fn next(&mut self) -> Result<Option<Vec<Entry>>> {
        let batch = match self.peeked.pop_front() {
            Some(batch) => batch,
            None => self.receive().await?,
        };
        Ok(Some(batch.entries).filter(|entries| !entries.is_empty()))
    }

    /// Reads ahead as far as a new table is inferred from. Returns how many batches that is.
    pub async fn look_ahead(&mut self) -> Result<usize> {
        let (mut records, mut bytes) = (0, 0);
        while records < SAMPLE_RECORDS && bytes < SAMPLE_BYTES {
            let batch = self.receive().await?;
            let is_end = batch.entries.is_empty();
            (records, bytes) = (records + batch.entries.len(), bytes + batch.bytes);
            self.peeked.push_back(batch);
            if is_end {
                return Ok(self.peeked.len() - 1);
            }
        }
        Ok(self.peeked.len())
    }

    pub fn peeked(&self) -> impl Iterator<Item = &Entry> {
        self.peeked.iter().flat_map(|batch| &batch.entries)
    }
}

fn next_batch(
    entries: &mut impl Iterator<Item = Result<Entry>>,
    batch_size: usize,
) -> Result<Batch> {
    let mut batch = Batch { entries: Vec::with_capacity(batch_size.min(SAMPLE_RECORDS)), bytes: 0 };
    while batch.entries.len() < batch_size && batch.bytes < MAX_BATCH_BYTES {
        let Some(entry) = entries.next().transpose()? else {
            break;
        };
        batch.bytes += match (&entry, record_of(&entry).json.len()) {
            (Ok(change), 0) => change.new.iter().chain(&change.old).map(|image| image.size()).sum(),
            (_, length) => length,
        };
        batch.entries.push(entry);
    }
    Ok(batch)
}

/// Applies all entries. The report tells what was done even when the result is an error.
/// `input_name` names the table when neither the settings nor the records do.
pub async fn replay(context: &Context, entries: Entries, input_name: &str) -> (Report, Result<()>) {
    let mut batches = Batches::new(entries, context.settings.batch_size);
    let (mut pipeline, sampled) = match start(context, &mut batches, input_name).await {
        Ok(started) => started,
        Err(error) => return (Report::default(), Err(error)),
    };
    let applied = apply_all(&mut pipeline, &mut batches, sampled).await;
    let finished = pipeline.finish().await;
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

async fn apply_all(pipeline: &mut Pipeline, batches: &mut Batches, sampled: usize) -> Result<()> {
    let mut sample: Vec<Vec<Routed>> = Vec::new();
    for _ in 0..sampled {
        sample.push(pipeline.route(batches.next().await?.unwrap_or_default())?);
    }
    for (at, lane) in pipeline.lanes.iter_mut().enumerate() {
        let changes = sample.iter().flat_map(|shares| &shares[at].changes).collect_vec();
        if sampled > 1 && !changes.is_empty() {
            lane.failure = lane.writer.prepare(&changes).await.err();
        }
    }
    for shares in sample {
        pipeline.apply_routed(shares).await;
    }
    while !pipeline.has_failed_everywhere()
        && let Some(entries) = batches.next().await?
    {
        let shares = pipeline.route(entries)?;
        pipeline.apply_routed(shares).await;
    }
    Ok(())
}
