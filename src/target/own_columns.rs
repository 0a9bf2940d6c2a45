//! The columns that dynaberg itself needs in a target's table.

use super::Target;
use crate::error::{Error, Result};
use crate::schema::table::{Format, POSITION, START, VALID_FROM};
use crate::schema::{Column, ColumnType, MetadataRole, Table};

/// Those that `columns` lacks. The ones that it has get the comments that they must have.
pub fn missing(target: &Target, table: &Table, columns: &mut [Column]) -> Result<Vec<Column>> {
    let flags_removals = target.mapping.flags_removals();
    let own = Table::own_columns(&table.format, table.history.as_ref(), flags_removals)?;
    let mut add = missing_metadata(target, columns)?;
    let backfill_from = target.definition.backfill_from.as_ref();
    let valid_from = backfill_from.map(|_| Column::new(VALID_FROM, ColumnType::Timestamp));
    for wanted in valid_from.into_iter().chain(own) {
        match columns.iter_mut().find(|column| column.name == wanted.name) {
            Some(column) if column.kind != wanted.kind => {
                return Err(Error::usage(format!(
                    "column {} is of type {}, and must be {}",
                    column.name, column.kind, wanted.kind
                ))
                .with_hint("change the column, or name another under [target.history]"));
            }
            Some(column) if [POSITION, START].contains(&column.name.as_str()) => {
                column.comment = wanted.comment
            }
            Some(_) => {}
            None => add.push(wanted),
        }
    }
    Ok(add)
}

fn missing_metadata(target: &Target, columns: &mut [Column]) -> Result<Vec<Column>> {
    // An adoption adds its columns first and their comments last, and may have stopped between.
    let is_half_adopted = columns.iter().any(|column| column.name == POSITION)
        && Format::recorded_in(columns)?.is_none();
    let mut add = Vec::new();
    for (role, name) in MetadataRole::named_in(&target.definition) {
        let wanted = role.column(name);
        let Some(column) = columns.iter_mut().find(|column| column.name == *name) else {
            add.push(wanted);
            continue;
        };
        let holds = match MetadataRole::of(column) {
            Some(stored) if stored == role => continue,
            Some(stored) => stored.setting(),
            None if is_half_adopted && column.kind == wanted.kind => {
                *column = wanted;
                continue;
            }
            None => "data",
        };
        return Err(Error::usage(format!(
            "metadata_columns.{} names {name}, but that column already holds {holds}",
            role.setting()
        ))
        .with_hint("choose a name that the table does not have"));
    }
    Ok(add)
}
