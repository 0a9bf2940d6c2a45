//! Whether two groups of items are the same kind of thing, judging by their attributes.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::items::Items;
use super::type_attribute::has_usual_name;
use super::words::{is_among, words_of};
use crate::change::Item;

/// The share of a group's items that has each attribute.
pub struct AttributeShares<'a>(BTreeMap<&'a str, f64>);

impl<'a> AttributeShares<'a> {
    /// Leaves out the attributes that items of every kind have, and the one to be `ignored`.
    pub fn of(items: &'a Items, places: &[usize], ignored: Option<&str>) -> Self {
        let attributes = places.iter().map(|at| &items.images[*at].item).flat_map(Item::iter);
        let counts = attributes.filter(|it| !it.1.is_null()).map(|it| it.0.as_str()).counts();
        let is_telling =
            |name: &str| !items.is_key(name) && !is_bookkeeping(name) && ignored != Some(name);
        let telling = counts.into_iter().filter(|(name, _)| is_telling(name));
        Self(telling.map(|(name, count)| (name, count as f64 / places.len() as f64)).collect())
    }

    /// Whether they have at least half of their attributes in common.
    pub fn is_like(&self, other: &Self) -> bool {
        let common = self.common(other);
        common * 2.0 >= self.total() + other.total() - common
    }

    /// Whether one has at least half of the other's attributes, as a shipped order has of an open one.
    /// A single attribute, such as `name`, counts only if the other has no more.
    pub fn is_variant_of(&self, other: &Self) -> bool {
        let (common, fewer) = (self.common(other), self.total().min(other.total()));
        self.is_like(other) || (common * 2.0 >= fewer && common > fewer.min(2.0) * 0.75)
    }

    fn common(&self, other: &Self) -> f64 {
        self.0.iter().filter_map(|(name, share)| Some(share.min(*other.0.get(name)?))).sum()
    }

    fn total(&self) -> f64 {
        self.0.values().sum()
    }
}

fn is_bookkeeping(attribute: &str) -> bool {
    let is_routine = |word: &String| {
        is_among(word, "created updated modified ttl version pk sk ct md edb")
            || word.starts_with("gsi")
            || word.starts_with("lsi")
    };
    has_usual_name(attribute) || words_of(attribute).iter().any(is_routine)
}
