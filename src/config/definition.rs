//! A table's rules as the table stores them. A stored format, which docs/internals/format.md describes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Alterations, BackfillFrom, Erasures, HistoryColumns, MetadataColumns, Mode, Naming, Nested,
    OnDelete, Partition, Patterns, SchemaPolicy, Selection,
};
use crate::change::short_hash;

/// Unknown members are refused: one could be a later release's rule, which must not be skipped.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Definition {
    pub mode: Mode,
    /// The source tables to take, by name or pattern. Empty takes any.
    pub sources: Vec<String>,
    /// The source tables that it has taken changes from. Not kept with a `source_column`.
    pub source_tables: BTreeSet<String>,
    /// A key column for the source table's name, which lets several sources share this table.
    pub source_column: Option<String>,
    /// Patterns by attribute. An item belongs if each attribute matches one of its patterns.
    #[serde(rename = "match")]
    pub matches: Patterns,
    /// An item that matches one of these does not belong.
    #[serde(skip_serializing_if = "is_default")]
    pub except: Vec<Patterns>,
    /// In a catch-all, what each other target takes. Such an item does not belong either.
    #[serde(skip_serializing_if = "is_default")]
    pub taken_by_others: Vec<Selection>,
    pub exclude: Vec<String>,
    pub hash: Vec<String>,
    /// Tells the secret of `hash` from any other, without giving it away.
    pub secret_fingerprint: Option<String>,
    /// Column names by attribute.
    pub rename: BTreeMap<String, String>,
    /// Columns of loaded files that `rename` spells in another way. Its log has them as they were.
    pub source_names: BTreeSet<String>,
    /// Types and time units by attribute.
    pub columns: BTreeMap<String, String>,
    /// As `columns`, but an attribute gets its column only once an item has it.
    #[serde(skip_serializing_if = "is_default")]
    pub shared_columns: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub names: Naming,
    /// The columns that the table had when `names` became snake_case. Their attributes keep them.
    #[serde(skip_serializing_if = "is_default")]
    pub lowercase_columns: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub nested: Nested,
    /// Patterns by attribute, whose parts in braces become columns.
    #[serde(skip_serializing_if = "is_default")]
    pub extract: BTreeMap<String, String>,
    /// The attributes whose values are rounded to fit their columns.
    #[serde(skip_serializing_if = "is_default")]
    pub round: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub metadata_columns: MetadataColumns,
    #[serde(skip_serializing_if = "is_default")]
    pub backfill_from: Option<BackfillFrom>,
    pub schema: SchemaPolicy,
    pub on_delete: OnDelete,
    pub on_ttl: OnDelete,
    pub partition_by: Vec<Partition>,
    pub track: Option<Vec<String>>,
    pub ignore: Option<Vec<String>>,
    /// Present exactly in a history.
    pub history: Option<HistoryColumns>,
    /// The attribute that dates and orders changes, instead of the record's time.
    pub effective_time: Option<String>,
    /// Whether writers append to a change table. `None` if the table has never had one.
    #[serde(skip_serializing_if = "is_default")]
    pub changes: Option<bool>,
    #[serde(skip_serializing_if = "is_default")]
    pub changes_days: Option<u32>,
    /// Above 0, writers only append, and a change waits this long for its merge.
    #[serde(skip_serializing_if = "is_default")]
    pub merge_minutes: u32,
    /// Whether its writer runs a `Transform`, which no other program can follow.
    pub transform: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub alterations: Alterations,
    /// The keys whose earlier changes it no longer takes. No config changes them.
    #[serde(skip_serializing_if = "is_default")]
    pub erasures: Option<Erasures>,
}

const DEFAULT_CHANGES_DAYS: u32 = 7;

/// A rule that is not in use is left out, so that a release which does not know it can still write.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Definition {
    pub fn selection(&self) -> Selection {
        Selection {
            matches: self.matches.clone(),
            except: self.except.clone(),
            taken_by_others: self.taken_by_others.clone(),
        }
    }

    pub fn is_catch_all(&self) -> bool {
        !self.taken_by_others.is_empty()
    }

    pub fn keeps_changes(&self) -> bool {
        self.changes == Some(true)
    }

    /// How long merged changes stay in the change table.
    pub fn changes_retention(&self) -> Duration {
        Duration::from_hours(24) * self.changes_days.unwrap_or(DEFAULT_CHANGES_DAYS)
    }

    pub fn to_json(&self) -> Vec<u8> {
        // Writing strings and lists to memory cannot fail.
        serde_json::to_vec_pretty(self).unwrap_or_default()
    }

    /// The name of the file that has this content.
    pub fn id_of(json: &[u8]) -> String {
        short_hash(json, 16)
    }

    /// Each rule as JSON, by its name in a config.
    pub fn rules(&self) -> BTreeMap<String, serde_json::Value> {
        let rules = Self { alterations: Alterations::default(), ..self.clone() };
        serde_json::from_slice(&rules.to_json()).unwrap_or_default()
    }

    /// The [`Definition::rules`] that differ from those of its mode's default table.
    pub fn rules_in_use(&self) -> BTreeMap<String, serde_json::Value> {
        let history = self.history.as_ref().map(|_| HistoryColumns::default());
        let defaults =
            Self { mode: self.mode, history, on_ttl: self.on_delete, ..Self::default() }.rules();
        self.rules().into_iter().filter(|(name, value)| defaults.get(name) != Some(value)).collect()
    }

    /// The names of the settings in use that act after a change is logged.
    pub fn settings_after_logging(&self) -> Vec<&'static str> {
        let settings = [
            ("mode", self.mode == Mode::Scd2),
            ("schema", self.schema != SchemaPolicy::default()),
            ("track", self.track.is_some()),
            ("ignore", self.ignore.is_some()),
            ("on_delete", self.on_delete != OnDelete::default()),
            ("on_ttl", self.on_ttl != self.on_delete),
            ("columns", !self.columns.is_empty()),
            ("rename", !self.rename.is_empty()),
            ("partition_by", !self.partition_by.is_empty()),
            ("history", self.history.as_ref().is_some_and(|it| *it != HistoryColumns::default())),
        ];
        settings.into_iter().filter_map(|(name, is_used)| is_used.then_some(name)).collect()
    }
}
