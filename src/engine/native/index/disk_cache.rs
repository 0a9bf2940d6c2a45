//! Copies of key indexes from S3, in a temporary file that has no name and ends with the process.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use foldhash::HashMap;

use crate::config::Location;
use crate::engine::lock::lock;
use crate::error::Result;
use crate::store::{local, run_blocking};

/// Holds the indexes of 16 million rows, and leaves a compaction its share of Lambda's 512 MB.
const BUDGET_BYTES: u64 = 256 << 20;

/// When its file is full it starts a new one, and the indexes that are still in use return.
#[derive(Clone, Default)]
pub struct DiskCache(Arc<Mutex<Content>>);

#[derive(Default)]
struct Content {
    file: Option<Arc<Mutex<File>>>,
    bytes: u64,
    copies: HashMap<Location, Copy>,
}

#[derive(Clone)]
pub struct Copy {
    file: Arc<Mutex<File>>,
    start: u64,
}

impl DiskCache {
    pub fn get(&self, location: &Location) -> Option<Copy> {
        lock(&self.0).copies.get(location).cloned()
    }

    /// Without room on the disk, the index is read from S3.
    pub async fn insert(&self, location: &Location, content: Bytes) {
        let (cache, location) = (self.clone(), location.clone());
        let insert = move || lock(&cache.0).insert(location, &content).map_err(local::io_error);
        if let Err(error) = run_blocking(insert).await {
            *lock(&self.0) = Content::default();
            tracing::debug!(%error, "an index was not copied to a temporary file");
        }
    }
}

impl Content {
    fn insert(&mut self, location: Location, content: &[u8]) -> io::Result<()> {
        if self.bytes + content.len() as u64 > BUDGET_BYTES {
            *self = Self::default();
        }
        let file = match &self.file {
            Some(file) => file.clone(),
            None => self.file.insert(Arc::new(tempfile::tempfile()?.into())).clone(),
        };
        let start = self.bytes;
        {
            let mut file = lock(&file);
            file.seek(SeekFrom::Start(start))?;
            file.write_all(content)?;
        }
        self.bytes += content.len() as u64;
        self.copies.insert(location, Copy { file, start });
        Ok(())
    }
}

impl Copy {
    /// What lies past the copy's end belongs to another index, and fails its checksum.
    pub async fn read(self, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        run_blocking(move || {
            let file = &mut *lock(&self.file);
            let read =
                |it: Range<u64>| local::read(file, self.start + it.start..self.start + it.end);
            ranges.into_iter().map(read).collect::<io::Result<_>>().map_err(local::io_error)
        })
        .await
    }
}
