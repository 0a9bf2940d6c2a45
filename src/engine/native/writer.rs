//! Encodes one data file, laid out so that a key is found by reading a page or two.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_schema::SchemaRef;
use bytes::Bytes;
use iceberg::spec::{DataContentType, DataFileBuilder, DataFileFormat, NestedFieldRef};
use itertools::Itertools;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::properties::{BloomFilterPosition, EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;
use uuid::Uuid;

use super::bounds::{self, Scalar};
use super::conform::{NameAliases, conform};
use super::index;
use super::table::LoadedTable;
use crate::engine::{sizes, sort};
use crate::error::{Error, Result};
use crate::schema::change_table::is_change_table;
use crate::schema::table::{END, POSITION, PREFIX, START};

/// Rows may have this as a last column, which is not stored. [`FileWriter::finish`] returns its
/// values in the order of the file's rows.
pub const ORIGIN: &str = "_cdc_origin";
pub const PAGE_ROWS: usize = 512;
const PAGE_BYTES: usize = 64 << 10;
/// The encoder checks a page's size only between writes, so wide rows are written a few at a time.
const MAX_WRITE_BYTES: usize = 1 << 20;
/// Reading any row of a column reads its whole dictionary, so dictionaries are kept small.
const DICTIONARY_BYTES: usize = 8 << 10;
const BLOOM_FALSE_POSITIVES: f64 = 0.01;
/// DynamoDB's longest key, so that no key's statistics are cut short.
const MAX_STATISTIC_BYTES: usize = 2_048;
/// Manifests are read for every commit, so they hold bounds only of the key, of our own columns,
/// of times, and of this many leading columns, where those bounds are short.
const LEADING_COLUMNS_WITH_BOUNDS: usize = 16;
const MAX_BOUND_BYTES: usize = 128;

/// How a table's data files are written.
pub struct FileLayout {
    fields: Vec<NestedFieldRef>,
    file_schema: SchemaRef,
    /// The columns that files are sorted by. A table that is not ours has none.
    key: Vec<usize>,
    /// How many leading columns have bounds in the manifest.
    leading_columns: usize,
    compression: Compression,
    table_id: Uuid,
}

impl FileLayout {
    pub fn new(table: &LoadedTable, compression: Compression) -> Result<Self> {
        let columns = table.columns()?;
        let file_schema =
            iceberg::arrow::schema_to_arrow_schema(table.metadata().current_schema())?;
        Ok(Self {
            fields: table.fields().to_vec(),
            file_schema: file_schema.into(),
            key: table.key()?,
            // A change table has many files, and is read by batch and time.
            leading_columns: if is_change_table(&columns) {
                0
            } else {
                LEADING_COLUMNS_WITH_BOUNDS
            },
            compression,
            table_id: table.metadata().uuid(),
        })
    }

    fn index_builder(&self) -> index::Builder {
        let key = self.key.iter().map(|column| self.fields[*column].clone()).collect();
        // Only a history reads whole rows, to close them.
        let is_history = self.fields.iter().any(|field| field.name == END);
        index::Builder::new(self.table_id, key, is_history.then_some(&self.fields))
    }

    fn properties(&self, row_count: usize) -> WriterProperties {
        let mut properties = WriterProperties::builder()
            .set_compression(self.compression)
            .set_write_batch_size(PAGE_ROWS)
            .set_data_page_row_count_limit(PAGE_ROWS)
            .set_data_page_size_limit(PAGE_BYTES)
            .set_dictionary_page_size_limit(DICTIONARY_BYTES)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_statistics_truncate_length(Some(MAX_STATISTIC_BYTES))
            .set_column_index_truncate_length(Some(MAX_STATISTIC_BYTES))
            .set_bloom_filter_position(BloomFilterPosition::End);
        for name in [POSITION, START, END] {
            properties = properties.set_column_dictionary_enabled(name.into(), false);
        }
        // A late change finds its neighbours among a key's many versions by these.
        for name in [START, END] {
            properties =
                properties.set_column_statistics_enabled(name.into(), EnabledStatistics::Page);
        }
        for column in &self.key {
            let path = ColumnPath::new(vec![self.fields[*column].name.clone()]);
            properties = properties
                .set_column_dictionary_enabled(path.clone(), false)
                .set_column_statistics_enabled(path.clone(), EnabledStatistics::Page)
                .set_column_bloom_filter_fpp(path.clone(), BLOOM_FALSE_POSITIVES)
                .set_column_bloom_filter_ndv(path, row_count as u64);
        }
        properties.build()
    }

    fn as_stored(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let columns = itertools::izip!(rows.columns(), &self.fields, self.file_schema.fields());
        let columns = columns.map(|(values, field, target)| {
            let conformed = match field.required && values.null_count() > 0 {
                true => Err(Error::failed("it is required, and a row has no value for it")),
                false => {
                    conform(values, &field.field_type, target.data_type(), &NameAliases::default())
                }
            };
            conformed.map_err(|error| {
                Error::usage(format!("column {} cannot be written: {error}", field.name))
                    .with_hint("make the column, and the fields inside it, optional")
                    .with_cause(error)
            })
        });
        Ok(RecordBatch::try_new(self.file_schema.clone(), columns.try_collect()?)?)
    }

    fn describe(&self, footer: &ParquetMetaData, entry: &mut DataFileBuilder) {
        let (mut values, mut nulls) = (HashMap::new(), HashMap::new());
        let (mut lower, mut upper) = (HashMap::new(), HashMap::new());
        let schema = footer.file_metadata().schema_descr();
        let row_count = footer.file_metadata().num_rows().unsigned_abs();
        for leaf in 0..schema.num_columns() {
            let column = schema.get_column_root_idx(leaf);
            let (field, kind) = (&self.fields[column], self.file_schema.field(column).data_type());
            let is_key = self.key.contains(&column);
            let is_useful = is_key
                || column < self.leading_columns
                || field.name.starts_with(PREFIX)
                || kind.is_temporal();
            let chunks = footer.row_groups().iter().map(|group| {
                let statistics = group.column(leaf).statistics()?;
                let null_count = statistics.null_count_opt()?;
                Some((statistics, null_count, null_count < group.num_rows().unsigned_abs()))
            });
            let (true, Some(primitive), Some(chunks)) = (
                is_useful,
                field.field_type.as_primitive_type(),
                chunks.collect::<Option<Vec<_>>>(),
            ) else {
                continue;
            };
            values.insert(field.id, row_count);
            nulls.insert(field.id, chunks.iter().map(|chunk| chunk.1).sum());
            let bounds =
                chunks.iter().filter(|chunk| chunk.2).map(|it| bounds::of_chunk(it.0, kind));
            let widest = bounds.reduce(|a, b| a.zip(b).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1))));
            let datum = |bound: Scalar<'_>| match bound {
                Scalar::Bytes(bytes) if bytes.len() > MAX_BOUND_BYTES && !is_key => None,
                _ => bound.to_datum(primitive),
            };
            if let Some((least, greatest)) =
                widest.flatten().and_then(|it| datum(it.0).zip(datum(it.1)))
            {
                lower.insert(field.id, least);
                upper.insert(field.id, greatest);
            }
        }
        entry
            .record_count(row_count)
            .value_counts(values)
            .null_value_counts(nulls)
            .lower_bounds(lower)
            .upper_bounds(upper);
    }
}

/// Writes a data file in memory. Each row group is sorted by key. All of its calls block.
pub struct FileWriter {
    layout: Arc<FileLayout>,
    writer: ArrowWriter<Vec<u8>>,
    origins: Vec<u64>,
    indexes: Option<index::Builder>,
}

/// A data file that is not stored yet.
pub struct EncodedFile {
    pub content: Bytes,
    /// Its manifest entry, without the path and partition.
    pub entry: DataFileBuilder,
    /// Each row's [`ORIGIN`], if the rows had one.
    pub origins: Vec<u64>,
    pub indexes: index::Built,
}

impl FileWriter {
    /// `row_count` sizes the bloom filters of a row group.
    pub fn new(layout: Arc<FileLayout>, row_count: usize, is_indexed: bool) -> Result<Self> {
        let options = ArrowWriterOptions::new()
            .with_properties(layout.properties(row_count))
            .with_skip_arrow_metadata(true)
            .with_schema_root("table".to_owned());
        let writer =
            ArrowWriter::try_new_with_options(Vec::new(), layout.file_schema.clone(), options)?;
        let indexes = (is_indexed && !layout.key.is_empty()).then(|| layout.index_builder());
        Ok(Self { layout, writer, origins: Vec::new(), indexes })
    }

    pub fn len(&self) -> usize {
        self.writer.bytes_written()
    }

    pub fn rows(&self) -> u64 {
        self.writer.flushed_row_groups().iter().map(|group| group.num_rows().unsigned_abs()).sum()
    }

    pub fn add_row_group(&mut self, batches: Vec<RecordBatch>) -> Result<()> {
        // Growing by doubling would copy the file twice over.
        let bytes: usize = batches.iter().map(RecordBatch::get_array_memory_size).sum();
        self.writer.inner_mut().reserve(bytes / 2);
        let batches: sort::Batches = match &self.layout.key[..] {
            [] => Box::new(batches.into_iter().map(Ok)),
            key => sort::sorted(batches, key, usize::MAX)?,
        };
        for rows in batches {
            let rows = rows?;
            if let Some(origins) =
                rows.column_by_name(ORIGIN).and_then(|it| it.as_primitive_opt::<UInt64Type>())
            {
                self.origins.extend(origins.values());
            }
            let rows = self.layout.as_stored(&rows)?;
            for rows in sizes::slices(rows, MAX_WRITE_BYTES) {
                self.writer.write(&rows)?;
                self.indexes.iter_mut().try_for_each(|indexes| indexes.push(&rows))?;
            }
        }
        Ok(self.writer.flush()?)
    }

    pub fn finish(mut self) -> Result<EncodedFile> {
        let footer = self.writer.finish()?;
        let content = Bytes::from(std::mem::take(self.writer.inner_mut()));
        let mut entry = DataFileBuilder::default();
        entry
            .content(DataContentType::Data)
            .file_format(DataFileFormat::Parquet)
            .file_size_in_bytes(content.len() as u64);
        self.layout.describe(&footer, &mut entry);
        let indexes = self.indexes.map(index::Builder::finish).unwrap_or_default();
        Ok(EncodedFile { content, entry, origins: self.origins, indexes })
    }
}
