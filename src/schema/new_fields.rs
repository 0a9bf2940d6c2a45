//! The fields that a table's structs lack: those that are declared, and those that items need.

use std::collections::BTreeMap;
use std::fmt;
use std::mem::discriminant;

use itertools::Itertools;

use super::by_name::ByName;
use super::evidence::{Evidence, Place};
use super::names::{field_of, name_by};
use super::nested::{MAX_STRUCT_FIELDS, count_fields, field_room, is_field_name, typed_levels};
use super::{Column, ColumnMapping, ColumnType};
use crate::change::{Change, Value};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NewField {
    /// The column, and the names that lead from it to the struct, as in [`ColumnType::children`].
    pub parent: Vec<String>,
    pub name: String,
    pub kind: ColumnType,
}

impl NewField {
    /// The fields that the type `wanted` has, and that the column lacks.
    pub fn between(column: &Column, wanted: &ColumnType) -> Vec<Self> {
        fn find(parent: &[String], has: &ColumnType, wanted: &ColumnType) -> Vec<NewField> {
            if discriminant(has) != discriminant(wanted) {
                return Vec::new();
            }
            let children = has.children();
            let of_child = |(name, kind): (&str, &ColumnType)| {
                let (name, parent) = (name.to_owned(), parent.to_vec());
                match children.iter().find(|child| child.0 == name) {
                    Some((_, child)) => find(&[parent, vec![name]].concat(), child, kind),
                    None => vec![NewField { parent, name, kind: kind.clone() }],
                }
            };
            wanted.children().into_iter().flat_map(of_child).collect()
        }
        find(std::slice::from_ref(&column.name), &column.kind, wanted)
    }

    /// Makes it the last field of its struct. Returns false if there is no such struct, or if that
    /// has a field of this name.
    pub fn add_to(&self, columns: &mut [Column]) -> bool {
        let fields = struct_at(columns, &self.parent);
        let fields = fields.filter(|fields| fields.iter().all(|(name, _)| *name != self.name));
        fields.map(|fields| fields.push((self.name.clone(), self.kind.clone()))).is_some()
    }
}

impl fmt::Display for NewField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.parent.join("."), self.name)
    }
}

fn struct_at<'a>(
    columns: &'a mut [Column],
    path: &[String],
) -> Option<&'a mut Vec<(String, ColumnType)>> {
    let (column, steps) = path.split_first()?;
    let mut kind = &mut columns.iter_mut().find(|it| it.name == *column)?.kind;
    for step in steps {
        kind = match kind {
            ColumnType::Array(inner) | ColumnType::Map(_, inner) => inner,
            ColumnType::Struct(fields) => &mut fields.iter_mut().find(|it| it.0 == *step)?.1,
            _ => return None,
        };
    }
    if let ColumnType::Struct(fields) = kind { Some(fields) } else { None }
}

/// Gives the columns' structs the fields that `columns` declares, and a field for each member of
/// the `sample` that has none.
pub fn add_fields<'a>(
    columns: &mut [Column],
    mapping: &ColumnMapping,
    sample: impl Iterator<Item = &'a Change>,
) {
    if columns.iter().all(|column| count_fields(&column.kind) == 0) {
        return;
    }
    let declared = columns.iter().filter_map(|column| {
        let kind = mapping.declared.get(&column.name).or(mapping.shared.get(&column.name))?;
        Some(NewField::between(column, kind))
    });
    for field in declared.flatten().collect_vec() {
        field.add_to(columns);
    }

    let mut room = field_room(&*columns);
    for (parent, members) in members_without_fields(columns, mapping, sample) {
        for (name, evidence) in members {
            if room == 0
                || struct_at(columns, &parent).is_none_or(|it| it.len() >= MAX_STRUCT_FIELDS)
            {
                break;
            }
            let mut inner_room = room - 1;
            if let Some(kind) = evidence.kind(mapping.naming, &mut inner_room) {
                NewField { parent: parent.clone(), name, kind }.add_to(columns);
                room = inner_room;
            }
        }
    }
}

/// By the path of their struct, and then by the name that their field would have.
type Members = BTreeMap<Vec<String>, BTreeMap<String, Evidence>>;

fn members_without_fields<'a>(
    columns: &[Column],
    mapping: &ColumnMapping,
    sample: impl Iterator<Item = &'a Change>,
) -> Members {
    let mut search = Search { mapping, path: Vec::new(), found: Members::new() };
    let with_structs =
        columns.iter().filter(|it| count_fields(&it.kind) > 0).cloned().collect_vec();
    let derived = (mapping.derived.iter())
        .filter_map(|it| Some((it, with_structs.iter().find(|column| column.name == it.column)?)))
        .collect_vec();
    let mut places = ByName::default();
    for (change, image) in sample.filter_map(|change| Some((change, mapping.image(change)?))) {
        let places = places.of(image, |name| mapping.locate(name, &with_structs));
        for (at, (_, value)) in places.iter().zip(image.iter()) {
            if let Some(column) = at.map(|at| &with_structs[at]) {
                search.visit(&column.name, value, &column.kind);
            }
        }
        for (derived, column) in &derived {
            if let Some(value) = derived.value(&change.key, image) {
                search.visit(&column.name, &value, &column.kind);
            }
        }
    }
    search.found
}

struct Search<'a> {
    mapping: &'a ColumnMapping,
    path: Vec<&'a str>,
    found: Members,
}

impl<'a> Search<'a> {
    fn visit(&mut self, step: &'a str, value: &Value, kind: &'a ColumnType) {
        self.path.push(step);
        match (value, kind) {
            (Value::List(values), ColumnType::Array(element)) => {
                values.iter().for_each(|value| self.visit("element", value, element));
            }
            (Value::Map(item), ColumnType::Map(_, kind)) => {
                item.iter().for_each(|(_, value)| self.visit("value", value, kind));
            }
            (Value::Map(item), ColumnType::Struct(fields)) => {
                for (name, member) in item.iter() {
                    match field_of(fields, name, self.mapping.naming).map(|at| &fields[at]) {
                        Some((field, kind)) => self.visit(field, member, kind),
                        None if is_field_name(name) => self.note(name, member),
                        None => {}
                    }
                }
            }
            _ => {}
        }
        self.path.pop();
    }

    fn note(&mut self, name: &str, member: &Value) {
        let parent = self.path.iter().map(|step| (*step).to_owned()).collect();
        let members = self.found.entry(parent).or_default();
        let field = name_by(self.mapping.naming, name, &[]);
        if members.len() < MAX_STRUCT_FIELDS || members.contains_key(&field) {
            let levels = typed_levels(self.mapping.nested).saturating_sub(self.path.len());
            let place = Place { is_key: false, untyped: false, levels };
            members.entry(field).or_default().observe(member, place);
        }
    }
}
