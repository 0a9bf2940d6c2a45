//! Our own dead letters, each to the target that set it aside and to no other.

use std::collections::HashSet;

use super::{MAX_FILES_PER_BATCH, Redriven, read_text};
use crate::change::{Entry, Rejected, short_hash};
use crate::config::Location;
use crate::engine::SweepScope;
use crate::error::Result;
use crate::jobs::tables::{self, Waiting};
use crate::journal::dead_letters;
use crate::sink::batches::{self, Batch};
use crate::sink::{Context, Writer};
use crate::store::Object;
use crate::target::{Input, Routed, SourceFacts};

struct Folder<'a> {
    context: &'a Context,
    writer: &'a Writer,
    redriven: &'a mut Redriven,
    /// The files that this run has written, which hold only what still fails.
    written: HashSet<Location>,
    /// Hashes of the records in them.
    kept: HashSet<String>,
}

/// A target that fails keeps its dead letters, and the others go on.
pub async fn redrive_dead_letters(context: &Context, redriven: &mut Redriven) -> Result<()> {
    let mut outcome = Ok(());
    let waiting = tables::waiting(context, &context.settings.warehouse.all_dead_letters()).await?;
    for Waiting { config, name, objects } in waiting.into_iter().filter(|it| !it.objects.is_empty())
    {
        let writer = &Writer::new(context, config, name, SourceFacts::of_own_files());
        let (written, kept) = Default::default();
        let mut folder = Folder { context, writer, redriven, written, kept };
        writer.unless_failed(folder.redrive(&objects)).await;
        writer.unless_failed(writer.sweep(SweepScope::AllRows)).await;
        redriven.report.tables.push(writer.report());
        outcome = outcome.and(writer.failure().map_or(Ok(()), Err));
    }
    outcome
}

impl Folder<'_> {
    async fn redrive(&mut self, objects: &[Object]) -> Result<()> {
        let (mut files, mut batch) = (Vec::new(), Batch::default());
        for object in objects {
            if self.written.contains(&object.location) {
                continue;
            }
            match read_text(self.context, object).await?.and_then(dead_letters::parse) {
                Ok(letters) => {
                    files.push(object.location.clone());
                    batch.extend(letters);
                }
                Err(error) => self.redriven.leave(&object.location, error),
            }
            if batch.is_full(self.context.settings.batch_size) || files.len() >= MAX_FILES_PER_BATCH
            {
                self.apply(std::mem::take(&mut files), batch.take()).await?;
            }
        }
        self.apply(files, batch.take()).await
    }

    /// What still fails is written anew before the old files go, so a crash can only repeat it.
    async fn apply(&mut self, mut files: Vec<Location>, entries: Vec<Entry>) -> Result<()> {
        self.redriven.report.records += entries.len() as u64;
        let mut failing = Vec::new();
        for batch in batches::cut(entries, self.context.settings.batch_size) {
            let share = self.route(batch).await?;
            failing.extend(self.writer.apply_again(share).await?);
        }
        // In one order, so that the same records make the same file again.
        failing.sort_by_cached_key(|it| {
            (it.record.origin.clone(), it.record.number, it.record.json.clone())
        });
        failing.retain(|rejected| self.kept.insert(identity(rejected)));
        self.written.extend(self.writer.set_aside(&failing).await?);
        files.retain(|file| !self.written.contains(file));
        self.redriven.counts.cleared += self.context.journal.delete(&files).await?;
        Ok(())
    }

    /// One at a time, because a record that does not match stays a dead letter.
    async fn route(&self, mut entries: Vec<Entry>) -> Result<Routed> {
        let target = self.writer.claim(&mut entries).await?;
        let mut share = Routed::new(&target);
        for entry in entries {
            let mut routed = target.route(
                vec![entry.clone()],
                Input::Changes,
                self.context.transform.as_deref(),
            )?;
            if let (1, Ok(change)) = (routed.unmatched, entry) {
                let rejected = Rejected::of(&change, "it no longer matches the target".into());
                routed = target.route(vec![Err(rejected)], Input::Changes, None)?;
            }
            share.erased += routed.erased;
            share.changes.extend(routed.changes);
            share.rejected.extend(routed.rejected);
        }
        Ok(share)
    }
}

/// A record whose content was withheld is known only by its place.
fn identity(Rejected { record, reason }: &Rejected) -> String {
    match record.json.is_empty() {
        true => short_hash(format!("{record}: {reason}").as_bytes(), 16),
        false => short_hash(&record.json, 16),
    }
}
