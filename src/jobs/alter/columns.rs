//! What becomes of each column when a table takes a config's rules. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use crate::change::Change;
use crate::config::{Definition, TableName};
use crate::engine::{AlteredColumn, Origin};
use crate::error::{Error, Result};
use crate::schema::table::{Format, PREFIX};
use crate::schema::{Column, ColumnMapping, ColumnType, NewField, Table, Tracking};
use crate::target::{Concealment, Target};

pub struct ColumnChanges {
    /// New names by old ones, also of attributes that have no column yet.
    pub renames: BTreeMap<String, String>,
    /// The table afterwards.
    pub table: Table,
}

impl ColumnChanges {
    /// `stored` is the table's definition, if it has one. `rescued` makes a sample of the rescued
    /// values for a table with the new key.
    pub fn new(
        old: &Table,
        stored: &Definition,
        target: &Target,
        rescued: impl Fn(&Table) -> Vec<Change>,
    ) -> Result<Self> {
        let renames = renames(old, stored, target)?;
        let renamed = |name: &String| renames.get(name).unwrap_or(name).clone();
        let format = renamed_format(old, target, &renamed);
        let mut columns = Vec::<Column>::new();
        for column in &old.columns {
            let name = renamed(&column.name);
            if !old.data_columns().contains(column) {
                columns.push(column.clone());
            } else if !is_removed(target, &name) && columns.iter().all(|it| it.name != name) {
                // Of two columns that become one, that which has the name already keeps its type.
                let kind = &old.column(&name).unwrap_or(column).kind;
                columns.push(Column {
                    kind: wanted_type(target, &name, kind),
                    name,
                    ..column.clone()
                });
            }
        }
        let position = format.column()?;
        columns
            .iter_mut()
            .filter(|it| it.name == position.name)
            .for_each(|it| *it = position.clone());
        let table = Table { columns, format, ..old.clone() };
        let sample = rescued(&table);
        let plan = target.plan(Some(table.columns), &sample.iter().collect_vec());
        Ok(Self {
            renames,
            table: plan.map_err(|error| error.with_hint(how_to_rebuild(&old.name)))?.table,
        })
    }

    pub fn new_name<'a>(&'a self, column: &'a Column) -> &'a String {
        self.renames.get(&column.name).unwrap_or(&column.name)
    }

    /// Where each of the `wanted` columns of the table, or of a companion, comes from.
    pub fn origins(&self, old: &[Column], wanted: Vec<Column>) -> Vec<AlteredColumn> {
        let altered = |column: Column| {
            let origin =
                match old.iter().filter(|it| *self.new_name(it) == column.name).at_most_one() {
                    Ok(None) => Origin::New,
                    Ok(Some(only)) if column.kind.covers(&only.kind) => {
                        Origin::Kept(only.name.clone())
                    }
                    Ok(Some(only)) => Origin::Converted(only.name.clone()),
                    Err(_) => Origin::Converted(column.name.clone()),
                };
            AlteredColumn { column, origin }
        };
        wanted.into_iter().map(altered).collect()
    }
}

pub fn how_to_rebuild(table: &TableName) -> String {
    format!(
        "alter cannot change that, so give the target a new table and fill it: `dynaberg backfill dynamodb://SOURCE --config FILE`, or from a kept log `dynaberg replay WAREHOUSE/_dynaberg/log/{table} --config FILE`"
    )
}

/// A column that `columns` declares would come back with the next batch, so it is only emptied.
pub fn is_removed(target: &Target, column: &str) -> bool {
    !column.starts_with(PREFIX)
        && target.privacy().concealment(column) == Some(Concealment::Excluded)
        && !target.mapping().declared.contains_key(column)
}

fn renames(old: &Table, stored: &Definition, target: &Target) -> Result<BTreeMap<String, String>> {
    let (before, after) = (ColumnMapping::new(stored, &old.columns)?, target.mapping());
    let attributes = stored.rename.keys().chain(target.definition().rename.keys());
    let names = attributes.map(|name| (before.column_name(name), after.column_name(name)));
    // Attributes that shared a column are parted by listing one of them with the name that it has.
    let stays = |column: &String| {
        let mut listed = target.definition().rename.keys();
        listed.any(|it| before.column_name(it) == *column && after.column_name(it) == *column)
    };
    let renames: BTreeMap<_, _> = names.filter(|(old, new)| old != new && !stays(old)).collect();
    // After a crash, a name must tell whether its column was renamed already.
    match renames.values().find(|new| renames.contains_key(*new)) {
        None => Ok(renames),
        Some(name) => {
            Err(Error::usage(format!("one column gives up the name {name}, and another takes it"))
                .with_hint("rename the first in one alter, and the second in another"))
        }
    }
}

/// The format names columns. Whatever else differs stays, so that planning refuses it.
fn renamed_format(old: &Table, target: &Target, renamed: &impl Fn(&String) -> String) -> Format {
    let mut format = old.format.clone();
    format.key = format.key.iter().map(renamed).sorted().collect();
    format.dated_by = format.dated_by.as_ref().map(renamed);
    if format.hashed == target.key_mark(&old.format.key) {
        format.hashed = target.key_mark(&format.key);
    }
    let listed = &target.mapping().versions.listed;
    let old_names = |names: &BTreeSet<String>| {
        let old_name = |name: &String| {
            let mut columns = old.columns.iter().map(|column| &column.name);
            columns.find(|it| *it != name && renamed(it) == *name).unwrap_or(name).clone()
        };
        names.iter().map(old_name).collect()
    };
    let as_before = match listed {
        Tracking::All => Tracking::All,
        Tracking::Only(names) => Tracking::Only(old_names(names)),
        Tracking::Except(names) => Tracking::Except(old_names(names)),
    };
    if as_before.summary() == format.track {
        format.track = listed.summary();
    }
    format
}

/// The declared type, with the fields that the struct has gained and with text for what is hashed.
fn wanted_type(target: &Target, name: &str, old: &ColumnType) -> ColumnType {
    let mapping = target.mapping();
    let declared = mapping.declared.get(name).or(mapping.shared.get(name)).unwrap_or(old);
    let mut column = [Column::new(name, declared.clone())];
    for field in NewField::between(&column[0], old) {
        field.add_to(&mut column);
    }
    let [Column { mut kind, .. }] = column;
    target.privacy().type_after_hashing(name, &mut kind);
    // New fields need no rewrite, and planning adds them.
    if kind.covers(old) { old.clone() } else { kind }
}
