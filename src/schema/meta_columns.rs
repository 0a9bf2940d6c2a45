//! The columns of a batch that hold no attribute.

use itertools::Itertools;

use super::fit::Fitting;
use super::table::{
    DELETED, HAS_OLD_IMAGE, OPENS, POSITION, REMOVAL_CAUSE, RESCUED, RESCUED_HASH, VALID_FROM,
};
use super::{Cell, Column, ColumnBuilder, ColumnMapping, ColumnType, MetadataRole, Table};
use crate::change::versions::Closure;
use crate::change::{Change, Op, Operation, Position, Time, attribute_time};
use crate::config::{BackfillFrom, Definition};
use crate::error::Result;

/// The names without our prefix that no attribute's column may have. `existing` are the table's columns.
pub fn reserved_names(rules: &Definition, existing: &[Column]) -> Vec<String> {
    let dates = rules.history.iter().flat_map(|it| it.column_names());
    let named = dates.chain(MetadataRole::named_in(rules).map(|(_, name)| name)).collect_vec();
    // A metadata column goes on being filled when the rules no longer name it.
    let kept = existing.iter().filter(|it| MetadataRole::of(it).is_some()).map(|it| &it.name);
    named.iter().copied().chain(kept.filter(|name| !named.contains(name))).cloned().collect()
}

/// What these columns say of one change.
pub struct Row<'a> {
    pub change: &'a Change,
    /// It removes the item, and no flagged row stays.
    pub is_removed: bool,
    pub is_flagged: bool,
    pub has_old_image: bool,
    pub opens: Option<bool>,
    /// The text of [`RESCUED`].
    pub rescued: Option<String>,
    /// The text of [`RESCUED_HASH`].
    pub tracked_hash: Option<String>,
}

#[derive(Debug, Clone, Copy)]
enum MetaColumn {
    Position,
    RemovalCause,
    HasOldImage,
    Opens,
    Rescued,
    RescuedHash,
    Deleted,
    ValidFrom,
    Metadata(MetadataRole),
}

impl MetaColumn {
    fn of(table: &Table, column: &Column) -> Option<Self> {
        Some(match column.name.as_str() {
            POSITION => Self::Position,
            REMOVAL_CAUSE => Self::RemovalCause,
            HAS_OLD_IMAGE => Self::HasOldImage,
            OPENS => Self::Opens,
            RESCUED => Self::Rescued,
            RESCUED_HASH => Self::RescuedHash,
            DELETED => Self::Deleted,
            VALID_FROM => Self::ValidFrom,
            _ => Self::Metadata(table.role_of(column)?),
        })
    }
}

/// `backfill_from`, with the unit that is declared for its attribute.
struct BackfillStart {
    from: BackfillFrom,
    fitting: Fitting,
}

impl BackfillStart {
    fn new(mapping: &ColumnMapping) -> Option<Self> {
        let from = mapping.backfill_from.clone()?;
        let unit = match &from {
            BackfillFrom::Beginning => None,
            BackfillFrom::Attribute(name) => mapping.unit(&mapping.column_name(name)),
        };
        Some(Self { from, fitting: Fitting { unit, ..Fitting::default() } })
    }

    /// The `versions::Origin::valid_from` of a put.
    fn of(&self, put: &Change) -> Option<Time> {
        let start = || self.in_attribute(put).unwrap_or(Time::MIN).min(put.position.time());
        put.position.is_copied().then(start)
    }

    fn in_attribute(&self, put: &Change) -> Option<Time> {
        let BackfillFrom::Attribute(name) = &self.from else {
            return None;
        };
        let value =
            put.key.get_in_any_case(name).or_else(|| put.new.as_ref()?.get_in_any_case(name))?;
        match self.fitting.fit(value, &ColumnType::Timestamp) {
            Some(Cell::Timestamp(micros)) => Time::from_micros(micros),
            _ => attribute_time(value),
        }
    }
}

pub struct MetaWriter {
    columns: Vec<(MetaColumn, String, ColumnBuilder)>,
    now: Time,
    backfill_start: Option<BackfillStart>,
}

impl MetaWriter {
    pub fn new(table: &Table, mapping: &ColumnMapping) -> Self {
        let builder =
            |it: Column| Some((MetaColumn::of(table, &it)?, it.name, ColumnBuilder::new(&it.kind)));
        let columns = table.batch_columns().into_iter().filter_map(builder).collect();
        Self { columns, now: Time::now(), backfill_start: BackfillStart::new(mapping) }
    }

    pub fn append(&mut self, row: &Row<'_>) -> Result<()> {
        let closure = if row.change.op == Op::Expire { Closure::Expiry } else { Closure::Delete };
        for (meta, _, builder) in &mut self.columns {
            builder.append(&match meta {
                MetaColumn::Position => Cell::text(Some(row.change.position.as_str())),
                MetaColumn::RemovalCause => Cell::text(row.is_removed.then(|| closure.as_str())),
                MetaColumn::HasOldImage if row.has_old_image => Cell::Boolean(true),
                MetaColumn::HasOldImage => Cell::Null,
                _ if row.is_removed && !row.has_old_image => Cell::Null,
                MetaColumn::Opens => row.opens.map_or(Cell::Null, Cell::Boolean),
                MetaColumn::Rescued => Cell::text(row.rescued.as_deref()),
                MetaColumn::RescuedHash => Cell::text(row.tracked_hash.as_deref()),
                MetaColumn::Deleted => Cell::Boolean(row.is_flagged),
                MetaColumn::ValidFrom => {
                    Cell::time(self.backfill_start.as_ref().and_then(|it| it.of(row.change)))
                }
                MetaColumn::Metadata(MetadataRole::ChangedAt) => {
                    Cell::time(Position::time_written(row.change.position.as_str()))
                }
                MetaColumn::Metadata(MetadataRole::LoadedAt) => Cell::time(Some(self.now)),
                MetaColumn::Metadata(MetadataRole::Operation) => {
                    Cell::text(Some(Operation::of(row.change).as_str()))
                }
            })?;
        }
        Ok(())
    }

    pub fn finish(self) -> impl Iterator<Item = (String, ColumnBuilder)> {
        self.columns.into_iter().map(|(_, name, builder)| (name, builder))
    }
}
