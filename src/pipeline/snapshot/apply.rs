//! Writes what a comparison found, in chunks that each commit and can each be repeated.

use std::time::{Duration, Instant};

use itertools::Itertools;

use super::Outcome;
use super::compare::Compared;
use crate::change::Change;
use crate::config::{OnDelete, Target};
use crate::error::{Error, Result};
use crate::pipeline::batches::Batches;
use crate::pipeline::{Races, Routed, Writer, retry};
use crate::source::copy::spool::Spool;

const MAX_PAUSE: Duration = Duration::from_secs(30);
const STILL_CATCHING_UP: &str = "a stream is still delivering changes from before this copy, so its stamp was not recorded; the table is right once the stream has caught up";
const OVERTAKEN: &str = "a change from before this copy arrived just as its stamp was recorded; take another snapshot to be sure of that key";

pub struct Differences {
    /// Removals of the keys that a mirror holds more than once.
    clearings: Spool,
    changes: Spool,
    count: u64,
}

impl Differences {
    pub fn new() -> Result<Self> {
        Ok(Self { clearings: Spool::new()?, changes: Spool::new()?, count: 0 })
    }

    pub fn push(&mut self, change: &Change) -> Result<()> {
        self.count += 1;
        self.changes.push(change)
    }

    pub fn clear(&mut self, removal: &Change) -> Result<()> {
        self.clearings.push(removal)
    }
}

/// A failure is in the outcome, beside what was done until then.
pub async fn apply(mut compared: Compared<'_>) -> Outcome {
    let (Some(planned), Some(differences)) = (&compared.planned, compared.differences.take())
    else {
        return compared.outcome;
    };
    let writer = compared.job.writer(planned);
    let result = write_all(&compared, &writer, differences).await;
    compared
        .outcome
        .report
        .warnings
        .extend(result.iter().flatten().map(|warning| (*warning).to_owned()));
    compared.outcome.written(writer.report(), result.map(drop))
}

/// Returns a warning, if there is one.
async fn write_all(
    compared: &Compared<'_>,
    writer: &Writer,
    differences: Differences,
) -> Result<Option<&'static str>> {
    let job = &compared.job;
    if compared.has_unadopted_rows {
        job.adopt_rows(writer).await?;
    }
    let target = Target { on_delete: OnDelete::Apply, on_ttl: None, ..writer.target.clone() };
    let clearer = Writer::new(&job.context, &target, job.name.clone());
    write_chunks(compared, &clearer, differences.clearings, "removing repeated rows").await?;
    let step = format!("writing {} changes", indicatif::HumanCount(differences.count));
    write_chunks(compared, writer, differences.changes, &step).await?;
    let warning = record_stamp(compared, writer).await?;
    writer.sweep(Races::All).await?;
    Ok(warning)
}

async fn record_stamp(compared: &Compared<'_>, writer: &Writer) -> Result<Option<&'static str>> {
    let (job, table) = (&compared.job, writer.prepare(&[]).await?.table);
    if !job.is_stamp_due(&table, compared.is_stream_fed) {
        return Ok(None);
    }
    let has_moved = || async {
        let can_move = table.history.is_none() && !job.context.is_dry_run();
        let look = || compared.backlog.has_moved(&*job.context.engine, &table);
        Ok::<_, Error>(can_move && retry(look).await?)
    };
    if has_moved().await? {
        return Ok(Some(STILL_CATCHING_UP));
    }
    job.record_stamp(writer).await?;
    Ok(has_moved().await?.then_some(OVERTAKEN))
}

async fn write_chunks(
    compared: &Compared<'_>,
    writer: &Writer,
    spool: Spool,
    step: &str,
) -> Result<()> {
    let context = &compared.job.context;
    let mut chunks = Batches::new(spool.into_entries()?, context.settings.batch_size);
    let (mut written, mut pause) = (0, Duration::ZERO);
    while let Some(entries) = chunks.next().await? {
        compared.job.show(step, written);
        tokio::time::sleep(pause).await;
        let started = Instant::now();
        written += entries.len() as u64;
        let changes = entries.into_iter().try_collect();
        let changes =
            changes.map_err(|rejected| Error::failed(rejected.reason).at(rejected.record))?;
        writer.apply(Routed { changes, ..Routed::default() }).await?;
        // Commits in Glue are optimistic: one chunk after another would fail every slower writer.
        let has_company = compared.is_stream_fed || writer.report().conflicts > 0;
        if has_company && !context.settings.warehouse.0.is_local() && !context.is_dry_run() {
            pause = started.elapsed().min(MAX_PAUSE);
        }
    }
    Ok(())
}
