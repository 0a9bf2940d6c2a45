//! Finds the attribute, if there is one, that says what kind of thing an item is.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::items::{Items, text_of};
use super::likeness::AttributeShares;
use super::personal_signs::by_name;
use super::words::{abbreviates, describes_an_item, is_among, is_noun, noun, plain};

const ENTITY_NAMES: &str = "entity entity_type entitytype entity_name entity_kind typename \
    type_name et edb_e item_type record_type row_type object_type doc_type discriminator model_name";
/// These often mean something else, as in the `type` of a payment.
const VAGUE_NAMES: &str = "type kind class model facet";
const MAX_TYPES: usize = 100;
const MAX_TYPE_LENGTH: usize = 64;
/// Fewer items do not show that a word in an oddly named attribute is no one's name.
const ITEMS_FOR_UNKNOWN_TYPE: u64 = 5;

pub struct TypeAttribute {
    pub name: String,
    /// By the type's noun.
    pub types: BTreeMap<String, ItemType>,
}

#[derive(Default)]
pub struct ItemType {
    pub spellings: BTreeSet<String>,
    pub places: Vec<usize>,
}

pub fn has_usual_name(attribute: &str) -> bool {
    let name = plain(attribute);
    is_among(&name, ENTITY_NAMES) || is_among(&name, VAGUE_NAMES)
}

/// Whether its values are data by its name alone: a status, an owner or a surname.
pub fn holds_data(attribute: &str) -> bool {
    !has_usual_name(attribute) && (describes_an_item(attribute) || by_name("", attribute).is_some())
}

/// `patterns` has the patterns of each image's key.
pub fn find(items: &Items, patterns: &[Vec<String>]) -> Option<TypeAttribute> {
    let texts = items.all().flat_map(|item| item.iter()).filter(|it| text_of(it.1).is_some());
    let counts = texts.map(|(name, _)| name.as_str()).counts();
    let names = counts.into_iter().filter(|(name, count)| {
        let tenths = if has_usual_name(name) { 5 } else { 9 };
        !items.is_key(name) && count * 10 >= items.images.len() * tenths
    });
    let rank = |name: &str| (!is_among(&plain(name), ENTITY_NAMES), !has_usual_name(name));
    (names.sorted_by_cached_key(|(name, count)| (rank(name), !count, *name)))
        .filter(|(name, _)| !holds_data(name))
        .filter_map(|(name, _)| TypeAttribute::of(items, name))
        .find(|candidate| candidate.tells_entities_apart(items, patterns))
}

impl TypeAttribute {
    /// `None` unless its values are a few names.
    fn of(items: &Items, name: &str) -> Option<Self> {
        // As `match` finds it.
        let values = items.all().map(|item| item.get_in_any_case(name).and_then(text_of));
        let values = values.enumerate().filter_map(|(place, text)| Some((text?, place)));
        let by_value = Some(values.into_group_map()).filter(|it| it.len() <= MAX_TYPES)?;
        let (mut types, mut odd) = (BTreeMap::<_, ItemType>::new(), 0);
        // Elsewhere, words with a space between them are more often someone's name.
        let allows_spaces = is_among(&plain(name), ENTITY_NAMES);
        for (text, places) in by_value {
            if is_type_name(text) && (allows_spaces || !text.contains(' ')) {
                let item_type = types.entry(noun(text)).or_default();
                item_type.spellings.insert(text.to_owned());
                item_type.places.extend(places);
            } else {
                odd += places.len();
            }
        }
        (odd * 10 <= items.images.len()).then(|| Self { name: name.to_owned(), types })
    }

    fn tells_entities_apart(&self, items: &Items, patterns: &[Vec<String>]) -> bool {
        let described = self.types.values().map(|it| {
            let keys: BTreeSet<_> = it.places.iter().map(|place| &patterns[*place]).collect();
            (keys, AttributeShares::of(items, &it.places, Some(&self.name)))
        });
        let described = described.collect_vec();
        let name = plain(&self.name);
        // The `type` of a payment brings a few attributes of its own, and is still no entity.
        let names_things =
            is_among(&name, ENTITY_NAMES) || self.types.keys().all(|noun| is_noun(noun));
        let is_same =
            if names_things { AttributeShares::is_like } else { AttributeShares::is_variant_of };
        // Values whose items have the same keys and attributes are states of one entity.
        let is_new = |at: &usize| {
            let (keys, shares) = &described[*at];
            !described[..*at].iter().any(|it| !it.0.is_disjoint(keys) && is_same(&it.1, shares))
        };
        let distinct = (0..described.len()).filter(is_new).count();
        if distinct < 2 || is_among(&name, ENTITY_NAMES) {
            return distinct >= 2;
        }
        if is_among(&name, VAGUE_NAMES) {
            return distinct * 2 > described.len();
        }
        let is_credible = |(noun, it): (&String, &ItemType)| {
            let keys = it.places.first().map_or(&[][..], |place| &patterns[*place]);
            let mut labels = keys.iter().flat_map(|key| key.split(|it: char| !it.is_alphabetic()));
            is_noun(noun)
                || labels.any(|label| abbreviates(label, noun) || abbreviates(noun, label))
                || items.count(&it.places) >= ITEMS_FOR_UNKNOWN_TYPE
        };
        // An attribute that lumps together what the keys tell apart is something else.
        let has_one_pattern = described.iter().all(|(keys, _)| keys.len() == 1);
        // Any attribute may go with others, as a provider does with its own ids. Keys must confirm it.
        let fixed_sort_key = |it: &ItemType| {
            let name = items.key.get(1).filter(|_| items.count(&it.places) > 1)?;
            it.places.iter().map(|at| items.images[*at].item.get(name)).all_equal_value().ok()
        };
        let keys = described.iter().map(|it| &it.0).zip(self.types.values().map(fixed_sort_key));
        distinct == described.len()
            && has_one_pattern
            && keys.into_iter().all_unique()
            && self.types.iter().all(is_credible)
    }
}

fn is_type_name(text: &str) -> bool {
    text.len() <= MAX_TYPE_LENGTH
        && text.contains(char::is_alphabetic)
        && text.chars().filter(char::is_ascii_digit).count() <= 2
        && text.chars().all(|it| it.is_alphanumeric() || "_-.:#$ ".contains(it))
}
