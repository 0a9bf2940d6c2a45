//! Writes a snapshot: its manifests and its manifest list.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use foldhash::HashSet;
use iceberg::io::FileIO;
use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, MAIN_BRANCH, ManifestFile, ManifestListWriter,
    ManifestWriterBuilder, Operation, Snapshot, StructType, Summary, TableMetadataBuilder,
};
use itertools::Itertools;

use super::commit::{Commit, PreparedCommit};
use super::expiry::Expiry;
use super::manifests::{self, ManifestEntry, PartitionId};
use super::small_files::MAX_MERGED_FILE_BYTES;
use super::view::SnapshotView;
use super::{deletes, partitions};
use crate::change::Time;
use crate::error::{Error, Result};

/// Manifests with fewer entries are merged when there are `MAX_SMALL_MANIFESTS` of one kind.
pub const FULL_MANIFEST_ENTRIES: usize = 256;
const MAX_SMALL_MANIFESTS: usize = 6;
/// The `iceberg` crate writes only to its own storage, so it gets one in memory.
const SCRATCH: &str = "memory:/scratch.avro";

/// How a snapshot differs from the one before it.
#[derive(Default)]
pub struct FileChanges {
    /// Each file comes with the id of its partition spec.
    pub added: Vec<(i32, DataFile)>,
    pub removed: HashSet<String>,
    /// Properties of the table that are set in the same commit.
    pub properties: HashMap<String, String>,
    pub earlier: EarlierSnapshots,
    /// Each manifest that is written takes in the small ones of its kind, so that readers open few.
    pub joins_manifests: bool,
}

/// What becomes of the snapshots before a new one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum EarlierSnapshots {
    #[default]
    Thinned,
    /// For a commit before a purge, which finds another engine's old files by their snapshots.
    Kept,
    /// The new snapshot has no parent, and its manifests do not mention removed files.
    Forgotten,
}

struct SnapshotWriter<'a> {
    view: &'a SnapshotView,
    file_changes: &'a FileChanges,
    commit: Commit,
    id: i64,
    sequence: i64,
}

pub async fn prepare(
    view: &SnapshotView,
    commit: Commit,
    operation: Operation,
    file_changes: FileChanges,
) -> Result<PreparedCommit> {
    let (table, metadata) = (&view.table, view.table.metadata());
    let (id, sequence) = (rand::random_range(1..i64::MAX), metadata.next_sequence_number());
    let mut snapshot_writer =
        SnapshotWriter { view, file_changes: &file_changes, commit, id, sequence };
    let added = file_changes.added.iter().map(|(spec, file)| {
        let partition = PartitionId::new(*spec, file.partition());
        let file = file.clone();
        Arc::new(ManifestEntry { file, partition, added_by: id, sequence, file_sequence: sequence })
    });
    let list = snapshot_writer.manifests(added.collect()).await?;

    let scratch = FileIO::new_with_memory();
    let parent = metadata.current_snapshot_id().filter(|_| !snapshot_writer.forgets());
    let output = scratch.new_output(SCRATCH)?.writer().await?;
    let mut writer = ManifestListWriter::v2(output, id, parent, sequence);
    writer.add_manifests(list.iter().cloned())?;
    writer.close().await?;
    let uri = snapshot_writer.commit.new_uri("metadata", "-list.avro");
    snapshot_writer.commit.add(uri.clone(), scratch.new_input(SCRATCH)?.read().await?).await?;
    manifests::cache_list(&table.files, &uri, list);

    let expiry = match file_changes.earlier {
        EarlierSnapshots::Forgotten => Expiry::of_everything(table),
        // The athena engine's tables are compacted here too, and they keep every snapshot until VACUUM.
        EarlierSnapshots::Thinned if operation != Operation::Replace => Expiry::thinning(table),
        EarlierSnapshots::Thinned | EarlierSnapshots::Kept => Expiry::default(),
    };
    let snapshot = Snapshot::builder()
        .with_snapshot_id(id)
        .with_parent_snapshot_id(parent)
        .with_sequence_number(sequence)
        .with_timestamp_ms((Time::now().micros() / 1_000).max(metadata.last_updated_ms()))
        .with_manifest_list(uri)
        .with_summary(Summary { operation, additional_properties: counts(view, &file_changes) })
        .with_schema_id(metadata.current_schema_id())
        .build();
    let change = |builder: TableMetadataBuilder| {
        let builder = builder.set_properties(file_changes.properties.clone())?;
        builder.set_branch_snapshot(snapshot, MAIN_BRANCH)
    };
    snapshot_writer.commit.expiring(expiry).prepare(change).await
}

/// What the files of one manifest have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Kind {
    holds_deletes: bool,
    spec: i32,
    /// A commit replaces a few such files. Keeping them apart spares it the entries of all others.
    is_short_lived: bool,
}

fn kind(entry: &ManifestEntry) -> Kind {
    let holds_deletes = entry.file.content_type() != DataContentType::Data;
    let is_short_lived = match holds_deletes {
        true => deletes::only_data_file(entry).is_none(),
        false => entry.file.file_size_in_bytes() <= MAX_MERGED_FILE_BYTES,
    };
    Kind { holds_deletes, spec: entry.partition.spec, is_short_lived }
}

impl SnapshotWriter<'_> {
    fn removes(&self, entry: &ManifestEntry) -> bool {
        self.file_changes.removed.contains(entry.uri())
    }

    fn forgets(&self) -> bool {
        self.file_changes.earlier == EarlierSnapshots::Forgotten
    }

    /// Carries over the manifests that lose no file, unless there are too many small ones.
    async fn manifests(&mut self, added: Vec<Arc<ManifestEntry>>) -> Result<Vec<ManifestFile>> {
        let old = || self.view.manifests.iter().filter(|(_, entries)| !entries.is_empty());
        let is_small = |entries: &[Arc<ManifestEntry>]| entries.len() < FULL_MANIFEST_ENTRIES;
        let small = old().filter(|(_, it)| is_small(it)).counts_by(|(_, it)| kind(&it[0]));
        let joined = added.iter().filter(|_| self.file_changes.joins_manifests);
        let joined: HashSet<_> = joined.map(|entry| kind(entry)).collect();
        let mut list = self.view.unread_manifests.clone();
        let mut rewritten = BTreeMap::<_, Vec<_>>::new();
        for (manifest, entries) in old() {
            let first = kind(&entries[0]);
            let is_one_too_many = is_small(entries)
                && (small[&first] >= MAX_SMALL_MANIFESTS || joined.contains(&first));
            let shows_past = self.forgets() && manifest.deleted_files_count != Some(0);
            if is_one_too_many || shows_past || entries.iter().any(|entry| self.removes(entry)) {
                let listed = entries.iter().filter(|it| !(self.forgets() && self.removes(it)));
                listed.for_each(|entry| {
                    rewritten.entry(kind(entry)).or_default().push(entry.clone())
                });
            } else {
                list.push(manifest.clone());
            }
        }
        for entry in added {
            rewritten.entry(kind(&entry)).or_default().push(entry);
        }
        for (kind, entries) in rewritten {
            for entries in entries.chunks(2 * FULL_MANIFEST_ENTRIES) {
                list.push(self.manifest(kind, entries).await?);
            }
        }
        Ok(list)
    }

    async fn manifest(
        &mut self,
        Kind { holds_deletes, spec, .. }: Kind,
        entries: &[Arc<ManifestEntry>],
    ) -> Result<ManifestFile> {
        let table = &self.view.table;
        let (schema, spec) = (table.metadata().current_schema(), partitions::spec(table, spec)?);
        let partition_type = spec.partition_type(schema)?;
        let scratch = FileIO::new_with_memory();
        let output = scratch.new_output(SCRATCH)?;
        let builder =
            ManifestWriterBuilder::new(output, Some(self.id), schema.clone(), spec.clone());
        let mut writer =
            if holds_deletes { builder.build_v2_deletes() } else { builder.build_v2_data() };
        for entry in entries {
            let file = with_partition_type(entry, &partition_type)?;
            let (sequence, file_sequence) = (entry.sequence, Some(entry.file_sequence));
            if self.removes(entry) {
                // Other writers use this entry to detect that a file they rely on was removed.
                writer.add_delete_file(file, sequence, file_sequence)?;
            } else if entry.added_by == self.id {
                writer.add_file(file, sequence)?;
            } else {
                writer.add_existing_file(file, entry.added_by, sequence, file_sequence)?;
            }
        }
        let mut manifest = writer.write_manifest_file().await?;
        let alive: Vec<_> = entries.iter().filter(|entry| !self.removes(entry)).cloned().collect();
        let oldest = alive.iter().map(|entry| entry.sequence).min();
        manifest.manifest_path = self.commit.new_uri("metadata", ".avro");
        manifest.sequence_number = self.sequence;
        manifest.min_sequence_number = oldest.unwrap_or(self.sequence);
        let content = scratch.new_input(SCRATCH)?.read().await?;
        self.commit.add(manifest.manifest_path.clone(), content).await?;
        manifests::cache_entries(&table.files, &manifest.manifest_path, alive);
        Ok(manifest)
    }
}

/// The entry's file, with its partition values widened if their column has been.
fn with_partition_type(entry: &ManifestEntry, partition_type: &StructType) -> Result<DataFile> {
    let file = &entry.file;
    let values = file.partition().iter().zip(partition_type.fields()).map(|(value, field)| {
        let (value, kind) = (value?, field.field_type.as_primitive_type()?);
        let fits = value.as_primitive_literal().is_some_and(|value| kind.compatible(&value));
        Some(if fits { value.clone() } else { manifests::widened(value) })
    });
    let values = values.collect();
    if file.partition() == &values {
        return Ok(file.clone());
    }
    DataFileBuilder::default()
        .content(file.content_type())
        .file_path(file.file_path().to_owned())
        .file_format(file.file_format())
        .partition(values)
        .partition_spec_id(entry.partition.spec)
        .record_count(file.record_count())
        .file_size_in_bytes(file.file_size_in_bytes())
        .value_counts(file.value_counts().clone())
        .null_value_counts(file.null_value_counts().clone())
        .nan_value_counts(file.nan_value_counts().clone())
        .lower_bounds(file.lower_bounds().clone())
        .upper_bounds(file.upper_bounds().clone())
        .build()
        .map_err(Error::from_cause)
}

/// The counts in a snapshot's summary, which query planners and `$snapshots` read.
fn counts(view: &SnapshotView, file_changes: &FileChanges) -> HashMap<String, String> {
    let old = view.data.iter().chain(&view.deletes).map(|entry| &entry.file);
    let (removed, kept): (Vec<_>, Vec<_>) =
        old.partition(|file| file_changes.removed.contains(file.file_path()));
    let added: Vec<_> = file_changes.added.iter().map(|(_, file)| file).collect();
    let total = [&kept[..], &added[..]].concat();
    let mut counts = HashMap::from([("total-equality-deletes".to_owned(), "0".to_owned())]);
    for (files, data_word, word) in
        [(added, "added", "added"), (removed, "deleted", "removed"), (total, "total", "total")]
    {
        let (data, deletes): (Vec<&DataFile>, Vec<_>) =
            files.iter().partition(|file| file.content_type() == DataContentType::Data);
        let records = |files: &[&DataFile]| files.iter().map(|file| file.record_count()).sum();
        let figures = [
            (format!("{data_word}-data-files"), data.len() as u64),
            (format!("{data_word}-records"), records(&data)),
            (format!("{word}-delete-files"), deletes.len() as u64),
            (format!("{word}-position-deletes"), records(&deletes)),
            (
                format!("{word}-files-size"),
                files.iter().map(|file| file.file_size_in_bytes()).sum(),
            ),
        ];
        let recorded = figures.into_iter().filter(|(_, count)| *count > 0 || word == "total");
        counts.extend(recorded.map(|(key, count)| (key, count.to_string())));
    }
    if !view.unread_manifests.is_empty() {
        add_to_earlier_totals(view, &mut counts);
    }
    counts
}

/// For an append that has not read all of the table's files.
fn add_to_earlier_totals(view: &SnapshotView, counts: &mut HashMap<String, String>) {
    let earlier =
        view.table.metadata().current_snapshot().map(|it| &it.summary().additional_properties);
    let number = |text: Option<&String>| text?.parse::<u64>().ok();
    for (key, _) in counts.extract_if(|key, _| key.starts_with("total-")).collect_vec() {
        let added = number(counts.get(&key.replacen("total", "added", 1))).unwrap_or(0);
        if let Some(earlier) = number(earlier.and_then(|earlier| earlier.get(&key))) {
            counts.insert(key, (earlier + added).to_string());
        }
    }
}
