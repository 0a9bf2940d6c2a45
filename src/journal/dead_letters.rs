//! Records that cannot be applied, kept whole under the warehouse in a form that `replay` reads.

use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Journal;
use crate::change::{Change, Entry, Rejected, short_hash};
use crate::config::{Location, TableName};
use crate::error::{Error, Result};
use crate::source;
use crate::store::Object;

const DOWNLOADS_AT_ONCE: usize = 16;

impl Journal {
    /// Writes one file, named by its content so that a repeated batch adds none.
    pub async fn write_dead_letters(
        &self,
        table: &TableName,
        rejected: &[Rejected],
    ) -> Result<Location> {
        let mut content = Vec::new();
        rejected.iter().for_each(|rejected| source::write_dead_letter(rejected, &mut content));
        let name = format!("{}.jsonl", short_hash(&content, 16));
        let location = self.warehouse.dead_letters(table).join(&name);
        self.put(&location, content.into()).await.map(|()| location)
    }

    pub async fn count_dead_letters(&self, files: &[Object]) -> Result<u64> {
        let count = async |file: &Object| {
            let content = self.get(&file.location).await?.unwrap_or_default();
            let lines = content.split(|byte| *byte == b'\n');
            Ok::<_, Error>(lines.filter(|line| !line.trim_ascii().is_empty()).count() as u64)
        };
        let counts = stream::iter(files).map(count).buffer_unordered(DOWNLOADS_AT_ONCE);
        Ok(counts.try_collect::<Vec<_>>().await?.into_iter().sum())
    }
}

/// Where a dead letter says that its record first came from.
#[derive(Deserialize)]
struct Heading {
    #[serde(rename = "dynabergDeadLetter")]
    _version: IgnoredAny,
    #[serde(default)]
    origin: String,
    #[serde(default)]
    number: u64,
    #[serde(default)]
    reason: String,
}

/// A file's text, also if an editor has saved it with a byte order mark or as UTF-16.
pub(super) fn text_of(stored: &[u8]) -> Result<String> {
    std::io::read_to_string(encoding_rs_io::DecodeReaderBytes::new(stored)).map_err(Error::input)
}

/// The file's records, named as when they first failed. It must hold dead letters and no more.
pub fn parse(text: String) -> Result<Vec<Entry>> {
    Ok(parse_with_reasons(text)?.into_iter().map(|(entry, _)| entry).collect())
}

/// As [`parse`], with the reason that each letter gives.
pub(super) fn parse_with_reasons(text: String) -> Result<Vec<(Entry, String)>> {
    let headings = serde_json::Deserializer::from_str(&text).into_iter::<Heading>();
    // The parser's own message could quote an item's value.
    let headings: Vec<_> = headings.try_collect().map_err(|error: serde_json::Error| {
        let (line, column) = (error.line(), error.column());
        Error::input(format!("line {line} is not a dead letter (at column {column})"))
    })?;
    if headings.is_empty() {
        return Ok(Vec::new());
    }
    let entries = source::event_entries("the file", text.into())?;
    if entries.len() != headings.len() {
        return Err(Error::input("it holds more than dead letters"));
    }
    let named = entries.into_iter().zip(headings).map(|(mut entry, heading)| {
        let (Ok(Change { record, .. }) | Err(Rejected { record, .. })) = &mut entry;
        (record.origin, record.number) = (heading.origin.into(), heading.number);
        (entry, heading.reason)
    });
    Ok(named.collect())
}
