//! Writes a new file in place of each that holds paths. The old ones are left as they are.

use std::collections::BTreeMap;
use std::path::Path;

use apache_avro::types::Value as Avro;
use iceberg::metadata_columns::RESERVED_FIELD_ID_DELETE_FILE_PATH as PATH_ID;
use iceberg::spec::{DataContentType, DataFileBuilder, DataFileFormat, Struct, TableMetadata};
use serde::Deserialize;
use serde_json::{Value, json};

use super::avro;
use super::inventory::{Inventory, POSITION_DELETES, not_metadata, read_avro, require_no_link_out};
use crate::catalog::uri::{uri, version_in};
use crate::config::Location;
use crate::engine::native::commit::{file_uri, metadata_uri};
use crate::engine::native::deletes::Deletes;
use crate::engine::native::files::Files;
use crate::engine::native::manifests::{ManifestEntry, PartitionId};
use crate::error::{Error, Result};
use crate::store::{Store, local};

const BOUNDS: [&str; 2] = ["lower_bounds", "upper_bounds"];
/// Optional facts about a delete file that do not hold for the one that replaces it.
const OUTDATED: [&str; 4] = ["column_sizes", "split_offsets", "value_counts", "null_value_counts"];

pub struct Rewrite<'a> {
    old: &'a Inventory,
    files: Files,
    /// The new files by the old ones.
    new: BTreeMap<&'a Path, NewFile>,
}

#[derive(Default)]
struct NewFile {
    uri: String,
    /// These are known once it is written.
    bytes: u64,
    deleted_rows: u64,
    /// The least and the greatest URI in a delete file.
    bounds: [String; 2],
}

impl<'a> Rewrite<'a> {
    /// Names the new files as a commit would, so that vacuum's rules hold for them. Writes nothing.
    pub fn plan(old: &'a Inventory, store: &Store) -> Result<Self> {
        let folder = old.folder()?;
        // Vacuum follows links in these.
        for folder in ["data", "metadata"].map(|it| folder.join(it)) {
            require_no_link_out(&old.moved.to, &folder)?;
            let entries = walkdir::WalkDir::new(folder).follow_links(true).into_iter().flatten();
            for link in entries.filter(walkdir::DirEntry::path_is_symlink) {
                require_no_link_out(&old.moved.to, link.path())?;
            }
        }
        let mut document = old.document.clone();
        document["location"] = uri(&Location::Local(folder))?.into();
        let metadata = TableMetadata::deserialize(&document).map_err(not_metadata)?;
        let version = version_in(&old.metadata_file.to_string_lossy());
        let version = version.unwrap_or_default().saturating_add(1);
        let named = |uri| NewFile { uri, ..NewFile::default() };
        let mut new =
            BTreeMap::from([(&*old.metadata_file, named(metadata_uri(&metadata, version)))]);
        for (paths, folder, ending) in [
            (&old.delete_files, "data", "-deletes.parquet"),
            (&old.manifests, "metadata", ".avro"),
            (&old.lists, "metadata", "-list.avro"),
        ] {
            let uri = || file_uri(&metadata, folder, &format!("{version:05}"), ending);
            new.extend(paths.iter().map(|path| (&**path, named(uri()))));
        }
        Ok(Self { old, files: Files::new(store.clone()), new })
    }

    pub fn new_uris(&self) -> impl Iterator<Item = &str> {
        self.new.values().map(|file| file.uri.as_str())
    }

    /// Returns the URI of the new metadata file. Each file follows those whose size it records.
    pub async fn write(mut self) -> Result<String> {
        let old = self.old;
        for path in &old.delete_files {
            self.write_delete_file(path).await.map_err(|error| error.at(path.display()))?;
        }
        for path in &old.manifests {
            self.write_avro(path, Self::mend_entry).await?;
        }
        for path in &old.lists {
            self.write_avro(path, Self::mend_listed_manifest).await?;
        }
        let content = self.metadata()?.to_string().into_bytes();
        Ok(self.put(&old.metadata_file, content).await?.uri.clone())
    }

    async fn put(&mut self, old: &Path, content: Vec<u8>) -> Result<&mut NewFile> {
        let new = self.new.get_mut(old).ok_or_else(|| unplanned(&old.to_string_lossy()))?;
        new.bytes = content.len() as u64;
        self.files.put(new.uri.clone(), content.into()).await?;
        Ok(new)
    }

    fn replacement(&self, recorded: &str) -> Result<&NewFile> {
        let path = self.old.moved.path(recorded);
        path.and_then(|path| self.new.get(&*path)).ok_or_else(|| unplanned(recorded))
    }

    async fn write_delete_file(&mut self, path: &Path) -> Result<()> {
        let file = DataFileBuilder::default()
            .content(DataContentType::PositionDeletes)
            .file_path(uri(&Location::Local(path.to_owned()))?)
            .file_format(DataFileFormat::Parquet)
            .file_size_in_bytes(path.metadata().map_err(local::io_error)?.len())
            .record_count(0)
            .build()
            .map_err(Error::from_cause)?;
        let partition = PartitionId::new(0, &Struct::empty());
        let entry = ManifestEntry { file, partition, added_by: 0, sequence: 0, file_sequence: 0 };
        let mut deletes = Deletes::default();
        for (data_uri, positions) in &Deletes::load(&self.files, &entry).await?.0 {
            deletes.add(&self.old.moved.uri(data_uri)?, positions);
        }
        let (content, _) = deletes.encode()?;
        let new = self.put(path, content.into()).await?;
        new.deleted_rows = deletes.len();
        new.bounds = [deletes.0.keys().next(), deletes.0.keys().next_back()]
            .map(|uri| uri.cloned().unwrap_or_default());
        Ok(())
    }

    async fn write_avro(
        &mut self,
        path: &Path,
        mend: fn(&Self, &mut Avro) -> Result<()>,
    ) -> Result<()> {
        let mut file = read_avro(path)?;
        let mended = file.records.iter_mut().try_for_each(|record| mend(self, record));
        let content = mended.and_then(|()| file.encode()).map_err(|it| it.at(path.display()))?;
        self.put(path, content).await.map(drop)
    }

    fn mend_listed_manifest(&self, manifest: &mut Avro) -> Result<()> {
        let uri = avro::text(manifest, "manifest_path")?;
        let new = self.replacement(uri)?;
        uri.clone_from(&new.uri);
        avro::set_long(manifest, "manifest_length", new.bytes)
    }

    /// An entry that is marked as deleted is mended too, because other engines delete its file.
    fn mend_entry(&self, entry: &mut Avro) -> Result<()> {
        let (file, moved) = (avro::required(entry, "data_file")?, &self.old.moved);
        if let Some(Avro::String(uri)) = avro::field(file, "referenced_data_file") {
            *uri = moved.uri(uri)?;
        }
        let holds_positions = avro::int(file, "content") == Some(POSITION_DELETES);
        let uri = avro::text(file, "file_path")?;
        let Ok(new) = self.replacement(uri) else {
            *uri = moved.uri(uri)?;
            if holds_positions {
                // No snapshot has this delete file any more, so its bounds cannot be found again.
                BOUNDS.iter().for_each(|name| avro::clear(file, name));
            }
            return Ok(());
        };
        uri.clone_from(&new.uri);
        for (name, uri) in BOUNDS.iter().zip(&new.bounds) {
            if let Some(bound) = avro::bound(file, name, PATH_ID) {
                *bound = uri.clone().into_bytes();
            }
        }
        OUTDATED.iter().for_each(|name| avro::clear(file, name));
        avro::set_long(file, "record_count", new.deleted_rows)?;
        avro::set_long(file, "file_size_in_bytes", new.bytes)
    }

    fn metadata(&self) -> Result<Value> {
        let mut document = self.old.document.clone();
        let mend = |value: &mut Value| {
            if let Value::String(uri) = value {
                *uri = self.old.moved.uri(uri)?;
            }
            Ok::<_, Error>(())
        };
        document["location"] = uri(&Location::Local(self.old.folder()?))?.into();
        // The earlier metadata files have the old paths. Time travel does not use them.
        document["metadata-log"] = json!([]);
        for uri in members(&mut document, "snapshots", "manifest-list") {
            *uri = self.replacement(uri.as_str().unwrap_or_default())?.uri.as_str().into();
        }
        for list in ["statistics", "partition-statistics"] {
            members(&mut document, list, "statistics-path").try_for_each(mend)?;
        }
        // Such as `write.data.path`, which tells other writers where to put their files.
        let properties = document.get_mut("properties").and_then(Value::as_object_mut);
        for (key, value) in properties.into_iter().flatten() {
            if key.starts_with("write.") && key.ends_with(".path") {
                mend(value)?;
            }
        }
        Ok(document)
    }
}

/// One member of each object in a list of the metadata.
fn members<'a>(
    document: &'a mut Value,
    list: &str,
    member: &'static str,
) -> impl Iterator<Item = &'a mut Value> {
    let objects = document.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
    objects.filter_map(move |object| object.get_mut(member))
}

fn unplanned(file: &str) -> Error {
    Error::failed(format!("{file} was not in the table when it was first read"))
        .with_hint("run it again, while nothing else changes the warehouse")
}
