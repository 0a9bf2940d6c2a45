//! TOML reads `address.city = "string"` as a table inside a table, where users mean a path.

use std::collections::BTreeMap;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// Reads text by attribute or path, whether or not a path is in quotes.
pub fn by_path<'de, D: Deserializer<'de>, T: From<BTreeMap<String, String>>>(
    deserializer: D,
) -> Result<T, D::Error> {
    let mut left: Vec<_> = toml::Table::deserialize(deserializer)?.into_iter().collect();
    let mut texts = BTreeMap::new();
    while let Some((path, value)) = left.pop() {
        match value {
            toml::Value::Table(inner) => {
                left.extend(inner.into_iter().map(|(name, it)| (format!("{path}.{name}"), it)));
            }
            toml::Value::String(_) if texts.contains_key(&path) => {
                return Err(Error::custom(format!("{path} is given twice")));
            }
            toml::Value::String(text) => drop(texts.insert(path, text)),
            _ => return Err(Error::custom(format!("{path} needs text in quotes"))),
        }
    }
    Ok(texts.into())
}
