//! Records that cannot be applied, kept whole under the warehouse in a form that `replay` reads.

use bytes::Bytes;

use super::{Context, retry};
use crate::change::{Change, Rejected, short_hash};
use crate::config::{Location, TableName};
use crate::error::Result;
use crate::source;

/// A change whose own JSON is not at hand, or holds private values, is kept as a change log line.
pub fn reject(change: &Change, reason: String) -> Rejected {
    let mut record = change.record.clone();
    if record.json.is_empty() {
        let mut line = Vec::new();
        source::write_change(change, &mut line);
        record.json = Bytes::copy_from_slice(line.trim_ascii_end());
    }
    Rejected { record, reason }
}

/// Writes one file, named by its content so that a repeated batch adds none.
pub async fn write(
    context: &Context,
    table: &TableName,
    rejected: &[Rejected],
) -> Result<Location> {
    let mut content = Vec::new();
    rejected.iter().for_each(|rejected| source::write_dead_letter(rejected, &mut content));
    let location = context
        .settings
        .warehouse
        .dead_letters(table)
        .join(&format!("{}.jsonl", short_hash(&content, 16)));
    let content = Bytes::from(content);
    if !context.is_dry_run() {
        retry(|| context.store.put(&location, content.clone())).await?;
    }
    Ok(location)
}
