//! What the index leaves out of each stored row, kept in temporary files by row number.

use std::fs::File;
use std::io::{BufWriter, Read, Seek, SeekFrom, Write};

use arrow_array::{ArrayRef, RecordBatch};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::file::properties::WriterProperties;

use super::digest::Cells;
use super::index::RowNumber;
use crate::error::Result;
use crate::schema::{Column, arrow_schema};
use crate::store::local::{temporary_error, temporary_file};

const ROWS_AT_ONCE: usize = 1 << 15;

pub struct RowFileWriter {
    columns: Vec<Column>,
    rows: ArrowWriter<File>,
    cells: Option<BufWriter<File>>,
}

impl RowFileWriter {
    /// `keeps_cells` adds each value's hash, from which the columns that differ are named.
    pub fn new(columns: Vec<Column>, keeps_cells: bool) -> Result<Self> {
        let properties =
            WriterProperties::builder().set_max_row_group_row_count(Some(ROWS_AT_ONCE));
        let rows = ArrowWriter::try_new(
            temporary_file()?,
            arrow_schema(&columns),
            Some(properties.build()),
        )?;
        let cells = keeps_cells.then(temporary_file).transpose()?.map(BufWriter::new);
        Ok(Self { columns, rows, cells })
    }

    pub fn append(&mut self, columns: Vec<ArrayRef>, cells: &Cells) -> Result<()> {
        let batch = RecordBatch::try_new(arrow_schema(&self.columns), columns)?;
        self.rows.write(&batch)?;
        if let Some(file) = &mut self.cells {
            let mut hashes = (0..batch.num_rows()).flat_map(|row| cells.of_row(row));
            hashes
                .try_for_each(|hash| file.write_all(&hash.to_le_bytes()))
                .map_err(temporary_error)?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<RowFile> {
        let cells = self.cells.map(BufWriter::into_inner).transpose();
        let cells = cells.map_err(|error| temporary_error(error.into_error()))?;
        Ok(RowFile { rows: Some(self.rows.into_inner()?), cells })
    }
}

/// The default is that of a table that does not exist.
#[derive(Default)]
pub struct RowFile {
    rows: Option<File>,
    cells: Option<File>,
}

impl RowFile {
    /// Calls `visit` for each wanted row, in row order, with its columns and its place in them.
    pub fn visit<T>(
        &self,
        mut wanted: Vec<(RowNumber, T)>,
        mut visit: impl FnMut(&[ArrayRef], usize, (RowNumber, T)) -> Result<()>,
    ) -> Result<()> {
        let Some(file) = self.rows.as_ref().filter(|_| !wanted.is_empty()) else {
            return Ok(());
        };
        wanted.sort_unstable_by_key(|(row, _)| *row);
        let mut wanted = wanted.into_iter().peekable();
        let mut first = 0;
        for batch in ParquetRecordBatchReader::try_new(
            file.try_clone().map_err(temporary_error)?,
            ROWS_AT_ONCE,
        )? {
            let batch = batch?;
            while let Some(next) =
                wanted.next_if(|(row, _)| (*row as usize) < first + batch.num_rows())
            {
                visit(batch.columns(), next.0 as usize - first, next)?;
            }
            first += batch.num_rows();
        }
        Ok(())
    }

    /// The hashes of a row's `width` values.
    pub fn cells(&self, row: RowNumber, width: usize) -> Result<Vec<u64>> {
        let mut bytes = vec![0; width * size_of::<u64>()];
        if let Some(mut file) = self.cells.as_ref() {
            let start = SeekFrom::Start(u64::from(row) * bytes.len() as u64);
            file.seek(start).and_then(|_| file.read_exact(&mut bytes)).map_err(temporary_error)?;
        }
        Ok(bytes.as_chunks().0.iter().map(|hash| u64::from_le_bytes(*hash)).collect())
    }
}
