//! What happened to one item, whatever the source, and the rules that order such changes. No I/O.

mod epoch;
mod item;
mod json;
mod number;
mod operation;
mod position;
mod serde_item;
mod time;
mod value;
pub mod verdict;
pub mod versions;

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use sha2::{Digest, Sha256};

pub use epoch::{attribute_time, epoch_time};
pub use item::{Item, Names, same_name};
pub use number::Number;
pub use operation::Operation;
pub use position::Position;
pub use time::Time;
pub use value::{SetKind, Text, Value};

/// What a change did to its item.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Op {
    /// The item is known not to have existed before.
    Insert,
    /// The item now has this image. Without an old image nothing is known of its past.
    Modify,
    /// The item was deleted.
    Remove,
    /// A removal by DynamoDB's time to live.
    Expire,
}

impl Op {
    /// Whether the item is gone afterwards.
    pub fn removes(self) -> bool {
        matches!(self, Self::Remove | Self::Expire)
    }
}

#[derive(Debug, Clone)]
pub struct Change {
    pub op: Op,
    pub key: Item,
    pub position: Position,
    /// Present exactly when the change does not remove the item.
    pub new: Option<Item>,
    pub old: Option<Item>,
    pub record: Record,
}

impl Change {
    /// Orders changes that have only a time, by a hash that is the same for a duplicate.
    pub fn content_position(
        time: Time,
        key: &Item,
        new: Option<&Item>,
        old: Option<&Item>,
    ) -> Position {
        Position::hashed(time, &Self::content_hash(key, new, old))
    }

    pub fn content_hash(key: &Item, new: Option<&Item>, old: Option<&Item>) -> String {
        let mut content = Vec::new();
        for image in [Some(key), new, old] {
            if let Some(image) = image {
                image.write_dynamodb_json(&mut content);
            }
            content.push(b'\n');
        }
        short_hash(&content, 16)
    }
}

/// Where a change came from, kept so that it can be named in a message or set aside whole.
#[derive(Debug, Clone, Default)]
pub struct Record {
    /// The file, shard or invocation.
    pub origin: Arc<str>,
    /// Counts from 1 within the origin.
    pub number: u64,
    /// The DynamoDB table, where the record names it.
    pub source_table: Option<Arc<str>>,
    /// The record as one JSON value that `replay` reads. Empty if it never was JSON.
    pub json: Bytes,
    /// `None` as it comes from the source. Set once a target has taken it, and in our own files.
    pub routing: Option<Arc<Routing>>,
    /// The source has no types, so its text may spell numbers, booleans and times.
    pub untyped: bool,
}

impl Record {
    pub fn of(entry: &Entry) -> &Self {
        entry.as_ref().map_or_else(|rejected| &rejected.record, |change| &change.record)
    }

    pub fn step(&self) -> Step {
        self.routing.as_ref().map_or(Step::Read, |routing| routing.step)
    }

    /// The paths whose values are keyed hashes already.
    pub fn hashed(&self) -> &[String] {
        self.routing.as_ref().map_or(&[], |routing| &routing.hashed)
    }
}

/// What a target has done to a record, so that none of it is done a second time.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Routing {
    /// The target's table. `None` if neither the record nor its folder names it.
    pub table: Option<Arc<str>>,
    /// The paths that were hashed, in each of their spellings.
    pub hashed: Vec<String>,
    pub step: Step,
}

/// How far a record has got. Only a dead letter can have stopped before `Routed`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Step {
    Read,
    /// It could not be parsed or transformed, but its readable attributes satisfied `match`.
    Matched,
    /// The transform and `match` have both been applied.
    Routed,
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, record {}", self.origin, self.number)
    }
}

/// A record that cannot be applied. The reason names attributes, never their values.
#[derive(Debug, Clone)]
pub struct Rejected {
    pub record: Record,
    pub reason: String,
}

/// One record of a source, understood or not.
pub type Entry = Result<Change, Rejected>;

/// The first `bytes` bytes of a SHA-256, in hexadecimal. Stored, so it must never change.
pub fn short_hash(content: &[u8], bytes: usize) -> String {
    hex::encode(&Sha256::digest(content)[..bytes])
}
