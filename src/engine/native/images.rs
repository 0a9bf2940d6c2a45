//! Replaces the images of stored versions, which keep their dates and positions.

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, UInt32Array};
use arrow_select::take::take;
use foldhash::HashMap;
use itertools::Itertools;

use super::edit::{Edit, Purpose};
use super::keys::Keys;
use super::lookup::Lookup;
use super::reader::Projection;
use super::table::LoadedTable;
use super::view::{RowAddress, SnapshotView};
use crate::engine::rows::{column, texts};
use crate::error::Result;
use crate::schema::Table;
use crate::schema::table::POSITION;

pub async fn replace(stored: &LoadedTable, table: &Table, batch: &RecordBatch) -> Result<u64> {
    stored.require_columns(&table.columns)?;
    let view = SnapshotView::open(stored, None).await?;
    let mut edit = Edit::new(&view, Purpose::Change)?;
    let keys = Keys::new(table.key_columns().cloned().collect(), batch)?;
    let names = keys.columns.iter().map(|key| &key.name);
    let key_rows = RecordBatch::try_from_iter(names.zip(keys.values.clone()))?;
    let positions = texts(batch, POSITION)?;
    let by_version: HashMap<_, _> = (keys.matches(&key_rows)?.into_iter())
        .map(|(row, key)| ((key, positions.value(row as usize)), row))
        .collect();

    let found = view.find(Lookup::new(&keys, Some(POSITION)), |_| true).await?;
    let (places, images): (Vec<RowAddress>, Vec<u32>) = (found.iter())
        .flat_map(|found| found.hits.iter().zip(found.values.as_string::<i32>()))
        .filter_map(|((key, place), position)| Some((*place, *by_version.get(&(*key, position?))?)))
        .unzip();
    let mut images = images.into_iter();
    let projection = Projection::new(stored, &table.columns);
    for rows in view.fetch(&places, &projection, usize::MAX).await?.unwrap_or_default() {
        let images: UInt32Array = images.by_ref().take(rows.num_rows()).collect();
        edit.insert(with_images(table, &rows, batch, &images)?).await?;
    }
    places.iter().for_each(|place| edit.delete(*place));
    edit.commit().await?;
    Ok(places.len() as u64)
}

/// `images` has a row of `batch` for each of `rows`.
fn with_images(
    table: &Table,
    rows: &RecordBatch,
    batch: &RecordBatch,
    images: &UInt32Array,
) -> Result<RecordBatch> {
    let values = |name: &String| -> Result<ArrayRef> {
        match table.image_columns().any(|image| image.name == *name) {
            true => Ok(take(column(batch, name)?, images, None)?),
            false => column(rows, name).cloned(),
        }
    };
    let columns = table.columns.iter().map(|column| values(&column.name)).try_collect()?;
    Ok(RecordBatch::try_new(rows.schema(), columns)?)
}
