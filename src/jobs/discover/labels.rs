//! Tells the labels in keys from the data: `ORDER` from `17`, and `PROFILE` from `alice`.
//!
//! Labels are printed and data never is, so a part is data unless the sample shows otherwise.

use std::cmp::Reverse;

use foldhash::HashSet;
use itertools::Itertools;

use super::items::{Items, text_of, values_by_name};
use super::key_parts::{KeyParts, Part, is_time, is_word};
use super::likeness::AttributeShares;
use super::type_attribute::{has_usual_name, holds_data};
use super::words::{
    abbreviates, is_in_capitals, is_noun, is_state, marks_main_item, names_people, words_of,
};
use crate::change::Text;

/// More different words than this in one place are names or codes.
const MAX_WORDS: usize = 40;
const MAX_OWN_NOUNS: usize = 200;

/// For each of the key's attributes, the parts of each image's value.
pub fn labelled_keys(items: &Items) -> Vec<Vec<KeyParts>> {
    let (own_nouns, values) = (&own_nouns(items), &values_of_data(items));
    let label = |name: &String| {
        let texts = items.all().map(|item| item.get(name).and_then(text_of));
        let keys = texts.map(|text| text.map(KeyParts::of).unwrap_or_default()).collect();
        let is_partition_key = items.key.first() == Some(name);
        let mut search = Search { items, own_nouns, values, is_partition_key, keys };
        search.mark((0..items.images.len()).collect(), 0);
        search.keys.iter_mut().for_each(KeyParts::join_ids);
        search.keys
    };
    items.key.iter().map(label).collect()
}

/// The things that this table speaks of: in a type attribute, or in names such as `parcelId`.
fn own_nouns(items: &Items) -> Vec<String> {
    let names = items.all().map(|item| item.names()).unique().flat_map(|it| it.iter()).unique();
    let nouns = names.flat_map(|name| match words_of(name).split_last() {
        _ if has_usual_name(name) => {
            let values = items.all().filter_map(|item| text_of(item.get(name)?));
            values.unique().take(MAX_WORDS).map(str::to_owned).collect()
        }
        Some((last, stem)) if last == "id" => vec![stem.join("_")],
        _ => Vec::new(),
    });
    nouns.take(MAX_OWN_NOUNS).collect()
}

/// In lower case, the owners, states and the like that attributes hold. Names count word by word.
fn values_of_data(items: &Items) -> HashSet<String> {
    let attributes = values_by_name(items.all()).into_iter();
    let attributes = attributes.filter(|(name, _)| !items.is_key(name) && holds_data(name));
    let texts = attributes.flat_map(|(name, values)| {
        let is_name = names_people(name) || name.to_lowercase().ends_with("name");
        let texts = values.into_iter().filter_map(text_of);
        texts.flat_map(move |text| text.split(move |it| is_name && it == ' '))
    });
    texts.filter(|text| is_word(text, false)).map(str::to_lowercase).collect()
}

struct Search<'a> {
    items: &'a Items,
    own_nouns: &'a [String],
    values: &'a HashSet<String>,
    is_partition_key: bool,
    keys: Vec<KeyParts>,
}

/// The images whose keys agree so far, and have the same word next.
struct Group<'a> {
    /// `None` for all that have something other than a word there, or nothing.
    word: Option<Text>,
    /// Whether another part follows.
    continues: bool,
    places: Vec<usize>,
    is_known: bool,
    /// Only a time follows the word, so it sorts items and does not introduce an id.
    may_be_state: bool,
    shares: AttributeShares<'a>,
}

impl<'a> Search<'a> {
    /// Marks the labels from part `at` on, in keys that have the same labels before it.
    fn mark(&mut self, mut places: Vec<usize>, at: usize) {
        let goes_on = |keys: &[KeyParts], place: &usize| at < keys[*place].parts.len();
        if !places.iter().any(|place| goes_on(&self.keys, place)) {
            return;
        }
        let (groups, has_many_words) = self.groups(&places, at);
        let ended = places.extract_if(.., |place| !goes_on(&self.keys, place)).collect_vec();
        let labels = groups.iter().filter(|it| self.is_label(it, &groups, at, has_many_words));
        for label in labels.collect_vec() {
            label.places.iter().for_each(|place| self.keys[*place].parts[at].is_label = true);
            self.mark(label.places.clone(), at + 1);
        }
        places.retain(|place| !self.keys[*place].parts[at].is_label);
        if self.are_children(&places, &ended, at) {
            places.iter().for_each(|place| self.keys[*place].parts[at].starts_level = true);
        }
        self.mark(places, at + 1);
    }

    /// Whether keys with data at `at` extend the ids of those that have `ended`, for other things.
    fn are_children(&self, places: &[usize], ended: &[usize], at: usize) -> bool {
        let start = |place: &usize| self.keys[*place].parts.iter().take(at);
        let texts = |place: &usize| start(place).map(|part| &part.text).collect_vec();
        let ends_in_data = |place: &&usize| start(place).next_back().is_some_and(|it| !it.is_label);
        let parents: HashSet<_> = ended.iter().filter(ends_in_data).map(texts).collect();
        let shares = |places| AttributeShares::of(self.items, places, None);
        !parents.is_empty()
            && places.iter().any(|place| parents.contains(&texts(place)))
            && !places.iter().any(|place| self.keys[*place].has_weak_delimiter())
            && !shares(places).is_variant_of(&shares(ended))
    }

    /// The largest groups, and whether there were more.
    fn groups(&self, places: &[usize], at: usize) -> (Vec<Group<'a>>, bool) {
        let next = |place: &usize| {
            let parts = &self.keys[*place].parts;
            let Some(Part { text, .. }) = parts.get(at) else {
                return (None, false);
            };
            let continues = at + 1 < parts.len();
            let is_prefix = text.is_empty()
                && at == 0
                && matches!(self.keys[*place].delimiter, "#" | "|" | "/");
            let is_word = is_word(text, continues && !self.keys[*place].has_weak_delimiter());
            ((is_prefix || is_word).then(|| text.clone()), continues)
        };
        let groups = places.iter().copied().into_group_map_by(next).into_iter();
        let groups = groups.sorted_by_cached_key(|(next, all)| (Reverse(all.len()), next.clone()));
        let has_many_words = groups.len() > MAX_WORDS;
        let has_time_next = |place: &usize| {
            self.keys[*place].parts.get(at + 1).is_some_and(|next| is_time(&next.text))
        };
        let group = |((word, continues), places): ((Option<Text>, bool), Vec<usize>)| {
            let is_known = word.as_ref().is_some_and(|word| self.is_known(word, continues));
            let may_be_state = !is_known && places.iter().all(has_time_next);
            let shares = AttributeShares::of(self.items, &places, None);
            Group { word, continues, places, is_known, may_be_state, shares }
        };
        (groups.take(3 * MAX_WORDS).map(group).collect(), has_many_words)
    }

    fn is_known(&self, word: &str, continues: bool) -> bool {
        let is_own = |noun: &String| abbreviates(word, noun) && (continues || word.len() > 4);
        word.starts_with('$')
            || is_noun(word)
            || marks_main_item(word)
            || self.own_nouns.iter().any(is_own)
    }

    fn is_label(&self, group: &Group<'_>, all: &[Group<'_>], at: usize, has_many: bool) -> bool {
        let Some(word) = &group.word else {
            return false;
        };
        if word.is_empty() {
            return true;
        }
        let others = all.iter().filter(|other| !std::ptr::eq(*other, group)).collect_vec();
        if !self.may_be_label(group, &others, at, has_many) {
            return false;
        }
        let peers = others.iter().filter(|other| other.continues == group.continues);
        // Words whose items look the same are values of one thing, such as a status or a country.
        let is_rival = |it: &&&Group<'_>| match it.may_be_state && group.may_be_state {
            true => it.shares.is_variant_of(&group.shares),
            false => it.shares.is_like(&group.shares),
        };
        let rivals = peers.clone().filter(is_rival).collect_vec();
        let words = peers.filter(|other| other.word.is_some()).collect_vec();
        let known = words.iter().filter(|other| other.is_known).count();
        let is_among_labels = group.continues && known * 2 >= words.len() && known > 0;
        let has_rival_word = rivals.iter().any(|rival| rival.word.is_some());

        if let Some(label) = self.label_before(group, at) {
            // What follows a label is nearly always an id, however it is spelled.
            let is_second_label = group.is_known
                && rivals.is_empty()
                && known == words.len()
                && is_in_capitals(word) == is_in_capitals(&label.text);
            let recurs = is_in_capitals(word) && self.uses(group, at) > 1;
            return is_second_label && (group.continues || marks_main_item(word) || recurs);
        }
        if is_state(word) || self.repeats_an_attribute(group, word) {
            return false;
        }
        if group.is_known {
            return is_among_labels || !has_rival_word || (marks_main_item(word) && !has_many);
        }
        if has_many || (!group.continues && self.values.contains(&word.as_str().to_lowercase())) {
            return false;
        }
        let is_short = word.len() <= 2 && group.continues;
        let looks_like_label = is_in_capitals(word) || is_short || is_among_labels;
        let needed = match (looks_like_label, !others.is_empty(), group.continues) {
            // It would tell nothing apart, and may be a status that all items have so far.
            (_, false, false) => return false,
            (true, true, true) => 1,
            (true, _, _) => 2,
            (false, true, _) => 5,
            (false, false, true) => 20,
        };
        // Where words that are written like it are names, it is one too, even if its items differ.
        let plain = words
            .iter()
            .filter(|it| !it.is_known && !it.word.as_deref().is_some_and(is_in_capitals));
        let is_among_names = !looks_like_label
            && plain.tuple_combinations().any(|(a, b)| a.shares.is_like(&b.shares));
        !is_among_names && (rivals.is_empty() || is_among_labels) && self.uses(group, at) >= needed
    }

    /// Asks for more where data often looks like a label: in `best-of-2024`, or as the user `root`.
    fn may_be_label(
        &self,
        group: &Group<'_>,
        others: &[&Group<'_>],
        at: usize,
        has_many: bool,
    ) -> bool {
        let is_capitals = group.word.as_deref().is_some_and(is_in_capitals);
        if !group.continues && self.starts_partition_key(at) {
            return is_capitals || others.iter().any(|other| other.is_known && other.continues);
        }
        if !group.places.iter().all(|place| self.keys[*place].has_weak_delimiter()) {
            return true;
        }
        let is_distinct = |other: &&Group<'_>| {
            !other.shares.is_like(&group.shares)
                || (is_capitals && group.is_known && other.is_known)
        };
        let all: usize = others.iter().map(|other| other.places.len()).sum();
        let is_chance = has_many && group.places.len() < (all / 100).max(5);
        let needed = match group.is_known {
            true if at == 0 || self.label_before(group, at).is_some() => 0,
            true => 2,
            false if at == 0 || self.keys[group.places[0]].delimiter == "/" => 3,
            false => return false,
        };
        !is_chance && others.iter().all(is_distinct) && self.uses(group, at) >= needed
    }

    fn starts_partition_key(&self, at: usize) -> bool {
        at == 0 && self.is_partition_key
    }

    fn label_before(&self, group: &Group<'_>, at: usize) -> Option<&Part> {
        let part = self.keys[*group.places.first()?].parts.get(at.checked_sub(1)?)?;
        Some(part).filter(|part| part.is_label && !part.text.is_empty())
    }

    /// With how many different owners or ids the word occurs. One person has many times.
    fn uses(&self, group: &Group<'_>, at: usize) -> usize {
        let keys = group.places.iter().map(|place| &self.keys[*place].parts);
        let next = keys.filter_map(|parts| parts.get(at + 1)).map(|part| &part.text);
        let ids = next.filter(|text| !is_time(text)).unique().count();
        let partitions = self.items.at(&group.places).map(|item| item.get(&self.items.key[0]));
        if self.starts_partition_key(at) { ids } else { ids.max(partitions.unique().count()) }
    }

    /// Whether the items also hold the word as their status, their owner or the like.
    fn repeats_an_attribute(&self, group: &Group<'_>, word: &str) -> bool {
        self.items.at(&group.places).take(20).all(|item| {
            item.iter().any(|(name, value)| {
                text_of(value).is_some_and(|text| text.eq_ignore_ascii_case(word))
                    && !self.items.is_key(name)
                    && holds_data(name)
            })
        })
    }
}
