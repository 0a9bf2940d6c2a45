//! Changes the columns of a table and the values of its rows in one commit.
//!
//! Each data file is converted by itself. So if other writers commit meanwhile, only the files that
//! they have added or deleted rows from are converted again.

use std::sync::Arc;

use arrow_select::filter::filter_record_batch;
use foldhash::HashMap;
use futures::TryStreamExt;
use iceberg::spec::{DataFile, NestedField, Schema};
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::alter_copy::CopiedRows;
use super::commit::{Commit, PreparedCommit, publish};
use super::data_files::{DataFiles, FinishedFile};
use super::edit::{Edit, Purpose};
use super::manifests::ManifestEntry;
use super::reader::Projection;
use super::table::{LoadedTable, MetadataFile};
use super::view::SnapshotView;
use super::{Native, purge};
use crate::catalog::fields;
use crate::engine::rows::column;
use crate::engine::{Alteration, AlteredColumn, Origin, Rewrite, RewrittenFiles, Written};
use crate::error::{Error, ErrorKind, Result};
use crate::schema::NewField;
use crate::schema::table::RESCUED;
use crate::store::run_blocking;

/// Past this, the caller plans again.
const MAX_COMMIT_ATTEMPTS: usize = 20;

/// One table's new files so far.
struct Conversion<'a> {
    alteration: &'a Alteration,
    /// By the old file, and by how many live rows it had. Rows are only ever deleted from it.
    files: HashMap<(String, usize), Vec<DataFile>>,
    copied: Option<CopiedRows>,
    /// A purge deletes the files that no snapshot has yet.
    purges: Option<u64>,
}

impl Native {
    pub async fn alter(
        &self,
        companions: &[Alteration],
        table: &Alteration,
        copied: Option<CopiedRows>,
    ) -> Result<Written> {
        let new = |alteration, copied| Conversion {
            alteration,
            files: HashMap::default(),
            copied,
            purges: None,
        };
        let mut all = companions.iter().map(|it| new(it, None)).collect_vec();
        all.push(new(table, copied));
        // The long part holds no lock. The table comes first, since its companions change more often.
        for conversion in all.iter_mut().rev() {
            let old = self.unaltered(conversion.alteration).await?;
            let converted = conversion.edit(&old).await.map(drop);
            self.conflict_if_changed(&old.name, &old.entry, converted).await?;
        }
        let _locks = (
            self.catalog.lock(&table.name).await?,
            self.catalog.lock(&table.name.changes()).await?,
        );
        for _ in 0..MAX_COMMIT_ATTEMPTS {
            let mut commits = Vec::new();
            for conversion in all.iter_mut().rev() {
                let old = self.unaltered(conversion.alteration).await?;
                let prepared = conversion.prepare(&old).await;
                commits.insert(0, self.conflict_if_changed(&old.name, &old.entry, prepared).await?);
            }
            match publish(&commits).await {
                Err(error) if error.kind() == ErrorKind::Conflict => {}
                outcome => return outcome.map(|()| Written::default()),
            }
        }
        Err(Error::conflict(format!("other writers keep committing to {}", table.name)))
    }

    pub(super) async fn unaltered(&self, alteration: &Alteration) -> Result<LoadedTable> {
        let table = self.require(&alteration.name).await?;
        table.require_writable()?;
        table.require_columns(&alteration.old_columns).map(|()| table)
    }
}

/// The table with its new columns, in memory only. A commit onto it stores them.
pub fn with_new_columns(old: &LoadedTable, alteration: &Alteration) -> Result<LoadedTable> {
    let (metadata, mut all) = (old.metadata(), Vec::new());
    let mut last_id = metadata.last_column_id();
    for AlteredColumn { column, origin } in &alteration.columns {
        let kept = if let Origin::Kept(name) = origin { old.field(name) } else { None };
        let Some(kept) = kept else {
            all.push(fields::from_column(column, &mut last_id));
            continue;
        };
        let mut field = NestedField { doc: column.comment.clone(), ..NestedField::clone(kept) };
        if field.name.to_lowercase() != column.name {
            field.name.clone_from(&column.name);
        }
        let added = NewField::between(&fields::to_column(&field)?, &column.kind);
        all.push(Arc::new(field));
        for new in added {
            all = fields::with_field(&all, &new.parent, &new, &mut last_id).unwrap_or(all);
        }
    }
    let is_kept = |id: &i32| all.iter().any(|field| field.id == *id);
    let sources = metadata.partition_specs_iter().flat_map(|spec| spec.fields());
    let lost = sources.filter(|it| !is_kept(&it.source_id));
    if let Some(field) =
        lost.filter_map(|it| metadata.current_schema().field_by_id(it.source_id)).next()
    {
        return Err(Error::usage(format!(
            "{} is partitioned by {}, so that column cannot be converted or removed",
            old.name, field.name
        ))
        .with_hint("load a new table with `dynaberg backfill SOURCE --config FILE --table NEW`"));
    }
    let identifiers =
        metadata.current_schema().identifier_field_ids().filter(is_kept).collect_vec();
    let schema =
        Schema::builder().with_fields(all).with_identifier_field_ids(identifiers).build()?;
    let MetadataFile { snapshot_log, referenced_snapshots, aliases, .. } = &*old.metadata_file;
    let metadata_file = MetadataFile {
        metadata: metadata.clone().into_builder(None).add_current_schema(schema)?.build()?.metadata,
        snapshot_log: snapshot_log.clone(),
        referenced_snapshots: referenced_snapshots.clone(),
        aliases: aliases.clone(),
    };
    Ok(LoadedTable { metadata_file: metadata_file.into(), ..old.clone() })
}

impl Conversion<'_> {
    async fn prepare(&mut self, old: &LoadedTable) -> Result<PreparedCommit> {
        let edit = match self.edit(old).await? {
            Some(edit) => edit.prepare().await?,
            None => None,
        };
        match edit {
            Some(prepared) => Ok(prepared),
            None => Commit::new(&with_new_columns(old, self.alteration)?)?.prepare(Ok).await,
        }
    }

    /// Writes the new files that are still missing.
    async fn edit(&mut self, old: &LoadedTable) -> Result<Option<Edit>> {
        let new = with_new_columns(old, self.alteration)?;
        let Some(rewrite) = &self.alteration.rewrite else {
            return Ok(None);
        };
        if *self.purges.get_or_insert(purge::count(old)) != purge::count(old) {
            return Err(Error::conflict(format!("{} was purged meanwhile", old.name)));
        }
        let view = SnapshotView::open(&new, None).await?;
        let (mut edit, spec) =
            (Edit::new(&view, Purpose::WholeFiles)?, new.metadata().default_partition_spec_id());
        // A purge may follow, and it deletes at once only the files that a snapshot names.
        edit.keep_snapshots();
        if self
            .copied
            .as_ref()
            .is_some_and(|it| Some(it.snapshot) != old.metadata().current_snapshot_id())
        {
            return Err(Error::conflict(format!(
                "{} changed while Athena converted its rows",
                old.name
            )));
        }
        for file in self.copied.iter().flat_map(|copied| &copied.files) {
            edit.add_file(spec, file, &RoaringBitmap::new()).await?;
        }
        for (at, entry) in view.data.iter().enumerate() {
            let has_rescued = may_have_rescued_values(old, entry);
            if rewrite.files == RewrittenFiles::WithRescuedValues && !has_rescued {
                continue;
            }
            edit.remove_file(at);
            if self.copied.is_some() && !has_rescued {
                continue;
            }
            let state = (entry.uri().to_owned(), view.live_rows(at).await?.count_set_bits());
            if !self.files.contains_key(&state) {
                self.files.insert(state.clone(), self.convert(old, &view, at, rewrite).await?);
            }
            for file in &self.files[&state] {
                edit.add_file(spec, file, &RoaringBitmap::new()).await?;
            }
        }
        Ok(Some(edit))
    }

    async fn convert(
        &self,
        old: &LoadedTable,
        view: &SnapshotView,
        file: usize,
        rewrite: &Rewrite,
    ) -> Result<Vec<DataFile>> {
        let new = &view.table;
        let mut chunks =
            view.scan(file, &Projection::new(old, &self.alteration.old_columns)).await?;
        let mut data_files = DataFiles::new(new, Purpose::WholeFiles.compression())?;
        let mut stored = Vec::new();
        while let Some(chunk) = chunks.try_next().await? {
            let (mut rows, convert) = (chunk.rows, rewrite.convert.clone());
            // Athena has written the other rows.
            if self.copied.is_some()
                && let Some(has_rescued) = column(&rows, RESCUED)?.logical_nulls()
            {
                rows = filter_record_batch(&rows, &has_rescued.into_inner().into())?;
            }
            data_files.push(run_blocking(move || convert(&rows)).await?)?;
            stored.extend(store(new, data_files.flush_if_full().await?).await?);
        }
        stored.extend(store(new, data_files.finish().await?).await?);
        Ok(stored)
    }
}

/// In rows and bytes.
pub async fn size_of_files_with_rescued_values(table: &LoadedTable) -> Result<(u64, u64)> {
    let view = SnapshotView::list(table, None).await?;
    let files = view
        .data
        .iter()
        .map(|entry| &**entry)
        .filter(|entry| may_have_rescued_values(table, entry));
    Ok(files.fold((0, 0), |(rows, bytes), ManifestEntry { file, .. }| {
        (rows + file.record_count(), bytes + file.file_size_in_bytes())
    }))
}

fn may_have_rescued_values(table: &LoadedTable, entry: &ManifestEntry) -> bool {
    let nulls = table.field(RESCUED).and_then(|it| entry.file.null_value_counts().get(&it.id));
    nulls != Some(&entry.file.record_count())
}

async fn store(table: &LoadedTable, finished: Vec<FinishedFile>) -> Result<Vec<DataFile>> {
    let mut stored = Vec::new();
    for file in finished {
        stored.push(file.store(table, "altered").await?.0);
    }
    Ok(stored)
}
