//! The times of records, in every spelling that AWS and its SDKs give them.

use super::fields::Fields;
use crate::change::{Number, Time};
use crate::source::json::scalar_text;

pub(super) fn record_time(fields: &Fields<'_>) -> Result<Option<Time>, &'static str> {
    let parse = |raw| {
        (scalar_text(raw).and_then(|text| epoch_time(&text).or_else(|| Time::parse(&text))))
            .ok_or("ApproximateCreationDateTime is neither a time since 1970 nor ISO 8601")
    };
    fields.time.map(parse).transpose()
}

/// Seconds, milliseconds, microseconds or nanoseconds since 1970. The size tells which, for any
/// instant from 1974 to 5138. Digits past the microsecond are cut off; no float is involved.
pub fn epoch_time(text: &str) -> Option<Time> {
    let number = Number::parse(text)?;
    let (whole, fraction) = number.as_str().split_once('.').unwrap_or((number.as_str(), ""));
    let micros_digits = match whole.len() {
        _ if whole.starts_with('-') => return None,
        digits @ ..=11 => digits + 6,
        digits @ ..=14 => digits + 3,
        digits @ ..=17 => digits,
        digits @ ..=20 => digits - 3,
        _ => return None,
    };
    let digits = whole.bytes().chain(fraction.bytes()).chain(std::iter::repeat(b'0'));
    Time::from_micros(
        digits.take(micros_digits).fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0')),
    )
}
