//! Lines of an incremental export: each item's last write within a span of time.

use super::draft::{Draft, Place, Reason};
use super::fields::Fields;
use crate::change::{Number, Op, Position, Time};
use crate::source::json::{Cursor, scalar_text};

/// `has_old_images` comes from the manifest. Only then does a missing one prove an insert.
pub fn draft(fields: &mut Fields<'_>, has_old_images: bool) -> Result<Draft, Reason> {
    let time = (fields.write_time.and_then(write_time))
        .ok_or("Metadata.WriteTimestampMicros is not a time in microseconds")?;
    let op = match (&fields.new, &fields.old) {
        (None, _) => Op::Remove,
        (Some(_), None) if has_old_images => Op::Insert,
        (Some(_), _) => Op::Modify,
    };
    // The write stands in for the run too, so every reading of it is the same change.
    Draft::new(op, Place::Known(Position::copied(time, time)), fields)?.with_matching_key()
}

/// Exports write `{"N": "..."}`; the bare number is taken too.
fn write_time(raw: &str) -> Option<Time> {
    let mut cursor = Cursor::new(raw);
    if cursor.eat(b'{') && cursor.name()? != "N" {
        return None;
    }
    Time::from_micros(Number::parse(&scalar_text(cursor.raw()?)?)?.exactly()?)
}
