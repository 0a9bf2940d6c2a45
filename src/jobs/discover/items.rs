//! The sampled items, whether they came from a copy or from changes.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use super::key_parts::is_time;
use super::words::{is_among, words_of};
use crate::change::{Change, Item, Op, Value};

pub struct Items {
    /// The partition key first.
    pub key: Vec<String>,
    pub images: Vec<Image>,
    /// The table's time-to-live attribute.
    pub ttl: Option<String>,
    /// The column types that the source declares, by attribute.
    pub declared: BTreeMap<String, String>,
    /// The source has no types, so its text may spell numbers and booleans.
    pub untyped: bool,
    /// Some record changes or removes an item without saying what it was.
    pub lacks_old_images: bool,
}

/// One state of an item. Earlier states are evidence too, but only the latest is counted.
pub struct Image {
    pub item: Item,
    pub is_latest: bool,
}

impl Items {
    /// Every change has this key. Its order is guessed unless `is_key_ordered`.
    pub fn new(changes: &[Change], mut key: Vec<String>, is_key_ordered: bool) -> Self {
        let is_sort_key = |name: &String| {
            words_of(name).iter().any(|it| is_among(it, "sk rk sort range sortkey"))
        };
        if !is_key_ordered {
            // Records list a key's attributes in no order. Items are mostly sorted by a time or a
            // number, and several share a partition.
            let rank = |name: &String| {
                let values =
                    changes.iter().filter_map(|it| it.key.get(name)).unique().collect_vec();
                let is_text = values.iter().any(|it| text_of(it).is_some_and(|it| !is_time(it)));
                let is_named_pk = words_of(name).iter().any(|it| it == "pk");
                (is_sort_key(name), !is_named_pk, !is_text, values.len())
            };
            key.sort_by_cached_key(rank);
        }
        let lacks_old_images = (changes.iter())
            .any(|it| it.op != Op::Insert && it.old.is_none() && !it.position.is_copied());
        let has_image = |change: &&Change| change.new.is_some() || change.old.is_some();
        let changes = changes.iter().filter(has_image).sorted_by_key(|change| &change.position);
        let changes = changes.collect_vec();
        let latest: HashMap<_, _> = (changes.iter())
            .map(|change| (&change.key, change.new.as_ref().or(change.old.as_ref())))
            .collect();
        let (mut seen, mut images) = (HashSet::default(), Vec::new());
        for change in &changes {
            for image in [&change.old, &change.new].into_iter().flatten() {
                if seen.insert((&change.key, image)) {
                    let mut item = image.clone();
                    for (name, value) in change.key.iter() {
                        item.insert(name.clone(), value.clone());
                    }
                    let is_latest = latest.get(&change.key) == Some(&Some(image));
                    images.push(Image { item, is_latest });
                }
            }
        }
        let untyped = changes.iter().any(|change| change.record.untyped);
        Self { key, images, ttl: None, declared: BTreeMap::new(), untyped, lacks_old_images }
    }

    pub fn is_key(&self, attribute: &str) -> bool {
        self.key.iter().any(|name| name == attribute)
    }

    /// The images at these places.
    pub fn at<'a>(&'a self, places: &'a [usize]) -> impl Iterator<Item = &'a Item> + Clone {
        places.iter().map(|place| &self.images[*place].item)
    }

    pub fn all(&self) -> impl Iterator<Item = &Item> + Clone {
        self.images.iter().map(|image| &image.item)
    }

    /// How many items these images are of.
    pub fn count(&self, places: &[usize]) -> u64 {
        places.iter().filter(|place| self.images[**place].is_latest).count() as u64
    }
}

pub fn text_of(value: &Value) -> Option<&str> {
    if let Value::String(text) = value { Some(text) } else { None }
}

/// The values of each attribute or member, without NULLs.
pub fn values_by_name<'a>(
    maps: impl Iterator<Item = &'a Item>,
) -> BTreeMap<&'a str, Vec<&'a Value>> {
    let members = maps.flat_map(Item::iter).filter(|(_, value)| !value.is_null());
    members.map(|(name, value)| (name.as_str(), value)).into_group_map().into_iter().collect()
}
