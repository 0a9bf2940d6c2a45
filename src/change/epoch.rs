//! Times that records and attributes give as a number since 1970.

use super::{Number, Time, Value};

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

/// The time in an attribute: ISO 8601, or a number since 1970 that does not look like `20240131`.
pub fn attribute_time(value: &Value) -> Option<Time> {
    match value {
        Value::String(text) => Time::parse(text),
        Value::Number(number) if Time::packed_date_pattern(number.as_str()).is_none() => {
            epoch_time(number.as_str())
        }
        _ => None,
    }
}
