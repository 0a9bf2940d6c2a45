//! Parquet files, a batch of rows at a time.

mod int96;
mod values;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::vec::IntoIter;

use arrow_array::RecordBatchReader;
use itertools::Itertools;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::file::metadata::{FileMetaData, ParquetMetaData};

use super::file::HEAD_BYTES;
use super::names::respelled;
use crate::change::{Item, Names, Text, Value};
use crate::config::Location;
use crate::error::{Error, Result};
use crate::source::input::InputFile;
use crate::source::text::{Reader, read_error};
use crate::source::{Input, Progress};

/// Few enough that wide rows stay within memory.
const BATCH_ROWS: usize = 512;

pub(super) struct ParquetRows {
    pub names: Vec<String>,
    reader: ParquetRecordBatchReader,
    /// What is left of the current batch.
    columns: Vec<(Text, IntoIter<Value>)>,
    /// The columns in which the last row had a value, and their names, which most rows share.
    present: (Vec<usize>, Names),
    count: u64,
    rows_left: u64,
    /// The bytes not yet reported to `progress`, for a file that is read in place.
    bytes_left: u64,
    progress: Progress,
}

impl ParquetRows {
    pub fn open(
        input: &InputFile,
        stream: Reader,
        known: &[String],
        progress: &Progress,
    ) -> Result<Self> {
        let (file, bytes_left) = match in_place(input) {
            Some(file) => (file, input.size.unwrap_or(0).saturating_sub(HEAD_BYTES as u64)),
            None => (spooled(stream).map_err(read_error)?, 0),
        };
        let (reader, rows_left) = decoding(|| {
            // Ignoring the writer's Arrow metadata gives each Parquet type one Arrow type.
            let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
            let metadata = ArrowReaderMetadata::load(&file, options.clone())?;
            let rows = stated_rows(metadata.metadata());
            let metadata = match with_full_batches(metadata.metadata()) {
                Some(mended) => ArrowReaderMetadata::try_new(mended.into(), options)?,
                None => metadata,
            };
            let metadata = int96::widened(&file, metadata)?;
            Ok((
                ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata)
                    .with_batch_size(BATCH_ROWS)
                    .build()?,
                rows,
            ))
        })?;
        let names =
            respelled(reader.schema().fields().iter().map(|field| field.name().as_str()), known)
                .map_err(|error| error.with_hint("rename one of them"))?;
        Ok(Self {
            names,
            reader,
            columns: Vec::new(),
            present: Default::default(),
            count: 0,
            rows_left,
            bytes_left,
            progress: progress.clone(),
        })
    }

    pub fn types(&self) -> BTreeMap<String, String> {
        let schema = self.reader.schema();
        let typed = self.names.iter().zip(schema.fields());
        typed
            .filter_map(|(name, field)| {
                Some((name.clone(), values::column_type(field.data_type())?.to_string()))
            })
            .collect()
    }

    pub fn next_row(&mut self) -> Result<Option<(u64, Item)>> {
        while self.columns.first().is_none_or(|(_, values)| values.len() == 0) {
            if !self.next_batch()? {
                return Ok(None);
            }
        }
        self.count += 1;
        let is_null =
            |values: &IntoIter<Value>| values.as_slice().first().is_none_or(Value::is_null);
        let present = self.columns.iter().positions(|(_, values)| !is_null(values));
        if !present.clone().eq(self.present.0.iter().copied()) {
            let names = present.clone().map(|at| self.columns[at].0.clone()).collect();
            let names = Names::new(names)
                .map_err(|name| Error::input(format!("two columns are named {name:?}")))?;
            self.present = (present.collect(), names);
        }
        let mut values = self.columns.iter_mut().filter_map(|(_, values)| values.next());
        let item = (self.present.1)
            .with_values(|_| values.find(|it| !it.is_null()).unwrap_or(Value::Null));
        values.for_each(drop);
        Ok(Some((self.count, item)))
    }

    fn next_batch(&mut self) -> Result<bool> {
        let Some(batch) = decoding(|| Ok(self.reader.next().transpose()?))? else {
            if self.rows_left == 0 {
                return Ok(false);
            }
            let (read, stated) = (self.count, self.count.saturating_add(self.rows_left));
            return Err(Error::input(format!(
                "its footer counts {stated} rows, but it holds {read}"
            ))
            .with_hint("the file is damaged: copy or export it again"));
        };
        let column = |(name, array): (&String, _)| match values::all(array, 0) {
            Ok(values) => Ok((Text::from(name), values.into_iter())),
            Err(error) => Err(Error::input(error)
                .at(format_args!("column {name:?}"))
                .with_hint("export that column as text")),
        };
        self.columns = self
            .names
            .iter()
            .zip(batch.columns())
            .sorted_by_key(|(name, _)| *name)
            .map(column)
            .try_collect()?;

        let rows = batch.num_rows() as u64;
        let bytes = self.bytes_left.saturating_mul(rows) / self.rows_left.max(rows).max(1);
        (self.rows_left, self.bytes_left) =
            (self.rows_left.saturating_sub(rows), self.bytes_left - bytes);
        self.progress.add_read_bytes(bytes);
        Ok(true)
    }
}

/// The footer counts the rows twice, and some writers leave one of the counts at 0.
fn stated_rows(metadata: &ParquetMetaData) -> u64 {
    let in_groups = metadata.row_groups().iter().map(|group| group.num_rows());
    in_groups.fold(0, i64::saturating_add).max(metadata.file_metadata().num_rows()).max(0) as u64
}

/// The reader cuts its batches down to the file's count of rows, so a false 0 would read as an
/// empty file. `None` if the count does no harm.
fn with_full_batches(metadata: &ParquetMetaData) -> Option<ParquetMetaData> {
    let (file, groups) = (metadata.file_metadata(), metadata.row_groups());
    let has_values = groups.iter().flat_map(|it| it.columns()).any(|it| it.num_values() > 0);
    (has_values && file.num_rows() < BATCH_ROWS as i64).then(|| {
        let (rows, schema) = (BATCH_ROWS as i64, file.schema_descr_ptr());
        let writer = file.created_by().map(str::to_owned);
        let file = FileMetaData::new(file.version(), rows, writer, None, schema, None);
        ParquetMetaData::new(file, groups.to_vec())
    })
}

/// A local file that is stored as it is read: neither a pipe nor gzip.
fn in_place(input: &InputFile) -> Option<File> {
    let (Input::At(Location::Local(path)), Some(_)) = (&input.input, input.size) else {
        return None;
    };
    let (mut file, mut magic) = (File::open(path).ok()?, [0; 4]);
    file.read_exact(&mut magic).ok()?;
    (magic == *b"PAR1").then_some(file)
}

/// Parquet is read from its end, so a stream is first copied to an unnamed temporary file.
fn spooled(mut stream: Reader) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    io::copy(&mut stream, &mut file)?;
    Ok(file)
}

/// The `parquet` crate panics on some damaged files.
fn decoding<T>(decode: impl FnOnce() -> Result<T>) -> Result<T> {
    let outcome = catch_unwind(AssertUnwindSafe(decode))
        .unwrap_or_else(|_| Err(Error::failed("its structure is broken")));
    outcome.map_err(|error| match error.hint() {
        Some(_) => error,
        None => Error::input(format!("cannot read this Parquet file: {error}"))
            .with_hint("if it is damaged or cut short, copy or export it again"),
    })
}
