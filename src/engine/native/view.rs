//! The files of one snapshot, and their rows that are not deleted.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arrow_array::BooleanArray;
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use arrow_select::filter::filter_record_batch;
use futures::{StreamExt, stream};
use iceberg::spec::{
    DataContentType, DataFileFormat, ManifestContentType, ManifestFile, Transform,
};
use itertools::Itertools;
use roaring::RoaringBitmap;
use tokio::sync::OnceCell;

use super::deletes::{self, Deletes};
use super::files::run_concurrently;
use super::manifests::{self, ManifestEntries, ManifestEntry};
use super::reader::{Chunk, Chunks, ParquetFile, Projection, RowRanges};
use super::snapshot::FULL_MANIFEST_ENTRIES;
use super::table::LoadedTable;
use crate::engine::Snapshot;
use crate::error::{Error, Result};

/// Decoding the rows between two wanted ones this close is cheaper than skipping them.
const MAX_DECODED_GAP: usize = 24;
/// Bounds the total size of the files that are searched concurrently.
pub const MAX_BYTES_AT_ONCE: u64 = 64 << 20;
pub const INDEXES_AT_ONCE: usize = 8;
const MIN_ROWS_PER_INDEXED_CHANGE: u64 = 8;

pub struct SnapshotView {
    pub table: LoadedTable,
    pub manifests: Vec<(ManifestFile, ManifestEntries)>,
    /// Their files are in none of the lists here. Only [`SnapshotView::for_append`] leaves any.
    pub unread_manifests: Vec<ManifestFile>,
    pub data: Vec<Arc<ManifestEntry>>,
    pub deletes: Vec<Arc<ManifestEntry>>,
    delete_contents: Vec<OnceCell<Arc<Deletes>>>,
    /// The indexes of `deletes`, sorted by the one data file that each is for.
    deletes_by_data_file: Vec<usize>,
    /// The size of the data files whose missing indexes may still be built.
    bytes_to_index: AtomicU64,
    /// The rows of the data files that do not hold only closed versions.
    open_rows: OnceLock<u64>,
}

/// A row's file, as an index into [`SnapshotView::data`], and its position in that file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowAddress {
    pub file: usize,
    pub position: u32,
}

/// The deleted positions of one data file, from each delete file that has some.
pub struct DeletedRows<'a>(Vec<&'a RoaringBitmap>);

impl DeletedRows<'_> {
    pub fn contains(&self, position: u32) -> bool {
        self.0.iter().any(|positions| positions.contains(position))
    }
}

impl Chunk {
    pub fn filter(self, keep: &BooleanArray) -> Result<Self> {
        let kept = self.positions.iter().zip(keep.values()).filter(|(_, keep)| *keep);
        let positions = kept.map(|(position, _)| *position).collect();
        Ok(Self { rows: filter_record_batch(&self.rows, keep)?, positions })
    }
}

impl SnapshotView {
    /// Lists the snapshot's files, including those that we cannot read.
    pub async fn list(table: &LoadedTable, snapshot: Option<Snapshot>) -> Result<Self> {
        Self::of_manifests(table, snapshot, |_| true).await
    }

    /// Reads only the small manifests that an append may merge, however many files the table has.
    pub async fn for_append(table: &LoadedTable) -> Result<Arc<Self>> {
        let is_small = |manifest: &ManifestFile| {
            let counts = [manifest.added_files_count, manifest.existing_files_count];
            manifest.content == ManifestContentType::Data
                && (counts.into_iter().flatten().sum::<u32>() as usize) < FULL_MANIFEST_ENTRIES
        };
        Self::of_manifests(table, None, is_small).await.map(Arc::new)
    }

    async fn of_manifests(
        table: &LoadedTable,
        snapshot: Option<Snapshot>,
        is_read: fn(&ManifestFile) -> bool,
    ) -> Result<Self> {
        let all = match table.snapshot(snapshot)? {
            Some(snapshot) => manifests::list(&table.files, snapshot).await?,
            None => Arc::default(),
        };
        let (list, unread_manifests): (Vec<_>, Vec<_>) = all.iter().cloned().partition(is_read);
        let entries = list.iter().map(|manifest| manifests::entries(&table.files, manifest));
        let entries = run_concurrently(entries.collect()).await?;
        let (data, deletes): (Vec<_>, Vec<_>) = (entries.iter().flat_map(|it| it.iter()).cloned())
            .partition(|entry| entry.file.content_type() == DataContentType::Data);
        Ok(Self {
            table: table.clone(),
            manifests: list.into_iter().zip(entries).collect(),
            unread_manifests,
            delete_contents: deletes.iter().map(|_| OnceCell::new()).collect(),
            deletes_by_data_file: (0..deletes.len())
                .sorted_by_cached_key(|at| deletes::only_data_file(&deletes[*at]))
                .collect(),
            bytes_to_index: AtomicU64::new(0),
            open_rows: OnceLock::new(),
            data,
            deletes,
        })
    }

    /// Like `list`, but refuses a snapshot whose rows we would misread.
    pub async fn open(table: &LoadedTable, snapshot: Option<Snapshot>) -> Result<Arc<Self>> {
        let view = Self::list(table, snapshot).await?;
        for ManifestEntry { file, .. } in
            view.data.iter().chain(&view.deletes).map(|entry| &**entry)
        {
            let feature = match (file.content_type(), file.file_format()) {
                (DataContentType::EqualityDeletes, _) => "equality deletes".to_owned(),
                _ if file.key_metadata().is_some() => "encrypted files".to_owned(),
                (_, DataFileFormat::Parquet) => continue,
                (_, format) => format!("files in the {format} format"),
            };
            let name = &table.name;
            return Err(Error::usage(format!(
                "{name} has {feature}, which the native engine cannot read"
            ))
            .with_hint(
                "rewrite the table as plain Parquet, as OPTIMIZE does, or use --engine athena",
            ));
        }
        Ok(Arc::new(view))
    }

    /// Like `open`, for the current snapshot, and its lookups build the indexes that they miss.
    pub async fn for_merge(table: &LoadedTable) -> Result<Arc<Self>> {
        let view = Self::open(table, None).await?;
        view.bytes_to_index.store(MAX_BYTES_AT_ONCE, Relaxed);
        Ok(view)
    }

    pub async fn delete_content(&self, at: usize) -> Result<&Deletes> {
        let load = || Deletes::load(&self.table.files, &self.deletes[at]);
        Ok(self.delete_contents[at].get_or_try_init(load).await?)
    }

    /// The delete files that could name rows of a data file.
    fn delete_files_of(&self, file: usize) -> impl Iterator<Item = usize> {
        let data = &self.data[file];
        let [own, shared] = [Some(data.uri()), None].map(|uri| {
            let files = &self.deletes_by_data_file;
            let start = files.partition_point(|at| self.only_data_file(*at) < uri);
            files[start..].iter().copied().take_while(move |at| self.only_data_file(*at) == uri)
        });
        own.chain(shared).filter(|at| deletes::may_apply(&self.deletes[*at], data))
    }

    fn only_data_file(&self, delete_file: usize) -> Option<&str> {
        deletes::only_data_file(&self.deletes[delete_file])
    }

    pub async fn deleted_rows(&self, file: usize) -> Result<DeletedRows<'_>> {
        self.deleted_in(file, self.delete_files_of(file).collect()).await
    }

    async fn deleted_in(&self, file: usize, delete_files: Vec<usize>) -> Result<DeletedRows<'_>> {
        let contents = delete_files.into_iter().map(|at| self.delete_content(at)).collect();
        let (contents, uri) = (run_concurrently(contents).await?, self.data[file].uri());
        Ok(DeletedRows(contents.into_iter().filter_map(|it| it.0.get(uri)).collect()))
    }

    /// Reads no delete file that is for this data file alone. So the count is too high if another
    /// writer has deleted a row twice.
    pub async fn count_deleted(&self, file: usize) -> Result<u64> {
        let (own, shared): (Vec<_>, Vec<_>) =
            self.delete_files_of(file).partition(|at| self.only_data_file(*at).is_some());
        let in_shared = self.deleted_in(file, shared).await?.0.into_iter().map(RoaringBitmap::len);
        Ok(own.iter().map(|at| self.deletes[*at].file.record_count()).chain(in_shared).sum())
    }

    /// Has a bit for each row of a data file, which is set unless the row is deleted.
    pub async fn live_rows(&self, file: usize) -> Result<BooleanBuffer> {
        let row_count = self.data[file].file.record_count() as usize;
        let mut alive = BooleanBufferBuilder::new(row_count);
        alive.append_n(row_count, true);
        for position in self.deleted_rows(file).await?.0.into_iter().flatten() {
            if (position as usize) < row_count {
                alive.set_bit(position as usize, false);
            }
        }
        Ok(alive.finish())
    }

    /// Whether so many rows are so large a share of the table that indexes would not pay for them.
    pub fn is_large_share(&self, rows: u64) -> bool {
        let open_rows = self.open_rows.get_or_init(|| {
            let open = self.data.iter().filter(|entry| !self.table.is_all_closed(&entry.file));
            open.map(|entry| entry.file.record_count()).sum()
        });
        rows * MIN_ROWS_PER_INDEXED_CHANGE > *open_rows
    }

    /// Whether to build an index that a data file lacks. Only a merge does, and for a few files at a
    /// time, so that it stays short after another engine has rewritten the whole table.
    pub fn may_index(&self, file: usize) -> bool {
        let bytes = self.data[file].file.file_size_in_bytes();
        let spend = |left: u64| (left > 0).then(|| left.saturating_sub(bytes));
        self.bytes_to_index.fetch_update(Relaxed, Relaxed, spend).is_ok()
    }

    pub async fn parquet(&self, file: usize) -> Result<ParquetFile> {
        let (table, entry) = (&self.table, &self.data[file]);
        let parquet = ParquetFile::open(&table.files, &entry.file).await?;
        if parquet.groups().last().unwrap_or_default().end as u64 != entry.file.record_count() {
            return Err(
                Error::failed("not the number of rows that the table records").at(entry.uri())
            );
        }
        // A table migrated from Hive has such columns only in its manifests.
        let spec = table.metadata().partition_spec_by_id(entry.partition.spec);
        for (field, value) in
            spec.iter().flat_map(|it| it.fields()).zip(entry.file.partition().iter())
        {
            let source = table.fields().iter().find(|source| source.id == field.source_id);
            if let Some(source) = source.filter(|_| field.transform == Transform::Identity)
                && value.is_some()
                && table.metadata_file.aliases.find(parquet.fields(), source).is_none()
            {
                let cause = format!("{} lacks its partition column {}", entry.uri(), source.name);
                return Err(Error::usage(cause)
                    .with_hint("rewrite the table's files, or use --engine athena"));
            }
        }
        Ok(parquet)
    }

    /// The rows of a data file that are not deleted.
    pub async fn scan(&self, file: usize, projection: &Projection) -> Result<Chunks> {
        self.scan_only(file, projection, self.live_rows(file).await?).await
    }

    pub async fn scan_only(
        &self,
        file: usize,
        projection: &Projection,
        wanted: BooleanBuffer,
    ) -> Result<Chunks> {
        if wanted.count_set_bits() == 0 {
            return Ok(stream::empty().boxed());
        }
        Ok(read_wanted(&self.parquet(file).await?, projection, wanted))
    }
}

/// How many files to work on at once, given the bytes that each takes.
pub fn concurrency(bytes: impl Iterator<Item = u64>) -> usize {
    (MAX_BYTES_AT_ONCE / bytes.max().unwrap_or(1).max(1)).clamp(1, 16) as usize
}

/// `wanted` has a bit for each row of the file.
pub fn read_wanted(
    parquet: &ParquetFile,
    projection: &Projection,
    wanted: BooleanBuffer,
) -> Chunks {
    let ranges = |(group, rows): (usize, std::ops::Range<usize>)| {
        let wanted = wanted.slice(rows.start, rows.len());
        let runs = wanted.set_slices().map(|(start, end)| start..end).coalesce(|a, b| {
            if b.start - a.end <= MAX_DECODED_GAP { Ok(a.start..b.end) } else { Err((a, b)) }
        });
        RowRanges { group, rows: runs.collect() }
    };
    let chunks = parquet.read(projection, parquet.groups().enumerate().map(ranges).collect());
    let only_wanted = chunks.map(move |chunk| {
        let chunk = chunk?;
        let is_wanted = |row: usize| wanted.value(chunk.positions[row] as usize);
        let keep = BooleanBuffer::collect_bool(chunk.positions.len(), is_wanted);
        chunk.filter(&keep.into())
    });
    only_wanted.boxed()
}
