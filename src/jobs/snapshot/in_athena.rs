//! A copy that is itself a table in Athena: checked, compared and merged there, at any size.

use futures::TryStreamExt;
use itertools::Itertools;

use super::digest::key_at;
use super::table_job::TableJob;
use super::{Listing, TableOutcome};
use crate::change::Time;
use crate::change::verdict::Verdict;
use crate::config::{BackfillFrom, HistoryColumns, OnDelete, SchemaPolicy, TableName};
use crate::engine::athena::Athena;
use crate::engine::table_copy::{CopyCheck, CopyComparison, TableCopy};
use crate::engine::{SweepScope, Write};
use crate::error::{Error, Result};
use crate::schema::Column;
use crate::schema::table::{Format, PREFIX};
use crate::target::{Concealment, Target};

const AS_FILES: &str = "UNLOAD the table to Parquet, and give those files as the copy";

pub async fn run(
    source: &TableName,
    jobs: Vec<TableJob<'_>>,
    mut listing: Option<&mut dyn Listing>,
) -> Result<Vec<TableOutcome>> {
    let mut comparisons = Vec::new();
    for job in jobs {
        comparisons.push(compare(source, job, listing.take().map(|listing| listing as _)).await?);
    }
    let mut outcomes = Vec::new();
    for mut comparison in comparisons {
        if !comparison.job.request.verifies {
            let result = comparison.write().await;
            comparison.outcome = comparison.outcome.written(comparison.job.writer.report(), result);
        }
        outcomes.push(comparison.outcome);
    }
    Ok(outcomes)
}

struct Comparison<'a> {
    job: TableJob<'a>,
    copy: TableCopy,
    checked: CopyCheck,
    compared: CopyComparison,
    outcome: TableOutcome,
}

fn athena<'a>(job: &TableJob<'a>) -> Result<&'a Athena> {
    job.context.athena.as_deref().ok_or_else(|| {
        Error::usage("an athena:// copy is compared inside Athena")
            .with_hint("pass --engine athena, with a warehouse on S3")
    })
}

async fn compare<'a>(
    source: &TableName,
    mut job: TableJob<'a>,
    listing: Option<&mut dyn Listing>,
) -> Result<Comparison<'a>> {
    let in_source = |error: Error| error.at(format_args!("athena://{source}"));
    let athena = athena(&job)?;
    let columns = athena.source_columns(source).await.map_err(in_source)?;
    let columns = columns.ok_or_else(|| {
        in_source(Error::input("there is no such table").with_hint("check its name and AWS_REGION"))
    })?;
    let copy = describe(source, columns, &mut job).await.map_err(in_source)?;

    job.show_step("checking the copy in Athena");
    let checked = athena.check_copy(&copy).await.map_err(in_source)?;
    if checked.null_keys > 0 {
        let cause = format!(
            "the key {} is NULL in {} of its rows",
            copy.table.format.key.join(","),
            checked.null_keys
        );
        return Err(in_source(Error::input(cause).with_hint("give every row a key")));
    }
    if let Some(key) = &checked.repeated_key {
        return Err(in_source(super::repeated_key(key)));
    }
    job.show_step("comparing in Athena");
    let compared = athena.compare_copy(&copy).await.map_err(|error| error.at(job.name()))?;
    job.check_stamp(compared.is_stream_fed)?;
    if let Some(listing) = listing {
        list(athena, &copy, listing).await?;
    }
    job.check_deletions(compared.tally, compared.current_keys)?;

    let mut outcome = TableOutcome {
        tally: compared.tally,
        items: checked.rows,
        ..job.outcome(Some(&copy.table))
    };
    outcome.report.unmatched = checked.unmatched;
    let dropped = copy.dropped.iter().zip(&checked.dropped).filter(|(_, count)| **count > 0);
    outcome
        .report
        .dropped
        .add(&dropped.map(|(column, count)| (column.name.as_str().into(), *count)).collect());
    super::warn_of_no_rows(&mut outcome, job.request);
    if compared.tally.changed > 0 {
        let is_fed = |name: &&String| copy.feeds.iter().any(|(_, to)| to.name == **name);
        super::warn_of_emptied(
            &mut outcome,
            copy.table.data_columns().map(|column| &column.name).filter(|name| !is_fed(name)),
        );
    }
    if job.request.verifies {
        outcome.findings = athena.audit_copy(&copy).await.map_err(|error| error.at(job.name()))?;
    }
    Ok(Comparison { job, copy, checked, compared, outcome })
}

/// Puts the target's settings in terms of the source's columns, or refuses them.
async fn describe(
    source: &TableName,
    source_columns: Vec<Column>,
    job: &mut TableJob<'_>,
) -> Result<TableCopy> {
    if source == job.name() {
        return Err(
            Error::usage("it is the target itself").with_hint("name another table with --table")
        );
    }
    let is_ours = job.existing.as_deref().map(Format::recorded_in).transpose()?.flatten().is_some();
    // A staging table that was made like the target has its audit columns, which are never compared.
    let history = &job.target.definition().history;
    let mut taken = source_columns.clone();
    taken.retain(|column| {
        !column.name.starts_with(PREFIX)
            && !history.iter().flat_map(HistoryColumns::column_names).contains(&column.name)
    });
    job.writer.update_source(|source| {
        source.names = taken.iter().map(|column| column.name.clone()).collect();
        source.types = taken.iter().map(|it| (it.name.clone(), it.kind.to_string())).collect();
    });
    job.target = job.writer.load().await?.target;
    check_settings(job, &taken)?;
    check_erasures(job, &job.target)?;
    if job.target.key().is_none() && !is_ours {
        return Err(super::no_key(job.name()));
    }
    taken.retain(|column| job.target.privacy().concealment(&column.name).is_none());

    let (table, mapping) = (job.planned_table()?, job.target.mapping());
    let (mut feeds, mut dropped) = (Vec::new(), Vec::new());
    for column in taken {
        match mapping.locate(&column.name, &table.columns) {
            Some(at) => feeds.push((column, table.columns[at].clone())),
            None if mapping.policy == SchemaPolicy::Fixed => dropped.push(column),
            None => {
                return Err(not_in_sql(&format!(
                    "keeping its column {} in _cdc_rescued",
                    column.name
                )));
            }
        }
    }
    if let Some((_, twice)) = feeds.iter().duplicates_by(|(_, to)| &to.name).next() {
        return Err(Error::usage(format!(
            "two of its columns map to the same column, {}",
            twice.name
        ))
        .with_hint("give one of them another name with rename"));
    }
    if let Some(key) =
        table.format.key.iter().find(|key| !feeds.iter().any(|(_, to)| to.name == **key))
    {
        return Err(Error::usage(format!("it has no column for the key {key}"))
            .with_hint("check --key and exclude, or map a column to it with rename"));
    }
    let filter = |(name, patterns): (&String, &Vec<String>)| {
        let column = source_columns.iter().find(|column| column.name.eq_ignore_ascii_case(name));
        let column = column.ok_or_else(|| {
            Error::usage(format!("it has no column {name}, which the match setting uses"))
                .with_hint("correct the name")
        })?;
        Ok::<_, Error>((column.clone(), patterns.clone()))
    };
    Ok(TableCopy {
        source: source.clone(),
        filters: job.target.definition().matches.iter().map(filter).try_collect()?,
        existing: job.existing.clone().unwrap_or_default(),
        has_tombstones: job.has_tombstones(&table).await?,
        position: job.position.clone(),
        clearing: job.clearing_position(),
        valid_from: mapping.backfill_from.as_ref().map(|_| Time::MIN),
        removal: job.removal().and_then(|op| mapping.removal(op)).unwrap_or(OnDelete::Ignore),
        source_columns,
        table,
        feeds,
        dropped,
    })
}

fn check_settings(job: &TableJob<'_>, columns: &[Column]) -> Result<()> {
    let (rules, privacy) = (job.target.definition(), job.target.privacy());
    let has = |wanted| columns.iter().any(|it| privacy.concealment(&it.name) == Some(wanted));
    let is_dated_by_attribute = matches!(rules.backfill_from, Some(BackfillFrom::Attribute(_)));
    let refused = [
        // The secret would stand in the query's text, and so in Athena's history.
        ("hash", has(Concealment::Hashed)),
        ("hash or exclude with a nested path", has(Concealment::Nested)),
        ("effective_time", rules.effective_time.is_some()),
        ("backfill_from with an attribute", is_dated_by_attribute && !job.request.verifies),
        ("extract", !rules.extract.is_empty()),
        (
            "a path in columns, rename, track or ignore",
            columns.iter().any(|it| job.target.mapping().reads_inside(&it.name)),
        ),
        ("round", !rules.round.is_empty()),
        ("source_column", rules.source_column.is_some()),
        ("a transform", job.context.transform.is_some()),
        ("changes", rules.keeps_changes() && !job.request.verifies),
        ("keep_log", job.context.settings.keep_log && !job.request.verifies),
    ];
    refused
        .into_iter()
        .find(|(_, is_set)| *is_set)
        .map_or(Ok(()), |(setting, _)| Err(not_in_sql(setting)))
}

/// Only digests of the erased keys are known, and a statement must not hold their secret.
fn check_erasures(job: &TableJob<'_>, target: &Target) -> Result<()> {
    let newest = target.definition().erasures.as_ref().and_then(|it| it.newest());
    match newest.filter(|newest| job.stamp.may_be_old() || job.stamp.time < *newest) {
        None => Ok(()),
        Some(time) => Err(Error::usage(format!(
            "it may be from before {time} UTC, when keys were erased from {}, and Athena cannot leave them out",
            job.name()
        ))
        .with_hint(format!("give a later copy's time with --at, or {AS_FILES}"))),
    }
}

fn not_in_sql(what: &str) -> Error {
    Error::usage(format!("{what} cannot be done inside Athena")).with_hint(AS_FILES)
}

async fn list(athena: &Athena, copy: &TableCopy, listing: &mut dyn Listing) -> Result<()> {
    let names = &copy.table.format.key;
    let mut batches = athena.list_copy(copy).await?;
    while let Some(batch) = batches.try_next().await? {
        for row in 0..batch.num_rows() {
            if let [flag, key @ .., differing] = &key_at(batch.columns(), row)[..]
                && let Some(verdict) =
                    Verdict::ALL.into_iter().find(|verdict| verdict.flag() == flag.to_text())
            {
                listing.add(names, verdict, key, &[&differing.to_text()])?;
            }
        }
    }
    listing.finish(names)
}

impl Comparison<'_> {
    async fn write(&self) -> Result<()> {
        let Self { job, copy, checked, compared, .. } = self;
        job.show_step("merging in Athena");
        job.settle_columns(&copy.table);
        if compared.has_unadopted_rows {
            job.adopt_rows().await?;
        }
        let prepare = || async {
            let table = job.writer.prepare(&[]).await?.table;
            let (existing, has_tombstones) = (table.columns.clone(), table.history.is_none());
            Ok::<_, Error>(TableCopy { table, existing, has_tombstones, ..copy.clone() })
        };
        let merge = async |comparison: &CopyComparison| {
            let attempt = || async {
                let copy = &prepare().await?;
                check_erasures(job, &job.writer.load().await?.target)?;
                job.writer.place_rescued(&copy.table, job.target.mapping(), None).await?;
                job.writer.write_rows(Write::MergeCopy { copy, check: checked, comparison }).await
            };
            job.writer.retrying(attempt).await
        };
        merge(compared).await?;
        let prepared = prepare().await?;
        if job.is_stamp_due(&prepared.table, compared.is_stream_fed) {
            job.record_stamp().await?;
            // A lagging stream may have written meanwhile, and from now on its older changes are skipped.
            if prepared.has_tombstones && !job.context.is_dry_run() {
                let again = athena(job)?.compare_copy(&prepared).await?;
                if again.writes > 0 {
                    merge(&again).await?;
                }
            }
        }
        job.writer.sweep(SweepScope::AllRows).await
    }
}
