//! Follows a live stream: read, commit, and only then move the checkpoint.

use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use itertools::Itertools;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::batches::MAX_BATCH_BYTES;
use super::recording::Recording;
use super::route::record_of;
use super::{Context, Pipeline, Races, Report, retry};
use crate::change::{Entry, Time};
use crate::config::Location;
use crate::error::Result;
use crate::source::live::{Checkpoint, Follower, Stream};

/// A checkpoint's date tells a restart whether the stream still reaches back to it.
const CHECKPOINT_REFRESH: Duration = Duration::from_secs(600);

pub struct Plan {
    /// A table's name or ARN, or a stream's ARN.
    pub source: String,
    /// How long a record waits for others to share its commit.
    pub window: Duration,
    pub until_caught_up: bool,
    pub empty_pages: u32,
    pub from_start: bool,
    pub record: Option<PathBuf>,
}

struct Tail<'a> {
    context: &'a Context,
    plan: &'a Plan,
    pipeline: Pipeline,
    stream: Stream,
    /// The stream that was asked for has taken the place of this one.
    is_replaced: bool,
    follower: Follower,
    recording: Option<Recording>,
    /// One for each target, so that a run for one of them leaves the others where they are.
    checkpoint_files: Vec<Location>,
    saved: Option<Checkpoint>,
    waiting: Waiting,
}

/// Read, and not yet committed.
#[derive(Default)]
struct Waiting {
    entries: Vec<Entry>,
    bytes: usize,
    due: Option<Instant>,
}

/// Runs until `stop` or the plan's end, and commits what it has read by then. `on_commit` hears
/// of each commit. The report tells what was done even when the result is an error.
pub async fn tail(
    context: &Context,
    plan: &Plan,
    stop: &CancellationToken,
    on_commit: impl Fn(&Report),
) -> (Report, Result<()>) {
    let mut tail = match stop.run_until_cancelled(Tail::open(context, plan)).await.transpose() {
        Ok(Some(tail)) => tail,
        other => return (Report::default(), other.map(drop)),
    };
    let followed = tail.follow(stop, on_commit).await;
    let finished = tail.pipeline.finish(Races::All).await;
    (tail.pipeline.report(), followed.and(finished))
}

impl<'a> Tail<'a> {
    async fn open(context: &'a Context, plan: &'a Plan) -> Result<Self> {
        let wanted = retry(|| Stream::find(&context.store.aws, &plan.source)).await?;
        let pipeline = Pipeline::new(context, &wanted.table)?;
        let (mut checkpoint_files, mut checkpoints) = (Vec::new(), Vec::new());
        for writer in pipeline.writers() {
            let file = context
                .settings
                .warehouse
                .checkpoints()
                .join(&format!("{}/{}.json", writer.name, wanted.table));
            // A checkpoint that has outlived its table says nothing about the next of that name.
            let counts = !plan.from_start && context.find_table(&writer.name).await?.is_some();
            let stored = if counts { retry(|| context.store.get(&file)).await? } else { None };
            checkpoints.push(
                stored
                    .map(|json| Checkpoint::parse(&json))
                    .transpose()
                    .map_err(|error| error.at(&file))?,
            );
            checkpoint_files.push(file);
        }
        // What a replaced stream still holds is applied first, since a snapshot has no history.
        let stream = match checkpoints
            .iter()
            .flatten()
            .map(|checkpoint| &checkpoint.stream)
            .all_equal_value()
        {
            Ok(arn) => Stream::at(&context.store.aws, arn)?,
            Err(None) => wanted.clone(),
            Err(Some(_)) => {
                return Err(wanted.gap("the targets' checkpoints are of different streams"));
            }
        };
        let follower = retry(|| Follower::start(&stream, &checkpoints, plan.empty_pages)).await?;
        let recording =
            plan.record.as_deref().map(|path| Recording::open(context, path)).transpose()?;
        let is_replaced = stream.arn != wanted.arn;
        Ok(Self {
            context,
            plan,
            pipeline,
            stream,
            is_replaced,
            follower,
            recording,
            checkpoint_files,
            saved: None,
            waiting: Waiting::default(),
        })
    }

    async fn follow(
        &mut self,
        stop: &CancellationToken,
        on_commit: impl Fn(&Report),
    ) -> Result<()> {
        loop {
            let end = match stop.run_until_cancelled(self.read()).await {
                Some(Ok(())) => self.end(),
                Some(Err(error)) => Some(Err(error)),
                None => Some(Ok(())),
            };
            if !self.waiting.entries.is_empty() && (end.is_some() || self.is_commit_due()) {
                self.commit().await?;
                on_commit(&self.pipeline.report());
            }
            match end {
                // A failed read is no reason to give the checkpoint a new date.
                Some(Err(error)) => return Err(error),
                _ if self.waiting.entries.is_empty() => self.save_checkpoint().await?,
                _ => {}
            }
            if end.is_some() {
                return Ok(());
            }
        }
    }

    /// Loses nothing if it is dropped.
    async fn read(&mut self) -> Result<()> {
        let next_call = self.follower.next_call();
        tokio::time::sleep_until(self.waiting.due.map_or(next_call, |due| due.min(next_call)))
            .await;
        if let Some(listed) = retry(|| self.follower.list()).await? {
            self.follower.take_listing(listed)?;
        }
        let fetched = retry(|| self.follower.fetch()).await?;
        let Waiting { entries, bytes, due } = &mut self.waiting;
        let known = entries.len();
        self.follower.take_pages(fetched, entries)?;
        *bytes += entries[known..].iter().map(|entry| record_of(entry).json.len()).sum::<usize>();
        if !entries.is_empty() {
            due.get_or_insert_with(|| Instant::now() + self.plan.window);
        }
        Ok(())
    }

    fn end(&self) -> Option<Result<()>> {
        let (has_ended, is_caught_up) = (self.follower.has_ended(), self.follower.is_caught_up());
        let fate = match self.is_replaced {
            true if has_ended || is_caught_up => "replaced",
            // Whoever names a disabled stream wants what is left in it.
            false if has_ended && self.plan.source == self.stream.arn => return Some(Ok(())),
            false if has_ended => "disabled",
            _ => return (self.plan.until_caught_up && is_caught_up).then_some(Ok(())),
        };
        let cause = format!(
            "the stream {} has been {fate}; it is applied to its end, but writes made while the table had no stream are missing",
            self.stream.arn
        );
        Some(Err(self.stream.gap(cause)))
    }

    fn is_commit_due(&self) -> bool {
        let Waiting { entries, bytes, due } = &self.waiting;
        entries.len() >= self.context.settings.batch_size
            || *bytes >= MAX_BATCH_BYTES
            || due.is_some_and(|due| due <= Instant::now())
    }

    async fn commit(&mut self) -> Result<()> {
        let mut entries = std::mem::take(&mut self.waiting).entries.into_iter();
        while entries.len() > 0 {
            let batch = entries.by_ref().take(self.context.settings.batch_size).collect_vec();
            // First, so that a crash can repeat records in the file but never leave them out.
            if let Some(recording) = &mut self.recording {
                recording.append(&batch)?;
            }
            self.pipeline.apply(batch).await?;
        }
        self.save_checkpoint().await
    }

    /// Only while nothing is waiting.
    async fn save_checkpoint(&mut self) -> Result<()> {
        let checkpoint = self.follower.checkpoint();
        let is_current = |saved: &Checkpoint| {
            saved.is_at(&checkpoint) && saved.saved > Time::now().minus(CHECKPOINT_REFRESH)
        };
        if self.context.is_dry_run() || self.saved.as_ref().is_some_and(is_current) {
            return Ok(());
        }
        let json = Bytes::from(checkpoint.to_json()?);
        for file in &self.checkpoint_files {
            retry(|| self.context.store.put(file, json.clone())).await?;
        }
        self.saved = Some(checkpoint);
        Ok(())
    }
}
