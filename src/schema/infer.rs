//! Column types from sample values.

use std::cmp::Reverse;

use foldhash::HashMap;
use itertools::Itertools;

use super::by_name::ByName;
use super::evidence::{Evidence, Place};
use super::fit::Fitting;
use super::nested::{field_room, typed_levels};
use super::{Column, ColumnMapping, ColumnType};
use crate::change::{Change, Item, Value};

/// Athena's MERGE fails somewhere above 320 columns, ours included.
pub const MAX_DATA_COLUMNS: usize = 300;

struct Observed {
    column: String,
    /// Until a value does not fit it.
    preferred: Option<ColumnType>,
    evidence: Evidence,
}

/// The columns that are missing so far.
#[derive(Default)]
struct Missing {
    by_column: HashMap<String, usize>,
    observed: Vec<Observed>,
}

impl Missing {
    fn index_of(&mut self, column: String, mapping: &ColumnMapping) -> usize {
        *self.by_column.entry(column).or_insert_with_key(|column| {
            let (column, preferred) = (column.clone(), mapping.preferred.get(column).cloned());
            self.observed.push(Observed { column, preferred, evidence: Evidence::default() });
            self.observed.len() - 1
        })
    }

    fn observe(&mut self, at: usize, value: &Value, place: Place, mapping: &ColumnMapping) {
        let Observed { column, preferred, evidence } = &mut self.observed[at];
        evidence.observe(value, place);
        preferred.take_if(|kind| {
            let fitting = Fitting { one_spelling: place.is_key, ..mapping.fitting(column) };
            fitting.fit_in_part(value, kind, &mut Default::default()).is_none()
        });
    }
}

/// Gathers evidence for the attributes that have no column yet.
pub struct Inference<'a> {
    mapping: &'a ColumnMapping,
    existing: &'a [Column],
    /// An attribute's place in `observed`; `None` if its column exists. For images, and for keys.
    places: [ByName<Option<usize>>; 2],
    missing: Missing,
}

impl<'a> Inference<'a> {
    pub fn new(mapping: &'a ColumnMapping, existing: &'a [Column]) -> Self {
        Self { mapping, existing, places: Default::default(), missing: Missing::default() }
    }

    pub fn observe(&mut self, change: &Change) {
        self.observe_key(change);
        let Some(image) = self.mapping.image(change) else {
            return;
        };
        self.observe_item(image, change, false);
        for derived in &self.mapping.derived {
            if !self.existing.iter().any(|column| column.name == derived.column)
                && let Some(value) = derived.value(&change.key, image)
            {
                let at = self.missing.index_of(derived.column.clone(), self.mapping);
                self.missing.observe(at, &value, self.place(change, false), self.mapping);
            }
        }
    }

    pub fn observe_key(&mut self, change: &Change) {
        self.observe_item(&change.key, change, true);
    }

    fn place(&self, change: &Change, is_key: bool) -> Place {
        let levels = if is_key { 0 } else { typed_levels(self.mapping.nested) };
        Place { is_key, untyped: change.record.untyped, levels }
    }

    fn observe_item(&mut self, item: &Item, change: &Change, is_key: bool) {
        let (mapping, place) = (self.mapping, self.place(change, is_key));
        let indexes = self.places[usize::from(is_key)].of(item, |attribute| {
            let is_missing = mapping.locate(attribute, self.existing).is_none();
            is_missing.then(|| self.missing.index_of(mapping.column_name(attribute), mapping))
        });
        for (at, (name, value)) in indexes.iter().zip(item.iter()) {
            let Some(at) = *at else {
                continue;
            };
            // An image repeats its key.
            let is_counted = self.missing.observed[at].evidence.is_key;
            if is_key || !is_counted || change.key.get(name).is_none() {
                self.missing.observe(at, value, place, mapping);
            }
        }
    }

    /// The columns to add, keys first and then by name: every missing one that `columns` declares,
    /// and the most used of the inferred ones, `room` in all.
    pub fn finish(self, room: usize) -> Vec<Column> {
        let (mapping, Missing { by_column, observed }) = (self.mapping, self.missing);
        let is_missing = |name: &String| !self.existing.iter().any(|column| column.name == *name);
        let declared = (mapping.declared.iter())
            .filter(|(name, _)| is_missing(name))
            .map(|(name, kind)| Column::new(name, kind.clone()))
            .collect_vec();
        let mut fields = field_room(self.existing.iter().chain(&declared));
        let inferred = (observed.iter())
            .filter(|it| it.evidence.count() > 0 && !mapping.declared.contains_key(&it.column))
            .sorted_by_key(|it| (!it.evidence.is_key, Reverse(it.evidence.count()), &it.column))
            .filter_map(|Observed { column, preferred, evidence }| {
                let given = preferred.as_ref().or(mapping.shared.get(column)).cloned();
                let kind = given.or_else(|| evidence.kind(mapping.naming, &mut fields))?;
                Some(Column::new(column, kind))
            })
            .take(room.saturating_sub(declared.len()));
        let is_key =
            |name: &String| by_column.get(name).is_some_and(|at| observed[*at].evidence.is_key);
        declared
            .iter()
            .cloned()
            .chain(inferred)
            .sorted_by_cached_key(|column| (!is_key(&column.name), column.name.clone()))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::change::{Number, Op, Position, Record, SetKind, Time};
    use crate::config::Definition;

    fn inferred(values: &[Value], untyped: bool) -> String {
        let mapping = ColumnMapping::new(&Definition::default(), &[]).unwrap();
        let mut inference = Inference::new(&mapping, &[]);
        for value in values {
            inference.observe(&Change {
                op: Op::Insert,
                key: Item::from_iter([("Id", 1.into())]),
                position: Position::copied(Time::EPOCH, Time::EPOCH),
                new: Some(Item::from_iter([("a", value.clone())])),
                old: None,
                record: Record { untyped, ..Record::default() },
            });
        }
        let columns = inference.finish(MAX_DATA_COLUMNS);
        assert_eq!(columns[0], Column::new("id", ColumnType::Bigint));
        columns.get(1).map_or("no column".to_owned(), |column| column.kind.to_string())
    }

    #[test]
    fn a_number_gets_the_first_type_that_holds_every_sample() {
        let numbers = |texts: &[&str]| {
            texts.iter().map(|text| Value::Number(Number::parse(text).unwrap())).collect_vec()
        };
        assert_eq!(inferred(&numbers(&["1"; 99]), false), "decimal(38,9)");
        assert_eq!(inferred(&numbers(&["1"; 100]), false), "bigint");
        assert_eq!(inferred(&numbers(&["1", "1E-130"]), false), "double");
        assert_eq!(inferred(&numbers(&["1E-130", "9007199254740993"]), false), "string");
        assert_eq!(
            inferred(&[Value::set(SetKind::Numbers, numbers(&["1.5"]))], false),
            "array<decimal(38,9)>"
        );
    }

    #[test]
    fn the_commonest_kind_of_value_decides_and_null_decides_nothing() {
        assert_eq!(inferred(&[Value::Bool(true), "maybe".into()], false), "boolean");
        assert_eq!(inferred(&[Value::Bool(true), "a".into(), "b".into()], false), "string");
        assert_eq!(inferred(&[Value::Null], false), "no column");
    }

    #[test]
    fn only_untyped_text_is_read_as_something_else_and_007_stays_text() {
        for (texts, kind) in [
            (["7", "12.50"], "decimal(38,9)"),
            (["7", "007"], "string"),
            (["TRUE", "false"], "boolean"),
            (["2024-01-01", "2024-01-02 10:00:00"], "timestamp"),
        ] {
            assert_eq!(inferred(&texts.map(Value::from), true), kind);
            assert_eq!(inferred(&texts.map(Value::from), false), "string");
        }
    }
}
