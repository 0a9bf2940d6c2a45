//! The type for a column of numbers: a time, money, a whole number or a fraction.

use super::types::{Kind, fits};
use super::words::{is_among, words_of};
use crate::change::{Number, Value};
use crate::schema::ColumnType;

const MONEY: &str = "price amount total subtotal cost balance fee fees tax vat discount revenue \
    salary wage payment refund charge spend budget profit shipping tip msrp amt";
/// Words that may follow one of those, as in `amountPaid`. `totalItems` and `priceCents` are counts.
const MONEY_ENDINGS: &str = "usd eur gbp value paid due net gross spent limit";
const TIME_ENDINGS: &str = "at on time timestamp ts date datetime ttl expires expiry expiration \
    expire epoch created updated modified deleted since until seen login";
const UNIT_WORDS: &str = "ms millis s sec secs seconds us micros utc unix";
/// Each unit, with its digits after the point of a microsecond.
const UNITS: [(&str, u8); 3] = [("seconds", 6), ("millis", 3), ("micros", 0)];
/// The years 2000 to 2099, in microseconds. No number is inside them in two units.
const PLAUSIBLE_TIMES: std::ops::Range<i128> = 946_684_800_000_000..4_102_444_800_000_000;
/// Money may grow ten thousand times past the sample's largest amount.
const SPARE_DIGITS: u8 = 4;
/// As the writer gives a fraction.
const FRACTION: ColumnType = ColumnType::Decimal { precision: 38, scale: 9 };

/// The unit in which these are times, if their name and their range both say so.
pub fn epoch_unit(name: &str, numbers: &[Number], is_ttl: bool) -> Option<&'static str> {
    let words = words_of(name);
    let ending = words.iter().rfind(|word| !is_among(word, UNIT_WORDS));
    if !is_ttl && !ending.is_some_and(|word| is_among(word, TIME_ENDINGS)) {
        return None;
    }
    let are_within = |digits: u8, range: &std::ops::Range<i128>| {
        numbers.iter().all(|it| it.scaled(38, digits).is_some_and(|micros| range.contains(&micros)))
    };
    let unit = UNITS.into_iter().find(|(_, digits)| are_within(*digits, &PLAUSIBLE_TIMES));
    // Programs write 0, or the year 9999, for an item that should not expire.
    let any_time = 0..i128::from(crate::change::Time::MAX.micros());
    let in_seconds = Some(UNITS[0]).filter(|(_, digits)| is_ttl && are_within(*digits, &any_time));
    unit.or(in_seconds).map(|(unit, _)| unit)
}

/// A type that holds all of them exactly. `name` is the attribute's or the member's.
pub fn number_type(name: &str, numbers: &[Number]) -> Kind {
    let values: Vec<_> = numbers.iter().cloned().map(Value::Number).collect();
    let holds_all = |kind: &ColumnType| values.iter().all(|value| fits(value, kind));
    let first_of = |kinds: &[ColumnType]| {
        kinds.iter().find(|kind| holds_all(kind)).cloned().unwrap_or(ColumnType::String)
    };
    let most = |count: fn((usize, usize)) -> usize| {
        let most = numbers.iter().map(|number| count(digits(number))).max().unwrap_or(0);
        u8::try_from(most).unwrap_or(u8::MAX).min(38)
    };
    let (whole, scale) = (most(|it| it.0), most(|it| it.1));
    let widest = |scale| ColumnType::Decimal { precision: 38, scale };
    if !is_money(name) {
        let kinds = [ColumnType::Bigint, FRACTION, widest(0), ColumnType::Double, widest(scale)];
        return Kind::Plain(first_of(&kinds));
    }
    let roomy = |scale: u8| {
        let precision = if whole + SPARE_DIGITS + scale <= 18 { 18 } else { 38 };
        ColumnType::Decimal { precision, scale }
    };
    let exact =
        first_of(&[roomy(2), roomy(4), FRACTION, widest(18), ColumnType::Double, widest(scale)]);
    match [2, 4].into_iter().find(|tidy| scale > 9 && numbers.iter().all(|it| is_near(it, *tidy))) {
        Some(tidy) => Kind::Noisy { exact, tidy: roomy(tidy) },
        None => Kind::Plain(exact),
    }
}

pub fn is_money(name: &str) -> bool {
    let words = words_of(name);
    let ending = words.iter().rfind(|word| !is_among(word, MONEY_ENDINGS));
    ending.is_some_and(|word| {
        is_among(word, MONEY) || word.strip_suffix('s').is_some_and(|it| is_among(it, MONEY))
    })
}

/// Before and after the point.
fn digits(number: &Number) -> (usize, usize) {
    let unsigned = number.as_str().trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    (whole.len(), fraction.len())
}

/// Whether only a binary float's error keeps it from having this scale, as in 59.970000000000006.
fn is_near(number: &Number, scale: u8) -> bool {
    let fraction = number.as_str().split_once('.').map_or("", |(_, fraction)| fraction);
    let excess = fraction.get(usize::from(scale)..).unwrap_or_default();
    excess.is_empty() || excess.starts_with("00000") || excess.starts_with("99999")
}
