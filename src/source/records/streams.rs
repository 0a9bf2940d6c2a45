//! Records of DynamoDB Streams, as Lambda, Pipes and `get-records` give them.

use serde::Deserialize;

use super::fields::Fields;
use super::parsed::{ParsedChange, PositionSource, Reason};
use super::time::record_time;
use crate::change::{Op, Text};
use crate::error::{Error, Result};
use crate::source::json::scalar_text;

/// A position holds this many digits. DynamoDB's sequence numbers have up to 40.
const MAX_SEQUENCE_DIGITS: usize = 999;

/// Accepts the member names of both Lambda and the Streams API.
#[derive(Deserialize)]
struct Identity {
    #[serde(rename = "type", alias = "Type")]
    kind: String,
    #[serde(rename = "principalId", alias = "PrincipalId")]
    principal: String,
}

/// Also true of a record that has lost its `dynamodb` member.
pub fn is_record(fields: &Fields<'_>) -> bool {
    fields.has_dynamodb || op(fields).is_ok()
}

/// A wrong view type affects every record, so it stops the run instead of making dead letters.
/// A record that holds all that it needs is taken, whatever its view type.
pub fn check_view_type(fields: &Fields<'_>) -> Result<()> {
    if fields.new.is_some() || op(fields).is_ok_and(|op| op.removes()) {
        return Ok(());
    }
    check_view(fields.view_type.and_then(scalar_text).as_deref())
}

pub const VIEW_TYPE_HINT: &str =
    "give the table a stream with the view type NEW_AND_OLD_IMAGES (or NEW_IMAGE)";

pub fn check_view(view_type: Option<&str>) -> Result<()> {
    match view_type {
        Some(view @ ("KEYS_ONLY" | "OLD_IMAGE")) => Err(Error::input(format!(
            "the stream's view type is {view}, so its records lack the items' new values"
        ))
        .with_hint(VIEW_TYPE_HINT)),
        _ => Ok(()),
    }
}

pub fn parse(fields: &mut Fields<'_>) -> Result<ParsedChange, Reason> {
    let sequence = |raw| {
        let is_number = |text: &str| {
            (1..=MAX_SEQUENCE_DIGITS).contains(&text.len())
                && text.bytes().all(|byte| byte.is_ascii_digit())
        };
        (scalar_text(raw).filter(|text| is_number(text)).map(Text::new))
            .ok_or("SequenceNumber is not a whole number")
    };
    let position = PositionSource::Stream {
        time: record_time(fields)?,
        sequence: fields.sequence.map(sequence).transpose()?,
    };
    ParsedChange::new(op(fields)?, position, fields)?.with_matching_key()
}

pub fn op(fields: &Fields<'_>) -> Result<Op, &'static str> {
    match scalar_text(fields.event_name.ok_or("it has no eventName")?).as_deref() {
        Some("INSERT") => Ok(Op::Insert),
        Some("MODIFY") => Ok(Op::Modify),
        Some("REMOVE") if fields.user_identity.is_some_and(is_time_to_live) => Ok(Op::Expire),
        Some("REMOVE") => Ok(Op::Remove),
        _ => Err("eventName is not INSERT, MODIFY or REMOVE"),
    }
}

fn is_time_to_live(identity: &str) -> bool {
    serde_json::from_str(identity).is_ok_and(|Identity { kind, principal }| {
        kind == "Service" && principal == "dynamodb.amazonaws.com"
    })
}
