//! Finds the data files that hold an erased key, in live or deleted rows, and writes them again
//! without it.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use foldhash::HashSet;
use futures::TryStreamExt;
use iceberg::spec::{DataContentType, DataFile, DataFileBuilder, DataFileFormat, Struct};
use itertools::Itertools;

use super::data_files::data_file;
use super::edit::{Edit, Purpose};
use super::keys::Keys;
use super::reader::{Chunk, ParquetFile, Projection};
use super::table::LoadedTable;
use super::vacuum::Folder;
use super::view::SnapshotView;
use super::{bounds, index, prune};
use crate::catalog::uri::{file_name, uri};
use crate::change::Time;
use crate::engine::Written;
use crate::engine::erasure::{self, ErasedKeys, Traces};
use crate::engine::rows::{reshaped, text_column};
use crate::error::{ErrorKind, Result};
use crate::schema::{Table, arrow_schema};
use crate::store::Object;

/// Bounds the work that a conflict or a crash wastes.
const MAX_BYTES_PER_COMMIT: u64 = 1 << 30;

struct Search<'a> {
    table: &'a LoadedTable,
    /// Each projection has the keys' columns, and then the positions.
    groups: Vec<(&'a ErasedKeys, Keys, Projection)>,
}

/// The rows of a file that have one of the keys, by position: the key's number, and whether the
/// row is erased.
type Hits = BTreeMap<u32, (usize, bool)>;

impl<'a> Search<'a> {
    fn new(table: &'a LoadedTable, erased: &'a [ErasedKeys]) -> Result<Self> {
        let group = |group: &'a ErasedKeys| {
            let read = group.columns.iter().cloned().chain(erasure::POSITIONS.map(text_column));
            let projection = Projection::new(table, &read.collect_vec());
            Ok((group, Keys::new(group.columns.clone(), &group.values)?, projection))
        };
        Ok(Self { table, groups: erased.iter().map(group).collect::<Result<_>>()? })
    }

    /// Also raises `newest`, which is [`Traces::newest`].
    async fn hits(&self, file: &DataFile, newest: &mut BTreeMap<usize, Time>) -> Result<Hits> {
        let mut hits = Hits::new();
        for (group, keys, projection) in &self.groups {
            let parts = projection.fields[..keys.columns.len()].iter();
            let bounds = parts.map(|it| bounds::of_file(file, it.as_ref()?.id)).collect_vec();
            if keys.within(&keys.sorted, &bounds).next().is_none() {
                continue;
            }
            let parquet = ParquetFile::open(&self.table.files, file).await?;
            if projection.find(0, parquet.fields()).is_none() {
                continue;
            }
            let row_ranges = prune::row_ranges(&parquet, projection, keys, &[]).await?;
            let mut chunks = parquet.read(projection, row_ranges);
            while let Some(Chunk { rows, positions }) = chunks.try_next().await? {
                let is_from_before = erasure::is_from_before(&rows)?;
                let newest_since = erasure::newest_since(&rows);
                for (row, key) in keys.matches(&rows)? {
                    let (number, before) = group.requests[key as usize];
                    hits.entry(positions[row as usize]).or_insert((number, false)).1 |=
                        is_from_before(row as usize, before);
                    if let Some(time) = newest_since(row as usize, before) {
                        newest.entry(number).and_modify(|it| *it = time.max(*it)).or_insert(time);
                    }
                }
            }
        }
        Ok(hits)
    }

    /// For each row, the time of the latest erasure of its key.
    fn times(&self, rows: &RecordBatch) -> Result<Vec<Option<Time>>> {
        let mut times = vec![None; rows.num_rows()];
        for (group, keys, _) in &self.groups {
            for (row, key) in keys.matches(&reshaped(rows, &arrow_schema(&group.columns))?)? {
                let time = &mut times[row as usize];
                *time = (*time).max(Some(group.requests[key as usize].1));
            }
        }
        Ok(times)
    }

    /// Adds what one of the snapshot's files holds. Returns whether that includes an erased row.
    async fn count(&self, view: &SnapshotView, file: usize, traces: &mut Traces) -> Result<bool> {
        let hits = self.hits(&view.data[file].file, &mut traces.newest).await?;
        if hits.is_empty() {
            return Ok(false);
        }
        let alive = view.live_rows(file).await?;
        for (position, (number, is_erased)) in &hits {
            let is_alive = (*position as usize) < alive.len() && alive.value(*position as usize);
            *(if *is_erased { &mut traces.rows } else { &mut traces.later_rows }) +=
                u64::from(is_alive);
            traces.keys_found.insert(*number);
        }
        let holds_erased = hits.values().any(|(_, is_erased)| *is_erased);
        if holds_erased {
            traces.files += 1;
            traces.bytes += view.data[file].file.file_size_in_bytes();
        }
        Ok(holds_erased)
    }

    /// A file that is no Parquet, or is gone by now, holds no row.
    async fn is_in(&self, object: &Object) -> Result<bool> {
        let mut entry = DataFileBuilder::default();
        entry.content(DataContentType::Data).file_format(DataFileFormat::Parquet);
        entry.record_count(0).file_size_in_bytes(object.size);
        let file = data_file(entry, &uri(&object.location)?, 0, Struct::empty())?;
        match self.hits(&file, &mut BTreeMap::new()).await {
            Err(error) if error.kind() == ErrorKind::Failed => Ok(false),
            hits => Ok(hits?.values().any(|(_, is_erased)| *is_erased)),
        }
    }
}

pub async fn traces(
    table: &LoadedTable,
    keys: &[ErasedKeys],
    in_all_files: bool,
) -> Result<Traces> {
    let (search, view) = (Search::new(table, keys)?, SnapshotView::open(table, None).await?);
    let mut traces = Traces::default();
    for file in 0..view.data.len() {
        search.count(&view, file, &mut traces).await?;
    }
    if in_all_files {
        let current = view.data.iter().chain(&view.deletes).map(|entry| file_name(entry.uri()));
        let (current, folder): (HashSet<_>, _) = (current.collect(), Folder::list(table).await?);
        for object in &folder.objects {
            let name = object.location.name();
            let is_metadata = [".avro", ".json"].iter().any(|ending| name.ends_with(ending));
            if !is_metadata
                && !current.contains(name)
                && folder.could_be_ours(name)
                && search.is_in(object).await?
            {
                traces.other_files.push(object.location.to_string());
            }
        }
        // Any other index holds only what its data file does, and that has been searched.
        traces.unused_indexes = index::unused(table, &HashSet::default()).await?.len();
    }
    Ok(traces)
}

pub async fn erase(table: &LoadedTable, keys: &[ErasedKeys]) -> Result<Written> {
    let (search, view) = (Search::new(table, keys)?, SnapshotView::open(table, None).await?);
    let ours = Table::recognize(&table.name, table.columns()?)?;
    let (mut edit, mut traces) = (new_edit(&view)?, Traces::default());
    let mut files = 0..view.data.len();
    while traces.bytes < MAX_BYTES_PER_COMMIT
        && let Some(file) = files.next()
    {
        if search.count(&view, file, &mut traces).await? {
            let change =
                |rows| erasure::without_erased(ours.as_ref(), &rows, &search.times(&rows)?);
            edit.rewrite(file, change).await?;
        }
    }
    edit.commit().await?;
    Ok(Written { rows: traces.rows, more_runs_needed: !files.is_empty(), ..Written::default() })
}

/// It merges no small files, so those without the key stay as they are.
fn new_edit(view: &Arc<SnapshotView>) -> Result<Edit> {
    let mut edit = Edit::new(view, Purpose::WholeFiles)?;
    edit.keep_snapshots();
    Ok(edit)
}
