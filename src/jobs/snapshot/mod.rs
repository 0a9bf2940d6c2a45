//! Compares tables with a full copy and makes them match: backfill, nightly load, audit and repair.
//!
//! Each table is read once into an index, and then the copy once against it. What differs is
//! spooled, and written only when all of the copy has passed every check for every target.

mod apply;
mod audit;
mod compare;
mod digest;
mod entries;
mod first_load;
mod in_athena;
mod index;
pub(super) mod keys;
mod late_changes;
mod row_file;
mod table_job;
mod table_scan;

use itertools::Itertools;

use self::compare::Comparison;
use self::table_job::TableJob;
use crate::change::verdict::{Finding, Tally, Verdict};
use crate::change::{Entry, Position, Time, Value};
use crate::config::TableName;
use crate::error::{Error, Result};
use crate::sink::batches::Batches;
use crate::sink::{Context, TableReport, Writer};
use crate::source::Progress;
use crate::source::copy::{self, CopyOptions, FullCopy, Source};
use crate::target::{SourceFacts, transformed};

/// Items compared at once. Commits have their own size.
const ITEMS_AT_ONCE: usize = 10_000;

const CLOCK_SKEW: std::time::Duration = std::time::Duration::from_secs(5);

pub struct Request<'a> {
    pub source: &'a Source,
    /// Names the table when neither the settings nor the copy do.
    pub input_name: &'a str,
    pub options: CopyOptions,
    pub at: Option<Time>,
    /// Audits the tables, and repairs nothing.
    pub verifies: bool,
    pub no_deletes: bool,
    pub allows_mass_delete: bool,
    /// Is told each step, as a line for people.
    pub progress: &'a dyn Fn(String),
}

/// Receives every key's verdict. `names` are the key's columns.
pub trait Listing {
    fn add(
        &mut self,
        names: &[String],
        verdict: Verdict,
        key: &[Value],
        differing: &[&str],
    ) -> Result<()>;

    /// Called when the comparison is complete, whether or not it is then applied.
    fn finish(&mut self, names: &[String]) -> Result<()>;
}

#[derive(Debug, Clone, Copy)]
pub struct Stamp {
    /// `Time::MAX` where a verification lets no stored change count as later than the copy.
    pub time: Time,
    /// Orders two runs with one time.
    run: Time,
    /// Nothing says how old the copy is, so it is taken to be from now.
    is_assumed: bool,
}

impl Stamp {
    fn new(request: &Request<'_>, copy: Option<&FullCopy>) -> Self {
        let run = Time::now();
        // A live table is scanned after ours is read, so it is the newer of the two.
        let own =
            copy.filter(|copy| !(copy.is_live && request.verifies)).and_then(|copy| copy.time);
        let known = request.at.or(own).or(request.verifies.then_some(Time::MAX));
        Self { time: known.unwrap_or(run), run, is_assumed: known.is_none() }
    }

    /// Whether the copy may be from before any erasure, whatever its `time`.
    fn may_be_old(self) -> bool {
        self.is_assumed || self.time == Time::MAX
    }
}

/// What became of the copy.
pub struct Outcome {
    pub stamp: Stamp,
    pub tables: Vec<TableOutcome>,
    /// The items that none of the run's targets takes. `None` if that could not be counted.
    pub matched_no_target: Option<u64>,
}

/// What became of one target.
#[derive(Debug, Default)]
pub struct TableOutcome {
    pub tally: Tally,
    /// The copy's items that the target takes.
    pub items: u64,
    /// The erased items of a copy of unknown age, which routing could not drop.
    undated_erased: u64,
    pub findings: Vec<Finding>,
    /// Its rescued, dropped and rounded values are those of the whole copy, not only of the rows written.
    pub report: TableReport,
    pub failure: Option<Error>,
}

impl TableOutcome {
    fn written(mut self, writer: TableReport, result: Result<()>) -> Self {
        let erased = self.undated_erased + writer.erased;
        let TableReport { mode, unmatched, rescued, dropped, rounded, mut warnings, .. } =
            self.report;
        warnings = warnings.into_iter().chain(writer.warnings.iter().cloned()).unique().collect();
        self.report =
            TableReport { mode, unmatched, rescued, dropped, rounded, erased, warnings, ..writer };
        self.failure = result.err();
        self
    }
}

/// An `Err` means that nothing was written. A target that fails later does not stop the others.
pub async fn run(
    context: &Context,
    request: &Request<'_>,
    mut listing: Option<&mut dyn Listing>,
    progress: &Progress,
) -> Result<Outcome> {
    // Such a stamp would make a mirror skip its stream, and could never be lowered again.
    if let Some(at) =
        request.at.filter(|at| at.minus(CLOCK_SKEW) > Time::now() && !request.verifies)
    {
        return Err(Error::usage(format!("--at {at} UTC is in the future")).with_hint(
            "give the time at which copying began, with its UTC offset if it is local time",
        ));
    }
    if listing.is_some() && context.settings.targets.len() > 1 {
        return Err(Error::usage("--changes lists the keys of one table")
            .with_hint("choose the target with --table"));
    }
    if let Source::Athena(source) = request.source {
        let stamp = Stamp::new(request, None);
        let jobs =
            TableJob::for_targets(context, request, None, SourceFacts::default(), stamp).await?;
        let tables = in_athena::run(source, jobs, listing).await?;
        // Athena counts for each target alone, which does not show what several leave out together.
        let fewest = tables.iter().map(|table| table.report.unmatched).min();
        let matched_no_target = fewest.filter(|count| *count == 0 || tables.len() == 1);
        return Ok(Outcome { stamp, tables, matched_no_target });
    }
    let copy = open_copy(context, request.source, &request.options, progress).await?;
    let header = copy.header.clone();
    let stamp = Stamp::new(request, Some(&copy));
    let source =
        SourceFacts { key: copy.key.clone(), types: copy.types.clone(), ..SourceFacts::default() };
    let jobs =
        TableJob::for_targets(context, request, copy.table.as_deref(), source, stamp).await?;
    let needs_sample = jobs.iter().any(|job| job.existing.is_none());
    let writers = jobs.iter().map(|job| job.writer.clone()).collect_vec();
    let mut comparisons = Vec::new();
    for job in jobs {
        comparisons.push(Comparison::start(job, listing.take().map(|listing| listing as _)).await?);
    }

    let mut batches =
        Batches::new(copy.into_entries(Position::copied(stamp.time, stamp.run)), ITEMS_AT_ONCE);
    let mut batches_at_once = if needs_sample { batches.look_ahead().await?.max(1) } else { 1 };
    let mut matched_no_target = 0;
    while let Some(count) =
        compare_next(context, &mut comparisons, &mut batches, batches_at_once).await?
    {
        matched_no_target += count;
        batches_at_once = 1;
    }
    if let Some(names) = header.filter(|_| !comparisons.iter().any(Comparison::has_met_items)) {
        let checked = comparisons.iter().try_for_each(|comparison| comparison.check_header(&names));
        checked.map_err(|error| error.at(request.source))?;
    }
    let compared: Vec<_> = comparisons.into_iter().map(Comparison::finish).try_collect()?;
    let mut tables = Vec::new();
    for compared in compared {
        tables.push(apply::apply(compared).await);
    }
    if let Some(first) = tables.first_mut() {
        first.report.warnings.extend(Writer::shared_path_warnings(&writers));
    }
    Ok(Outcome { stamp, tables, matched_no_target: Some(matched_no_target) })
}

/// If a file holds several tables, the targets' sources choose among them.
pub(super) async fn open_copy(
    context: &Context,
    source: &Source,
    options: &CopyOptions,
    progress: &Progress,
) -> Result<FullCopy> {
    let named = context.settings.targets.iter().map(|target| target.named_sources()).collect_vec();
    let takes_any =
        named.iter().any(|it| it.is_empty() || it.iter().any(|name| name.contains('*')));
    let tables = if takes_any { Vec::new() } else { named.concat() };
    copy::open(&context.store, source, options, tables, progress).await
}

/// Infers new columns from `count` batches together, then compares them. Returns how many of
/// their items no target takes, or `None` at the copy's end.
async fn compare_next(
    context: &Context,
    comparisons: &mut [Comparison<'_>],
    batches: &mut Batches,
    count: usize,
) -> Result<Option<u64>> {
    let (mut shares, mut matched_no_target) = (vec![Vec::new(); comparisons.len()], 0);
    for _ in 0..count {
        let Some(entries) = batches.next().await? else {
            return Ok(None);
        };
        let entries = transform_once(context, comparisons, entries);
        let mut refusals = vec![0; entries.len()];
        let copies = std::iter::repeat_n(entries, comparisons.len());
        for ((comparison, share), entries) in comparisons.iter_mut().zip(&mut shares).zip(copies) {
            let (changes, unmatched) = comparison.route(entries)?;
            unmatched.into_iter().for_each(|place| refusals[place] += 1);
            share.push(changes);
        }
        matched_no_target += refusals.iter().filter(|it| **it == comparisons.len()).count() as u64;
    }
    for (comparison, share) in comparisons.iter_mut().zip(shares) {
        comparison.plan(&share.iter().flatten().collect_vec())?;
        share.into_iter().try_for_each(|changes| comparison.judge(&changes))?;
    }
    Ok(Some(matched_no_target))
}

/// Before the items are copied for each target. No target's key may change.
fn transform_once(
    context: &Context,
    comparisons: &mut [Comparison<'_>],
    entries: Vec<Entry>,
) -> Vec<Entry> {
    let Some(transform) = context.transform.as_deref() else {
        return entries;
    };
    let hides_anything = comparisons.iter().any(Comparison::hides_anything);
    let one = |entry: Entry| {
        let mut change = entry?;
        let item = change.new.iter();
        change.key = item
            .flat_map(|item| comparisons.iter_mut().flat_map(|it| it.key_of(item)).collect_vec())
            .collect();
        transformed(transform, change, hides_anything)
    };
    entries.into_iter().map(one).collect()
}

fn no_key(table: &TableName) -> Error {
    Error::usage(format!("{table} is new to dynaberg, and the copy does not say what its key is"))
        .with_hint("name it with --key")
}

/// The message holds the key's value, hashed if the target hashes it.
fn repeated_key(key: &str) -> Error {
    Error::input(format!("the key {key} is repeated")).with_hint(
        "check that --key names all of the key; a log of changes is for `dynaberg replay`",
    )
}

/// A small table has no other guard against a copy that is empty by mistake.
fn warn_of_no_rows(outcome: &mut TableOutcome, request: &Request<'_>) {
    if outcome.items == 0 && outcome.tally.deleted > 0 && !request.verifies {
        let rows =
            if outcome.report.unmatched > 0 { "rows that match this target" } else { "rows" };
        outcome.report.warnings.push(format!("the copy has no {rows}, so this empties the table"));
    }
}

/// A copy that lacks a whole column is more often a mistake than a change.
fn warn_of_emptied<'a>(outcome: &mut TableOutcome, mut columns: impl Iterator<Item = &'a String>) {
    let columns = columns.join(", ");
    if !columns.is_empty() {
        outcome
            .report
            .warnings
            .push(format!("the copy has no value for {columns}, so its rows are NULL there"));
    }
}
