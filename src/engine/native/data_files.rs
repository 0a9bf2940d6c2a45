//! Turns any number of rows into data files, in bounded memory.

use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;
use foldhash::HashMap;
use iceberg::spec::{DataFile, DataFileBuilder, Struct};
use parquet::basic::Compression;

use super::commit::file_uri;
use super::files::run_concurrently;
use super::partitions::Partitioner;
use super::table::LoadedTable;
use super::writer::{EncodedFile, FileLayout, FileWriter};
use crate::error::{Error, Result};
use crate::retry::retry;
use crate::schema::table::END;
use crate::store::run_blocking;

/// Rows are sorted, and written as a row group, when this many bytes of them wait.
pub const ROW_GROUP_BYTES: usize = 32 << 20;
/// About how many narrow rows fit in such a row group.
const MANY_ROWS: usize = 1 << 18;
/// Wide rows gain little from a large row group, which is in memory twice while it is encoded.
const WIDE_ROW_GROUP_BYTES: usize = 8 << 20;
/// Rows are wide if no more than this many fill such a row group.
const FEW_ROWS: usize = 1 << 11;
/// A file is built in memory, so it must be small enough for a Lambda function.
pub const FULL_FILE_BYTES: usize = 32 << 20;
/// So is its index.
pub const FULL_FILE_ROWS: u64 = 1_000_000;

/// A partition, and whether the rows are closed versions. Those go into files of their own, which
/// in-order changes never read.
type Destination = (Struct, bool);

pub struct FinishedFile {
    pub partition: Struct,
    pub file: EncodedFile,
}

impl FinishedFile {
    /// Stores a file that any later version of the table may come to hold. So its name has `purpose`
    /// in place of a version, and vacuum waits a day. Returns its entry and its rows' origins.
    pub async fn store(self, table: &LoadedTable, purpose: &str) -> Result<(DataFile, Vec<u64>)> {
        let EncodedFile { content, entry, origins, indexes } = self.file;
        let uri = file_uri(table.metadata(), "data", purpose, ".parquet");
        let spec = table.metadata().default_partition_spec_id();
        let entry = data_file(entry, &uri, spec, self.partition)?;
        retry(|| table.files.put(uri.clone(), content.clone())).await?;
        indexes.store(table, &entry).await?;
        Ok((entry, origins))
    }
}

/// Completes a manifest entry.
pub fn data_file(
    mut entry: DataFileBuilder,
    uri: &str,
    spec: i32,
    partition: Struct,
) -> Result<DataFile> {
    let entry = entry.file_path(uri.to_owned()).partition_spec_id(spec).partition(partition);
    entry.build().map_err(Error::from_cause)
}

pub struct DataFiles {
    layout: Arc<FileLayout>,
    partitioner: Partitioner,
    waiting: HashMap<Destination, Vec<RecordBatch>>,
    waiting_bytes: usize,
    waiting_rows: usize,
    open: HashMap<Destination, FileWriter>,
    /// `None` if no file gets an index.
    min_indexed_bytes: Option<u64>,
}

impl DataFiles {
    pub fn new(table: &LoadedTable, compression: Compression) -> Result<Self> {
        Ok(Self {
            layout: FileLayout::new(table, compression)?.into(),
            partitioner: Partitioner::new(table)?,
            waiting: HashMap::default(),
            waiting_bytes: 0,
            waiting_rows: 0,
            open: HashMap::default(),
            min_indexed_bytes: Some(table.files.min_indexed_bytes)
                .filter(|_| table.files.writes_indexes),
        })
    }

    pub fn stop_indexing(&mut self) {
        self.min_indexed_bytes = None;
    }

    /// Takes rows with all of the table's columns, and says which partitions they are in.
    pub fn push(&mut self, rows: RecordBatch) -> Result<Vec<Struct>> {
        let by_closed = match rows.column_by_name(END).map(|ends| ends.logical_nulls()) {
            Some(Some(closed)) if closed.null_count() == closed.len() => vec![(false, rows)],
            Some(Some(closed)) if closed.null_count() > 0 => {
                let only = |mask| filter_record_batch(&rows, &BooleanArray::new(mask, None));
                vec![(true, only(closed.inner().clone())?), (false, only(!closed.inner())?)]
            }
            all_closed => vec![(all_closed.is_some(), rows)],
        };
        let mut partitions = Vec::new();
        for (is_closed, rows) in by_closed.into_iter().filter(|(_, rows)| rows.num_rows() > 0) {
            for (partition, rows) in self.partitioner.split(rows)? {
                partitions.push(partition.clone());
                self.waiting_bytes += rows.get_array_memory_size();
                self.waiting_rows += rows.num_rows();
                self.waiting.entry((partition, is_closed)).or_default().push(rows);
            }
        }
        Ok(partitions)
    }

    /// Encodes the waiting rows if they fill a row group, and returns the files that this
    /// completes.
    pub async fn flush_if_full(&mut self) -> Result<Vec<FinishedFile>> {
        let are_wide =
            self.waiting_bytes / self.waiting_rows.max(1) >= WIDE_ROW_GROUP_BYTES / FEW_ROWS;
        let (full_bytes, later_rows) =
            if are_wide { (WIDE_ROW_GROUP_BYTES, FEW_ROWS) } else { (ROW_GROUP_BYTES, MANY_ROWS) };
        if self.waiting_bytes < full_bytes {
            return Ok(Vec::new());
        }
        self.encode_waiting(later_rows).await?;
        if self.open.values().map(FileWriter::len).sum::<usize>() < FULL_FILE_BYTES
            && self.open.values().map(FileWriter::rows).sum::<u64>() < FULL_FILE_ROWS
        {
            return Ok(Vec::new());
        }
        self.finish().await
    }

    /// Completes all files. More rows can be pushed afterwards.
    pub async fn finish(&mut self) -> Result<Vec<FinishedFile>> {
        self.encode_waiting(0).await?;
        let finish = |((partition, _), writer): (Destination, FileWriter)| {
            run_blocking(move || Ok(FinishedFile { partition, file: writer.finish()? }))
        };
        run_concurrently(self.open.drain().map(finish).collect()).await
    }

    /// `later_rows` is how many rows a later row group of the same files may have.
    async fn encode_waiting(&mut self, later_rows: usize) -> Result<()> {
        (self.waiting_bytes, self.waiting_rows) = (0, 0);
        let encode = |(destination, batches): (Destination, Vec<RecordBatch>)| {
            let (open, layout) = (self.open.remove(&destination), self.layout.clone());
            let bytes: usize = batches.iter().map(RecordBatch::get_array_memory_size).sum();
            let may_be_large = |least| later_rows > 0 || bytes as u64 >= least;
            let is_indexed = !destination.1 && self.min_indexed_bytes.is_some_and(may_be_large);
            run_blocking(move || {
                let row_count =
                    batches.iter().map(RecordBatch::num_rows).sum::<usize>().max(later_rows);
                let new = || FileWriter::new(layout, row_count, is_indexed);
                let mut writer = open.map_or_else(new, Ok)?;
                writer.add_row_group(batches)?;
                Ok((destination, writer))
            })
        };
        let work = self.waiting.drain().map(encode).collect();
        self.open.extend(run_concurrently(work).await?);
        Ok(())
    }
}
