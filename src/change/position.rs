//! Positions, which order the changes of one key.

use std::fmt;

use super::{Number, Time};

/// Begins a last part that is a hash of the change's content.
const HASHED: &str = "|h:";

/// `<time>|<class>|<tie-break>`, in ASCII without `;`, which sorts the same in Rust and in SQL.
/// It is stored in tables; docs/internals/format.md lists its forms.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position(String);

impl Position {
    /// What follows the time in the positions of a stream or log.
    pub const STREAMED: &str = "|1|";
    /// What follows the time in a [`Position::backdated`].
    pub const BACKDATED: &str = "|1|e:";
    /// What follows the time in the positions of a version that the user wrote.
    pub const ADOPTED: &str = "|0|";
    /// The start and end of such a version if it covers no instant. Both sort below the other
    /// positions of that time.
    pub const ADOPTED_EMPTY: [&str; 2] = ["|-|0", "|-|1"];

    /// A stream record. `None` unless `sequence` is a whole number of at most 999 digits.
    pub fn sequenced(time: Time, sequence: &str) -> Option<Self> {
        let digits = sequence.trim_start_matches('0');
        let is_number = !sequence.is_empty()
            && digits.len() < 1_000
            && digits.bytes().all(|byte| byte.is_ascii_digit());
        let length = [100, 10, 1].map(|unit| b'0' + (digits.len() / unit % 10) as u8);
        let parts =
            [&time.ascii()[..], Self::STREAMED.as_bytes(), &length, b":", digits.as_bytes()];
        String::from_utf8(parts.concat()).ok().filter(|_| is_number).map(Self)
    }

    pub(super) fn hashed(time: Time, hash: &str) -> Self {
        Self(format!("{time}|1{HASHED}{hash}"))
    }

    /// Whether only a hash orders it among the changes of its time, as in a record from Kinesis.
    pub fn is_ordered_by_content(&self) -> bool {
        self.0[Time::WIDTH..].strip_prefix("|1").is_some_and(|rest| rest.starts_with(HASHED))
    }

    /// A row of a plain log. Rows may share a sequence number, so `rank` and then a
    /// `Change::content_hash` keep them apart. `None` as for [`Position::sequenced`].
    pub fn logged(time: Time, sequence: &Number, rank: u32, hash: &str) -> Option<Self> {
        let digits = rank.checked_ilog10().unwrap_or(0) + 1;
        let start = Self::sequenced(time, sequence.as_str())?;
        Some(Self(format!("{start}|{digits:x}:{rank}{HASHED}{hash}")))
    }

    /// Whether the text is that of a [`Position::logged`].
    pub fn is_logged(text: &str) -> bool {
        text.split_once(HASHED).is_some_and(|(place, _)| place.matches('|').count() == 3)
    }

    /// Whether two positions are equal except for their content hash.
    pub fn differ_only_in_content(a: &str, b: &str) -> bool {
        (a.split_once(HASHED).zip(b.split_once(HASHED)))
            .is_some_and(|(a, b)| a.0 == b.0 && a.1 != b.1)
    }

    /// A row of a snapshot or an export. Streams round their times down to the second, so a copied
    /// row sorts at the start of its second, below every stream record of that second.
    pub fn copied(exact: Time, run: Time) -> Self {
        Self(format!("{}|0|{exact}|{run}", exact.start_of_second()))
    }

    /// Whether it is a [`Position::copied`], backdated or not.
    pub fn is_copied(&self) -> bool {
        Self::as_written(&self.0)[Time::WIDTH..].starts_with("|0|")
    }

    /// This position with the time taken from an attribute. Changes of one time keep their order.
    pub fn backdated(&self, time: Time) -> Self {
        Self(format!("{time}{}{self}", Self::BACKDATED))
    }

    pub fn is_backdated(&self) -> bool {
        self.0[Time::WIDTH..].starts_with(Self::BACKDATED)
    }

    /// The position that this one was backdated from.
    pub fn before_backdating(&self) -> Option<Self> {
        Self::parse(self.0[Time::WIDTH..].strip_prefix(Self::BACKDATED)?)
    }

    /// The text of a position as it was before any backdating: when its change was written.
    pub fn as_written(text: &str) -> &str {
        text.get(Time::WIDTH..).and_then(|rest| rest.strip_prefix(Self::BACKDATED)).unwrap_or(text)
    }

    /// Whether the text is the position of a record in a stream or log, not of a copied row.
    pub fn is_streamed(text: &str) -> bool {
        Self::as_written(text)
            .get(Time::WIDTH..)
            .is_some_and(|rest| rest.starts_with(Self::STREAMED))
    }

    /// Reads the text of a position.
    pub fn parse(text: &str) -> Option<Self> {
        let (time, rest) = text.split_at_checked(Time::WIDTH)?;
        let is_plain = rest.starts_with('|')
            && rest.len() < 2_000
            && rest.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b';');
        (is_plain && Time::parse(time)?.to_string() == time).then(|| Self(text.to_owned()))
    }

    /// The time in the text of a position.
    pub fn time_of(text: &str) -> Option<Time> {
        Time::at_start_of(text)
    }

    /// When the change with this position was made in the source, whatever date it was given.
    pub fn time_written(text: &str) -> Option<Time> {
        Self::time_of(Self::as_written(text))
    }

    /// Whether the text is that of a change that was made before this time, or of a version that the
    /// user wrote, whose dates say nothing of that.
    pub fn is_from_before(text: &str, time: Time) -> bool {
        let is_adopted = |rest| rest == Self::ADOPTED || Self::ADOPTED_EMPTY.contains(&rest);
        text.get(Time::WIDTH..).is_some_and(is_adopted)
            || Self::time_written(text).is_none_or(|written| written < time)
    }

    pub fn time(&self) -> Time {
        Self::time_of(&self.0).unwrap_or(Time::EPOCH)
    }

    /// This position with another content hash, or `None` if it has no such hash.
    pub fn rehashed(&self, hash: impl FnOnce() -> String) -> Option<Self> {
        let (place, _) = self.0.split_once(HASHED)?;
        Some(Self(format!("{place}{HASHED}{}", hash())))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_sort_by_time_then_class_then_number() {
        let second = Time::parse("2024-01-01T00:00:05Z").unwrap();
        let sequenced = |time, sequence: &str| Position::sequenced(time, sequence).unwrap();
        let sorted = [
            sequenced(second.plus_micros(-1), "999"),
            Position::copied(second, Time::MAX),
            Position::copied(second.plus_micros(900_000), Time::EPOCH),
            Position::copied(second.plus_micros(900_000), Time::MAX),
            sequenced(second, "0"),
            sequenced(second, "0009"),
            sequenced(second, "10"),
            sequenced(second, &"9".repeat(40)),
            sequenced(second.plus_micros(1), "1"),
        ];
        assert!(sorted.is_sorted_by(|a, b| a < b));
        assert!(
            sorted
                .iter()
                .all(|position| Position::parse(position.as_str()).as_ref() == Some(position))
        );
    }

    #[test]
    fn the_stored_text_is_stable() {
        let position = Position::sequenced(Time::EPOCH, "00111").unwrap();
        assert_eq!(position.as_str(), "1970-01-01 00:00:00.000000|1|003:111");
        assert_eq!(Position::sequenced(Time::EPOCH, "1a"), None);
        let logged = Position::logged(Time::EPOCH, &111.into(), 10, "ab").unwrap();
        assert_eq!(logged.as_str(), "1970-01-01 00:00:00.000000|1|003:111|2:10|h:ab");
    }
}
