//! The table into which Athena writes the converted rows of an alteration. It has the field ids
//! that the altered table will have, so its data files can become that table's own.

use iceberg::spec::{DataFile, TableMetadata};
use serde_json::json;
use uuid::Uuid;

use super::alter::with_new_columns;
use super::view::SnapshotView;
use super::{Native, commit};
use crate::catalog::EntryUpdate;
use crate::catalog::uri::location;
use crate::engine::Alteration;
use crate::error::{Error, Result};

/// The rows of one snapshot that have no rescued value, converted.
pub struct CopiedRows {
    pub(super) snapshot: i64,
    pub(super) files: Vec<DataFile>,
}

impl Native {
    /// Returns the snapshot to copy, or `None` if the table has never had a row.
    pub async fn create_copy(&self, alteration: &Alteration) -> Result<Option<i64>> {
        let table = with_new_columns(&self.unaltered(alteration).await?, alteration)?;
        let Some(snapshot) = table.metadata().current_snapshot_id() else {
            return Ok(None);
        };
        let mut document = serde_json::to_value(table.metadata()).map_err(Error::from_cause)?;
        // Inside the table's folder, what a stopped run leaves is an orphan that vacuum deletes.
        let (id, folder) = (Uuid::new_v4(), table.metadata().location().trim_end_matches('/'));
        document["table-uuid"] = json!(id);
        document["location"] = json!(format!("{folder}/data/altered-{}", id.simple()));
        let past = ["current-snapshot-id", "refs", "snapshots", "snapshot-log", "metadata-log"];
        for member in past.into_iter().chain(["statistics", "partition-statistics"]) {
            document.as_object_mut().map(|members| members.remove(member));
        }
        let metadata: TableMetadata =
            serde_json::from_value(document).map_err(Error::from_cause)?;
        let (name, uri) = (alteration.copy_name(), commit::metadata_uri(&metadata, 0));
        self.files
            .store
            .put(&location(&uri)?, commit::metadata_json(&metadata, &[])?.into())
            .await?;
        self.catalog.remove(&name).await?;
        let update =
            EntryUpdate { name: &name, base: None, metadata_uri: &uri, metadata: &metadata };
        self.catalog.commit(&[update]).await.map(|()| Some(snapshot))
    }

    /// Takes the copy out of the catalog, where dropping it would delete the files.
    pub async fn take_copy(&self, alteration: &Alteration, snapshot: i64) -> Result<CopiedRows> {
        let copy = self.require(&alteration.copy_name()).await?;
        let view = SnapshotView::open(&copy, None).await?;
        self.catalog.remove(&copy.name).await?;
        Ok(CopiedRows { snapshot, files: view.data.iter().map(|it| it.file.clone()).collect() })
    }
}
