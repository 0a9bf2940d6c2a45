//! What the sampled values of one attribute or member show of its type.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;

use super::ColumnType;
use super::fit::Fitting;
use super::names::name_by;
use super::nested::{MAX_STRUCT_FIELDS, is_field_name, names_are_data};
use crate::change::{SetKind, Text, Value};
use crate::config::Naming;

/// Fewer whole numbers than this do not show that an attribute has no fractions.
const SAMPLES_FOR_BIGINT: usize = 100;

const NUMBER_TYPES: [ColumnType; 3] =
    [ColumnType::Bigint, ColumnType::Decimal { precision: 38, scale: 9 }, ColumnType::Double];
const SPELLED_TYPES: [ColumnType; 3] =
    [ColumnType::Boolean, ColumnType::Date, ColumnType::Timestamp];

/// Values that share a column type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Family {
    Text,
    /// Text from a source without types.
    Untyped,
    Number,
    Bool,
    Binary,
    Set(SetKind),
    /// A map or list that is stored as JSON.
    Document,
    Map,
    List,
}

/// The values of one family.
#[derive(Clone)]
struct Samples {
    family: Family,
    count: usize,
    /// The types that hold all of them so far, best first.
    candidates: Vec<ColumnType>,
}

impl Samples {
    fn new(family: Family) -> Self {
        let arrays = |elements: &[ColumnType]| {
            elements
                .iter()
                .chain([&ColumnType::String])
                .map(|kind| ColumnType::Array(kind.clone().into()))
                .collect()
        };
        let candidates = match family {
            Family::Text | Family::Document | Family::Map | Family::List => Vec::new(),
            Family::Untyped => [NUMBER_TYPES, SPELLED_TYPES].concat(),
            Family::Number => NUMBER_TYPES.to_vec(),
            Family::Bool => vec![ColumnType::Boolean],
            Family::Binary => vec![ColumnType::Binary],
            Family::Set(SetKind::Strings) => arrays(&[]),
            Family::Set(SetKind::Numbers) => arrays(&NUMBER_TYPES),
            Family::Set(SetKind::Binaries) => arrays(&[ColumnType::Binary]),
        };
        Self { family, count: 0, candidates }
    }

    fn best(&self, is_key: bool) -> ColumnType {
        let is_premature = |kind: &ColumnType| {
            let element = if let ColumnType::Array(element) = kind { element } else { kind };
            *element == ColumnType::Bigint && !is_key && self.count < SAMPLES_FOR_BIGINT
        };
        // A later file may tell the key 1.10 from 1.1.
        let merges_keys = |kind: &ColumnType| {
            is_key && self.family == Family::Untyped && NUMBER_TYPES[1..].contains(kind)
        };
        self.candidates
            .iter()
            .find(|kind| !is_premature(kind) && !merges_keys(kind))
            .cloned()
            .unwrap_or(ColumnType::String)
    }
}

/// Where a sampled value stands.
#[derive(Debug, Clone, Copy)]
pub struct Place {
    pub is_key: bool,
    /// As `Record::untyped`.
    pub untyped: bool,
    /// How many levels of maps and lists may still get types of their own.
    pub levels: usize,
}

#[derive(Clone, Default)]
pub struct Evidence {
    pub is_key: bool,
    /// In order of first appearance.
    families: Vec<Samples>,
    /// Once there are too many for a struct, further names share the empty one.
    members: BTreeMap<Text, Evidence>,
    elements: Option<Box<Evidence>>,
}

impl Evidence {
    pub fn observe(&mut self, value: &Value, place: Place) {
        let family = match value {
            Value::Null => return,
            Value::String(_) if place.untyped => Family::Untyped,
            Value::String(_) => Family::Text,
            Value::Number(_) => Family::Number,
            Value::Bool(_) => Family::Bool,
            Value::Binary(_) => Family::Binary,
            Value::Set(kind, _) => Family::Set(*kind),
            Value::List(_) | Value::Map(_) if place.levels == 0 => Family::Document,
            Value::List(values) => {
                let elements = self.elements.get_or_insert_default();
                let inner = Place { levels: place.levels - 1, ..place };
                values.iter().for_each(|it| elements.observe(it, inner));
                Family::List
            }
            Value::Map(item) => {
                for (name, member) in item.iter().filter(|(_, member)| !member.is_null()) {
                    self.member(name).observe(member, Place { levels: place.levels - 1, ..place });
                }
                Family::Map
            }
        };
        self.is_key |= place.is_key;
        let samples = self.samples(family);
        samples.count += 1;
        // The keys 1.1 and 1.10 are two items.
        let fitting = Fitting { one_spelling: place.is_key, ..Fitting::default() };
        samples.candidates.retain(|kind| fitting.fit(value, kind).is_some());
    }

    fn samples(&mut self, family: Family) -> &mut Samples {
        let at = self.families.iter().position(|it| it.family == family).unwrap_or_else(|| {
            self.families.push(Samples::new(family));
            self.families.len() - 1
        });
        &mut self.families[at]
    }

    fn member(&mut self, name: &Text) -> &mut Self {
        let has_room = self.members.len() <= MAX_STRUCT_FIELDS || self.members.contains_key(name);
        self.members.entry(if has_room { name.clone() } else { Text::default() }).or_default()
    }

    fn add(&mut self, other: &Self) {
        for theirs in &other.families {
            let samples = self.samples(theirs.family);
            samples.count += theirs.count;
            samples.candidates.retain(|kind| theirs.candidates.contains(kind));
        }
        other.members.iter().for_each(|(name, member)| self.member(name).add(member));
        if let Some(elements) = &other.elements {
            self.elements.get_or_insert_default().add(elements);
        }
    }

    pub fn count(&self) -> usize {
        self.families.iter().map(|samples| samples.count).sum()
    }

    /// `None` while only NULL, or empty maps and lists, have been seen: a guess could not be taken
    /// back. Each struct field uses up one of `room`, and a struct that has too many is JSON.
    pub fn kind(&self, naming: Naming, room: &mut usize) -> Option<ColumnType> {
        // The most common family decides, and the earliest of equals. The rest is rescued unless it fits too.
        let samples = self.families.iter().min_by_key(|samples| Reverse(samples.count))?;
        let uses = self.members.iter().map(|(name, member)| (name.as_str(), member.count()));
        Some(match samples.family {
            Family::List => {
                ColumnType::Array(self.elements.as_ref()?.kind_of_all(naming, room)?.into())
            }
            Family::Map if names_are_data(samples.count, uses) => {
                let mut values = Self::default();
                self.members.values().for_each(|member| values.add(member));
                ColumnType::Map(ColumnType::String.into(), values.kind_of_all(naming, room)?.into())
            }
            Family::Map => self.struct_kind(naming, room)?,
            _ => samples.best(self.is_key),
        })
    }

    /// One element that does not fit makes its whole list NULL, and text holds every family.
    fn kind_of_all(&self, naming: Naming, room: &mut usize) -> Option<ColumnType> {
        if self.families.len() > 1 { Some(ColumnType::String) } else { self.kind(naming, room) }
    }

    fn struct_kind(&self, naming: Naming, room: &mut usize) -> Option<ColumnType> {
        let mut by_field = BTreeMap::<String, Self>::new();
        for (name, member) in self.members.iter().filter(|(name, _)| is_field_name(name)) {
            by_field.entry(name_by(naming, name, &[])).or_default().add(member);
        }
        let Some(left) = room.checked_sub(by_field.len()) else {
            return Some(ColumnType::String);
        };
        *room = left;
        let field = |(name, member): (String, Self)| Some((name, member.kind(naming, room)?));
        let fields = by_field.into_iter().filter_map(field).collect_vec();
        (!fields.is_empty()).then_some(ColumnType::Struct(fields))
    }
}
