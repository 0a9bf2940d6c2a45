//! Writes a moved table's metadata again, with the paths that its files have now.
//!
//! Files are edited as JSON and Avro, not through the `iceberg` crate's types, so that ids, sequence
//! numbers and whatever else another writer recorded stay as they are.

mod avro;
mod inventory;
mod rewrite;

pub use inventory::{Inventory, require_no_link_out};
pub use rewrite::Rewrite;
