//! The times of records, in every spelling that AWS and its SDKs give them.

use super::fields::Fields;
use crate::change::{Time, epoch_time};
use crate::source::json::scalar_text;

pub(super) fn record_time(fields: &Fields<'_>) -> Result<Option<Time>, &'static str> {
    let parse = |raw| {
        (scalar_text(raw).and_then(|text| epoch_time(&text).or_else(|| Time::parse(&text))))
            .ok_or("ApproximateCreationDateTime is neither a time since 1970 nor ISO 8601")
    };
    fields.time.map(parse).transpose()
}
