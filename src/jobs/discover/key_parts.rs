//! A composite key's value, cut into its parts.

use std::ops::Range;

use itertools::Itertools;

use super::words::is_in_capitals;
use crate::change::{Text, Time};

/// The first that a value has is its delimiter, since the later ones also occur inside ids.
const DELIMITERS: [&str; 7] = ["#", "|", "::", ":", "/", "$", "~"];
/// These also join the words of one label or one id. The one that comes first in a value counts.
const JOINERS: [&str; 2] = ["_", "-"];
const MAX_LABEL_LENGTH: usize = 32;
const MAX_PARTS: usize = 12;
pub const LEVEL: &str = "item";

#[derive(Default)]
pub struct KeyParts {
    pub delimiter: &'static str,
    /// None if the value is not text.
    pub parts: Vec<Part>,
}

pub struct Part {
    pub text: Text,
    /// Whether a programmer wrote it, as `ORDER` in `ORDER#17`. Any other part is data.
    pub is_label: bool,
    /// Data that makes the key one of another entity, as `2` in `ORDER#17#2` for a line of an order.
    pub starts_level: bool,
}

impl Part {
    fn data(text: Text) -> Self {
        Self { text, is_label: false, starts_level: false }
    }

    fn masked(&self) -> &str {
        if self.is_label { &self.text } else { "*" }
    }

    /// Whether both belong to one run of labels, or to one run of data.
    pub fn runs_into(&self, next: &Self) -> bool {
        self.is_label == next.is_label && !next.starts_level
    }
}

impl KeyParts {
    /// No part is a label yet.
    pub fn of(text: &str) -> Self {
        let whole = times_and_uuids(text);
        let places = |delimiter: &'static str| {
            let found = text.match_indices(delimiter).map(|(at, _)| at);
            // ElectroDB starts its keys with `$`.
            let divides = |at: &usize| {
                !whole.iter().any(|range| range.contains(at)) && (*at > 0 || delimiter != "$")
            };
            let places = found.filter(divides).take(MAX_PARTS - 1).collect_vec();
            (!places.is_empty()).then_some((delimiter, places))
        };
        let found = match text.contains("://") {
            true => DELIMITERS.into_iter().take(2).find_map(places),
            false => (DELIMITERS.into_iter().find_map(places))
                .or_else(|| JOINERS.into_iter().filter_map(places).min_by_key(|it| it.1[0])),
        };
        let (delimiter, places) =
            found.unwrap_or_else(|| ("", start_of_number(text).into_iter().collect()));
        let starts = std::iter::once(0).chain(places.iter().map(|at| at + delimiter.len()));
        let ranges = starts.zip(places.iter().copied().chain([text.len()]));
        let part = |(start, end)| Part::data(text[start..end].into());
        Self { delimiter, parts: ranges.map(part).collect() }
    }

    /// Whether ordinary data has such a delimiter too: names, slugs, paths and random ids.
    pub fn has_weak_delimiter(&self) -> bool {
        self.parts.len() > 1
            && (JOINERS.contains(&self.delimiter) || matches!(self.delimiter, "/" | ""))
    }

    /// Makes one id of data that stands together, as in `REPO#owner#name`. A time stays apart,
    /// unless the delimiter is one that ids have inside them.
    pub fn join_ids(&mut self) {
        let delimiter = self.delimiter;
        let stays_apart =
            |part: &Part| part.is_label || (is_time(&part.text) && !JOINERS.contains(&delimiter));
        let join = |a: Part, b: Part| match stays_apart(&a) || stays_apart(&b) || b.starts_level {
            true => Err((a, b)),
            false => Ok(Part { text: a.text + delimiter + &b.text, ..a }),
        };
        self.parts = std::mem::take(&mut self.parts).into_iter().coalesce(join).collect();
    }

    /// With `*` for each part that is data: `ORDER#*#*`.
    pub fn masked(&self) -> String {
        if self.parts.is_empty() {
            "*".into()
        } else {
            self.parts.iter().map(Part::masked).join(self.delimiter)
        }
    }

    /// As `match` takes it, with one `*` for a run of data: `ORDER#*`.
    pub fn pattern(&self) -> String {
        let mut parts =
            self.parts.iter().dedup_by(|a, b| !a.is_label && a.runs_into(b)).map(Part::masked);
        if self.parts.is_empty() { "*".into() } else { parts.join(self.delimiter) }
    }

    /// Each run of labels as one: `ORDER_ITEM_7` has `ORDER ITEM`.
    pub fn labels(&self) -> Vec<String> {
        let runs = self.parts.chunk_by(Part::runs_into).filter_map(label_of);
        runs.filter(|label| !label.is_empty()).collect()
    }
}

/// The label that a run of parts spells. A level without one is called [`LEVEL`].
fn label_of(run: &[Part]) -> Option<String> {
    match run.first()? {
        first if first.is_label => Some(run.iter().map(|it| &it.text).join(" ").trim().to_owned()),
        first => first.starts_level.then(|| LEVEL.to_owned()),
    }
}

/// Letters, perhaps joined by `_` or `-`. A prefix in capitals may have a few digits, as `OAUTH2`
/// has, and ElectroDB's labels have a version, as in `$order_1`.
pub fn is_word(text: &str, is_prefix: bool) -> bool {
    let name = text.strip_prefix('$').unwrap_or(text);
    let count = |test: fn(char) -> bool| name.chars().filter(|it| test(*it)).count();
    let (letters, digits) = (count(char::is_alphabetic), count(char::is_numeric));
    let has_few_digits = is_prefix && is_in_capitals(name) && digits <= 2 && letters > digits;
    count(|_| true) <= MAX_LABEL_LENGTH
        && name.starts_with(char::is_alphanumeric)
        && name.chars().all(|it| it.is_alphanumeric() || matches!(it, '_' | '-'))
        && (digits == 0 || has_few_digits || (name != text && letters > 0))
}

/// In ISO 8601, or as seconds or milliseconds since 1970.
pub fn is_time(text: &str) -> bool {
    let is_epoch =
        matches!(text.len(), 10 | 13) && text.starts_with('1') && text.parse::<u64>().is_ok();
    is_epoch || Time::parse(text).is_some()
}

/// Where the digits of a key such as `EMP123` start.
fn start_of_number(text: &str) -> Option<usize> {
    let number = text.trim_start_matches(|it: char| it.is_ascii_uppercase());
    let is_number = !number.is_empty() && number.bytes().all(|byte| byte.is_ascii_digit());
    Some(text.len() - number.len()).filter(|at| *at > 0 && is_number)
}

/// Where the text has values with `-` or `:` of their own.
fn times_and_uuids(text: &str) -> Vec<Range<usize>> {
    let mut ranges: Vec<Range<usize>> = Vec::new();
    for (at, _) in text.match_indices('-') {
        if ranges.last().is_some_and(|last| last.contains(&at)) {
            continue;
        }
        let found = |before: usize, length: fn(&str) -> Option<usize>| {
            let start = at.checked_sub(before)?;
            Some(start..start + length(text.get(start..)?)?)
        };
        ranges.extend(found(4, time_length).or_else(|| found(8, uuid_length)));
    }
    ranges
}

/// Of the longest time that the text starts with.
fn time_length(text: &str) -> Option<usize> {
    const LONGEST: usize = "2024-03-01T09:30:00.123456789+01:00".len();
    Time::parse_date(text.get(..10)?)?;
    (10..=LONGEST.min(text.len())).rfind(|end| {
        let rest = text.get(*end..).is_some_and(|rest| !rest.starts_with(char::is_alphanumeric));
        // After `Z`, or without minutes, `-12` is the next part and no offset.
        rest && text[10..*end].rsplit_once('-').is_none_or(|(_, zone)| zone.contains(':'))
            && !text[..*end].ends_with(':')
            && Time::parse(&text[..*end]).is_some()
    })
}

fn uuid_length(text: &str) -> Option<usize> {
    uuid::Uuid::try_parse(text.get(..36)?).ok().map(|_| 36)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_cut_at_its_own_delimiter_and_not_inside_a_time_or_a_uuid() {
        let uuid = "0b5f6c1e-8a3d-4c77-9e21-5d0c7a1b2f34";
        for (key, parts) in [
            ("ORDER#2024-03-01T09:30:00Z#a_1", vec!["ORDER", "2024-03-01T09:30:00Z", "a_1"]),
            ("log:2024-03-01T09:30:00+01:00:7", vec!["log", "2024-03-01T09:30:00+01:00", "7"]),
            ("log-2024-03-01T09:30:00-12", vec!["log", "2024-03-01T09:30:00", "12"]),
            (&format!("user-{uuid}"), vec!["user", uuid]),
            (uuid, vec![uuid]),
            ("$order_1#id_7", vec!["$order_1", "id_7"]),
            ("#META#é", vec!["", "META", "é"]),
            ("éé-é-01", vec!["éé", "é", "01"]),
            ("https://example.com/a", vec!["https://example.com/a"]),
            ("EMP12", vec!["EMP", "12"]),
            ("", vec![""]),
        ] {
            assert_eq!(KeyParts::of(key).parts.iter().map(|it| &it.text).collect_vec(), parts);
        }
    }
}
