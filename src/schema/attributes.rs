//! Where each attribute of a batch goes, and how often a value of it was not stored as it was.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use super::tracking::Tracked;
use super::{Column, ColumnMapping, Table};
use crate::change::Text;
use crate::config::SchemaPolicy;

/// When several attributes map to one column, the lowest precedence gets it, and then the lowest
/// name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precedence {
    Renamed,
    ExactName,
    MappedName,
}

impl Precedence {
    pub fn of(attribute: &str, mapping: &ColumnMapping) -> Self {
        match mapping.renamed(attribute) {
            Some(_) => Self::Renamed,
            None if attribute == mapping.column_name(attribute) => Self::ExactName,
            None => Self::MappedName,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Count {
    Rescued,
    Dropped,
    Rounded,
}

pub struct Attribute {
    pub name: Text,
    /// An index into the value columns. It is also `None` if the attribute maps to a key column.
    pub column: Option<(usize, Precedence)>,
    pub drops: bool,
    pub tracked: Tracked,
    counts: [u64; 3],
}

impl Attribute {
    pub fn count(&mut self, what: Count, values: u64) {
        self.counts[what as usize] += values;
    }
}

pub struct Attributes<'a> {
    table: &'a Table,
    mapping: &'a ColumnMapping,
    value_columns: Vec<Column>,
    all: Vec<Attribute>,
}

impl<'a> Attributes<'a> {
    pub fn new(table: &'a Table, mapping: &'a ColumnMapping, value_columns: Vec<Column>) -> Self {
        Self { table, mapping, value_columns, all: Vec::new() }
    }

    /// Returns the new attribute's index.
    pub fn add(&mut self, name: &Text) -> usize {
        let (mapping, columns) = (self.mapping, &self.value_columns);
        let column_name = mapping.column_name(name);
        let precedence = Precedence::of(name, mapping);
        let column = mapping.locate(name, columns);
        let drops = mapping.policy == SchemaPolicy::Fixed
            && mapping.locate(name, &self.table.columns).is_none();
        let tracked = match drops || self.table.history.is_none() {
            true => Tracked::Not,
            false => mapping
                .versions
                .of(column.map_or(&column_name, |at| &columns[at].name), &self.table.columns),
        };
        let column = column.map(|at| (at, precedence));
        self.all.push(Attribute { name: name.clone(), column, drops, tracked, counts: [0; 3] });
        self.all.len() - 1
    }

    pub fn counts(&self, what: Count) -> BTreeMap<Text, u64> {
        let counts = self.all.iter().map(|it| (it.name.clone(), it.counts[what as usize]));
        counts.filter(|(_, count)| *count > 0).collect()
    }
}

impl Index<usize> for Attributes<'_> {
    type Output = Attribute;

    fn index(&self, at: usize) -> &Attribute {
        &self.all[at]
    }
}

impl IndexMut<usize> for Attributes<'_> {
    fn index_mut(&mut self, at: usize) -> &mut Attribute {
        &mut self.all[at]
    }
}
