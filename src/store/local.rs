//! Durable files on local disk.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use chrono::{DateTime, Utc};

use super::Object;
use crate::change::Time;
use crate::config::Location;
use crate::error::{Error, ErrorKind, Result};

/// Marks a file that is still being written, or that a crash left.
const UNFINISHED: &str = ".dynaberg-tmp";

pub fn is_unfinished(file_name: &str) -> bool {
    file_name.starts_with(UNFINISHED)
}

pub async fn on_thread<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let path = path.to_owned();
    tokio::task::spawn_blocking(move || work(&path)).await?.map_err(io_error)
}

/// Turns a failure of the file system into our error.
pub fn io_error(cause: io::Error) -> Error {
    let is_denied = cause.kind() == io::ErrorKind::PermissionDenied;
    let kind = if is_denied { ErrorKind::Denied } else { ErrorKind::Failed };
    Error::new(kind, &cause).with_cause(cause)
}

pub fn put(path: &Path, content: &[u8]) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    create_folder(folder)?;
    // Opened as any new file is, so that the umask decides who may read it.
    let mut file = tempfile::Builder::new()
        .prefix(UNFINISHED)
        .make_in(folder, |path| File::create_new(path))?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    sync_folder(folder)
}

/// Like `create_dir_all`, but each new folder's entry is on disk afterwards.
pub fn create_folder(folder: &Path) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else {
        return Ok(());
    };
    create_folder(parent)?;
    fs::create_dir_all(folder)?;
    sync_folder(parent)
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    // Windows cannot open a folder, and needs no such step.
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub fn get(path: &Path, range: Option<Range<u64>>) -> io::Result<Option<Bytes>> {
    let Some(range) = range else {
        return Ok(unless_missing(fs::read(path))?.map(Bytes::from));
    };
    unless_missing(File::open(path))?.map(|mut file| read(&mut file, range)).transpose()
}

pub fn read(file: &mut File, range: Range<u64>) -> io::Result<Bytes> {
    let mut content =
        vec![0; usize::try_from(range.end.saturating_sub(range.start)).map_err(io::Error::other)?];
    file.seek(SeekFrom::Start(range.start))?;
    file.read_exact(&mut content)?;
    Ok(content.into())
}

/// It has no name, so not even a crash leaves it behind.
pub fn temporary_file() -> crate::error::Result<File> {
    tempfile::tempfile().map_err(temporary_error)
}

pub fn temporary_error(error: io::Error) -> Error {
    io_error(error)
        .at(format_args!("a temporary file in {}", std::env::temp_dir().display()))
        .with_hint("point TMPDIR at a disk with more room")
}

pub fn open(path: &Path) -> io::Result<Option<Box<dyn Read + Send>>> {
    Ok(unless_missing(File::open(path))?.map(|file| Box::new(file) as _))
}

pub fn list(path: &Path) -> io::Result<Vec<Object>> {
    let mut objects = Vec::new();
    for entry in walkdir::WalkDir::new(path).follow_links(true) {
        // Another process may delete a file between its being listed and looked at.
        let found = entry.and_then(|entry| Ok((entry.metadata()?, entry))).map_err(io::Error::from);
        let Some((metadata, entry)) = unless_missing(found)? else {
            continue;
        };
        if !metadata.is_dir() {
            let modified =
                Time::from_micros(DateTime::<Utc>::from(metadata.modified()?).timestamp_micros())
                    .unwrap_or(Time::EPOCH);
            objects.push(Object {
                location: Location::Local(entry.into_path()),
                size: metadata.len(),
                modified,
            });
        }
    }
    Ok(objects)
}

pub fn delete(path: &Path) -> io::Result<()> {
    unless_missing(fs::remove_file(path)).map(drop)
}
