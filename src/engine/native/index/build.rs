//! Builds the indexes of a data file: while it is written, or later from the file itself.

use arrow_array::RecordBatch;
use futures::TryStreamExt;
use iceberg::spec::{DataFile, NestedFieldRef, Schema};
use itertools::Itertools;
use uuid::Uuid;

use super::by_key::{self, Digest};
use super::by_position::{self, Encoding};
use super::file::IndexFile;
use super::pages::Pages;
use super::{Kind, in_hashed_order};
use crate::engine::native::reader::{ParquetFile, Projection};
use crate::engine::native::table::LoadedTable;
use crate::error::Result;
use crate::store::run_blocking;

/// All of its calls block.
pub struct Builder {
    table: Uuid,
    key: Vec<NestedFieldRef>,
    /// `None` if there will be no key index.
    digests: Option<Vec<Digest>>,
    rows: Option<by_position::Builder>,
}

/// The indexes of a data file that may have no name yet.
#[derive(Default)]
pub struct Built {
    by_key: Option<(Vec<NestedFieldRef>, Pages)>,
    by_position: Option<Pages>,
}

impl Builder {
    /// Makes a key index unless `key` is empty, and a row index if it is given all fields.
    pub fn new(
        table: Uuid,
        key: Vec<NestedFieldRef>,
        whole_rows: Option<&[NestedFieldRef]>,
    ) -> Self {
        let rows = whole_rows.and_then(Encoding::of).map(by_position::Builder::new);
        Self { table, digests: (!key.is_empty()).then(Vec::new), key, rows }
    }

    /// Takes the file's next rows, whose columns have the names of the table's fields.
    pub fn push(&mut self, rows: &RecordBatch) -> Result<()> {
        self.digests = self.digests.take().and_then(|mut digests| {
            let parts =
                in_hashed_order(&self.key).map(|it| rows.column_by_name(&self.key[it].name));
            digests.extend(by_key::digests(self.table, &parts.collect::<Option<Vec<_>>>()?)?);
            Some(digests)
        });
        self.rows.iter_mut().try_for_each(|builder| builder.push(rows.columns()))
    }

    pub fn finish(self) -> Built {
        Built {
            by_key: self.digests.map(|digests| (self.key, by_key::pages(&digests))),
            by_position: self.rows.map(by_position::Builder::finish),
        }
    }

    /// Reads these fields of all of a file's rows, the deleted ones too, and stores its indexes.
    pub async fn build(
        mut self,
        table: &LoadedTable,
        (entry, file): (&DataFile, &ParquetFile),
        fields: &[NestedFieldRef],
    ) -> Result<()> {
        let _turn = table.files.building_index.lock().await;
        let schema = Schema::builder().with_fields(fields.to_vec()).build()?;
        let projection = Projection {
            fields: fields.iter().cloned().map(Some).collect_vec(),
            schema: iceberg::arrow::schema_to_arrow_schema(&schema)?.into(),
            aliases: table.metadata_file.aliases.clone(),
        };
        let mut chunks = file.read(&projection, file.all_rows());
        while let Some(chunk) = chunks.try_next().await? {
            self = run_blocking(move || self.push(&chunk.rows).map(|()| self)).await?;
        }
        run_blocking(move || Ok(self.finish())).await?.store(table, entry).await
    }
}

impl Built {
    /// To be called once the data file is stored, so that an index without one is known to be unused.
    pub async fn store(self, table: &LoadedTable, file: &DataFile) -> Result<()> {
        let mut writes = Vec::new();
        if let Some((key, pages)) = self.by_key.filter(|_| Kind::ByKey.is_for(table, file)) {
            writes.push(IndexFile::by_key(table, file, &key)?.write(pages));
        }
        if let Some(pages) = self.by_position.filter(|_| Kind::ByPosition.is_for(table, file)) {
            writes.push(IndexFile::by_position(table, file)?.write(pages));
        }
        futures::future::join_all(writes).await;
        Ok(())
    }
}
