//! A target's `match`: which items belong to it.

use wildmatch::WildMatchPattern;

use crate::change::{Change, Item, Op, Value};
use crate::config::{Pattern, Target};

/// Only `*` is special: `?` is common in keys, and NUL stands in for a character that is not.
pub type Glob = WildMatchPattern<'*', '\0'>;

pub struct Filter(Vec<(String, Vec<Glob>)>);

impl Filter {
    pub fn new(target: &Target) -> Self {
        Self(
            target
                .matches
                .iter()
                .map(|(attribute, pattern)| (attribute.clone(), globs(pattern)))
                .collect(),
        )
    }

    pub fn takes_everything(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the item belongs. `None` if that depends on an image that is not at hand.
    pub fn takes(&self, key: &Item, image: Option<&Item>) -> Option<bool> {
        let mut verdict = Some(true);
        for (name, globs) in &self.0 {
            match attribute(key, name).or_else(|| attribute(image?, name)) {
                Some(value)
                    if !value.is_null()
                        && globs.iter().any(|glob| glob.matches(&value.to_text())) => {}
                None if image.is_none() => verdict = None,
                _ => return Some(false),
            }
        }
        verdict
    }

    /// What the change is to this target, if anything. An item that enters is inserted, and one
    /// that leaves is removed. Without an old image it may have been here, so it is removed too.
    pub fn op_for(&self, change: &Change) -> Option<Op> {
        let was_here = if change.op == Op::Insert {
            Some(false)
        } else {
            self.takes(&change.key, change.old.as_ref())
        };
        let is_here = change
            .new
            .as_ref()
            .is_some_and(|image| self.takes(&change.key, Some(image)) == Some(true));
        match (was_here, is_here) {
            (Some(false), false) => None,
            (Some(false), true) => Some(Op::Insert),
            (_, false) if !change.op.removes() => Some(Op::Remove),
            _ => Some(change.op),
        }
    }
}

/// The attribute of this name or else, as for columns, of this name in another case.
pub fn attribute<'a>(item: &'a Item, name: &str) -> Option<&'a Value> {
    item.get(name).or_else(|| {
        item.iter()
            .find(|(candidate, _)| candidate.eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
    })
}

pub fn globs(pattern: &Pattern) -> Vec<Glob> {
    match pattern {
        Pattern::Text(text) => vec![Glob::new(text)],
        Pattern::Integer(number) => vec![Glob::new(&number.to_string())],
        Pattern::Bool(flag) => vec![Glob::new(&flag.to_string())],
        Pattern::AnyOf(patterns) => patterns.iter().flat_map(globs).collect(),
    }
}
