//! Changes kept in a temporary file until all of a copy has been read and checked.

use std::fs::File;
use std::io::{BufWriter, Seek, Write};

use crate::change::Change;
use crate::error::Result;
use crate::source::records::{Order, RecordReader};
use crate::source::{Entries, Progress, write_change};
use crate::store::local::{temporary_error, temporary_file};

/// Holds change log lines.
pub struct Spool {
    file: BufWriter<File>,
    line: Vec<u8>,
}

impl Spool {
    pub fn new() -> Result<Self> {
        Ok(Self { file: BufWriter::with_capacity(1 << 16, temporary_file()?), line: Vec::new() })
    }

    pub fn push(&mut self, change: &Change) -> Result<()> {
        self.line.clear();
        write_change(change, &mut self.line);
        self.file.write_all(&self.line).map_err(temporary_error)
    }

    /// The changes in the order in which they were pushed.
    pub fn into_entries(self) -> Result<Entries> {
        let mut file =
            self.file.into_inner().map_err(|error| temporary_error(error.into_error()))?;
        file.rewind().map_err(temporary_error)?;
        let mut reader = RecordReader::new("the snapshot".into(), Box::new(file));
        let mut order = Order::recorded(&Progress::default());
        let next = move || reader.next(&mut order).transpose();
        Ok(Box::new(std::iter::from_fn(next).map(|delivered| Ok(delivered?.entry))))
    }
}
