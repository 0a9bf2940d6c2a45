//! Position delete files, which list the deleted rows of data files.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{DictionaryArray, Int32Array, Int64Array, RecordBatch, StringArray};
use arrow_schema::{DataType, Field, Schema};
use bytes::Bytes;
use futures::TryStreamExt;
use iceberg::metadata_columns::{
    RESERVED_FIELD_ID_DELETE_FILE_PATH as PATH_ID, RESERVED_FIELD_ID_DELETE_FILE_POS as POSITION_ID,
};
use iceberg::spec::{
    DataContentType, DataFileBuilder, DataFileFormat, Datum, NestedField, PrimitiveLiteral,
    PrimitiveType,
};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowWriter, PARQUET_FIELD_ID_META_KEY};
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use roaring::RoaringBitmap;

use super::bounds::{self, Scalar};
use super::files::Files;
use super::manifests::ManifestEntry;
use super::reader::{ParquetFile, Projection};
use crate::error::{Error, Result};

/// A reader skips the row groups that are not for its data file.
const ROWS_PER_GROUP: usize = 1 << 14;

/// Deleted positions by the URI of their data file.
#[derive(Debug, Default)]
pub struct Deletes(pub BTreeMap<String, RoaringBitmap>);

/// Whether a delete file could name rows of a data file, as far as their manifests tell.
pub fn may_apply(deletes: &ManifestEntry, data: &ManifestEntry) -> bool {
    let uri = Scalar::Bytes(data.uri().as_bytes());
    deletes.sequence >= data.sequence
        && deletes.partition == data.partition
        && bounds::of_file(&deletes.file, PATH_ID)
            .is_none_or(|(least, greatest)| least <= uri && uri <= greatest)
}

/// The URI of a data file, if the manifest shows that a delete file names no other.
pub fn only_data_file(deletes: &ManifestEntry) -> Option<&str> {
    let least = deletes.file.lower_bounds().get(&PATH_ID)?;
    match least.literal() {
        PrimitiveLiteral::String(uri)
            if deletes.file.upper_bounds().get(&PATH_ID) == Some(least) =>
        {
            Some(uri)
        }
        _ => None,
    }
}

fn schema(path_type: DataType) -> Arc<Schema> {
    let field = |name, kind, id: i32| {
        let id = (PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string());
        Field::new(name, kind, false).with_metadata([id].into())
    };
    let fields =
        [field("file_path", path_type, PATH_ID), field("pos", DataType::Int64, POSITION_ID)];
    Arc::new(Schema::new(fields.to_vec()))
}

impl Deletes {
    pub fn len(&self) -> u64 {
        self.0.values().map(RoaringBitmap::len).sum()
    }

    pub fn add(&mut self, data_uri: &str, positions: &RoaringBitmap) {
        if !positions.is_empty() {
            *self.0.entry(data_uri.to_owned()).or_default() |= positions;
        }
    }

    pub fn into_cache(self, files: &Files, uri: &str) -> Arc<Self> {
        let bytes = self.0.iter().map(|(uri, it)| uri.len() + it.serialized_size()).sum();
        files.cache.insert(uri, self, bytes)
    }

    pub async fn load(files: &Files, entry: &ManifestEntry) -> Result<Arc<Self>> {
        if let Some(deletes) = files.cache.get(entry.uri()) {
            return Ok(deletes);
        }
        let field = |id, name, kind: PrimitiveType| {
            Some(NestedField::required(id, name, kind.into()).into())
        };
        let projection = Projection {
            fields: vec![
                field(PATH_ID, "file_path", PrimitiveType::String),
                field(POSITION_ID, "pos", PrimitiveType::Long),
            ],
            schema: schema(DataType::Utf8View),
            aliases: Arc::default(),
        };
        let file = ParquetFile::open(files, &entry.file).await?;
        let mut chunks = file.read(&projection, file.all_rows());
        let mut deletes = Self::default();
        while let Some(chunk) = chunks.try_next().await? {
            let paths = chunk.rows.column(0).as_string_view();
            let positions = chunk.rows.column(1).as_primitive::<Int64Type>().values();
            let mut start = 0;
            for run in paths.views().chunk_by(|a, b| a == b) {
                let positions = positions[start..start + run.len()].iter();
                let positions = positions.filter_map(|at| u32::try_from(*at).ok());
                deletes.add(paths.value(start), &positions.collect());
                start += run.len();
            }
        }
        Ok(deletes.into_cache(files, entry.uri()))
    }

    /// Returns the file's content, and its manifest entry without the path and partition.
    pub fn encode(&self) -> Result<(Bytes, DataFileBuilder)> {
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_column_dictionary_enabled("pos".into(), false)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_statistics_truncate_length(None)
            .set_max_row_group_row_count(Some(ROWS_PER_GROUP))
            .build();
        let options =
            ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
        let schema = schema(DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into()));
        let mut writer = ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options)?;
        for (uri, positions) in &self.0 {
            let positions = Int64Array::from_iter_values(positions.iter().map(i64::from));
            let (same, uri) =
                (Int32Array::from_value(0, positions.len()), StringArray::from(vec![&**uri]));
            let paths = DictionaryArray::try_new(same, Arc::new(uri))?;
            writer.write(&RecordBatch::try_new(
                schema.clone(),
                vec![Arc::new(paths), Arc::new(positions)],
            )?)?;
        }
        let content = Bytes::from(writer.into_inner()?);
        let bound = |uri: Option<&String>| {
            let uri = uri.ok_or_else(|| Error::failed("a delete file must name a row"))?;
            Ok::<_, Error>([(PATH_ID, Datum::string(uri))].into())
        };
        let mut entry = DataFileBuilder::default();
        entry
            .content(DataContentType::PositionDeletes)
            .file_format(DataFileFormat::Parquet)
            .record_count(self.len())
            .file_size_in_bytes(content.len() as u64)
            .lower_bounds(bound(self.0.keys().next())?)
            .upper_bounds(bound(self.0.keys().next_back())?);
        Ok((content, entry))
    }
}
