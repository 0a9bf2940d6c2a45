//! A copy that is itself a table in Athena.

use super::job::Job;
use super::{Listing, Outcome};
use crate::config::TableName;
use crate::error::{Error, Result};

pub async fn run(
    source: &TableName,
    _: Vec<Job<'_>>,
    _: Option<&mut dyn Listing>,
) -> Result<Vec<Outcome>> {
    Err(Error::usage(format!("athena://{source} is not supported yet")))
}
