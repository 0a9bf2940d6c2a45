//! Reads chosen columns and rows of one Parquet file, fetching only the pages that hold them.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow_schema::{DataType, Field, Fields, Schema, SchemaRef};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use iceberg::spec::{DataContentType, DataFile, NestedFieldRef};
use itertools::Itertools;
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, RowSelection,
    RowSelectionPolicy,
};
use parquet::arrow::push_decoder::ParquetPushDecoderBuilder;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder};

use super::conform::{NameAliases, conform};
use super::files::Files;
use super::table::LoadedTable;
use super::writer::PAGE_ROWS;
use crate::error::{Error, Result};
use crate::schema::{Column, arrow_schema};
use crate::store::run_blocking;

/// Most footers fit in this much of a file's end.
const TAIL_BYTES: u64 = 64 << 10;
const BATCH_BYTES: u64 = 4 << 20;
const MAX_BATCH_ROWS: u64 = 8_192;

/// The columns to read, and the Arrow types to give them.
#[derive(Clone)]
pub struct Projection {
    /// `None` is a column that the table does not have, which reads as NULL.
    pub fields: Vec<Option<NestedFieldRef>>,
    pub schema: SchemaRef,
    pub aliases: Arc<NameAliases>,
}

impl Projection {
    pub fn new(table: &LoadedTable, columns: &[Column]) -> Self {
        Self {
            fields: columns.iter().map(|column| table.field(&column.name).cloned()).collect(),
            schema: arrow_schema(columns),
            aliases: table.metadata_file.aliases.clone(),
        }
    }

    pub fn only(&self, column: usize) -> Result<Self> {
        let schema = self.schema.project(&[column])?.into();
        Ok(Self { fields: vec![self.fields[column].clone()], schema, ..self.clone() })
    }

    /// The index of one of the columns among a file's fields.
    pub fn find(&self, column: usize, among: &Fields) -> Option<usize> {
        self.aliases.find(among, self.fields[column].as_ref()?)
    }

    /// Makes `count` rows from a file's `decoded` columns. `sources` says where each of ours is there.
    pub fn conform(
        &self,
        decoded: &[ArrayRef],
        sources: &[Option<usize>],
        count: usize,
    ) -> Result<RecordBatch> {
        let Self { fields, schema, aliases } = self;
        let columns = itertools::izip!(fields, sources, schema.fields()).map(|found| match found {
            (Some(field), Some(source), target) => {
                conform(&decoded[*source], &field.field_type, target.data_type(), aliases)
                    .map_err(|error| error.at(format!("column {}", field.name)))
            }
            (.., target) => Ok(new_null_array(target.data_type(), count)),
        });
        let options = RecordBatchOptions::new().with_row_count(Some(count));
        Ok(RecordBatch::try_new_with_options(schema.clone(), columns.try_collect()?, &options)?)
    }
}

/// Ranges of rows in one row group, counted from its start.
pub struct RowRanges {
    pub group: usize,
    pub rows: Vec<Range<usize>>,
}

/// Rows, and the position of each in its file.
pub struct Chunk {
    pub rows: RecordBatch,
    pub positions: Vec<u32>,
}

pub type Chunks = BoxStream<'static, Result<Chunk>>;

#[derive(Clone)]
pub struct ParquetFile {
    pub files: Files,
    pub uri: Arc<str>,
    pub size: u64,
    footer: Arc<ArrowReaderMetadata>,
}

impl ParquetFile {
    pub async fn open(files: &Files, file: &DataFile) -> Result<Self> {
        let (uri, size) = (file.file_path(), file.file_size_in_bytes());
        let footer = match files.cache.get(uri) {
            Some(footer) => footer,
            None => {
                let footer = read_footer(files, file).await?;
                let bytes = footer.metadata().memory_size() + footer.schema().fields().size();
                files.cache.insert(uri, footer, bytes)
            }
        };
        if u32::try_from(footer.metadata().file_metadata().num_rows()).is_err() {
            return Err(Error::usage(format!("{uri} has over {} rows", u32::MAX))
                .with_hint("rewrite the table in smaller files"));
        }
        Ok(Self { files: files.clone(), uri: uri.into(), size, footer })
    }

    pub fn metadata(&self) -> &ParquetMetaData {
        self.footer.metadata()
    }

    pub fn fields(&self) -> &Fields {
        self.footer.schema().fields()
    }

    /// The id of each of its primitive fields, if it was written with ids.
    pub fn field_ids(&self) -> impl Iterator<Item = Option<i32>> {
        let leaves = self.footer.parquet_schema().columns().iter();
        leaves.map(|it| it.self_type().get_basic_info()).map(|it| it.has_id().then(|| it.id()))
    }

    /// The positions of each row group's rows.
    pub fn groups(&self) -> impl Iterator<Item = Range<usize>> {
        self.metadata().row_groups().iter().scan(0, |end, group| {
            let start = *end;
            *end += group.num_rows() as usize;
            Some(start..*end)
        })
    }

    pub fn all_rows(&self) -> Vec<RowRanges> {
        let whole = |(group, rows): (usize, Range<usize>)| RowRanges {
            group,
            rows: std::iter::once(0..rows.len()).collect(),
        };
        self.groups().enumerate().map(whole).collect()
    }

    /// Holds the pages of one row group at a time.
    pub fn read(&self, projection: &Projection, row_ranges: Vec<RowRanges>) -> Chunks {
        let (file, projection, uri) = (self.clone(), projection.clone(), self.uri.clone());
        stream::iter(row_ranges)
            .filter(|ranges| std::future::ready(ranges.rows.iter().any(|rows| !rows.is_empty())))
            .then(move |ranges| RowGroupDecoder::start(file.clone(), projection.clone(), ranges))
            .map_ok(move |decoding| {
                let uri = uri.clone();
                stream::try_unfold(decoding, RowGroupDecoder::advance)
                    .map_err(move |error| error.at(&uri))
            })
            .try_flatten()
            .boxed()
    }

    /// Chooses a row count that gives batches of about the same size in memory, however wide the
    /// rows.
    fn batch_rows(&self, group: usize, mask: &ProjectionMask) -> usize {
        (BATCH_BYTES / self.row_bytes(group, mask).max(1)).clamp(1, MAX_BATCH_ROWS) as usize
    }

    /// An estimate. Earlier releases filled a page with its rows, however wide they were.
    pub fn largest_page_bytes(&self) -> u64 {
        let page = |(group, rows): (usize, Range<usize>)| {
            self.row_bytes(group, &ProjectionMask::all()) * rows.len().min(PAGE_ROWS) as u64
        };
        self.groups().enumerate().map(page).max().unwrap_or(0)
    }

    /// The average size of a row of the group, once it is decoded.
    fn row_bytes(&self, group: usize, mask: &ProjectionMask) -> u64 {
        let group = self.metadata().row_group(group);
        let chunks =
            group.columns().iter().enumerate().filter(|(leaf, _)| mask.leaf_included(*leaf));
        let bytes = chunks.map(|(_, chunk)| {
            chunk.unencoded_byte_array_data_bytes().unwrap_or(0).max(chunk.uncompressed_size())
        });
        bytes.sum::<i64>().unsigned_abs() / group.num_rows().unsigned_abs().max(1)
    }
}

async fn read_footer(files: &Files, file: &DataFile) -> Result<ArrowReaderMetadata> {
    let (uri, size) = (file.file_path(), file.file_size_in_bytes());
    let unreadable = |error| Error::from(error).at(uri);
    let mut decoder = ParquetMetaDataPushDecoder::try_new(size)
        .map_err(unreadable)?
        .with_page_index_policy(PageIndexPolicy::Optional);
    let mut needed = std::iter::once(size.saturating_sub(TAIL_BYTES)..size).collect();
    let metadata = loop {
        let (ranges, pieces) = files.pieces(uri, size, needed).await?;
        decoder.push_ranges(ranges, pieces).map_err(unreadable)?;
        match decoder.try_decode().map_err(unreadable)? {
            DecodeResult::NeedsData(ranges) => needed = ranges,
            DecodeResult::Data(metadata) => break Arc::new(metadata),
            DecodeResult::Finished => return Err(Error::failed("no Parquet footer").at(uri)),
        }
    };
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let footer = ArrowReaderMetadata::try_new(metadata.clone(), options.clone());
    let footer = footer.map_err(unreadable)?;
    if file.content_type() == DataContentType::Data {
        return Ok(footer);
    }
    // A delete file repeats a few long paths, which string views do not copy.
    let as_view = |field: &Arc<Field>| match field.data_type() {
        DataType::Utf8 => Field::clone(field).with_data_type(DataType::Utf8View).into(),
        _ => field.clone(),
    };
    let schema = Schema::new(footer.schema().fields().iter().map(as_view).collect::<Fields>());
    ArrowReaderMetadata::try_new(metadata, options.with_schema(schema.into())).map_err(unreadable)
}

/// Decodes ranges of one row group, whose pages are in memory.
struct RowGroupDecoder {
    batches: Option<ParquetRecordBatchReader>,
    positions: Box<dyn Iterator<Item = usize> + Send>,
    remaining: usize,
    projection: Projection,
    /// Where each of the projection's columns is in a decoded batch.
    sources: Vec<Option<usize>>,
}

impl RowGroupDecoder {
    async fn start(file: ParquetFile, projection: Projection, ranges: RowRanges) -> Result<Self> {
        let unreadable = |error| Error::from(error).at(&file.uri);
        let columns = 0..projection.fields.len();
        let roots: Vec<_> = columns.map(|column| projection.find(column, file.fields())).collect();
        let decoded: Vec<_> = roots.iter().flatten().copied().sorted().dedup().collect();
        let sources = roots.iter().map(|root| decoded.binary_search(root.as_ref()?).ok()).collect();
        let mask = ProjectionMask::roots(file.footer.parquet_schema(), decoded.iter().copied());
        let group = file.groups().nth(ranges.group).unwrap_or_default();
        let remaining = ranges.rows.iter().map(Range::len).sum();

        let mut builder = ParquetPushDecoderBuilder::new_with_metadata((*file.footer).clone())
            .with_row_groups(vec![ranges.group])
            .with_batch_size(file.batch_rows(ranges.group, &mask))
            .with_projection(mask);
        if remaining < group.len() {
            let rows = ranges.rows.iter().cloned();
            builder = builder
                .with_row_selection(RowSelection::from_consecutive_ranges(rows, group.len()))
                .with_row_selection_policy(RowSelectionPolicy::Selectors);
        }
        let mut decoder = builder.build().map_err(unreadable)?;
        let batches = loop {
            match decoder.try_next_reader().map_err(unreadable)? {
                DecodeResult::NeedsData(needed) => {
                    let (ranges, pieces) = file.files.pieces(&file.uri, file.size, needed).await?;
                    decoder.push_ranges(ranges, pieces).map_err(unreadable)?;
                }
                DecodeResult::Data(batches) => break Some(batches),
                DecodeResult::Finished => break None,
            }
        };
        let positions = ranges.rows.into_iter().flatten().map(move |row| group.start + row);
        Ok(Self { batches, positions: Box::new(positions), remaining, projection, sources })
    }

    async fn advance(mut self) -> Result<Option<(Chunk, Self)>> {
        if self.remaining == 0 {
            return Ok(None);
        }
        run_blocking(move || Ok(Some((self.next_chunk()?, self)))).await
    }

    fn next_chunk(&mut self) -> Result<Chunk> {
        let decoded = self.batches.as_mut().and_then(Iterator::next);
        let decoded = decoded.ok_or_else(|| Error::failed("fewer rows than its footer says"))??;
        let count = decoded.num_rows();
        let rows = self.projection.conform(decoded.columns(), &self.sources, count)?;
        self.remaining = self.remaining.saturating_sub(count);
        let positions = self.positions.by_ref().take(count).map(|at| at as u32).collect();
        Ok(Chunk { rows, positions })
    }
}
