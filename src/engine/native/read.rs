//! Reads a selection of rows, and counts a table's rows and files.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;
use futures::{StreamExt, TryStreamExt, future, stream};
use itertools::Itertools;

use super::bounds::TextRange;
use super::change_table::may_hold;
use super::fetch::{by_file, rows_at};
use super::keys::Keys;
use super::lookup::Lookup;
use super::manifests::ManifestEntry;
use super::reader::Projection;
use super::table::LoadedTable;
use super::view::{RowAddress, SnapshotView};
use crate::change::{Position, Time};
use crate::engine::rows::{flags, limited, numbers, text_column, texts, times};
use crate::engine::sort::Sorter;
use crate::engine::{FileCounts, Inspection, Rows, Selection, SnapshotInfo, Versions};
use crate::error::Result;
use crate::schema::change_table::BATCH;
use crate::schema::table::{DELETED, END, POSITION, RESCUED, START, VALID_FROM};
use crate::schema::{Column, ColumnType, Table};

const SNAPSHOTS_SHOWN: usize = 10;

/// `stored` is the table, or its tombstones or change table if they are selected.
pub async fn read(stored: &LoadedTable, table: &Table, selection: Selection) -> Result<Rows> {
    let mut columns = selection.columns.clone().unwrap_or_else(|| selection.all_columns(table));
    let Selection {
        versions,
        keys,
        snapshot,
        sorted,
        limit,
        tombstones,
        rescued_only,
        batches,
        changed_in,
        ..
    } = selection;
    let is_history = table.history.is_some() && !tombstones && batches.is_none();
    let versions = if is_history { versions } else { Versions::All };
    let selected: Vec<_> = (0..columns.len()).collect();
    let mut include = |wanted: Column| {
        columns.iter().position(|column| column.name == wanted.name).unwrap_or_else(|| {
            columns.push(wanted);
            columns.len() - 1
        })
    };
    let batch_column = Column::new(BATCH, ColumnType::Bigint);
    let order = match batches {
        Some(_) => vec![batch_column.clone(), text_column(POSITION)],
        None => {
            table.key_columns().cloned().chain(is_history.then(|| text_column(START))).collect()
        }
    };
    let order: Vec<_> = order.into_iter().filter(|_| sorted).map(&mut include).collect();
    if batches.is_some() {
        include(batch_column);
    }
    if versions != Versions::All {
        include(text_column(START));
        include(text_column(END));
    }
    if let Versions::AsOf(_) = versions {
        include(Column::new(VALID_FROM, ColumnType::Timestamp));
    }
    if rescued_only {
        include(text_column(RESCUED));
    }

    let view = SnapshotView::open(stored, snapshot).await?;
    let projection = Projection::new(stored, &columns);
    let seconds = changed_in.map(|it| [it.start, it.end].map(|time| time.to_string()));
    let positions = (seconds.as_ref())
        .and_then(|[start, end]| TextRange::of(stored, POSITION, Some(start), Some(end)));
    let is_relevant = |entry: &ManifestEntry| match versions {
        _ if positions.as_ref().is_some_and(|it| !it.may_be_in(&entry.file)) => false,
        _ if rescued_only && has_nothing_rescued(stored, entry) => false,
        Versions::All => batches.as_ref().is_none_or(|batches| may_hold(stored, entry, batches)),
        Versions::Current => !stored.is_all_closed(&entry.file),
        Versions::AsOf(time) => {
            !stored.is_all_closed(&entry.file)
                || TextRange::of(stored, END, Some(&time.to_string()), None)
                    .is_none_or(|later| later.may_be_in(&entry.file))
        }
    };
    let rows = match keys {
        Some(keys) => {
            let keys = Keys::new(table.key_columns().cloned().collect(), &keys)?;
            let found = view.find(Lookup::new(&keys, None), is_relevant).await?;
            let places = found.iter().flat_map(|found| &found.hits).map(|(_, place)| *place);
            fetch(view.clone(), places.collect(), projection)
        }
        None => {
            let files = view.data.iter().positions(|entry| is_relevant(entry)).collect();
            scan(view.clone(), files, projection)
        }
    };
    let mut rows = rows.map(move |rows| filter_versions(versions, rows?)).boxed();
    if rescued_only {
        rows = rows.map(|rows| filter_rescued(&rows?)).boxed();
    }
    if let Some(batches) = batches {
        rows = rows.map(move |rows| filter_batches(&rows?, &batches)).boxed();
    }
    if sorted {
        rows = sort(rows, Sorter::new(order, limit)).await?;
    }
    let rows = rows.try_filter(|rows| future::ready(rows.num_rows() > 0));
    Ok(limited(rows.map(move |rows| Ok(rows?.project(&selected)?)).boxed(), limit))
}

fn scan(view: Arc<SnapshotView>, files: Vec<usize>, projection: Projection) -> Rows {
    // The next few files' footers are fetched while one is read, however slowly that is consumed.
    let open = move |file| {
        let (view, projection) = (view.clone(), projection.clone());
        tokio::spawn(async move { view.scan(file, &projection).await })
    };
    let opened = stream::iter(files).map(open).buffered(8).map(|opened| opened?);
    opened.try_flatten().map_ok(|chunk| chunk.rows).boxed()
}

fn fetch(view: Arc<SnapshotView>, places: Vec<RowAddress>, projection: Projection) -> Rows {
    let by_file: Vec<_> = by_file(&places).map(<[RowAddress]>::to_vec).collect();
    let fetch = move |places: Vec<RowAddress>| {
        let (view, projection) = (view.clone(), projection.clone());
        async move { view.parquet(places[0].file).await.map(|it| rows_at(it, &places, &projection)) }
    };
    stream::iter(by_file).then(fetch).try_flatten().boxed()
}

fn filter_versions(versions: Versions, rows: RecordBatch) -> Result<RecordBatch> {
    let keep: BooleanArray = match versions {
        Versions::All => return Ok(rows),
        Versions::Current => texts(&rows, END)?.iter().map(|end| end.is_none()).collect(),
        Versions::AsOf(time) => {
            let text = time.to_string();
            let is_past = |position: &str| position.get(..Time::WIDTH) <= Some(text.as_str());
            let covers = |(start, valid_from, end): (Option<&str>, Option<i64>, Option<&str>)| {
                (start.is_some_and(is_past) || valid_from.is_some_and(|it| it <= time.micros()))
                    && !end.is_some_and(is_past)
            };
            itertools::izip!(texts(&rows, START)?, times(&rows, VALID_FROM)?, texts(&rows, END)?)
                .map(covers)
                .collect()
        }
    };
    Ok(filter_record_batch(&rows, &keep)?)
}

fn has_nothing_rescued(table: &LoadedTable, entry: &ManifestEntry) -> bool {
    table.field(RESCUED).is_some_and(|field| {
        entry.file.null_value_counts().get(&field.id) == Some(&entry.file.record_count())
    })
}

fn filter_rescued(rows: &RecordBatch) -> Result<RecordBatch> {
    let keep: BooleanArray = texts(rows, RESCUED)?.iter().map(|json| json.is_some()).collect();
    Ok(filter_record_batch(rows, &keep)?)
}

fn filter_batches(rows: &RecordBatch, batches: &RangeInclusive<i64>) -> Result<RecordBatch> {
    let is_wanted = |batch: Option<i64>| batch.is_some_and(|batch| batches.contains(&batch));
    let keep: BooleanArray = numbers(rows, BATCH)?.iter().map(is_wanted).collect();
    Ok(filter_record_batch(rows, &keep)?)
}

async fn sort(mut rows: Rows, mut sorter: Sorter) -> Result<Rows> {
    while let Some(batch) = rows.try_next().await? {
        sorter = sorter.pushed(batch).await?;
    }
    sorter.into_rows().await
}

pub async fn count_rows(table: &LoadedTable) -> Result<Inspection> {
    let mut columns = [POSITION, START, END, RESCUED].map(text_column).to_vec();
    columns.push(Column::new(DELETED, ColumnType::Boolean));
    let view = SnapshotView::open(table, None).await?;
    let files = (0..view.data.len()).collect();
    let mut batches = scan(view, files, Projection::new(table, &columns));
    let mut inspection = Inspection::default();
    while let Some(rows) = batches.try_next().await? {
        let ends = texts(&rows, END)?;
        let newest = texts(&rows, POSITION)?.iter().chain(ends).flatten().max();
        inspection.newest_change = inspection.newest_change.max(newest.and_then(Position::time_of));
        let (starts, rescued, deleted) =
            (texts(&rows, START)?, texts(&rows, RESCUED)?, flags(&rows, DELETED)?);
        for (start, end, rescued, deleted) in itertools::izip!(starts, ends, rescued, deleted) {
            inspection.rows += u64::from(end.is_none() || end != start);
            inspection.current_rows += u64::from(end.is_none() && deleted != Some(true));
            inspection.rows_with_rescued_values += u64::from(rescued.is_some());
        }
    }
    let snapshots = table.metadata().snapshots();
    let newest_first =
        snapshots.sorted_by_key(|it| (it.sequence_number(), it.timestamp_ms())).rev();
    inspection.snapshots.extend(newest_first.take(SNAPSHOTS_SHOWN).map(|snapshot| SnapshotInfo {
        id: snapshot.snapshot_id(),
        committed_at: Time::EPOCH.plus_micros(snapshot.timestamp_ms().saturating_mul(1_000)),
        operation: snapshot.summary().operation.as_str().to_owned(),
    }));
    Ok(inspection)
}

pub async fn count_files(table: &LoadedTable) -> Result<FileCounts> {
    let SnapshotView { data, deletes, .. } = SnapshotView::list(table, None).await?;
    Ok(FileCounts {
        data_files: data.len() as u64,
        delete_files: deletes.len() as u64,
        bytes: data.iter().chain(&deletes).map(|entry| entry.file.file_size_in_bytes()).sum(),
        snapshots: table.metadata().snapshots().len() as u64,
    })
}
