//! The keys that were erased from a table, as digests. A stored format, which
//! docs/internals/format.md describes.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Serialize};

use crate::change::{Time, short_hash};

pub type KeyDigest = [u8; 16];

/// A definition stores only the id. The journal adds the content when it reads the definition.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Erasures {
    pub id: String,
    #[serde(skip)]
    pub groups: Arc<Vec<ErasureGroup>>,
}

impl PartialEq for Erasures {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Erasures {}

/// The erasures that name the same parts of the key.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ErasureGroup {
    pub key: Vec<KeyPart>,
    /// Present if the digests are keyed, and tells their secret from any other.
    pub secret_fingerprint: Option<String>,
    /// A key's changes from before its time are erased.
    #[serde(with = "by_time")]
    pub before: BTreeMap<KeyDigest, Time>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyPart {
    pub name: String,
    pub compared_as: ComparedAs,
}

/// Which spellings of a value are the same key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ComparedAs {
    Text,
    Number,
    Time,
    Boolean,
}

impl ErasureGroup {
    fn is_like(&self, other: &Self) -> bool {
        self.key == other.key && self.secret_fingerprint == other.secret_fingerprint
    }
}

impl Erasures {
    /// Both sets of erasures. Where both have a key, the later time counts.
    pub fn with(own: Option<&Self>, added: &[ErasureGroup]) -> Option<Self> {
        let stored = own.map_or(&[][..], |own| &own.groups);
        let is_covered = |group: &ErasureGroup| {
            let stored = stored.iter().find(|it| it.is_like(group));
            (group.before.iter())
                .all(|(key, time)| stored.and_then(|it| it.before.get(key)) >= Some(time))
        };
        if added.iter().all(is_covered) {
            return own.cloned();
        }
        let mut groups = stored.to_vec();
        for group in added {
            let Some(like) = groups.iter_mut().find(|it| it.is_like(group)) else {
                groups.push(group.clone());
                continue;
            };
            for (key, time) in &group.before {
                like.before.entry(*key).and_modify(|it| *it = (*it).max(*time)).or_insert(*time);
            }
        }
        let unnamed = Self { id: String::new(), groups: groups.into() };
        Some(Self { id: Self::id_of(&unnamed.to_json()), ..unnamed })
    }

    pub fn to_json(&self) -> Vec<u8> {
        // Writing strings and lists to memory cannot fail.
        serde_json::to_vec(&*self.groups).unwrap_or_default()
    }

    pub fn id_of(json: &[u8]) -> String {
        short_hash(json, 16)
    }

    pub fn newest(&self) -> Option<Time> {
        self.groups.iter().flat_map(|group| group.before.values()).max().copied()
    }
}

/// The digests of each time are one text, so that a key takes 22 bytes.
mod by_time {
    use serde::de::Error;
    use serde::{Deserializer, Serializer};

    use super::*;

    pub fn serialize<S: Serializer>(
        times: &BTreeMap<KeyDigest, Time>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let mut joined = BTreeMap::<Time, Vec<u8>>::new();
        times.iter().for_each(|(key, time)| joined.entry(*time).or_default().extend(key));
        serializer.collect_map(joined.iter().map(|(time, it)| (time, BASE64_STANDARD.encode(it))))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<BTreeMap<KeyDigest, Time>, D::Error> {
        let mut times = Vec::new();
        for (time, text) in BTreeMap::<Time, String>::deserialize(deserializer)? {
            let joined = BASE64_STANDARD.decode(text).map_err(D::Error::custom)?;
            let (digests, []) = joined.as_chunks() else {
                return Err(D::Error::custom("a digest is cut short"));
            };
            times.extend(digests.iter().map(|digest| (*digest, time)));
        }
        Ok(times.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(keys: std::ops::Range<u128>, second: i64) -> ErasureGroup {
        let time = Time::EPOCH.plus_micros(second * 1_000_000);
        ErasureGroup {
            key: vec![KeyPart { name: "id".into(), compared_as: ComparedAs::Text }],
            secret_fingerprint: None,
            before: keys.map(|key| (key.to_le_bytes(), time)).collect(),
        }
    }

    #[test]
    fn a_hundred_thousand_keys_take_under_2_2_megabytes_and_keep_their_latest_times() {
        let first = Erasures::with(None, &[group(0..60_000, 2)]);
        let all = Erasures::with(first.as_ref(), &[group(50_000..100_000, 1)]).unwrap();
        let json = all.to_json();
        assert!(json.len() < 2_200_000, "{}", json.len());
        let read: Vec<ErasureGroup> = serde_json::from_slice(&json).unwrap();
        let mut expected = group(60_000..100_000, 1).before;
        expected.extend(group(0..60_000, 2).before);
        assert!(read.len() == 1 && read[0].before == expected);
        assert!(Erasures::with(Some(&all), &[group(0..5, 2)]) == Some(all));
    }
}
