//! Our own dead letters, each to the target that set it aside and to no other.

use std::collections::HashSet;

use itertools::Itertools;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{MAX_FILES_PER_BATCH, Redriven, read_text};
use crate::change::{Change, Entry, Rejected, short_hash};
use crate::config::Location;
use crate::error::{Error, Result};
use crate::pipeline::batches::MAX_BATCH_BYTES;
use crate::pipeline::pending::{self, Queue};
use crate::pipeline::{Context, Races, Routed, Router, TableReport, Writer, dead_letters, retry};
use crate::source::live::event_entries;
use crate::store::Object;

/// Where a dead letter says that its record first came from.
#[derive(Deserialize)]
struct Heading {
    #[serde(rename = "dynabergDeadLetter")]
    _version: IgnoredAny,
    #[serde(default)]
    origin: String,
    #[serde(default)]
    number: u64,
}

struct Folder<'a> {
    context: &'a Context,
    router: Router,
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
    let queues =
        pending::queues_below(context, &context.settings.warehouse.all_dead_letters()).await?;
    for Queue { target, name, objects } in
        queues.into_iter().filter(|queue| !queue.objects.is_empty())
    {
        let mut context = context.clone();
        context.settings.targets = vec![target.clone()];
        let (router, writer) = (Router::new(&context)?, Writer::new(&context, &target, name));
        let mut folder = Folder {
            context: &context,
            router,
            writer: &writer,
            redriven,
            written: HashSet::new(),
            kept: HashSet::new(),
        };
        let result = match folder.redrive(&objects).await {
            Ok(()) => writer.sweep(Races::All).await,
            failed => failed,
        };
        let error = result.as_ref().err().map(Error::to_string);
        redriven.report.tables.push(TableReport { error, ..writer.report() });
        outcome = outcome.and(result);
    }
    outcome
}

impl Folder<'_> {
    async fn redrive(&mut self, objects: &[Object]) -> Result<()> {
        let (mut files, mut entries, mut bytes) = (Vec::new(), Vec::new(), 0);
        for object in objects {
            if self.written.contains(&object.location) {
                continue;
            }
            let text = read_text(self.context, object).await?;
            match text.and_then(|text| Ok((text.len(), parse(text)?))) {
                Ok((length, letters)) => {
                    files.push(object.location.clone());
                    entries.extend(letters);
                    bytes += length;
                }
                Err(error) => self.redriven.leave(&object.location, error),
            }
            if entries.len() >= self.context.settings.batch_size
                || bytes >= MAX_BATCH_BYTES
                || files.len() >= MAX_FILES_PER_BATCH
            {
                self.apply(std::mem::take(&mut files), std::mem::take(&mut entries)).await?;
                bytes = 0;
            }
        }
        self.apply(files, entries).await
    }

    /// What still fails is written anew before the old files go, so a crash can only repeat it.
    async fn apply(&mut self, mut files: Vec<Location>, entries: Vec<Entry>) -> Result<()> {
        self.redriven.report.records += entries.len() as u64;
        let (changes, mut failing): (Vec<_>, Vec<_>) = entries.into_iter().partition_result();
        for batch in changes.chunks(self.context.settings.batch_size) {
            let mut share = Routed::default();
            for change in batch {
                for routed in self.router.route(vec![Ok(change.clone())])? {
                    if routed.unmatched > 0 {
                        failing.push(dead_letters::reject(
                            change,
                            "it no longer matches the target".into(),
                        ));
                    }
                    share.changes.extend(routed.changes);
                    share.rejected.extend(routed.rejected);
                }
            }
            failing.extend(self.writer.apply_again(share).await?);
        }
        // In one order, so that the same records make the same file again.
        failing.sort_by(|a, b| {
            (&a.record.origin, a.record.number, &a.record.json).cmp(&(
                &b.record.origin,
                b.record.number,
                &b.record.json,
            ))
        });
        failing.retain(|rejected| self.kept.insert(identity(rejected)));
        self.written.extend(self.writer.set_aside(&failing).await?);
        files.retain(|file| !self.written.contains(file));
        if !self.context.is_dry_run() {
            retry(|| self.context.store.delete(&files)).await?;
            self.redriven.counts.cleared += files.len() as u64;
        }
        Ok(())
    }
}

/// A record whose content was withheld is known only by its place.
fn identity(Rejected { record, reason }: &Rejected) -> String {
    match record.json.is_empty() {
        true => short_hash(format!("{record}: {reason}").as_bytes(), 16),
        false => short_hash(&record.json, 16),
    }
}

/// The file's records, named as when they first failed. It must hold dead letters and no more.
fn parse(text: String) -> Result<Vec<Entry>> {
    let headings = serde_json::Deserializer::from_str(&text).into_iter::<Heading>();
    // The parser's own message could quote an item's value.
    let headings: Vec<_> = headings.try_collect().map_err(|error: serde_json::Error| {
        Error::input(format!(
            "line {} is not a dead letter (at column {})",
            error.line(),
            error.column()
        ))
    })?;
    if headings.is_empty() {
        return Ok(Vec::new());
    }
    let mut entries = event_entries("the file", text.into())?;
    if entries.len() != headings.len() {
        return Err(Error::input("it holds more than dead letters"));
    }
    for (entry, heading) in entries.iter_mut().zip(headings) {
        let (Ok(Change { record, .. }) | Err(Rejected { record, .. })) = entry;
        (record.origin, record.number) = (heading.origin.into(), heading.number);
    }
    Ok(entries)
}
