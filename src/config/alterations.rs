//! What a definition remembers for `alter`. None of it is a rule. A stored format.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Definition;
use crate::change::short_hash;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Alterations {
    /// The configs that other configs have replaced since the last `alter`, oldest first.
    pub replaced: Vec<StatedRules>,
    /// The configs from before an `alter`. A run that still has one follows the definition instead.
    pub superseded: Vec<StatedRules>,
    /// The paths of `exclude` and `hash` whose clear values may still be stored.
    pub unscrubbed: BTreeSet<String>,
    /// The paths that `hash` listed once. Their stored hashes must not be hashed again.
    pub no_longer_hashed: BTreeSet<String>,
    /// The bare names of the attributes whose columns were converted. A column keeps neither an
    /// attribute's spelling nor its tag, so `_cdc_rescued_hash` leaves both out for these.
    pub converted: BTreeSet<String>,
}

/// Tells one `[[target]]` from another.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct StatedRules {
    hash_of_rules: String,
    /// Apart from the rest, since a definition keeps those that its config has left out.
    private_paths: BTreeSet<String>,
}

impl StatedRules {
    /// The rules that return to their defaults when a config leaves them out.
    const NAMES: &str = "source_column match except taken_by_others rename columns shared_columns \
        nested extract round metadata_columns backfill_from schema on_delete on_ttl partition_by \
        track ignore effective_time";

    pub fn of(definition: &Definition) -> Self {
        let mut rules = definition.rules();
        rules.retain(|name, _| Self::NAMES.split(' ').any(|stated| stated == name));
        let excluded = definition.exclude.iter().map(|path| format!("exclude {path}"));
        let hashed = definition.hash.iter().map(|path| format!("hash {path}"));
        Self {
            hash_of_rules: short_hash(&serde_json::to_vec(&rules).unwrap_or_default(), 8),
            private_paths: excluded.chain(hashed).collect(),
        }
    }

    /// Whether a config with the rules `asked` may be the one that these came from.
    pub fn may_come_from(&self, asked: &Self) -> bool {
        self.hash_of_rules == asked.hash_of_rules
            && asked.private_paths.is_subset(&self.private_paths)
    }

    /// Whether `asked` has only some of the private paths that these have and `present` lacks.
    /// Such a config was edited since, and means to hide them.
    pub fn has_part_of_removed_paths(&self, present: &Self, asked: &Self) -> bool {
        let removed = &self.private_paths - &present.private_paths;
        !removed.is_disjoint(&asked.private_paths) && !removed.is_subset(&asked.private_paths)
    }
}

impl Alterations {
    /// Keeps a definition small, however often its config changes.
    const MAX_CONFIGS: usize = 20;

    pub fn note_change(&mut self, old: StatedRules, new: &StatedRules) {
        if !new.may_come_from(&old) && !self.replaced.contains(&old) {
            self.replaced.push(old);
            self.replaced.drain(..self.replaced.len().saturating_sub(Self::MAX_CONFIGS));
        }
    }

    /// For an `alter` to these rules.
    pub fn supersede_all_but(&mut self, new: &StatedRules) {
        self.superseded.append(&mut self.replaced);
        self.superseded.retain(|old| !new.may_come_from(old));
        self.superseded.drain(..self.superseded.len().saturating_sub(Self::MAX_CONFIGS));
    }
}
