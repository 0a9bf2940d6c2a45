//! Takes erased items out of the batches that Lambda has saved in the warehouse's bucket.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde_json::value::{RawValue, to_raw_value};

use super::receipt::Files;
use crate::change::Record;
use crate::config::Location;
use crate::error::{Error, ErrorKind, Result};
use crate::sink::Context;
use crate::source::event_entries;
use crate::source::json::scalar_text;
use crate::source::live::FailureRecord;
use crate::target::Target;

/// Where Lambda writes in the bucket of an on-failure destination.
const PREFIX: &str = "aws/lambda";
/// Well above Lambda's 6 MB.
const MAX_FILE_BYTES: u64 = 64 << 20;

type RawObject = BTreeMap<String, Box<RawValue>>;

/// Also returns the objects that seem to be saved batches, and cannot be read.
pub async fn scrub(
    context: &Context,
    targets: &[&Target],
    only_counts: bool,
) -> Result<(Files, Vec<Location>)> {
    let (mut changed, mut unreadable, journal) = (Files::default(), Vec::new(), &context.journal);
    let Location::S3 { bucket, .. } = &context.settings.warehouse.0 else {
        return Ok((changed, unreadable));
    };
    let folder = Location::S3 { bucket: bucket.clone(), key: PREFIX.to_owned() };
    for object in journal.list(&folder).await? {
        let text = match journal.read_text(&object, MAX_FILE_BYTES).await {
            Ok(text) if FailureRecord::is_mentioned_in(&text) => text,
            // It is something else, or a redrive has cleared it meanwhile.
            Err(error) if !matches!(error.kind(), ErrorKind::Input | ErrorKind::Failed) => {
                return Err(error);
            }
            _ => continue,
        };
        match without_erased(&text, targets) {
            Err(error) if error.kind() == ErrorKind::Input => unreadable.push(object.location),
            Err(error) => return Err(error),
            Ok((_, 0)) => {}
            Ok((content, records)) => {
                changed.add(1, records);
                if !only_counts {
                    journal.replace(&object.location, content.map(Bytes::from)).await?;
                }
            }
        }
    }
    Ok((changed, unreadable))
}

/// The object's new text, unless no record is left, and how many records were dropped or changed.
fn without_erased(text: &str, targets: &[&Target]) -> Result<(Option<String>, u64)> {
    let damaged = |_| Error::input("it is not an on-failure record");
    let mut envelope: RawObject = serde_json::from_str(text).map_err(damaged)?;
    // A record without a payload only points into the stream.
    let Some(payload) = envelope.get("payload").map(|payload| payload.get()) else {
        return Ok((None, 0));
    };
    let payload = scalar_text(payload).unwrap_or(payload.into());
    let mut event: RawObject = serde_json::from_str(&payload).map_err(damaged)?;
    let records = event.get("Records").map_or("", |records| records.get());
    let (mut kept, mut changed) = (Vec::new(), 0);
    for json in serde_json::from_str::<Vec<Box<RawValue>>>(records).map_err(damaged)? {
        let now = admitted(&json, targets)?;
        changed += u64::from(now.as_ref().is_none_or(|now| now.get() != json.get()));
        kept.extend(now);
    }
    event.insert("Records".into(), to_raw_value(&kept).map_err(damaged)?);
    let payload = serde_json::to_string(&event).and_then(|it| to_raw_value(&it));
    envelope.insert("payload".into(), payload.map_err(damaged)?);
    let text = serde_json::to_string(&envelope).map_err(damaged)?;
    Ok(((!kept.is_empty()).then_some(text), changed))
}

fn admitted(json: &RawValue, targets: &[&Target]) -> Result<Option<Box<RawValue>>> {
    let event = format!(r#"{{"Records":[{}]}}"#, json.get());
    let Some(entry) = event_entries("the batch", event.into())?.pop() else {
        return Ok(Some(json.to_owned()));
    };
    let (read, mut record) = (Record::of(&entry), Record::of(&entry).clone());
    for target in targets.iter().filter(|target| has_taken_from(target, read)) {
        let is_erased = entry.as_ref().map_or(Ok(false), |change| target.erases(change))?;
        if is_erased || !target.admits_unparsed(&mut record)? {
            return Ok(None);
        }
    }
    if record.json == read.json {
        return Ok(Some(json.to_owned()));
    }
    serde_json::from_slice(&record.json).map(Some).map_err(Error::from_cause)
}

/// The bucket may have other functions' batches, whose tables have other items under the same keys.
fn has_taken_from(target: &Target, record: &Record) -> bool {
    let rules = target.definition();
    record.source_table.as_deref().is_none_or(|table| {
        crate::target::takes_source(&rules.sources, table)
            && (rules.source_tables.is_empty() || rules.source_tables.contains(table))
    })
}
