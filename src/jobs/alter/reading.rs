//! What a plan reads of a table's rows.

use arrow_array::cast::AsArray;
use futures::TryStreamExt;
use itertools::Itertools;

use super::convert::{Converter, Effects};
use crate::change::{Change, Item, Op, Position, Record, Time, Value};
use crate::engine::{self, Engine, Rows, Selection};
use crate::error::Result;
use crate::schema::Table;
use crate::schema::table::RESCUED;
use crate::source::json::parse_item;
use crate::target::Target;

/// New columns are inferred from this many rows with rescued values.
const SAMPLE_ROWS: usize = 10_000;

pub async fn count_effects(
    reader: &dyn Engine,
    old: &Table,
    converter: &Converter,
) -> Result<Effects> {
    let rescued_only = !converter.reads_every_row();
    // Whether a rescued value fills a column depends on whether that has a value already.
    let with_rescued = Selection { rescued_only: true, ..Selection::default() };
    let columns = Some(old.columns.iter().filter(|it| converter.needs(it)).cloned().collect());
    let others = (!rescued_only).then(|| Selection { columns, ..Selection::default() });
    let mut effects = Effects::default();
    for (selection, has_rescued) in
        std::iter::once((with_rescued, true)).chain(others.map(|it| (it, false)))
    {
        let count = |mut rows: Rows| async move {
            let mut effects = effects;
            while let Some(batch) = rows.try_next().await? {
                let nulls =
                    batch.column_by_name(RESCUED).into_iter().flat_map(|it| it.as_string::<i32>());
                let wanted = nulls.map(|json| Some(json.is_some() == has_rescued)).collect();
                converter.count(
                    &arrow_select::filter::filter_record_batch(&batch, &wanted)?,
                    &mut effects,
                )?;
            }
            Ok(effects)
        };
        effects = engine::read_with(reader, old, selection, count).await?;
    }
    Ok(effects)
}

/// A sample, with nothing private in it.
pub async fn rescued_items(
    reader: &dyn Engine,
    table: &Table,
    target: &Target,
) -> Result<Vec<Item>> {
    let selection = Selection {
        columns: Some(table.column(RESCUED).into_iter().cloned().collect()),
        rescued_only: true,
        limit: Some(SAMPLE_ROWS),
        ..Selection::default()
    };
    let batches = engine::read_all(reader, table, selection).await?;
    let texts = batches.iter().flat_map(|rows| rows.column(0).as_string::<i32>()).flatten();
    let mut items = texts.filter_map(|json| parse_item(json).ok()).collect_vec();
    items
        .iter_mut()
        .try_for_each(|it| target.privacy().conceal_item(it, &[], &mut |_| {}).map(drop))?;
    Ok(items)
}

/// Planning takes only changes that have the table's key, and reads no more of it than its names.
pub fn as_puts(items: &[Item], table: &Table, target: &Target) -> Vec<Change> {
    let key: Item =
        table.format.key.iter().map(|it| (target.attribute_of(it), Value::Null)).collect();
    let put = |item: &Item| Change {
        op: Op::Modify,
        key: key.clone(),
        position: Position::copied(Time::EPOCH, Time::EPOCH),
        new: Some(item.clone()),
        old: None,
        record: Record::default(),
    };
    items.iter().map(put).collect()
}
