//! Collects row-level changes to a table into one snapshot.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use foldhash::{HashMap, HashSet};
use futures::TryStreamExt;
use iceberg::spec::{DataFile, Operation, Struct};
use parquet::basic::{Compression, ZstdLevel};
use roaring::RoaringBitmap;

use super::commit::{self, Commit, PreparedCommit};
use super::data_files::{DataFiles, FinishedFile, ROW_GROUP_BYTES, data_file};
use super::delete_files::{self, Choice};
use super::deletes::Deletes;
use super::files::run_concurrently;
use super::manifests::{ManifestEntry, PartitionId};
use super::reader::Projection;
use super::small_files::{self, Candidate};
use super::snapshot::{self, FileChanges};
use super::view::{RowAddress, SnapshotView};
use crate::engine::sizes;
use crate::error::Result;
use crate::store::run_blocking;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Changes rows. The new files will soon be read and merged, so they get the faster codec.
    Change,
    /// Changes no row.
    Compaction,
    /// Adds or removes whole files, and rewrites none.
    WholeFiles,
}

impl Purpose {
    pub fn compression(self) -> Compression {
        match self {
            Self::Change => Compression::SNAPPY,
            Self::Compaction | Self::WholeFiles => Compression::ZSTD(ZstdLevel::default()),
        }
    }
}

pub struct Edit {
    view: Arc<SnapshotView>,
    purpose: Purpose,
    commit: Commit,
    data_files: DataFiles,
    all_columns: Projection,
    /// Newly deleted positions, by file.
    deleted: HashMap<usize, RoaringBitmap>,
    touched: HashSet<PartitionId>,
    file_changes: FileChanges,
}

impl Edit {
    pub fn new(view: &Arc<SnapshotView>, purpose: Purpose) -> Result<Self> {
        Ok(Self {
            view: view.clone(),
            purpose,
            commit: Commit::new(&view.table)?,
            data_files: DataFiles::new(&view.table, purpose.compression())?,
            all_columns: Projection::new(&view.table, &view.table.columns()?),
            deleted: HashMap::default(),
            touched: HashSet::default(),
            file_changes: FileChanges::default(),
        })
    }

    pub fn delete(&mut self, RowAddress { file, position }: RowAddress) {
        let positions = self.deleted.entry(file).or_insert_with(|| {
            self.touched.insert(self.view.data[file].partition.clone());
            RoaringBitmap::new()
        });
        positions.insert(position);
    }

    /// Takes rows with all of the table's columns.
    pub async fn insert(&mut self, rows: RecordBatch) -> Result<()> {
        let spec = self.view.table.metadata().default_partition_spec_id();
        // The next batch is probably as large as this one. If not, it builds the indexes.
        if self.view.is_large_share(self.deleted.values().map(RoaringBitmap::len).sum()) {
            self.data_files.stop_indexing();
        }
        for rows in sizes::slices(rows, ROW_GROUP_BYTES) {
            let partitions = self.data_files.push(rows)?;
            self.touched.extend(partitions.iter().map(|values| PartitionId::new(spec, values)));
            let finished = self.data_files.flush_if_full().await;
            self.add_data_files(finished).await?;
        }
        Ok(())
    }

    async fn add_data_files(&mut self, finished: Result<Vec<FinishedFile>>) -> Result<()> {
        let spec = self.view.table.metadata().default_partition_spec_id();
        for FinishedFile { partition, file } in
            finished.map_err(|it| it.at(&self.view.table.name))?
        {
            let uri = self.commit.new_uri("data", ".parquet");
            let entry = data_file(file.entry, &uri, spec, partition)?;
            self.commit.add_data_file(&entry, file.content, file.indexes).await?;
            self.file_changes.added.push((spec, entry));
        }
        Ok(())
    }

    /// Adds a data file that is written already, less its rows at the positions `deleted`.
    pub async fn add_file(
        &mut self,
        spec: i32,
        file: &DataFile,
        deleted: &RoaringBitmap,
    ) -> Result<()> {
        self.touched.insert(PartitionId::new(spec, file.partition()));
        self.file_changes.added.push((spec, file.clone()));
        if deleted.is_empty() {
            return Ok(());
        }
        let mut deletes = Deletes::default();
        deletes.add(file.file_path(), deleted);
        self.add_delete_file(spec, file.partition().clone(), deletes).await
    }

    pub fn remove_file(&mut self, file: usize) {
        self.deleted.remove(&file);
        self.touched.insert(self.view.data[file].partition.clone());
        self.file_changes.removed.insert(self.view.data[file].uri().to_owned());
    }

    pub fn set_property(&mut self, (name, value): (String, String)) {
        self.file_changes.properties.insert(name, value);
    }

    /// For an edit that a purge follows.
    pub fn keep_snapshots(&mut self) {
        self.file_changes.earlier = snapshot::EarlierSnapshots::Kept;
    }

    /// Which of a file's live rows this edit has not deleted.
    fn surviving(&self, file: usize, alive: &BooleanBuffer) -> BooleanBuffer {
        let mut surviving = BooleanBufferBuilder::new(alive.len());
        surviving.append_buffer(alive);
        for position in self.deleted.get(&file).into_iter().flatten() {
            surviving.set_bit(position as usize, false);
        }
        surviving.finish()
    }

    /// Replaces a data file with what `change` makes of its surviving rows.
    pub async fn rewrite(
        &mut self,
        file: usize,
        mut change: impl FnMut(RecordBatch) -> Result<RecordBatch>,
    ) -> Result<()> {
        let alive = self.view.live_rows(file).await?;
        let surviving = self.surviving(file, &alive);
        let mut chunks = self.view.scan_only(file, &self.all_columns, surviving).await?;
        while let Some(chunk) = chunks.try_next().await? {
            self.insert(change(chunk.rows)?).await?;
        }
        self.remove_file(file);
        Ok(())
    }

    /// Does nothing if no row or file was changed.
    pub async fn commit(self) -> Result<()> {
        commit::publish(self.prepare().await?.as_slice()).await
    }

    pub async fn prepare(mut self) -> Result<Option<PreparedCommit>> {
        if self.touched.is_empty() {
            return Ok(None);
        }
        let view = self.view.clone();
        if self.purpose == Purpose::Change {
            self.merge_small_data_files().await?;
        }
        let finished = self.data_files.finish().await;
        self.add_data_files(finished).await?;
        self.write_deletes().await?;
        self.file_changes.joins_manifests = self.purpose != Purpose::WholeFiles;

        if self.file_changes.added.is_empty() && self.file_changes.removed.is_empty() {
            return Ok(None);
        }
        let only_adds_rows = self.file_changes.removed.is_empty() && self.deleted.is_empty();
        let operation = match self.purpose {
            Purpose::Compaction => Operation::Replace,
            _ if only_adds_rows => Operation::Append,
            Purpose::WholeFiles if self.file_changes.added.is_empty() => Operation::Delete,
            Purpose::Change | Purpose::WholeFiles => Operation::Overwrite,
        };
        snapshot::prepare(&view, self.commit, operation, self.file_changes).await.map(Some)
    }

    /// Makes the commit drop this partition's delete files whose data files are gone.
    pub fn include_partition(&mut self, partition: &PartitionId) {
        self.touched.insert(partition.clone());
    }

    fn remains(&self, entry: &ManifestEntry) -> bool {
        self.touched.contains(&entry.partition) && !self.file_changes.removed.contains(entry.uri())
    }

    async fn merge_small_data_files(&mut self) -> Result<()> {
        let view = self.view.clone();
        let mut groups = HashMap::<_, Vec<_>>::default();
        for (id, entry) in view.data.iter().enumerate() {
            if self.remains(entry) {
                let (bytes, rows) = (entry.file.file_size_in_bytes(), entry.file.record_count());
                let newly_deleted = self.deleted.get(&id).map_or(0, RoaringBitmap::len);
                let live_rows = rows.saturating_sub(view.count_deleted(id).await? + newly_deleted);
                let kind = (&entry.partition, view.table.is_all_closed(&entry.file));
                groups.entry(kind).or_default().push(Candidate { id, bytes, rows, live_rows });
            }
        }
        let mut budget = small_files::MAX_MERGED_BYTES;
        let chosen: Vec<_> =
            groups.into_values().flat_map(|it| small_files::choose(it, &mut budget)).collect();
        for file in chosen {
            self.rewrite(file, Ok).await?;
        }
        Ok(())
    }

    async fn write_deletes(&mut self) -> Result<()> {
        let view = self.view.clone();
        let mut partitions = HashMap::<&PartitionId, delete_files::Partition<'_>>::default();
        for (id, entry) in view.deletes.iter().enumerate().filter(|(_, it)| self.remains(it)) {
            partitions.entry(&entry.partition).or_default().delete_files.push(id);
        }
        for (id, entry) in view.data.iter().enumerate().filter(|(_, it)| self.remains(it)) {
            let partition = partitions.entry(&entry.partition).or_default();
            partition.data.insert(entry.uri(), entry);
            self.deleted
                .get(&id)
                .into_iter()
                .for_each(|it| partition.newly_deleted.add(entry.uri(), it));
        }
        let count = partitions.len();
        let choices = partitions.into_values().map(|partition| async {
            let example = partition.data.values().next().copied();
            Ok((example, partition.choose(&view, count).await?))
        });
        for (data, Choice { removed, added }) in run_concurrently(choices.collect()).await? {
            self.file_changes
                .removed
                .extend(removed.iter().map(|it| view.deletes[*it].uri().to_owned()));
            for (deletes, data) in added.into_iter().zip(data.iter().cycle()) {
                self.add_delete_file(data.partition.spec, data.file.partition().clone(), deletes)
                    .await?;
            }
        }
        Ok(())
    }

    async fn add_delete_file(
        &mut self,
        spec: i32,
        partition: Struct,
        deletes: Deletes,
    ) -> Result<()> {
        let ((content, entry), deletes) =
            run_blocking(move || Ok((deletes.encode()?, deletes))).await?;
        let uri = self.commit.new_uri("data", "-deletes.parquet");
        self.file_changes.added.push((spec, data_file(entry, &uri, spec, partition)?));
        deletes.into_cache(&self.view.table.files, &uri);
        self.commit.add(uri, content).await
    }
}
