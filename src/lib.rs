//! Keeps Apache Iceberg tables in step with a DynamoDB table, as a mirror or as SCD2 history.

mod change;
mod config;
mod engine;
mod error;
mod schema;
mod source;
mod store;

pub use error::{Error, ErrorKind, Result};
