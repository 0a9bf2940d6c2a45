//! The ids and times inside composite keys, as columns with one name in every entity.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use foldhash::HashSet;
use itertools::Itertools;

use super::entities::Entity;
use super::items::{Items, text_of};
use super::key_parts::KeyParts;
use super::layout::{Layout, Slot, nouns_of_labels};
use super::personal::PersonalValues;
use super::table_names::unused;
use super::types::fits;
use super::words::{abbreviates, is_among, is_generic_key, last_word, marks_main_item, plain};
use crate::change::{Item, Value};
use crate::schema::{ColumnType, snake_case};

/// What is cut out of one entity's keys.
#[derive(Default)]
pub struct Cuts {
    /// As `extract` takes them.
    pub patterns: Vec<(String, String)>,
    pub columns: Vec<CutColumn>,
}

pub struct CutColumn {
    pub name: String,
    pub attribute: String,
    /// The narrowest that holds its values. An id is text unless attributes have it as a number.
    pub kind: ColumnType,
}

pub fn cuts(
    items: &Items,
    entities: &[Entity],
    keys: &[Vec<KeyParts>],
    personal: &PersonalValues,
) -> Vec<Cuts> {
    let nouns = nouns_of_labels(entities, keys);
    let layouts = entities.iter().map(|entity| {
        // In an ordinary table, a key such as `orderId` is an id already, even if it is `ORD-17`.
        let is_composite = |name: &str, example: &KeyParts| {
            entities.len() > 1 || is_generic_key(name) || matches!(example.delimiter, "#" | "|")
        };
        let layouts = items.key.iter().zip(keys);
        let layouts = layouts.filter_map(|(name, key)| Layout::of(name, key, entity, &nouns));
        layouts.filter(|it| is_composite(it.attribute, it.example)).collect_vec()
    });
    let layouts = layouts.collect_vec();
    let names = id_names(items, layouts.iter().flatten());
    let cut = |(entity, layouts): (&Entity, &Vec<Layout<'_>>)| {
        let mut cutter = Cutter::new(items, entity, &names, personal);
        layouts.iter().for_each(|layout| cutter.cut(layout));
        cutter.cuts
    };
    entities.iter().zip(&layouts).map(cut).collect()
}

/// How the id that follows a label is stored.
struct IdName {
    column: String,
    /// Other items refer to it with its label, as in `customerId = "cus_17"`.
    keeps_label: bool,
}

/// By noun: the name of an attribute that holds the same id, or else `<noun>_id`. If attributes of
/// that name hold something else, it is `<noun>_key` in every table, so that no join finds nothing.
fn id_names<'a>(
    items: &Items,
    layouts: impl Iterator<Item = &'a Layout<'a>>,
) -> BTreeMap<String, IdName> {
    let slots = layouts.flat_map(|layout| layout.slots.iter().map(move |slot| (layout, slot)));
    let ids = slots.filter(|it| it.1.is_id).filter_map(|it| Some((it.1.noun.clone()?, it)));
    let name = |(noun, slots): (String, Vec<(&Layout<'_>, &Slot<'_>)>)| {
        let usual = format!("{noun}_id");
        let copies = slots.iter().flat_map(|(_, slot)| copies_of(items, slot));
        let copies = copies.map(snake_case).filter(|name| is_specific_id(name, &noun));
        let column = copies.min_by_key(|name| (*name != usual, name.len())).unwrap_or(usual);
        let whole_keys: HashSet<_> = (slots.iter())
            .filter(|(layout, _)| layout.slots.len() == 1)
            .flat_map(|(layout, slot)| slot.values.iter().map(|it| (layout.attribute, it.0)))
            .filter_map(|(attribute, place)| items.images[place].item.get(attribute))
            .collect();
        let attributes = attributes_named(items.all(), &column);
        let mut references =
            items.all().flat_map(|it| attributes.iter().filter_map(|name| it.get(name)));
        let keeps_label = references.any(|value| whole_keys.contains(value));
        let ids = slots.iter().flat_map(|(_, slot)| slot.values.iter().copied());
        let is_taken = !keeps_label && contradict(items, &attributes, &ids.into_group_map());
        let column = if is_taken { format!("{noun}_key") } else { column };
        (noun, IdName { column, keeps_label })
    };
    ids.into_group_map().into_iter().map(name).collect()
}

/// Whether these attributes differ from the ids in their own item's key, or spell those of other
/// items in another way, as `1` does `00001`. `ids` is by image.
fn contradict(items: &Items, attributes: &BTreeSet<&str>, ids: &HashMap<usize, Vec<&str>>) -> bool {
    let loose = |id: &str| id.trim_start_matches('0').to_lowercase();
    let exact: HashSet<&str> = ids.values().flatten().copied().collect();
    let spelled: HashSet<_> = exact.iter().map(|id| loose(id)).collect();
    items.all().enumerate().any(|(place, item)| {
        let values = attributes.iter().filter_map(|name| item.get(name));
        values.filter(|it| !it.is_null()).map(Value::to_text).any(|text| match ids.get(&place) {
            Some(own) => !own.contains(&&*text),
            None => !exact.contains(&*text) && spelled.contains(&loose(&text)),
        })
    })
}

/// `id` alone would mean something else in each table, and `owner_id` in most.
fn is_specific_id(column: &str, noun: &str) -> bool {
    let stem = column.rsplit_once('_').map_or("", |(stem, _)| stem);
    let is_id = is_among(&last_word(column), "id number no code key");
    is_among(column, "sku isbn slug username handle") || (is_id && abbreviates(noun, stem))
}

/// The attributes that have the slot's value in each of its items.
fn copies_of<'a>(items: &'a Items, slot: &Slot<'_>) -> Vec<&'a str> {
    let item = |place: usize| &items.images[place].item;
    let names = slot.values.first().into_iter().flat_map(|(place, _)| item(*place).names().iter());
    let is_copy = |name: &&str| {
        let has = |(place, text): &(usize, &str)| {
            item(*place).get(name).is_some_and(|it| it.to_text() == *text)
        };
        !items.is_key(name) && slot.values.iter().all(has)
    };
    names.map(|name| name.as_str()).filter(is_copy).collect()
}

fn attributes_named<'a>(items: impl Iterator<Item = &'a Item>, column: &str) -> BTreeSet<&'a str> {
    let names = items.map(Item::names).unique().flat_map(|names| names.iter()).unique();
    names.map(|name| name.as_str()).filter(|name| snake_case(name) == column).collect()
}

/// Chooses the columns of one entity.
struct Cutter<'a> {
    items: &'a Items,
    entity: &'a Entity,
    names: &'a BTreeMap<String, IdName>,
    personal: &'a PersonalValues,
    seen: Vec<&'a Slot<'a>>,
    cuts: Cuts,
}

impl<'a> Cutter<'a> {
    fn new(
        items: &'a Items,
        entity: &'a Entity,
        names: &'a BTreeMap<String, IdName>,
        personal: &'a PersonalValues,
    ) -> Self {
        Self { items, entity, names, personal, seen: Vec::new(), cuts: Cuts::default() }
    }

    fn cut(&mut self, layout: &'a Layout<'a>) {
        let before = self.cuts.columns.len();
        let keeps_label = matches!(&layout.slots[..], [slot] if self.id_name(slot).is_some_and(|it| it.keeps_label));
        let columns =
            layout.slots.iter().map(|slot| self.column(layout.attribute, slot, keeps_label));
        let mut columns = columns.map(|it| it.map_or("*".to_owned(), |name| format!("{{{name}}}")));
        let pattern = match keeps_label {
            true => columns.join(""),
            false => (layout.example.parts.iter())
                .map(|it| {
                    if it.is_label {
                        it.text.to_string()
                    } else {
                        columns.next().unwrap_or_default()
                    }
                })
                .join(layout.example.delimiter),
        };
        if !keeps_label && layout.is_ambiguous() {
            self.cuts.columns.truncate(before);
        } else if self.cuts.columns.len() > before {
            self.cuts.patterns.push((layout.attribute.to_owned(), pattern));
        }
    }

    fn id_name(&self, slot: &Slot<'_>) -> Option<&'a IdName> {
        self.names.get(slot.noun.as_ref().filter(|_| slot.is_id)?)
    }

    /// Adds the slot's column, unless it has no name, is personal, or is in a column already.
    fn column(&mut self, attribute: &str, slot: &'a Slot<'a>, keeps_label: bool) -> Option<String> {
        let texts = || slot.values.iter().map(|(_, text)| *text);
        let own = slot.noun.clone().filter(|noun| !marks_main_item(noun));
        let is_repeat = self
            .seen
            .iter()
            .any(|it| it.values == slot.values && (own.is_none() || it.noun == own));
        self.seen.push(slot);
        if is_repeat
            || texts().any(str::is_empty)
            || self.personal.are_in(slot.noun.as_deref(), texts())
        {
            return None;
        }
        let copies = copies_of(self.items, slot);
        let (name, kind) = match &slot.time_type {
            Some(_) if !copies.is_empty() => return None,
            Some(kind) => {
                let unnamed = || is_generic_key(attribute).then(|| plain(attribute));
                let stem = own.or(self.entity.type_name.clone()).or_else(unnamed)?;
                let ending = if *kind == ColumnType::Date { "date" } else { "time" };
                (format!("{stem}_{ending}"), kind.clone())
            }
            None => {
                let is_number = !keeps_label
                    && texts().all(|text| fits(&Value::from(text), &ColumnType::Bigint));
                let kind = if is_number { ColumnType::Bigint } else { ColumnType::String };
                (self.id_name(slot)?.column.clone(), kind)
            }
        };
        let is_cut = |name: &str| self.cuts.columns.iter().any(|it| it.name == name);
        let attributes = |name: &str| attributes_named(self.items.at(&self.entity.places), name);
        // An attribute of that name wins, so it must hold the same value wherever it is present.
        let agrees = |name: &&str| {
            slot.values.iter().all(|(place, text)| {
                let item = &self.items.images[*place].item;
                let text =
                    item.get(attribute).and_then(text_of).filter(|_| keeps_label).unwrap_or(text);
                item.get(name).is_none_or(|value| value.to_text() == text)
            })
        };
        let name = match is_cut(&name) || !attributes(&name).iter().all(agrees) {
            true => unused(&format!("{}_{name}", plain(attribute)), |it| {
                is_cut(it) || !attributes(it).is_empty()
            }),
            false if copies.iter().any(|copy| snake_case(copy) == name) => return None,
            false => name,
        };
        self.cuts.columns.push(CutColumn {
            name: name.clone(),
            attribute: attribute.to_owned(),
            kind,
        });
        Some(name)
    }
}
