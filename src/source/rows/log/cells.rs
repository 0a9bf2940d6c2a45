//! The cells that describe a change: its operation, its time and its sequence number.

use crate::change::{Number, Time, Value, epoch_time};
use crate::error::Error;
use crate::source::Progress;
use crate::source::rows::spelling::is_local_date;

/// This is in early 1973. A smaller number is more likely a counter than a time.
const PLAUSIBLE_MICROS: i64 = 100_000_000_000_000;
/// The years 1954 to 2119, as a spreadsheet counts days.
const SPREADSHEET_DAYS: std::ops::Range<u32> = 20_000..80_000;
/// A position holds this many digits.
const MAX_SEQUENCE_DIGITS: usize = 999;

pub enum CellError {
    /// The row is rejected for this reason, and reading continues.
    Bad(String),
    /// Every row would have the same problem, so reading stops.
    Ambiguous(Error),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Insert,
    Update,
    Delete,
    /// The halves of an update, from a source that logs whole rows.
    Before,
    After,
    /// The halves of an update, from a source that may log only the changed columns.
    ChangedBefore,
    ChangedAfter,
}

pub fn operation(column: &str, value: &Value) -> Result<Operation, CellError> {
    Ok(match value.to_text().trim().to_ascii_lowercase().as_str() {
        "i" | "ins" | "insert" | "inserted" | "c" | "create" | "created" | "r" | "read"
        | "load" | "+i" => Operation::Insert,
        "u" | "upd" | "update" | "updated" | "m" | "modify" | "modified" | "upsert" | "put" => {
            Operation::Update
        }
        "d" | "del" | "delete" | "deleted" | "remove" | "removed" | "-d" => Operation::Delete,
        "update_preimage" | "update_before" | "-u" => Operation::Before,
        "update_postimage" | "update_after" | "+u" => Operation::After,
        "uo" | "uu" => Operation::ChangedBefore,
        "un" => Operation::ChangedAfter,
        _ => {
            return Err(CellError::Bad(format!(
                "its column {column:?} is not I, U, D or a usual spelling of them"
            )));
        }
    })
}

pub fn time(column: &str, value: &Value, progress: &Progress) -> Result<Time, CellError> {
    let text = value.to_text();
    let text = text.trim();
    if let Some(time) = Time::parse(text) {
        return Ok(time);
    }
    let ambiguous = |cause: &str, hint: String| {
        CellError::Ambiguous(
            Error::input(format!("{text:?} in column {column:?} {cause}")).with_hint(hint),
        )
    };
    if is_local_date(text) {
        let hint =
            "say how it is written, such as --date-format %d/%m/%Y or --date-format %m/%d/%Y";
        return Err(ambiguous(
            "is not ISO 8601, and its day and month are not guessed",
            hint.to_owned(),
        ));
    }
    if let Some(pattern) = Time::packed_date_pattern(text) {
        let hint = format!("if it is a date, pass --date-format '{column}={pattern}'");
        return Err(ambiguous("may be a date or a time since 1970", hint));
    }
    if text
        .split('.')
        .next()
        .and_then(|days| days.parse().ok())
        .is_some_and(|days| SPREADSHEET_DAYS.contains(&days))
    {
        let hint =
            "format the column as a date, such as 2024-03-01 09:30:00, and save the file again";
        return Err(ambiguous("looks like a spreadsheet's count of days", hint.to_owned()));
    }
    let time = epoch_time(text).ok_or_else(|| {
        CellError::Bad(format!("its column {column:?} is neither ISO 8601 nor a time since 1970; --date-format reads other spellings"))
    })?;
    if time.micros() < PLAUSIBLE_MICROS {
        progress.warn(format_args!("column {column:?} has numbers so small that, as seconds since 1970, they are before 1974"));
    }
    Ok(time)
}

/// A whole number, or a log position as PostgreSQL (`16/B374D848`) or SQL Server (`0x2A`, binary) gives it.
pub fn sequence(column: &str, value: &Value) -> Result<Number, CellError> {
    let hexadecimal = |digits: &str| u128::from_str_radix(digits, 16).ok();
    let text = value.to_text();
    let text = text.trim();
    let digits = match (value, text.strip_prefix("0x"), text.split_once('/')) {
        (Value::Binary(bytes), ..) => {
            hexadecimal(&hex::encode(bytes)).map(|number| number.to_string())
        }
        (_, Some(digits), _) => hexadecimal(digits).map(|number| number.to_string()),
        (_, _, Some((high, low))) => {
            hexadecimal(&format!("{high}{low:0>8}")).map(|number| number.to_string())
        }
        // Not `1.2E+15`, which is what a spreadsheet leaves of a long number.
        _ => Some(text.strip_suffix(".0").unwrap_or(text).to_owned()).filter(|text| {
            text.len() <= MAX_SEQUENCE_DIGITS && text.bytes().all(|byte| byte.is_ascii_digit())
        }),
    };
    digits
        .and_then(|digits| Number::parse(&digits))
        .ok_or_else(|| CellError::Bad(format!("its column {column:?} is not a whole number")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sequence_numbers_are_whole_numbers_or_log_positions() {
        let read = |value: Value| sequence("n", &value).ok().map(|number| number.to_string());
        for value in [
            "4294967338".into(),
            "004294967338".into(),
            "4294967338.0".into(),
            4_294_967_338.into(),
            "1/2A".into(),
            "0x010000002a".into(),
            Value::Binary(vec![1, 0, 0, 0, 42]),
        ] {
            assert_eq!(read(value).as_deref(), Some("4294967338"));
        }
        for text in ["-1", "1.5", "1.2E+15", "x", " "] {
            assert_eq!(read(text.into()), None, "{text}");
        }
    }
}
