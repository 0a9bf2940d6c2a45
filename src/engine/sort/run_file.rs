//! A sorter's runs, as compressed Arrow streams in one temporary file that has no name.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{ArrowError, Schema};
use snap::read::FrameDecoder;
use snap::write::FrameEncoder;

use super::Batches;
use crate::engine::lock::lock;
use crate::error::{Error, Result};
use crate::store::local::{temporary_error, temporary_file};

#[derive(Default)]
pub struct RunFile {
    file: Option<File>,
    runs: Vec<Range<u64>>,
}

fn failed(error: ArrowError) -> Error {
    match error {
        ArrowError::IoError(_, error) => temporary_error(error),
        error => error.into(),
    }
}

impl RunFile {
    pub fn bytes(&self) -> u64 {
        self.runs.last().map_or(0, |run| run.end)
    }

    pub fn add(&mut self, schema: &Schema, run: Batches) -> Result<()> {
        let (start, file) = (self.bytes(), self.file.take().map_or_else(temporary_file, Ok)?);
        let compressed = FrameEncoder::new(BufWriter::new(file));
        let mut writer = StreamWriter::try_new(compressed, schema).map_err(failed)?;
        for rows in run {
            writer.write(&rows?).map_err(failed)?;
        }
        let compressed = writer.into_inner().map_err(failed)?;
        let end = || -> io::Result<_> {
            let mut file = compressed.into_inner().map_err(|it| it.into_error())?.into_inner()?;
            Ok((file.stream_position()?, file))
        };
        let (end, file) = end().map_err(temporary_error)?;
        self.file = Some(file);
        self.runs.push(start..end);
        Ok(())
    }

    pub fn read(self) -> Result<Vec<Batches>> {
        let Some(file) = self.file.map(|file| Arc::new(Mutex::new(file))) else {
            return Ok(Vec::new());
        };
        let open = |rest| -> Result<Batches> {
            let content = FrameDecoder::new(Section { file: file.clone(), rest });
            let batches = StreamReader::try_new(content, None).map_err(failed)?;
            Ok(Box::new(batches.map(|rows| rows.map_err(failed))))
        };
        self.runs.into_iter().map(open).collect()
    }
}

struct Section {
    file: Arc<Mutex<File>>,
    rest: Range<u64>,
}

impl Read for Section {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let file = &mut *lock(&self.file);
        file.seek(SeekFrom::Start(self.rest.start))?;
        let count = file.take(self.rest.end - self.rest.start).read(buffer)?;
        self.rest.start += count as u64;
        Ok(count)
    }
}
