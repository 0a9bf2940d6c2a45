//! A target's `match` and its exceptions: which items belong to it.

use crate::change::{Change, Item, Op, same_name};
pub use crate::config::Glob;
use crate::config::{Patterns, Selection};

pub struct Filter {
    conditions: Vec<Condition>,
    exceptions: Vec<Filter>,
}

struct Condition {
    /// The first that an item has counts.
    names: Vec<String>,
    globs: Vec<Glob>,
}

impl Filter {
    /// `other_name` may give a second name under which to look for an attribute.
    pub fn new(matches: &Patterns, other_name: impl Fn(&str) -> Option<String>) -> Self {
        let condition = |(name, patterns): (&String, &Vec<String>)| Condition {
            names: std::iter::once(name.clone()).chain(other_name(name)).collect(),
            globs: patterns.iter().map(|text| Glob::new(text)).collect(),
        };
        Self { conditions: matches.iter().map(condition).collect(), exceptions: Vec::new() }
    }

    /// As [`Filter::new`], with the selection's exceptions.
    pub fn of(selection: &Selection, other_name: &dyn Fn(&str) -> Option<String>) -> Self {
        let except = selection.except.iter().map(|matches| Self::new(matches, other_name));
        let others = selection.taken_by_others.iter().map(|other| Self::of(other, other_name));
        Self::new(&selection.matches, other_name).except(except.chain(others))
    }

    /// Leaves out the items that any of these take.
    pub fn except(mut self, exceptions: impl IntoIterator<Item = Self>) -> Self {
        self.exceptions.extend(exceptions);
        self
    }

    pub fn takes_everything(&self) -> bool {
        self.conditions.is_empty() && self.exceptions.is_empty()
    }

    /// Whether this attribute could make an item an exception.
    pub fn excepts_by(&self, attribute: &str) -> bool {
        self.exceptions.iter().any(|exception| {
            let mut names = exception.conditions.iter().flat_map(|condition| &condition.names);
            names.any(|name| same_name(name, attribute)) || exception.excepts_by(attribute)
        })
    }

    /// Whether the item belongs. `None` if that depends on an image that is not at hand.
    pub fn takes(&self, key: &Item, image: Option<&Item>) -> Option<bool> {
        let mut verdict = Some(true);
        for Condition { names, globs } in &self.conditions {
            let find =
                |name: &String| key.get_in_any_case(name).or_else(|| image?.get_in_any_case(name));
            match names.iter().find_map(find) {
                Some(value)
                    if !value.is_null()
                        && globs.iter().any(|glob| glob.matches(&value.to_text())) => {}
                None if image.is_none() => verdict = None,
                _ => return Some(false),
            }
        }
        for exception in &self.exceptions {
            match exception.takes(key, image) {
                Some(true) => return Some(false),
                Some(false) => {}
                None => verdict = None,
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
        match (was_here, self.takes_new_image(change)) {
            (Some(false), false) => None,
            (Some(false), true) => Some(Op::Insert),
            (_, false) if !change.op.removes() => Some(Op::Remove),
            _ => Some(change.op),
        }
    }

    pub fn takes_new_image(&self, change: &Change) -> bool {
        change.new.as_ref().is_some_and(|image| self.takes(&change.key, Some(image)) == Some(true))
    }
}
