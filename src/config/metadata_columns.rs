//! Settings that say when and how a row was written.

use serde::{Deserialize, Serialize};

/// The names of optional columns that describe a row's change.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct MetadataColumns {
    /// When the item last changed in the source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed_at: Option<String>,
    /// When dynaberg wrote the row's values.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub loaded_at: Option<String>,
    /// Whether a backfill, an insert or an update made the row.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
}

/// Where an item's first version starts, if a backfill made it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BackfillFrom {
    Beginning,
    Attribute(String),
}
