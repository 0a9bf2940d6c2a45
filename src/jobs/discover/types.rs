//! A type for each attribute that holds every sampled value of it.

use foldhash::HashSet;
use itertools::Itertools;

use super::items::{Items, text_of, values_by_name};
use super::key_parts::KeyParts;
use super::numbers::{epoch_unit, is_money, number_type};
use super::words::{is_among, is_generic_key, last_word, words_of};
use crate::change::{Item, Number, Value};
use crate::schema::nested::{MAX_NESTED_DEPTH, MAX_TABLE_FIELDS, is_field_name, names_are_data};
use crate::schema::{ColumnType, Fitting, column_name, snake_case};

const TEXT: Kind = Kind::Plain(ColumnType::String);
/// Plurals that name a set of fields, and not a collection.
const PLURAL_STRUCTS: &str = "settings preferences prefs details dimensions options stats metrics \
    attributes properties coordinates coords totals limits features flags specs notifications";
/// In fewer maps, it may be chance that all have the same members.
const MAPS_FOR_REGULAR_NAMES: usize = 5;

#[derive(Debug, Clone, PartialEq)]
pub enum Kind {
    Plain(ColumnType),
    /// A number since 1970, in this unit.
    Epoch(&'static str),
    /// Money that a binary float has passed through. `tidy` needs rounding.
    Noisy {
        exact: ColumnType,
        tidy: ColumnType,
    },
    /// Only empty maps or lists, which show no type. JSON text holds whatever they get later.
    Empty,
    Array(Box<Kind>),
    Map(Box<Kind>),
    /// By the members' own names.
    Struct(Vec<(String, Kind)>),
}

impl Kind {
    /// As `columns` takes it.
    pub fn spelled(&self, is_rounded: bool) -> String {
        match self {
            Self::Plain(kind) => kind.to_string(),
            Self::Empty => ColumnType::String.to_string(),
            Self::Epoch(unit) => format!("timestamp({unit})"),
            Self::Noisy { exact, tidy } => if is_rounded { tidy } else { exact }.to_string(),
            Self::Array(element) => format!("array<{}>", element.spelled(is_rounded)),
            Self::Map(value) => format!("map<string,{}>", value.spelled(is_rounded)),
            Self::Struct(fields) => {
                let field = |(name, kind): &(String, Self)| {
                    format!("{}:{}", snake_case(name), kind.spelled(is_rounded))
                };
                format!("struct<{}>", fields.iter().map(field).join(","))
            }
        }
    }
}

pub fn fits(value: &Value, kind: &ColumnType) -> bool {
    Fitting::default().fit(value, kind).is_some()
}

/// The type of these texts, if all are dates or times in ISO 8601.
pub fn time_type<'a>(texts: impl Iterator<Item = &'a str> + Clone) -> Option<ColumnType> {
    let holds_all = |kind: &ColumnType| texts.clone().all(|text| fits(&text.into(), kind));
    [ColumnType::Date, ColumnType::Timestamp].into_iter().find(holds_all)
}

/// The sample's short texts and key parts, in lower case. A map with such names is keyed by data.
pub fn data_words(items: &Items, keys: &[Vec<KeyParts>]) -> HashSet<String> {
    let parts = keys.iter().flatten().flat_map(|key| &key.parts).filter(|part| !part.is_label);
    let values = items.all().flat_map(Item::iter).filter_map(|(_, value)| text_of(value));
    let texts = parts.map(|part| part.text.as_str()).chain(values);
    texts.filter(|text| text.len() <= 64).map(str::to_lowercase).collect()
}

/// Chooses the types of one table.
pub struct Chooser<'a> {
    items: &'a Items,
    data_words: &'a HashSet<String>,
    spare_fields: usize,
    /// A column has one unit for all of its times.
    unit: Option<&'static str>,
}

impl<'a> Chooser<'a> {
    pub fn new(items: &'a Items, data_words: &'a HashSet<String>) -> Self {
        Self { items, data_words, spare_fields: MAX_TABLE_FIELDS, unit: None }
    }

    pub fn column(&mut self, attribute: &str, values: &[&Value]) -> Kind {
        self.unit = None;
        let declared = self.items.declared.get(attribute).and_then(|it| it.parse().ok());
        // A declared number does not say that it is a time or money.
        match (declared, self.kind(attribute, values, 0)) {
            (_, Some(time @ Kind::Epoch(_))) => time,
            (Some(ColumnType::Float | ColumnType::Double), Some(amount)) if is_money(attribute) => {
                amount
            }
            (None | Some(ColumnType::String), found) => found.unwrap_or(Kind::Empty),
            (Some(declared), _) => Kind::Plain(declared),
        }
    }

    /// An item whose key does not fit is not stored, so this judges by the items of every entity.
    pub fn key_column(&mut self, attribute: &str) -> Kind {
        let values = self.items.all().filter_map(|item| item.get(attribute)).collect_vec();
        let has_one_spelling = |kind: &ColumnType| {
            let fitting = Fitting { one_spelling: true, ..Fitting::default() };
            let mut lengths = values.iter().filter_map(|it| text_of(it)).map(str::len);
            values.iter().all(|value| fitting.fit(value, kind).is_some())
                && (*kind == ColumnType::Bigint || lengths.all_equal())
        };
        let is_text = values.iter().any(|value| text_of(value).is_some());
        match self.column(attribute, &values) {
            kind if !is_text => kind,
            // A later entity may have any text in a key named `SK`.
            _ if is_generic_key(attribute) => TEXT,
            Kind::Plain(kind @ (ColumnType::Bigint | ColumnType::Date | ColumnType::Timestamp))
                if has_one_spelling(&kind) =>
            {
                Kind::Plain(kind)
            }
            _ => TEXT,
        }
    }

    /// `None` if there is no value, or only empty ones.
    fn kind(&mut self, name: &str, values: &[&Value], depth: usize) -> Option<Kind> {
        let first = values.first()?;
        if let Some(numbers) = self.numbers(values) {
            // The writer reads a number as a time, but not text that spells one.
            return Some(match values.iter().any(|value| text_of(value).is_some()) {
                true => number_type(name, &numbers),
                false => self.number(name, &numbers, depth),
            });
        }
        Some(match first {
            _ if !has_one_type(values) => TEXT,
            Value::Bool(_) => Kind::Plain(ColumnType::Boolean),
            Value::Binary(_) => Kind::Plain(ColumnType::Binary),
            Value::String(_) => {
                let is_flag =
                    self.items.untyped && values.iter().all(|it| fits(it, &ColumnType::Boolean));
                let time = time_type(values.iter().filter_map(|value| text_of(value)));
                time.or(is_flag.then_some(ColumnType::Boolean)).map_or(TEXT, Kind::Plain)
            }
            Value::List(_) | Value::Set(..) if depth < MAX_NESTED_DEPTH => {
                let elements = elements(values);
                // As text in an array, 1 and "1" would be the same.
                match has_one_type(&elements) {
                    true => Kind::Array(self.element(name, &elements, depth + 1)?.into()),
                    false => TEXT,
                }
            }
            Value::Map(_) if depth < MAX_NESTED_DEPTH => {
                self.map(name, &maps(values), depth + 1)?
            }
            _ => TEXT,
        })
    }

    /// A collection's name tells what its numbers are, but not that its maps are collections too.
    fn element(&mut self, name: &str, values: &[&Value], depth: usize) -> Option<Kind> {
        self.kind(if maps(values).is_empty() { name } else { "" }, values, depth)
    }

    fn numbers(&self, values: &[&Value]) -> Option<Vec<Number>> {
        let spells_number = |value: &Value| {
            [ColumnType::Double, ColumnType::Decimal { precision: 38, scale: 9 }]
                .iter()
                .any(|kind| fits(value, kind))
        };
        let number = |value: &&Value| match value {
            Value::Number(number) => Some(number.clone()),
            Value::String(text) if self.items.untyped && spells_number(value) => {
                Number::parse(text)
            }
            _ => None,
        };
        values.iter().map(number).collect()
    }

    fn number(&mut self, name: &str, numbers: &[Number], depth: usize) -> Kind {
        let is_ttl = depth == 0 && self.items.ttl.as_deref() == Some(name);
        match epoch_unit(name, numbers, is_ttl)
            .filter(|it| self.unit.is_none_or(|unit| unit == *it))
        {
            Some(unit) => Kind::Epoch(self.unit.insert(unit)),
            None => number_type(name, numbers),
        }
    }

    fn map(&mut self, name: &str, maps: &[&Item], depth: usize) -> Option<Kind> {
        let members = values_by_name(maps.iter().copied());
        let values = members.values().flatten().copied().collect_vec();
        let has_one_type = has_one_type(&values);
        let uses = members.iter().map(|(name, values)| (*name, values.len())).collect_vec();
        if values.is_empty() {
            return None;
        }
        if self.has_fields(name, maps.len(), &uses, has_one_type) {
            self.spare_fields -= members.len();
            let field = |(name, values): (&str, Vec<&Value>)| {
                (name.to_owned(), self.kind(name, &values, depth).unwrap_or(TEXT))
            };
            return Some(Kind::Struct(members.into_iter().map(field).collect()));
        }
        let value = has_one_type.then(|| self.element(name, &values, depth)).flatten();
        Some(value.map_or(TEXT, |value| Kind::Map(value.into())))
    }

    /// Stricter than the writer, since a struct's names are printed and a sample may be small.
    fn has_fields(
        &self,
        name: &str,
        maps: usize,
        uses: &[(&str, usize)],
        has_one_type: bool,
    ) -> bool {
        let names = || uses.iter().map(|(name, _)| *name);
        let is_plain = |field: &String| column_name(field, &[]) == *field;
        let are_fields = names().all(is_field_name)
            && names().map(snake_case).all_unique()
            && names().map(snake_case).all(|field| is_plain(&field))
            && uses.len() <= self.spare_fields
            && !names_are_data(maps, uses.iter().copied());
        let are_values = names().filter(|it| self.data_words.contains(&it.to_lowercase())).count();
        let recurring = uses.iter().filter(|(_, count)| count * 2 > maps).count();
        let ending = last_word(name);
        let is_plural =
            ending.ends_with('s') && !ending.ends_with("ss") && !is_among(&ending, PLURAL_STRUCTS);
        let is_regular = maps >= MAPS_FOR_REGULAR_NAMES && recurring * 2 > uses.len();
        let is_keyed = words_of(name).iter().dropping_back(1).any(|it| is_among(it, "by per"));
        let is_collection = is_keyed || recurring == 0 || (is_plural && !is_regular);
        are_fields && are_values * 2 <= uses.len() && !(has_one_type && is_collection)
    }
}

/// A set counts as a list.
fn has_one_type(values: &[&Value]) -> bool {
    values.iter().map(|it| if matches!(it, Value::Set(..)) { "L" } else { it.tag() }).all_equal()
}

/// Of all lists and sets among these values, without NULLs.
pub fn elements<'a>(values: &[&'a Value]) -> Vec<&'a Value> {
    let elements = values.iter().flat_map(|value| match value {
        Value::List(elements) | Value::Set(_, elements) => &elements[..],
        _ => &[],
    });
    elements.filter(|value| !value.is_null()).collect()
}

pub fn maps<'a>(values: &[&'a Value]) -> Vec<&'a Item> {
    values.iter().filter_map(|it| if let Value::Map(map) = it { Some(map) } else { None }).collect()
}
