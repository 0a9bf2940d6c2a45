//! How a target's attributes become columns: names, types, and what a removal writes.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::derived::Derived;
use super::fit::{EpochUnit, Fitting};
use super::names::{ICEBERG_NAMES, column_name, is_column_name, name_by, substitute};
use super::table::PREFIX;
use super::tracking::VersionRules;
use super::{Column, ColumnType, meta_columns};
use crate::change::{Change, Item, Number, Op, Time, Value};
use crate::config::{BackfillFrom, Definition, Naming, Nested, OnDelete, SchemaPolicy};
use crate::error::{Error, Result};

#[derive(Debug, Clone)]
pub struct ColumnMapping {
    pub policy: SchemaPolicy,
    pub versions: VersionRules,
    pub backfill_from: Option<BackfillFrom>,
    /// Types from `columns`, by column name.
    pub declared: BTreeMap<String, ColumnType>,
    /// Types from the top of the config, for columns that an item turns out to need.
    pub shared: BTreeMap<String, ColumnType>,
    /// Types for new columns that are used if all sampled values fit them.
    pub preferred: BTreeMap<String, ColumnType>,
    pub derived: Vec<Derived>,
    /// The columns that `round` names.
    pub rounded: BTreeSet<String>,
    /// As `Alterations::converted`.
    pub converted: BTreeSet<String>,
    pub(super) naming: Naming,
    pub(super) nested: Nested,
    lowercase_columns: BTreeSet<String>,
    units: BTreeMap<String, EpochUnit>,
    /// By the attribute's exact name, so that two that differ only in case can be told apart.
    renames: BTreeMap<String, String>,
    reserved: Vec<String>,
    /// The names that Iceberg reserves and that the table has columns of, which stay in use.
    kept_iceberg_names: Vec<&'static str>,
    on_delete: OnDelete,
    on_ttl: OnDelete,
}

impl ColumnMapping {
    /// `existing` are the table's columns, if there is a table.
    pub fn new(rules: &Definition, existing: &[Column]) -> Result<Self> {
        let has = |name: &str| existing.iter().any(|column| column.name == name);
        let is_kept = |name: &&str| has(name) && !has(&substitute(name));
        let reserved = meta_columns::reserved_names(rules, existing);
        let renames: BTreeMap<_, _> = (rules.rename.iter())
            .map(|(attribute, column)| (attribute.clone(), column.to_lowercase()))
            .collect();
        if let Some(name) = renames.values().chain(&reserved).find(|name| !is_column_name(name)) {
            return Err(Error::usage(format!("{name:?} cannot name a column"))
                .with_hint("use a-z, 0-9 and _, and do not start with _cdc_"));
        }
        if let Some(name) = renames.values().unique().chain(&reserved).duplicates().next() {
            return Err(Error::usage(format!("two columns are named {name}"))
                .with_hint("change one of them, in rename, history or metadata_columns"));
        }
        if let Some(name) =
            reserved.iter().find(|it| ICEBERG_NAMES.contains(&it.as_str()) && !has(it))
        {
            return Err(Error::usage(format!("Iceberg reserves the column name {name}"))
                .with_hint("choose another name under history or metadata_columns"));
        }
        let mut mapping = Self {
            policy: rules.schema,
            versions: VersionRules::default(),
            backfill_from: rules.backfill_from.clone(),
            declared: BTreeMap::new(),
            preferred: BTreeMap::new(),
            shared: BTreeMap::new(),
            derived: Vec::new(),
            rounded: BTreeSet::new(),
            converted: rules.alterations.converted.clone(),
            naming: rules.names,
            nested: rules.nested,
            lowercase_columns: rules.lowercase_columns.clone(),
            units: BTreeMap::new(),
            renames,
            reserved,
            kept_iceberg_names: ICEBERG_NAMES.into_iter().filter(is_kept).collect(),
            on_delete: rules.on_delete,
            on_ttl: rules.on_ttl,
        };
        mapping.shared = mapping.read_types(&rules.shared_columns)?;
        mapping.declared = mapping.read_types(&rules.columns)?;
        mapping.rounded = rules.round.iter().map(|it| mapping.column_name(it)).collect();
        mapping.derived = Derived::all(rules, |name| mapping.column_name(name))?;
        for Derived { column, .. } in mapping.derived.iter().filter(|it| it.cut_from().is_some()) {
            if !has(column) {
                let kind = mapping.shared.get(column).cloned().unwrap_or(ColumnType::String);
                mapping.declared.entry(column.clone()).or_insert(kind);
            }
        }
        mapping.versions =
            VersionRules::new(rules, |name| mapping.column_name(name), &mapping.derived);
        Ok(mapping)
    }

    /// Returns the types by column, and notes their time units.
    fn read_types(
        &mut self,
        types: &BTreeMap<String, String>,
    ) -> Result<BTreeMap<String, ColumnType>> {
        let mut kinds = BTreeMap::new();
        for (attribute, text) in types {
            let (kind, unit) = parse_declared(text).map_err(|cause| Error::usage(cause).at(format!("columns.{attribute}")).with_hint("for a number since 1970, write timestamp(seconds), timestamp(millis) or timestamp(micros)"))?;
            let column = self.column_name(attribute);
            self.units.remove(&column);
            self.units.extend(unit.map(|unit| (column.clone(), unit)));
            kinds.insert(column, kind);
        }
        Ok(kinds)
    }

    pub fn column_name(&self, attribute: &str) -> String {
        let named = || match column_name(attribute, &self.reserved) {
            name if self.naming == Naming::Lowercase || self.lowercase_columns.contains(&name) => {
                name
            }
            _ => name_by(self.naming, attribute, &self.reserved),
        };
        self.avoiding_iceberg_names(self.renamed(attribute).cloned().unwrap_or_else(named))
    }

    /// Whether a path of `columns`, `rename`, `track` or `ignore` reaches into this attribute.
    pub fn reads_inside(&self, attribute: &str) -> bool {
        let column = self.column_name(attribute);
        self.versions.splits(&column) || self.derived.iter().any(|it| it.is_part_of(&column))
    }

    /// The name that a column of this name has in this table.
    pub fn avoiding_iceberg_names(&self, column: String) -> String {
        let name = column.as_str();
        let is_avoided = ICEBERG_NAMES.contains(&name) && !self.kept_iceberg_names.contains(&name);
        if is_avoided { substitute(name) } else { column }
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.kept_iceberg_names.iter().map(|name| {
            format!(
                "Iceberg reserves the name of column {name}, so Spark may refuse to read this table; in a new table, the column is named {}",
                substitute(name)
            )
        })
    }

    /// The attribute's place among these columns. One that another engine named in ways that
    /// Athena cannot, such as with a space, is found by the attribute's own name.
    pub fn locate(&self, attribute: &str, columns: &[Column]) -> Option<usize> {
        let find = |name: String| columns.iter().position(|column| column.name == name);
        find(self.column_name(attribute)).or_else(|| {
            find(
                Some(attribute.to_lowercase())
                    .filter(|name| !is_column_name(name) && !name.starts_with(PREFIX))?,
            )
        })
    }

    /// Whether a history's dates or flag have this column.
    pub fn is_reserved(&self, column: &str) -> bool {
        self.reserved.iter().any(|name| name == column)
    }

    pub fn flags_removals(&self) -> bool {
        [self.on_delete, self.on_ttl].contains(&OnDelete::Flag)
    }

    /// This mapping, with every removal deleting its row.
    pub fn applying_removals(self) -> Self {
        Self { on_delete: OnDelete::Apply, on_ttl: OnDelete::Apply, ..self }
    }

    /// The image that a change writes: its new one, or for a flagged removal the item's last.
    pub fn image<'a>(&self, change: &'a Change) -> Option<&'a Item> {
        if self.removal(change.op) == Some(OnDelete::Flag) {
            change.old.as_ref()
        } else {
            change.new.as_ref()
        }
    }

    pub(super) fn renamed(&self, attribute: &str) -> Option<&String> {
        self.renames.get(attribute)
    }

    pub fn unit(&self, column: &str) -> Option<EpochUnit> {
        self.units.get(column).copied()
    }

    /// The number that a timestamp in this column was read from, if the column has a unit.
    pub fn as_number(&self, column: &str, time: &Value) -> Option<Value> {
        let micros = Time::parse(&time.to_text())?.micros();
        Some(Value::Number(Number::from_scaled(micros.into(), self.unit(column)?.digits())))
    }

    /// How values outside the key are put into this column.
    pub(super) fn fitting(&self, column: &str) -> Fitting {
        let (unit, rounds) = (self.unit(column), self.rounded.contains(column));
        Fitting { unit, rounds, naming: self.naming, one_spelling: false }
    }

    /// What this target does with a removal; `None` for a put.
    pub fn removal(&self, op: Op) -> Option<OnDelete> {
        match op {
            Op::Insert | Op::Modify => None,
            Op::Remove => Some(self.on_delete),
            Op::Expire => Some(self.on_ttl),
        }
    }
}

/// A type under `columns`, and the unit of the numbers that it reads as times.
fn parse_declared(text: &str) -> Result<(ColumnType, Option<EpochUnit>), String> {
    let units = [
        ("timestamp(seconds)", EpochUnit::Seconds),
        ("timestamp(millis)", EpochUnit::Millis),
        ("timestamp(micros)", EpochUnit::Micros),
    ];
    let plain = text.to_lowercase().replace(' ', "");
    match units.into_iter().filter(|(spelling, _)| plain.contains(spelling)).at_most_one() {
        Ok(None) => Ok((text.parse()?, None)),
        Ok(Some((spelling, unit))) => {
            Ok((plain.replace(spelling, "timestamp").parse()?, Some(unit)))
        }
        Err(_) => Err("the timestamps in one column must have one unit".to_owned()),
    }
}

/// Whether a type under `columns` reads numbers as times.
pub fn has_time_unit(declared: &str) -> bool {
    matches!(parse_declared(declared), Ok((_, Some(_))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::names::is_hashed_column_name;

    #[test]
    fn only_a_table_that_has_a_reserved_name_keeps_it_and_is_warned() {
        let rules = Definition { ignore: Some(vec!["_deleted".into()]), ..Definition::default() };
        let old =
            ColumnMapping::new(&rules, &[Column::new("_deleted", ColumnType::Boolean)]).unwrap();
        let new = ColumnMapping::new(&rules, &[]).unwrap();
        assert_eq!(old.column_name("_Deleted"), "_deleted");
        assert_eq!(new.column_name("_Deleted"), "_deleted_8693a0b1");
        assert!(is_hashed_column_name("_deleted_8693a0b1", "_Deleted"));
        assert_eq!(old.column_name("_file"), new.column_name("_file"));
        assert_eq!((old.warnings().count(), new.warnings().count()), (1, 0));
        assert_eq!(old.versions.listed.summary(), new.versions.listed.summary());
    }
}
