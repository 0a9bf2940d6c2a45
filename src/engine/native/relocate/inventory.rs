//! Finds the files of a table that hold paths. It reads only inside the warehouse, and writes nothing.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::avro::{self, AvroFile};
use crate::catalog::moved::Move;
use crate::error::{Error, Result};
use crate::store::local;

/// Iceberg's codes for a manifest entry's `status` and for its file's `content`.
const DELETED: i32 = 2;
pub(super) const POSITION_DELETES: i32 = 1;

/// Paths are those that the files have now.
pub struct Inventory {
    pub(super) moved: Move,
    pub(super) metadata_file: PathBuf,
    pub(super) document: Value,
    pub lists: BTreeSet<PathBuf>,
    pub manifests: BTreeSet<PathBuf>,
    pub delete_files: BTreeSet<PathBuf>,
    /// The URIs of data files that were never in the warehouse.
    pub outside: BTreeSet<String>,
}

impl Inventory {
    pub fn read(moved: &Move, metadata_uri: &str) -> Result<Self> {
        let metadata_file = existing(moved, metadata_uri)?;
        let document = read_json(&metadata_file).map_err(|it| it.at(metadata_file.display()))?;
        let mut found = Self {
            moved: moved.clone(),
            metadata_file,
            document: Value::Null,
            lists: BTreeSet::new(),
            manifests: BTreeSet::new(),
            delete_files: BTreeSet::new(),
            outside: BTreeSet::new(),
        };
        let is_current = |it: &&Value| it["snapshot-id"] == document["current-snapshot-id"];
        let snapshots = document["snapshots"].as_array().into_iter().flatten();
        // A manifest is read once, so the current snapshot, which is checked more, comes first.
        let (current, older): (Vec<_>, Vec<_>) = snapshots.partition(is_current);
        for snapshot in current.into_iter().chain(older) {
            let list = snapshot["manifest-list"].as_str().ok_or_else(|| {
                Error::failed("a snapshot has no manifest list").with_hint("load a new table")
            })?;
            found.add_list(list, is_current(&snapshot))?;
        }
        Ok(Self { document, ..found })
    }

    fn add_list(&mut self, uri: &str, is_current: bool) -> Result<()> {
        let list = existing(&self.moved, uri)?;
        for mut record in read_avro(&list)?.records {
            let manifest = existing(&self.moved, avro::text(&mut record, "manifest_path")?)?;
            if self.manifests.insert(manifest.clone()) {
                self.add_entries(&manifest, is_current)?;
            }
        }
        self.lists.insert(list);
        Ok(())
    }

    fn add_entries(&mut self, manifest: &Path, is_current: bool) -> Result<()> {
        for mut entry in read_avro(manifest)?.records {
            if avro::int(&mut entry, "status") == Some(DELETED) {
                continue;
            }
            let file = avro::required(&mut entry, "data_file")?;
            let uri = avro::text(file, "file_path")?.clone();
            if avro::int(file, "content") == Some(POSITION_DELETES) {
                if !avro::text(file, "file_format")?.eq_ignore_ascii_case("parquet") {
                    return Err(Error::failed(format!("the delete file {uri} is not Parquet"))
                        .with_hint("in the original, compact the table and expire its snapshots"));
                }
                self.delete_files.insert(existing(&self.moved, &uri)?);
            } else if self.moved.path(&uri).is_none() {
                self.outside.insert(uri);
            } else if is_current {
                existing(&self.moved, &uri)?;
            }
        }
        Ok(())
    }

    pub fn snapshots(&self) -> usize {
        self.document["snapshots"].as_array().map_or(0, Vec::len)
    }

    /// The table's folder, which vacuum deletes from.
    pub(super) fn folder(&self) -> Result<PathBuf> {
        inside(&self.moved, self.document["location"].as_str().unwrap_or_default())
    }

    /// Whether another table may use its files.
    pub fn may_share_files(&self) -> bool {
        let enabled = self.document["properties"]["gc.enabled"].as_str();
        enabled.is_some_and(|it| it.trim().eq_ignore_ascii_case("false"))
    }

    /// All that hold paths, earlier metadata files included.
    pub fn files(&self) -> BTreeSet<PathBuf> {
        let log = self.document["metadata-log"].as_array().into_iter().flatten();
        let earlier = log.filter_map(|it| self.moved.path(it["metadata-file"].as_str()?));
        let named = self.lists.iter().chain(&self.manifests).chain(&self.delete_files);
        named.chain([&self.metadata_file]).cloned().chain(earlier).collect()
    }
}

fn inside(moved: &Move, uri: &str) -> Result<PathBuf> {
    moved.path(uri).ok_or_else(|| {
        Error::failed(format!("{uri} was outside the warehouse {}", moved.from.display()))
            .with_hint("use that table through the original warehouse, or load a new one")
    })
}

fn existing(moved: &Move, uri: &str) -> Result<PathBuf> {
    let path = inside(moved, uri)?;
    require_no_link_out(&moved.to, &path)?;
    if !path.is_file() {
        return Err(Error::failed(format!("{} is missing", path.display()))
            .with_hint("copy the whole warehouse again, while nothing writes to it"));
    }
    Ok(path)
}

/// The original of a copy may have the same link, and so the same files. `path` need not exist.
pub fn require_no_link_out(warehouse: &Path, path: &Path) -> Result<()> {
    match path.ancestors().find_map(|it| Some((it, it.canonicalize().ok()?))) {
        Some((path, target)) if !target.starts_with(warehouse) => Err(Error::failed(format!(
            "a symbolic link leads from {} to {}, outside the warehouse",
            path.display(),
            target.display()
        ))
        .with_hint("replace the link with a copy of what it points at")),
        _ => Ok(()),
    }
}

fn read_json(path: &Path) -> Result<Value> {
    let content = std::fs::read(path).map_err(local::io_error)?;
    let mut unzipped = Vec::new();
    let is_zipped = flate2::read::GzDecoder::new(&content[..]).read_to_end(&mut unzipped).is_ok();
    let members = serde_json::from_slice(if is_zipped { &unzipped } else { &content });
    members.map(Value::Object).map_err(not_metadata)
}

pub(super) fn not_metadata(error: serde_json::Error) -> Error {
    Error::failed(format!("not the metadata of an Iceberg table: {error}")).with_cause(error)
}

pub(super) fn read_avro(path: &Path) -> Result<AvroFile> {
    let content = std::fs::read(path).map_err(local::io_error);
    content.and_then(|it| AvroFile::parse(&it)).map_err(|error| error.at(path.display()))
}
