//! Which items a target takes: `match`, less `except`, less what a catch-all leaves to others.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatchPattern;

/// Only `*` is special. `?` is common in keys, so the one-character wildcard is set to NUL.
pub type Glob = WildMatchPattern<'*', '\0'>;

/// Patterns by attribute. An item matches if each attribute matches one of its patterns.
pub type Patterns = BTreeMap<String, Vec<String>>;

/// What `match` accepts for one attribute.
#[derive(Debug, Clone, Deserialize)]
#[serde(
    untagged,
    expecting = "text with * for any run of characters, a whole number, true or false, or a list of these"
)]
pub enum Pattern {
    Text(String),
    Integer(i64),
    Bool(bool),
    AnyOf(Vec<Pattern>),
}

impl Pattern {
    fn texts(&self) -> Vec<String> {
        match self {
            Self::Text(text) => vec![text.clone()],
            Self::Integer(number) => vec![number.to_string()],
            Self::Bool(flag) => vec![flag.to_string()],
            Self::AnyOf(patterns) => patterns.iter().flat_map(Self::texts).collect(),
        }
    }
}

pub(super) fn as_text(matches: &BTreeMap<String, Pattern>) -> Patterns {
    matches.iter().map(|(name, pattern)| (name.clone(), pattern.texts())).collect()
}

/// Part of the stored format, inside a catch-all's `taken_by_others`.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Selection {
    #[serde(rename = "match")]
    pub matches: Patterns,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub except: Vec<Patterns>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub taken_by_others: Vec<Selection>,
}

impl Selection {
    pub fn has_exceptions(&self) -> bool {
        !self.except.is_empty() || !self.taken_by_others.is_empty()
    }

    /// The attributes that decide whether an item is taken.
    pub fn attributes(&self) -> Vec<String> {
        let own = self.matches.keys().chain(self.except.iter().flat_map(Patterns::keys)).cloned();
        own.chain(self.taken_by_others.iter().flat_map(Self::attributes)).unique().collect()
    }
}
