//! A table's name for each entity, from its type or from the labels in its keys.

use itertools::Itertools;

use super::entities::Entity;
use super::items::Items;
use super::key_parts::KeyParts;
use super::words::{is_among, is_noun, marks_main_item, noun, plural};

pub const CATCH_ALL: &str = "other";
/// These say little without the thing that they belong to.
const DEPENDENT_NOUNS: &str = "item line entry setting preference version history status";
const MAX_LENGTH: usize = 100;

pub fn table_names(items: &Items, entities: &[Entity], keys: &[Vec<KeyParts>]) -> Vec<String> {
    let mut choices = entities.iter().map(|entity| Choice::of(entity, keys)).collect_vec();
    for (at, entity) in entities.iter().enumerate() {
        // The only item of `ORDER#1` is the order, even if its sort key names a user.
        let uses = |name: &String| choices.iter().filter(|other| other.short == *name).count();
        let partitions = || items.at(&entity.places).map(|item| item.get(&items.key[0])).unique();
        let owner = choices[at].owner.clone().filter(|owner| {
            uses(&choices[at].short) > 1
                && uses(owner) == 0
                && partitions().count() as u64 == items.count(&entity.places)
        });
        if let Some(owner) = owner {
            choices[at].short = owner;
        }
    }
    let mut taken = vec![CATCH_ALL.to_owned()];
    for choice in &choices {
        let is_shared = choices.iter().filter(|other| other.short == choice.short).count() > 1;
        let mut name = plural(if is_shared { &choice.long } else { &choice.short });
        name.truncate(MAX_LENGTH);
        taken.push(unused(&name, |name| taken.iter().any(|other| other == name)));
    }
    taken.split_off(1)
}

/// The name, or else the first of `name_2`, `name_3` and so on that is free.
pub fn unused(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let numbered = (2..).map(|number| format!("{name}_{number}"));
    std::iter::once(name.to_owned()).chain(numbered).find(|it| !is_taken(it)).unwrap_or_default()
}

struct Choice {
    short: String,
    /// For when another entity has the same short name.
    long: String,
    /// The last noun of its partition key.
    owner: Option<String>,
}

/// A letter or two, such as `h` for a header.
fn is_code(noun: &str) -> bool {
    noun.len() <= 2
}

impl Choice {
    fn of(entity: &Entity, keys: &[Vec<KeyParts>]) -> Self {
        let key = keys.iter().filter_map(|key| key.get(*entity.places.first()?)).collect_vec();
        let owner = key.first().and_then(|it| it.labels().pop()).map(|label| noun(&label));
        if let Some(name) = &entity.type_name {
            let name = match owner.filter(|owner| is_code(name) && !is_code(owner)) {
                Some(owner) => format!("{owner}_{name}"),
                None => name.clone(),
            };
            return Self { short: name.clone(), long: name, owner: None };
        }
        let labels = key.iter().flat_map(|it| it.labels()).collect_vec();
        let (main, things): (Vec<_>, Vec<_>) = labels.iter().partition(|it| marks_main_item(it));
        let mut nouns = if things.is_empty() { &main } else { &things }
            .iter()
            .map(|label| noun(label))
            .collect_vec();
        // Under a partition key of the same label, `USER#a` and `USER#b` link two users.
        let is_link = matches!(&key[..], [partition, sort] if partition.pattern() == sort.pattern()
            && partition.parts.iter().zip(&sort.parts).any(|(a, b)| a.text != b.text));
        nouns.dedup();
        let last_two = nouns[nouns.len().saturating_sub(2)..].join("_");
        // An unknown sort key that never varies, such as `A`, marks the partition's own item.
        let is_marker = matches!(&key[..], [_, sort] if matches!(&sort.parts[..], [only]
            if only.is_label && !is_noun(&only.text) && !marks_main_item(&only.text)));
        let short = match (nouns.last(), &owner) {
            (None, _) => return Self { short: "item".into(), long: "item".into(), owner },
            (_, Some(owner)) if is_marker => owner.clone(),
            (Some(last), _) if is_among(last, DEPENDENT_NOUNS) || is_code(last) => last_two.clone(),
            (Some(last), _) => last.clone(),
        };
        let long = match &key[..] {
            [_, sort] if sort.labels().is_empty() => format!("{last_two}_item"),
            _ if is_link => format!("{last_two}_link"),
            _ => last_two,
        };
        Self { short, long, owner }
    }
}
