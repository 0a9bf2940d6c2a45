//! Records of Kinesis Data Streams for DynamoDB, and the wrappers that carry them.

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::draft::{Draft, Place, Reason};
use super::fields::Fields;
use super::streams;
use super::time::record_time;
use crate::change::{Change, Time};
use crate::source::json::scalar_text;

/// As Lambda, Pipes, Firehose or Kinesis's own `get-records` wrap a payload.
pub fn is_wrapper(fields: &Fields<'_>) -> bool {
    fields.data.is_some() && fields.wrapper_id.is_some()
}

pub fn payload(wrapper: &Fields<'_>) -> Result<Vec<u8>, Reason> {
    (wrapper.data.and_then(scalar_text).and_then(|data| BASE64_STANDARD.decode(&*data).ok()))
        .ok_or_else(|| "the Kinesis data is not base64".into())
}

/// A Streams record that was forwarded through Kinesis keeps its sequence number, and is none.
pub fn is_record(fields: &Fields<'_>, is_wrapped: bool) -> bool {
    let is_named = fields.table_name.is_some() && fields.time.is_some();
    fields.record_format.is_some()
        || (fields.sequence.is_none()
            && fields.view_type.is_none()
            && (is_wrapped || is_named || fields.time_precision.is_some()))
}

pub fn draft(fields: &mut Fields<'_>) -> Result<Draft, Reason> {
    let time: Time = record_time(fields)?.ok_or("it has no ApproximateCreationDateTime")?;
    let unplaced = Place::Stream { time: None, sequence: None };
    let draft = Draft::new(streams::op(fields)?, unplaced, fields)?.with_matching_key()?;
    // Kinesis numbers a duplicate anew, so only the content finds its twin.
    let position =
        Change::content_position(time, &draft.key, draft.new.as_ref(), draft.old.as_ref());
    Ok(Draft { place: Place::Known(position), ..draft })
}
