//! Divides the sampled items into entities, each with a `match` that takes its items and no others.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;

use super::items::Items;
use super::key_parts::KeyParts;
use super::type_attribute::{self, TypeAttribute};
use crate::config::Patterns;
use crate::target::Filter;

/// The rarest of any more are left to the catch-all.
const MAX_ENTITIES: usize = 100;

pub struct Entity {
    /// The noun in its type attribute.
    pub type_name: Option<String>,
    /// Empty in a table of one entity.
    pub matches: Patterns,
    pub except: Vec<Patterns>,
    /// Its images.
    pub places: Vec<usize>,
}

/// The entities, largest first, and the type attribute if any of them is matched by one.
pub fn find(items: &Items, keys: &[Vec<KeyParts>]) -> (Vec<Entity>, Option<String>) {
    let all = (0..items.images.len()).collect_vec();
    let of_image = |place: &usize| keys.iter().map(|key| key[*place].pattern()).collect_vec();
    let patterns = all.iter().map(of_image).collect_vec();
    let attribute = type_attribute::find(items, &patterns);
    let mut entities = candidates(items, &patterns, attribute.as_ref());
    entities.sort_by_key(|entity| Reverse(entity.places.len()));
    entities.truncate(MAX_ENTITIES);
    let attribute = attribute.map(|it| it.name);
    let mut entities = without_overlap(items, entities, attribute.as_deref());
    if entities.len() < 2 {
        let (matches, except) = Default::default();
        return (vec![Entity { type_name: None, matches, except, places: all }], None);
    }
    entities.sort_by_key(|entity| Reverse(items.count(&entity.places)));
    let is_used = |name: &String| entities.iter().any(|entity| entity.matches.contains_key(name));
    let attribute = attribute.filter(is_used);
    (entities, attribute)
}

/// One for each type, and one for each key pattern of the items that have no type.
fn candidates(
    items: &Items,
    patterns: &[Vec<String>],
    attribute: Option<&TypeAttribute>,
) -> Vec<Entity> {
    let types = attribute.iter().flat_map(|it| it.types.iter().map(|kind| (&it.name, kind)));
    let mut type_of = vec![None; patterns.len()];
    for (_, (noun, item_type)) in types.clone() {
        item_type.places.iter().for_each(|place| type_of[*place] = Some(noun));
    }
    let mut untyped = BTreeMap::<_, Vec<_>>::new();
    for place in (0..patterns.len()).filter(|place| type_of[*place].is_none()) {
        untyped.entry(&patterns[place]).or_default().push(place);
    }
    let entity = |type_name, matches, places| Entity { type_name, matches, except: vec![], places };
    let mut entities = Vec::new();
    for (attribute, (noun, item_type)) in types {
        let own = item_type.places.iter().map(|place| &patterns[*place]).all_equal_value().ok();
        let is_only_its_own = |own: &&Vec<String>| {
            let mut typed = patterns.iter().zip(&type_of);
            own.iter().any(|pattern| pattern != "*")
                && typed.all(|(other, its)| other != *own || its.is_none_or(|its| its == noun))
        };
        let own = own.filter(is_only_its_own);
        // Items from before the attribute was introduced belong in the same table.
        let older = own.and_then(|own| untyped.remove(own)).unwrap_or_default();
        // A removal may have only its key to be placed by. The type keeps out later entities.
        let mut matches = own.map(|own| key_match(items, own)).unwrap_or_default();
        if own.is_none() || (older.is_empty() && !items.lacks_old_images) {
            matches.insert(attribute.clone(), item_type.spellings.iter().cloned().collect());
        }
        entities.push(entity(Some(noun.clone()), matches, [&item_type.places, &*older].concat()));
    }
    let by_key = untyped.into_iter().map(|(key, all)| entity(None, key_match(items, key), all));
    entities.into_iter().chain(by_key).collect()
}

/// Never empty, which would take the place of the catch-all.
fn key_match(items: &Items, patterns: &[String]) -> Patterns {
    let all = items.key.iter().zip(patterns).map(|(name, it)| (name.clone(), vec![it.clone()]));
    let telling: Patterns = all.clone().filter(|(_, patterns)| patterns != &["*"]).collect();
    if telling.is_empty() { all.take(1).collect() } else { telling }
}

/// `*` spans delimiters, so `ORDER#*` also takes `ORDER#1#ITEM#2`. The most exact match gets such
/// an item, and the others get that match as an exception.
fn without_overlap(
    items: &Items,
    mut entities: Vec<Entity>,
    type_attribute: Option<&str>,
) -> Vec<Entity> {
    let is_by_type = |it: &Entity| type_attribute.is_some_and(|name| it.matches.contains_key(name));
    entities.sort_by_cached_key(|entity| {
        let literals = entity.matches.values().flatten().flat_map(|it| it.chars());
        (!is_by_type(entity), Reverse(literals.filter(|it| *it != '*').count()))
    });
    let filters = entities.iter().map(|it| Filter::new(&it.matches, |_| None)).collect_vec();
    let mut yields_to = vec![vec![false; entities.len()]; entities.len()];
    entities.iter_mut().for_each(|entity| entity.places.clear());
    for (place, item) in items.all().enumerate() {
        let mut takers = filters.iter().positions(|it| it.takes(item, Some(item)) == Some(true));
        if let Some(first) = takers.next() {
            entities[first].places.push(place);
            takers.for_each(|other| yields_to[other][first] = true);
        }
    }
    for (at, yields_to) in yields_to.iter().enumerate() {
        // Leaving out every item that has a type keeps new types for the catch-all.
        let any_type = type_attribute
            .filter(|name| {
                let has_type = |item: &crate::change::Item| item.get_in_any_case(name).is_some();
                entities[at].type_name.is_none() && !items.at(&entities[at].places).any(has_type)
            })
            .map(|name| Patterns::from([(name.to_owned(), vec!["*".to_owned()])]));
        let winners = entities.iter().zip(yields_to).filter(|it| *it.1).map(|it| it.0);
        let exception = |winner: &Entity| {
            any_type.clone().filter(|_| is_by_type(winner)).unwrap_or(winner.matches.clone())
        };
        entities[at].except = winners.map(exception).unique().collect();
    }
    entities.retain(|entity| !entity.places.is_empty());
    entities
}
