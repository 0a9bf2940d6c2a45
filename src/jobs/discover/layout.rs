//! Where the data stands in an entity's keys, and which label each piece of it follows.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::entities::Entity;
use super::key_parts::{KeyParts, LEVEL, Part, is_time};
use super::types::time_type;
use super::words::{abbreviates, is_noun, noun};
use crate::schema::ColumnType;

/// One place for data in the keys of an entity.
pub struct Slot<'a> {
    /// Of the label before it.
    pub noun: Option<String>,
    /// By image.
    pub values: Vec<(usize, &'a str)>,
    pub time_type: Option<ColumnType>,
    /// Of the slots after one label, the last that holds no time.
    pub is_id: bool,
}

/// The commonest form of one key attribute in one entity.
pub struct Layout<'a> {
    pub attribute: &'a str,
    pub example: &'a KeyParts,
    pub slots: Vec<Slot<'a>>,
}

/// A label such as `o` stands for the shortest type that it abbreviates and whose keys have it.
pub fn nouns_of_labels(entities: &[Entity], keys: &[Vec<KeyParts>]) -> BTreeMap<String, String> {
    let typed =
        entities.iter().filter_map(|it| Some((it.type_name.as_ref()?, *it.places.first()?)));
    let longest_first = typed.sorted_by_key(|(name, _)| std::cmp::Reverse(name.len()));
    let pairs = longest_first.flat_map(|(name, place)| {
        let labels = keys.iter().flat_map(move |key| key[place].labels());
        let is_short = |label: &String| !is_noun(label) && abbreviates(label, name);
        labels.filter(is_short).map(|label| (label, name.clone()))
    });
    pairs.collect()
}

impl<'a> Layout<'a> {
    /// `None` if over a fifth of the entity's keys have another form.
    pub fn of(
        attribute: &'a str,
        key: &'a [KeyParts],
        entity: &Entity,
        nouns: &BTreeMap<String, String>,
    ) -> Option<Self> {
        let by_form = entity.places.iter().copied().into_group_map_by(|at| key[*at].masked());
        let places = by_form.into_values().find(|it| it.len() * 5 >= entity.places.len() * 4)?;
        let example = &key[*places.first()?];
        let (mut slots, mut owner, mut end) = (Vec::<Slot<'_>>::new(), None, 0);
        for run in example.parts.chunk_by(Part::runs_into) {
            end += run.len();
            if run[0].is_label {
                let label = run.iter().map(|it| &it.text).join(" ").trim().to_owned();
                // ElectroDB's labels name a service or a version, and its attributes hold every id.
                let label = Some(label).filter(|it| !it.is_empty() && !it.starts_with('$'));
                owner = label.map(|it| nouns.get(&it).cloned().unwrap_or_else(|| noun(&it)));
                continue;
            }
            if run[0].starts_level {
                owner = owner.map(|owner| format!("{owner}_{LEVEL}"));
            }
            let first = slots.len();
            for at in end - run.len()..end {
                let value =
                    |place: &usize| Some((*place, key[*place].parts.get(at)?.text.as_str()));
                let values = places.iter().filter_map(value).collect_vec();
                let time_type = time_type(values.iter().map(|(_, text)| *text));
                slots.push(Slot { noun: owner.clone(), values, time_type, is_id: false });
            }
            let is_epoch = |slot: &Slot<'_>| slot.values.iter().all(|(_, text)| is_time(text));
            let ids = slots[first..].iter_mut().filter(|slot| slot.time_type.is_none());
            let id = ids.max_by_key(|slot| !is_epoch(slot));
            id.into_iter().for_each(|slot| slot.is_id = true);
        }
        Some(Self { attribute, example, slots })
    }

    /// Whether `extract`, which ends a part at the next delimiter, would end one inside a time or a UUID.
    pub fn is_ambiguous(&self) -> bool {
        let KeyParts { delimiter, parts } = self.example;
        let places = parts.iter().positions(|part| !part.is_label);
        places.zip(&self.slots).any(|(at, slot)| {
            parts.get(at + 1).is_some_and(|next| !next.is_label)
                && slot.values.iter().any(|(_, text)| text.contains(delimiter))
        })
    }
}
