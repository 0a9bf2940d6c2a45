//! Cuts a source's entries into batches, on a thread of its own.

use std::collections::VecDeque;

use tokio::sync::mpsc;

use super::route::record_of;
use crate::change::Entry;
use crate::error::{Error, Result};
use crate::source::Entries;

/// Bounds a batch's memory whatever the size of its records.
pub const MAX_BATCH_BYTES: usize = 48 << 20;
/// A new table's types are inferred from this much.
const SAMPLE_RECORDS: usize = 100_000;
const SAMPLE_BYTES: usize = 2 * MAX_BATCH_BYTES;

/// Whole batches. An error ends them, and the batch that it interrupts is never handed out.
pub struct Batches {
    requests: std::sync::mpsc::Sender<()>,
    receiver: mpsc::UnboundedReceiver<Result<Batch>>,
    peeked: VecDeque<Batch>,
}

struct Batch {
    entries: Vec<Entry>,
    bytes: usize,
}

impl Batches {
    /// Reads one batch ahead of the one that was last taken.
    pub fn new(entries: Entries, batch_size: usize) -> Self {
        let batches = Self::on_demand(entries, batch_size);
        batches.request();
        batches
    }

    /// Reads a batch only when it is asked for, for a caller that asks early by itself.
    pub fn on_demand(entries: Entries, batch_size: usize) -> Self {
        let (requests, requested) = std::sync::mpsc::channel();
        let (sender, receiver) = mpsc::unbounded_channel();
        let runtime = tokio::runtime::Handle::current();
        // Not a task of the runtime, which would wait on exit for a read of standard input.
        std::thread::spawn(move || {
            let _runtime = runtime.enter();
            let mut entries = entries.fuse();
            for () in requested {
                let batch = next_batch(&mut entries, batch_size);
                let is_last = !batch.as_ref().is_ok_and(|batch| !batch.entries.is_empty());
                if sender.send(batch).is_err() || is_last {
                    break;
                }
            }
        });
        Self { requests, receiver, peeked: VecDeque::new() }
    }

    /// A reader that has ended takes no more, and its answers tell why.
    fn request(&self) {
        let _ = self.requests.send(());
    }

    /// The empty batch marks the end, so a reader that died is not taken for one that finished.
    async fn receive(&mut self) -> Result<Batch> {
        self.request();
        let batch = self.receiver.recv().await;
        batch.unwrap_or_else(|| Err(Error::failed("the reader stopped unexpectedly")))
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
