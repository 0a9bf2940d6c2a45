//! Why the attributes in a sample of rows were rescued, and the config that would give them columns.
//! A remedy holds names and types, and never a value.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use arrow_array::RecordBatch;
use itertools::Itertools;
use serde::Serialize;

use super::attributes::Precedence;
use super::fit::{EpochUnit, Loss};
use super::nested::{count_fields, typed_levels};
use super::table::RESCUED;
use super::wider_type::Widening;
use super::{Column, ColumnMapping, ColumnType, value_at};
use crate::change::{Item, Value};
use crate::config::Definition;
use crate::error::Result;

const MAX_ATTRIBUTES: usize = 50;

pub struct SampledRow {
    rescued: Item,
    /// By column, for those that were read.
    stored: Item,
}

impl SampledRow {
    /// `parse` reads the text of [`RESCUED`].
    pub fn all(
        batch: &RecordBatch,
        parse: impl Fn(&str) -> Option<Item>,
    ) -> impl Iterator<Item = Self> {
        (0..batch.num_rows()).filter_map(move |row| {
            let columns = batch.schema_ref().fields().iter().zip(batch.columns());
            let mut stored: Item =
                columns.map(|(field, it)| (field.name().as_str(), value_at(it, row))).collect();
            Some(Self { rescued: parse(&stored.remove(RESCUED)?.to_text())?, stored })
        })
    }

    pub fn size(&self) -> usize {
        self.rescued.size() + self.stored.size()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    DoesNotFit,
    NoColumn,
    SharedColumn,
    /// The column, its field or its `round` is newer than the rows.
    FitsNow,
}

#[derive(Debug, Serialize)]
pub struct Remedy {
    pub attribute: String,
    /// How many of the sampled rows have it rescued.
    pub rows: u64,
    pub cause: Cause,
    /// The column that its name leads to today, and its type if the table has it.
    pub column: String,
    pub column_type: Option<String>,
    /// As `columns` spells it.
    #[serde(rename = "type")]
    pub kind: String,
    pub round: bool,
    pub rename: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Remedies {
    pub sampled_rows: u64,
    /// The most often rescued first.
    pub attributes: Vec<Remedy>,
    /// How many rarer ones are left out.
    pub more_attributes: u64,
    /// Lines of TOML for the table's `[[target]]`.
    pub config: Vec<String>,
}

/// The rescued values of one attribute.
#[derive(Default)]
struct Rescued<'a> {
    column: String,
    values: Vec<&'a Value>,
    shares_column: bool,
}

pub struct Advisor<'a> {
    columns: &'a [Column],
    rules: &'a Definition,
    mapping: ColumnMapping,
}

impl<'a> Advisor<'a> {
    pub fn new(columns: &'a [Column], rules: &'a Definition) -> Result<Self> {
        Ok(Self { columns, rules, mapping: ColumnMapping::new(rules, columns)? })
    }

    /// The columns that the rows must have been read with, for [`Advisor::remedies`].
    pub fn columns_of(&self, rows: &[SampledRow]) -> Vec<Column> {
        let names = rows.iter().flat_map(|row| row.rescued.names().iter()).unique();
        let places = names.filter_map(|name| self.mapping.locate(name, self.columns)).unique();
        places.map(|at| self.columns[at].clone()).collect()
    }

    pub fn remedies(&self, rows: &[SampledRow]) -> Remedies {
        let all = self.by_attribute(rows);
        let mut taken: BTreeSet<_> = all.values().map(|it| it.column.clone()).collect();
        let commonest = all.iter().sorted_by_key(|(_, it)| Reverse(it.values.len()));
        let remedy = |(attribute, rescued): (&&str, &Rescued<'_>)| {
            if rescued.shares_column {
                return self.renaming(attribute, rescued, &mut taken);
            }
            // Spellings that are never in one item can go on using one column.
            let alike = all.values().filter(|it| it.column == rescued.column && !it.shares_column);
            let values = alike.flat_map(|it| &it.values).copied().collect_vec();
            self.retyping(attribute, rescued, &values)
        };
        let attributes = commonest.take(MAX_ATTRIBUTES).map(remedy).collect_vec();
        Remedies {
            sampled_rows: rows.len() as u64,
            more_attributes: (all.len() - attributes.len()) as u64,
            config: self.config(&attributes),
            attributes,
        }
    }

    fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    fn column_name(&self, attribute: &str) -> String {
        let at = self.mapping.locate(attribute, self.columns);
        at.map_or_else(|| self.mapping.column_name(attribute), |at| self.columns[at].name.clone())
    }

    fn by_attribute<'r>(&self, rows: &'r [SampledRow]) -> BTreeMap<&'r str, Rescued<'r>> {
        let mut all = BTreeMap::<&str, Rescued<'_>>::new();
        for row in rows {
            let mut claimed = BTreeSet::new();
            let in_turn =
                row.rescued.iter().sorted_by_cached_key(|it| Precedence::of(it.0, &self.mapping));
            for (name, value) in in_turn {
                let rescued = all.entry(name.as_str()).or_insert_with(|| Rescued {
                    column: self.column_name(name),
                    ..Rescued::default()
                });
                rescued.values.push(value);
                rescued.shares_column |= !claimed.insert(rescued.column.clone())
                    || self.holds_another_value(row, &rescued.column, value);
            }
        }
        all
    }

    /// A struct may instead hold the part of this value that fitted.
    fn holds_another_value(&self, row: &SampledRow, column: &str, value: &Value) -> bool {
        let stored = row.stored.get(column).filter(|stored| !stored.is_null());
        stored.zip(self.column(column)).is_some_and(|(stored, Column { kind, .. })| {
            let fit = |it| self.mapping.fitting(column).fit_in_part(it, kind, &mut Loss::default());
            let cells = fit(stored).zip(fit(value)).filter(|_| count_fields(kind) > 0);
            !cells.is_some_and(|(stored, whole)| stored.is_part_of(&whole))
        })
    }

    fn widening(&self, column: &str) -> Widening {
        Widening { fitting: self.mapping.fitting(column), levels: typed_levels(self.rules.nested) }
    }

    fn retyping(&self, attribute: &str, rescued: &Rescued<'_>, values: &[&Value]) -> Remedy {
        let (column, widening) = (&rescued.column, self.widening(&rescued.column));
        let (cause, (kind, round)) = match self.column(column) {
            None => (Cause::NoColumn, (widening.inferred(values), false)),
            Some(Column { kind, .. }) if widening.holds(kind, values) => {
                (Cause::FitsNow, (kind.clone(), false))
            }
            Some(Column { kind, .. }) => (Cause::DoesNotFit, widening.for_column(kind, values)),
        };
        Remedy {
            attribute: attribute.to_owned(),
            rows: rescued.values.len() as u64,
            cause,
            column: column.clone(),
            column_type: self.column(column).map(|it| self.spelled(column, &it.kind)),
            kind: self.spelled(column, &kind),
            round,
            rename: None,
        }
    }

    fn renaming(
        &self,
        attribute: &str,
        rescued: &Rescued<'_>,
        taken: &mut BTreeSet<String>,
    ) -> Remedy {
        let is_free = |name: &String| {
            self.column(name).is_none()
                && !self.mapping.is_reserved(name)
                && !self.mapping.declared.contains_key(name)
                && !self.rules.rename.values().any(|it| it.eq_ignore_ascii_case(name))
        };
        // A column's name has at most 255 characters.
        let names =
            (2..).map(|number| format!("{:.240}_{number}", self.mapping.column_name(attribute)));
        let name =
            names.filter(is_free).find(|name| taken.insert(name.clone())).unwrap_or_default();
        Remedy {
            cause: Cause::SharedColumn,
            kind: self.widening(&name).inferred(&rescued.values).to_string(),
            rename: Some(name),
            ..self.retyping(attribute, rescued, &[])
        }
    }

    /// Keeps the unit in which the column reads numbers as times.
    fn spelled(&self, column: &str, kind: &ColumnType) -> String {
        let with_unit = match self.mapping.unit(column) {
            None => return kind.to_string(),
            Some(EpochUnit::Seconds) => "timestamp(seconds)",
            Some(EpochUnit::Millis) => "timestamp(millis)",
            Some(EpochUnit::Micros) => "timestamp(micros)",
        };
        // In capitals, a field that is named timestamp is left alone.
        kind.render(&str::to_ascii_uppercase).replace("timestamp", with_unit).to_ascii_lowercase()
    }

    fn config(&self, remedies: &[Remedy]) -> Vec<String> {
        let mut lines = Vec::new();
        let rounded = remedies.iter().filter(|it| it.round).map(|it| &it.attribute).collect_vec();
        if !rounded.is_empty() {
            let all = self.rules.round.iter().chain(rounded).map(|name| quoted(name));
            lines.push(format!("round = [{}]", all.format(", ")));
        }
        let entry = |key: &str, value: &str| format!("{} = {}", quoted(key), quoted(value));
        let typed = (remedies.iter())
            .filter(|it| it.rename.is_some() || it.column_type.as_ref() != Some(&it.kind))
            .unique_by(|it| it.rename.as_ref().unwrap_or(&it.column));
        let columns = typed.map(|it| entry(self.key_in_columns(it), &it.kind)).collect_vec();
        let renames =
            remedies.iter().filter_map(|it| Some(entry(&it.attribute, it.rename.as_ref()?)));
        let shared = remedies.iter().filter(|it| it.rename.is_some() && it.column_type.is_some());
        let kept = (shared.map(|it| &it.column).unique())
            .filter_map(|column| Some(entry(&self.keeper(column, remedies)?, column)));
        for (table, entries) in [("columns", columns), ("rename", renames.chain(kept).collect())] {
            if !entries.is_empty() {
                lines.push(format!("[target.{table}]"));
                lines.extend(entries);
            }
        }
        lines
    }

    /// A name to list under `rename` with a shared column, unless one is listed. It tells `alter`
    /// that the column stays, and does not follow the attribute that leaves it.
    fn keeper(&self, column: &str, remedies: &[Remedy]) -> Option<String> {
        let stays = |name: &String| {
            self.mapping.column_name(name) == column
                && !remedies.iter().any(|it| it.attribute == *name && it.rename.is_some())
        };
        let spellings = [column.to_owned(), column.to_ascii_uppercase()];
        spellings.into_iter().find(stays).filter(|_| !self.rules.rename.keys().any(stays))
    }

    /// The spelling that the config already has for this column, so that the new line replaces it.
    fn key_in_columns<'r>(&'r self, remedy: &'r Remedy) -> &'r str {
        let mut keys = self.rules.columns.keys().filter(|_| remedy.rename.is_none());
        keys.find(|key| self.column_name(key) == remedy.column).unwrap_or(&remedy.attribute)
    }
}

/// On one line, as a key or a value. TOML has JSON's escapes, and also needs one for DEL.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\u{7f}', "\\u007f")
}

#[cfg(test)]
mod tests;
