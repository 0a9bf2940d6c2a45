//! Converts a value to a cell of a column's type, and tells what the cell lacks of it.

use std::borrow::Cow;

use super::names::field_of;
use super::{Cell, ColumnType};
use crate::change::{Item, Number, Time, Value};
use crate::config::Naming;

/// The unit of a number that is a time since 1970.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EpochUnit {
    Seconds,
    Millis,
    Micros,
}

impl EpochUnit {
    /// How many digits after the point a timestamp holds.
    pub fn digits(self) -> u8 {
        match self {
            Self::Seconds => 6,
            Self::Millis => 3,
            Self::Micros => 0,
        }
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Fitting {
    pub unit: Option<EpochUnit>,
    /// Accepts only a value's canonical text. Keys need this, or two items could get the same key.
    pub one_spelling: bool,
    pub rounds: bool,
    pub naming: Naming,
}

/// How a cell differs from its value.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Loss {
    /// A member of a map has no field in its struct, or does not fit that field.
    pub lacks_members: bool,
    pub is_rounded: bool,
}

impl Fitting {
    /// `None` if anything would be lost.
    pub fn fit<'a>(self, value: &'a Value, kind: &ColumnType) -> Option<Cell<'a>> {
        let mut loss = Loss::default();
        self.fit_in_part(value, kind, &mut loss).filter(|_| loss == Loss::default())
    }

    /// `None` if the column must be NULL. A struct stands without the members that do not fit.
    pub fn fit_in_part<'a>(
        self,
        value: &'a Value,
        kind: &ColumnType,
        loss: &mut Loss,
    ) -> Option<Cell<'a>> {
        let exact = match (value, kind) {
            (Value::Null, _) => Some(Cell::Null),
            (_, ColumnType::String) => Some(Cell::String(value.to_text())),
            (Value::String(text), _) => self.fit_text(text, kind),
            (Value::Number(number), _) => self.fit_number(number, kind),
            (Value::Bool(flag), ColumnType::Boolean) => Some(Cell::Boolean(*flag)),
            (Value::Binary(bytes), ColumnType::Binary) => Some(Cell::Binary(Cow::Borrowed(bytes))),
            (Value::Set(_, members) | Value::List(members), ColumnType::Array(element)) => members
                .iter()
                .map(|member| self.fit_in_part(member, element, loss))
                .collect::<Option<_>>()
                .map(Cell::Array),
            (Value::Map(item), ColumnType::Map(key, value)) => {
                let keys = Self { one_spelling: true, ..self };
                item.iter()
                    .map(|(name, member)| {
                        Some((keys.fit_text(name, key)?, self.fit_in_part(member, value, loss)?))
                    })
                    .collect::<Option<_>>()
                    .map(Cell::Map)
            }
            (Value::Map(item), ColumnType::Struct(fields)) => {
                Some(self.fit_struct(item, fields, loss))
            }
            _ => None,
        };
        exact.or_else(|| self.round(value, kind).inspect(|_| loss.is_rounded = true))
    }

    /// Of two members with one field, the first that fits gets it.
    fn fit_struct<'a>(
        self,
        item: &'a Item,
        fields: &[(String, ColumnType)],
        loss: &mut Loss,
    ) -> Cell<'a> {
        let mut cells = vec![Cell::Null; fields.len()];
        for (name, member) in item.iter().filter(|(_, member)| !member.is_null()) {
            let at = field_of(fields, name, self.naming).filter(|at| cells[*at] == Cell::Null);
            match at.and_then(|at| Some((at, self.fit_in_part(member, &fields[at].1, loss)?))) {
                Some((at, cell)) => cells[at] = cell,
                None => loss.lacks_members = true,
            }
        }
        Cell::Struct(cells)
    }

    /// Gives up only the last digits. A number beyond the type's range still does not fit.
    fn round(self, value: &Value, kind: &ColumnType) -> Option<Cell<'static>> {
        let number = match (value, kind) {
            _ if !self.rounds => return None,
            (Value::String(text), ColumnType::Timestamp) => {
                return Some(Cell::Timestamp(Time::parse(text)?.micros()));
            }
            (Value::String(text), _) => &self.spelled_number(text)?,
            (Value::Number(number), _) => number,
            _ => return None,
        };
        let scale = match kind {
            ColumnType::Int | ColumnType::Bigint => 0,
            ColumnType::Decimal { scale, .. } => *scale,
            ColumnType::Timestamp => self.unit?.digits(),
            ColumnType::Float => {
                return number
                    .as_str()
                    .parse()
                    .ok()
                    .filter(|it: &f32| it.is_finite())
                    .map(Cell::Float);
            }
            ColumnType::Double => {
                return number
                    .as_str()
                    .parse()
                    .ok()
                    .filter(|it: &f64| it.is_finite())
                    .map(Cell::Double);
            }
            _ => return None,
        };
        self.fit_number(&number.rounded(scale)?, kind)
    }

    fn fit_text<'a>(self, text: &'a str, kind: &ColumnType) -> Option<Cell<'a>> {
        match kind {
            ColumnType::String => Some(Cell::String(text.into())),
            ColumnType::Boolean => {
                let spells = |word: &str| {
                    if self.one_spelling { text == word } else { text.eq_ignore_ascii_case(word) }
                };
                (spells("true") || spells("false")).then(|| Cell::Boolean(spells("true")))
            }
            ColumnType::Date => Time::parse_date(text)
                .map(|date| Cell::Date(arrow_array::types::Date32Type::from_naive_date(date))),
            ColumnType::Timestamp => {
                let (time, offset) = Time::parse_with_offset(text)?;
                let fraction = text.split_once('.').map_or("", |(_, rest)| rest);
                let is_finer_than_micros = fraction
                    .bytes()
                    .take_while(u8::is_ascii_digit)
                    .skip(6)
                    .any(|digit| digit != b'0');
                (!is_finer_than_micros && (offset == 0 || !self.one_spelling))
                    .then_some(Cell::Timestamp(time.micros()))
            }
            _ => self.fit_number(&self.spelled_number(text)?, kind),
        }
    }

    /// `12.50` spells a number. `007`, `+1` and `1E3` may be codes, which a number would not keep.
    fn spelled_number(self, text: &str) -> Option<Number> {
        let number = Number::parse(text)?;
        let padding = text.strip_prefix(number.as_str())?;
        let is_padded_fraction = text.contains('.')
            && padding.ends_with('0')
            && padding.bytes().all(|byte| matches!(byte, b'.' | b'0'));
        (padding.is_empty() || (is_padded_fraction && !self.one_spelling)).then_some(number)
    }

    fn fit_number(self, number: &Number, kind: &ColumnType) -> Option<Cell<'static>> {
        match kind {
            ColumnType::Int => number.as_str().parse().ok().map(Cell::Int),
            ColumnType::Bigint => number.as_str().parse().ok().map(Cell::Bigint),
            ColumnType::Float => number.exactly().map(Cell::Float),
            ColumnType::Double => number.double().map(Cell::Double),
            ColumnType::Decimal { precision, scale } => {
                number.scaled(*precision, *scale).map(Cell::Decimal)
            }
            ColumnType::Timestamp => {
                Time::from_micros(number.scaled(38, self.unit?.digits())?.try_into().ok()?)
                    .map(|time| Cell::Timestamp(time.micros()))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{ColumnBuilder, value_at};
    use super::*;

    fn number(text: &str) -> Value {
        Value::Number(Number::parse(text).unwrap())
    }

    /// What a column of this type reads back as, in plain JSON.
    fn stored(fitting: Fitting, value: &Value, kind: &str) -> Option<String> {
        let kind: ColumnType = kind.parse().unwrap();
        let mut column = ColumnBuilder::new(&kind);
        column.append(&fitting.fit(value, &kind)?).unwrap();
        Some(value_at(&column.finish().unwrap(), 0).to_plain_json())
    }

    #[test]
    fn a_value_fits_exactly_or_not_at_all() {
        let map = |members: &[(&str, Value)]| Value::Map(members.iter().cloned().collect());
        for (value, kind, expected) in [
            ("12.50".into(), "decimal(10,2)", Some("12.5")),
            ("12.505".into(), "decimal(10,2)", None),
            ("007".into(), "bigint", None),
            ("00".into(), "bigint", None),
            ("+7".into(), "bigint", None),
            ("1E3".into(), "double", None),
            ("TRUE".into(), "boolean", Some("true")),
            ("maybe".into(), "boolean", None),
            ("2024-02-29".into(), "date", Some("\"2024-02-29\"")),
            ("2024-02-29T10:00:00Z".into(), "date", None),
            (
                "2024-03-01T01:00:00.123456000+01:00".into(),
                "timestamp",
                Some("\"2024-03-01 00:00:00.123456\""),
            ),
            ("2024-03-01T00:00:00.1234567Z".into(), "timestamp", None),
            (number("2147483648"), "int", None),
            (number("1.5"), "bigint", None),
            (number("16777217"), "float", None),
            (number("0.1"), "double", Some("0.1")),
            (number("1700000000"), "timestamp", None),
            (number("4.5E+3"), "string", Some("\"4500\"")),
            (Value::Bool(true), "int", None),
            (Value::Binary(vec![0, 1]), "string", Some("\"AAE=\"")),
            (Value::List(vec![1.into(), Value::Null]), "array<int>", Some("[1,null]")),
            (Value::List(vec![1.into(), "x".into()]), "array<int>", None),
            (map(&[("7", "a".into())]), "map<int,string>", Some(r#"{"7":"a"}"#)),
            (map(&[("7.0", "a".into())]), "map<int,string>", None),
            (
                map(&[("Zip Code", 1.into())]),
                "struct<zip_code:int,city:string>",
                Some(r#"{"city":null,"zip_code":1}"#),
            ),
            (map(&[("street", "a".into())]), "struct<city:string>", None),
            (map(&[("City", "a".into()), ("city", "b".into())]), "struct<city:string>", None),
        ] {
            assert_eq!(
                stored(Fitting::default(), &value, kind).as_deref(),
                expected,
                "{value:?} as {kind}"
            );
        }
    }

    #[test]
    fn a_struct_stands_without_the_members_that_do_not_fit() {
        let kind = "array<struct<zip_code:int,city:string>>".parse().unwrap();
        let member = |zip| [("zipCode", zip), ("city", "Oslo".into())].into_iter().collect();
        let list = Value::List([1.into(), "N1".into()].map(member).map(Value::Map).into());
        let (fitting, mut loss) =
            (Fitting { naming: Naming::SnakeCase, ..Fitting::default() }, Loss::default());
        let element = |zip| Cell::Struct(vec![zip, Cell::text(Some("Oslo"))]);
        assert_eq!(
            fitting.fit_in_part(&list, &kind, &mut loss),
            Some(Cell::Array(vec![element(Cell::Int(1)), element(Cell::Null)]))
        );
        assert_eq!(loss, Loss { lacks_members: true, is_rounded: false });
    }

    #[test]
    fn rounding_takes_a_half_away_from_zero_and_keeps_the_range() {
        let fitting = Fitting { rounds: true, ..Fitting::default() };
        for (value, kind, expected) in [
            (number("59.970000000000006"), "decimal(12,2)", Some(Cell::Decimal(5997))),
            (number("-0.005"), "decimal(3,2)", Some(Cell::Decimal(-1))),
            (number("0.0049"), "decimal(3,2)", Some(Cell::Decimal(0))),
            (number("9.995"), "decimal(3,2)", None),
            ("2.5".into(), "int", Some(Cell::Int(3))),
            (number("9007199254740993"), "double", Some(Cell::Double(9_007_199_254_740_992.0))),
            (number("1E+100"), "float", None),
            (number("1E+100"), "bigint", None),
            ("1970-01-01T00:00:00.0000019Z".into(), "timestamp", Some(Cell::Timestamp(1))),
            ("much".into(), "decimal(3,2)", None),
        ] {
            let (kind, mut loss) = (kind.parse().unwrap(), Loss::default());
            assert_eq!(fitting.fit_in_part(&value, &kind, &mut loss), expected, "{value:?}");
            assert_eq!(loss.is_rounded, expected.is_some());
            assert_eq!(fitting.fit(&value, &kind), None);
        }
    }

    #[test]
    fn a_number_is_a_time_only_given_its_unit() {
        let seconds = Fitting { unit: Some(EpochUnit::Seconds), ..Fitting::default() };
        assert_eq!(
            stored(seconds, &number("1700000000.5"), "timestamp").unwrap(),
            "\"2023-11-14 22:13:20.500000\""
        );
        assert_eq!(stored(seconds, &number("1700000000.0000005"), "timestamp"), None);
        assert_eq!(stored(seconds, &number("1700000000000"), "timestamp"), None);
    }
}
