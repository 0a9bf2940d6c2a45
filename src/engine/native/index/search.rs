//! Answers from a data file's indexes, and builds again those that are missing or damaged.

use arrow_array::RecordBatch;
use iceberg::spec::NestedFieldRef;
use itertools::Itertools;

use super::by_key::{self, Digest};
use super::by_position::{self, Encoding};
use super::file::IndexFile;
use super::{Builder, Kind, in_hashed_order};
use crate::engine::native::keys::Keys;
use crate::engine::native::reader::Projection;
use crate::engine::native::view::SnapshotView;
use crate::error::Result;

/// The row index is used if the data file has this much for each wanted row. With less, reading the
/// file itself costs no more.
const LOCAL_BYTES_PER_ROW: u64 = 4 << 10;
const S3_BYTES_PER_ROW: u64 = 96 << 10;

/// A batch's keys, as key indexes have them.
pub struct KeySearch<'a> {
    view: &'a SnapshotView,
    fields: Vec<NestedFieldRef>,
    digests: Vec<Digest>,
}

impl<'a> KeySearch<'a> {
    /// `None` if none of the `files` can have an index of these keys, or it would not pay.
    pub fn new(view: &'a SnapshotView, keys: &Keys, files: &[usize]) -> Option<Self> {
        files.iter().find(|file| Kind::ByKey.is_for(&view.table, &view.data[**file].file))?;
        if view.is_large_share(keys.sorted.len() as u64) {
            return None;
        }
        let fields = keys.columns.iter().map(|column| view.table.field(&column.name).cloned());
        let fields: Vec<_> = fields.collect::<Option<_>>()?;
        let parts = in_hashed_order(&fields).map(|part| &keys.values[part]).collect_vec();
        let digests = by_key::digests(view.table.metadata().uuid(), &parts)?;
        Some(Self { view, fields, digests })
    }

    /// The position and the key of each row that has one of the keys, in order, and whether or not it
    /// is deleted. `None` if the data file itself must be searched.
    pub async fn find(
        &self,
        file: usize,
        keys: impl Iterator<Item = u32>,
    ) -> Result<Option<Vec<(u32, u32)>>> {
        let (table, data) = (&self.view.table, &self.view.data[file].file);
        if !Kind::ByKey.is_for(table, data) {
            return Ok(None);
        }
        let digest = |key: u32| &self.digests[key as usize];
        let by_page = keys.map(|key| (by_key::page_of(digest(key), data.record_count()), key));
        let by_page = by_page.sorted_unstable().collect_vec();
        let wanted = by_page.iter().map(|(page, _)| *page).dedup().collect_vec();
        let Some(pages) = IndexFile::by_key(table, data, &self.fields)?.pages(&wanted).await?
        else {
            if self.view.may_index(file) {
                let builder = Builder::new(table.metadata().uuid(), self.fields.clone(), None);
                let parquet = self.view.parquet(file).await?;
                builder.build(table, (data, &parquet), &self.fields).await?;
            }
            return Ok(None);
        };
        let mut found = Vec::new();
        for (page, keys) in pages.iter().zip(by_page.chunk_by(|a, b| a.0 == b.0)) {
            for (_, key) in keys {
                found.extend(by_key::positions(page, digest(*key)).map(|at| (at, *key)));
            }
        }
        found.sort_unstable();
        Ok(Some(found))
    }
}

/// The rows at these sorted positions, which are some of the `wanted_in_file`. `None` if they must be
/// read from the data file.
pub async fn rows_at(
    view: &SnapshotView,
    file: usize,
    positions: &[u32],
    wanted_in_file: usize,
    projection: &Projection,
) -> Result<Option<RecordBatch>> {
    let (table, data) = (&view.table, &view.data[file].file);
    let index = IndexFile::by_position(table, data)?;
    let bytes = if index.location.is_local() { LOCAL_BYTES_PER_ROW } else { S3_BYTES_PER_ROW };
    let Some(current) = (Kind::ByPosition.is_for(table, data)
        && wanted_in_file as u64 * bytes <= data.file_size_in_bytes())
    .then(|| table.metadata().current_schema()) else {
        return Ok(None);
    };
    let wanted = positions.iter().map(|at| by_position::page_of(*at)).dedup().collect_vec();
    match index.pages(&wanted).await? {
        Some(pages) if pages.iter().any(|page| page.is_empty()) => return Ok(None),
        Some(pages) => {
            let encoding = pages.first().and_then(|it| Encoding::of_page(it, table.metadata()));
            if let Some(rows) = encoding.and_then(|it| it.rows(&pages, positions, projection)) {
                return rows.map(Some);
            }
        }
        None => {}
    }
    if Encoding::of(table.fields()).is_some() && view.may_index(file) {
        let parquet = view.parquet(file).await?;
        // An index without a dropped column would be wrong if the table's schema were rolled back.
        if parquet.field_ids().all(|id| id.and_then(|id| current.field_by_id(id)).is_some()) {
            let builder = Builder::new(table.metadata().uuid(), Vec::new(), Some(table.fields()));
            builder.build(table, (data, &parquet), table.fields()).await?;
        }
    }
    Ok(None)
}
