//! Exact decimal numbers of any size.

use std::cmp::Ordering;
use std::fmt;

use super::Text;

/// DynamoDB needs 168 digits and a double 330. The bound keeps `1E999999999` from filling memory.
const MAX_DIGITS: usize = 1_000;
/// Up to a decimal column's greatest precision.
const POWERS_OF_TEN: [u128; 39] = {
    let (mut powers, mut exponent) = ([1; 39], 1);
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// A number in canonical form: no exponent, no `+`, and no needless zero.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Number(Text);

impl Number {
    /// Reads decimal or exponent notation. `None` if it is neither, or has over 1,000 digits.
    #[inline]
    pub fn parse(text: &str) -> Option<Self> {
        if is_plain(text) { Some(Self(text.into())) } else { Self::normalize(text) }
    }

    fn normalize(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) =
            match unsigned.bytes().position(|byte| matches!(byte, b'e' | b'E')) {
                Some(at) => (&unsigned[..at], Some(unsigned[at + 1..].parse::<i16>().ok()?)),
                None => (unsigned, None),
            };
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let length = whole.len() + fraction.len();
        if length == 0
            || length > MAX_DIGITS
            || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit())
        {
            return None;
        }
        let negative = text.starts_with('-');
        let Some(exponent) = exponent else {
            return Some(Self::from_parts(negative, whole, fraction));
        };
        let padding = usize::from(exponent.unsigned_abs());
        if length + padding > MAX_DIGITS {
            return None;
        }
        let zeros = "0".repeat(padding);
        let digits = [&zeros, whole, fraction, &zeros].concat();
        let (whole, fraction) =
            digits.split_at((padding + whole.len()).checked_add_signed(exponent.into())?);
        Some(Self::from_parts(negative, whole, fraction))
    }

    fn from_parts(negative: bool, whole: &str, fraction: &str) -> Self {
        let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
        let mut text = Text::default();
        if negative && !(whole.is_empty() && fraction.is_empty()) {
            text.push('-');
        }
        text.push_str(if whole.is_empty() { "0" } else { whole });
        if !fraction.is_empty() {
            text.push('.');
            text.push_str(fraction);
        }
        Self(text)
    }

    /// The number `unscaled / 10^scale`.
    pub fn from_scaled(unscaled: i128, scale: u8) -> Self {
        let scale = usize::from(scale);
        let digits = format!("{:0>scale$}", unscaled.unsigned_abs());
        let (whole, fraction) = digits.split_at(digits.len() - scale);
        Self::from_parts(unscaled < 0, whole, fraction)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The digits before and after the point.
    fn parts(&self) -> (&str, &str) {
        let unsigned = &self.0[usize::from(self.is_negative())..];
        let point = unsigned.bytes().position(|byte| byte == b'.');
        point.map_or((unsigned, ""), |at| (&unsigned[..at], &unsigned[at + 1..]))
    }

    fn is_negative(&self) -> bool {
        self.0.starts_with('-')
    }

    /// The number times `10^scale`, if that is whole and has at most `precision` digits.
    pub fn scaled(&self, precision: u8, scale: u8) -> Option<i128> {
        let (whole, fraction) = self.parts();
        let missing = usize::from(scale).checked_sub(fraction.len())?;
        let push = |sum: u128, digit: u8| sum.checked_mul(10)?.checked_add((digit - b'0').into());
        let digits = whole.bytes().chain(fraction.bytes()).try_fold(0, push)?;
        let unscaled = digits.checked_mul(*POWERS_OF_TEN.get(missing)?)?;
        let fits = unscaled < *POWERS_OF_TEN.get(usize::from(precision))?;
        let unscaled = i128::try_from(unscaled).ok().filter(|_| fits)?;
        Some(if self.is_negative() { -unscaled } else { unscaled })
    }

    /// With at most `scale` digits after the point, and a half taken away from zero. `None` if
    /// that has over 38 digits.
    pub fn rounded(&self, scale: u8) -> Option<Self> {
        let (whole, fraction) = self.parts();
        let (kept, dropped) = fraction.split_at(fraction.len().min(scale.into()));
        let magnitude = Self::from_parts(false, whole, kept).scaled(38, scale)?;
        let magnitude = magnitude + i128::from(dropped >= "5");
        Some(Self::from_scaled(if self.is_negative() { -magnitude } else { magnitude }, scale))
    }

    /// Like [`Number::exactly`], but faster for a number so short that a double always holds it.
    pub fn double(&self) -> Option<f64> {
        if self.0.len() <= f64::DIGITS as usize { self.0.parse().ok() } else { self.exactly() }
    }

    /// The number as a binary float or an integer, if that prints back as the same digits.
    pub fn exactly<T: std::str::FromStr + fmt::Display>(&self) -> Option<T> {
        self.0.parse().ok().filter(|parsed| compact_str::format_compact!("{parsed}") == self.0)
    }
}

/// Whether the text is an unsigned number in canonical form, as nearly all of DynamoDB's are.
fn is_plain(text: &str) -> bool {
    let whole = text.bytes().take_while(u8::is_ascii_digit).count();
    text.len() <= MAX_DIGITS
        && match text.as_bytes().split_at(whole) {
            ([] | [b'0', _, ..], _) => false,
            (_, []) => true,
            (_, [b'.', fraction @ .., b'1'..=b'9']) => fraction.iter().all(u8::is_ascii_digit),
            _ => false,
        }
}

impl From<i64> for Number {
    fn from(number: i64) -> Self {
        Self(compact_str::ToCompactString::to_compact_string(&number))
    }
}

impl Ord for Number {
    fn cmp(&self, other: &Self) -> Ordering {
        let (left, right) = (self.parts(), other.parts());
        let magnitude = (left.0.len(), left).cmp(&(right.0.len(), right));
        other.is_negative().cmp(&self.is_negative()).then(if self.is_negative() {
            magnitude.reverse()
        } else {
            magnitude
        })
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(text: &str) -> Number {
        Number::parse(text).unwrap()
    }

    #[test]
    fn every_spelling_of_a_number_becomes_the_same_text() {
        for (spelling, plain) in [
            ("4.5E+3", "4500"),
            ("-0.0", "0"),
            ("+007.50", "7.5"),
            (".5", "0.5"),
            ("5.", "5"),
            ("-12e-4", "-0.0012"),
        ] {
            assert_eq!(number(spelling).as_str(), plain);
        }
        assert_eq!(number("1E-130").as_str(), format!("0.{}1", "0".repeat(129)));
    }

    #[test]
    fn the_short_cuts_change_no_result() {
        let spellings = std::iter::repeat_n(["", "0", "7", "9999999", ".", "-", "e"], 5);
        for text in itertools::Itertools::multi_cartesian_product(spellings).map(|it| it.concat()) {
            let parsed = Number::parse(&text);
            assert_eq!(parsed, Number::normalize(&text), "{text}");
            assert!(parsed.is_none_or(|number| number.double() == number.exactly()), "{text}");
        }
    }

    #[test]
    fn other_text_is_no_number() {
        for text in [
            "",
            "-",
            ".",
            "e5",
            "1e",
            "1,5",
            " 1",
            "NaN",
            "1.2.3",
            "--1",
            "1E9999",
            "1E99999999999",
            "١",
        ] {
            assert_eq!(Number::parse(text), None, "{text}");
        }
    }

    #[test]
    fn numbers_sort_by_value() {
        let sorted = ["-10", "-9.5", "-9", "-0.1", "0", "0.05", "0.5", "2", "10"].map(number);
        assert!(sorted.is_sorted_by(|a, b| a < b));
    }

    #[test]
    fn conversions_are_exact_or_refused() {
        assert_eq!(number("-12.5").scaled(5, 2), Some(-1250));
        assert_eq!(Number::from_scaled(-5, 3), number("-0.005"));
        assert_eq!(number("12.345").scaled(10, 2), None);
        assert_eq!(number("1000").scaled(5, 2), None);
        assert_eq!(number(&"9".repeat(38)).scaled(38, 0), Some(10i128.pow(38) - 1));
        assert_eq!(number("0.1").exactly(), Some(0.1f64));
        assert_eq!(number("9007199254740993").exactly::<f64>(), None);
        assert_eq!(number("1E+125").exactly::<f32>(), None);
    }
}
