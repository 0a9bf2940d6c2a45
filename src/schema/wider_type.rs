//! The type that would hold a column's present values and those that were rescued from it.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::ColumnType;
use super::evidence::{Evidence, Place};
use super::fit::{Fitting, Loss};
use super::names::{field_of, name_by};
use super::nested::{MAX_STRUCT_FIELDS, MAX_TABLE_FIELDS, is_field_name, names_are_data};
use crate::change::{Item, Number, Value};

const MAX_PRECISION: u8 = 38;
/// The scale of an inferred decimal.
const USUAL_SCALE: u8 = 9;

#[derive(Debug, Clone, Copy)]
pub struct Widening {
    pub fitting: Fitting,
    /// As [`Place::levels`], for the types that have to be inferred.
    pub levels: usize,
}

impl Widening {
    /// Whether none of the values would be rescued.
    pub fn holds(self, kind: &ColumnType, values: &[&Value]) -> bool {
        values.iter().all(|value| {
            let mut loss = Loss::default();
            self.fitting.fit_in_part(value, kind, &mut loss).is_some() && !loss.lacks_members
        })
    }

    /// The type for a column, and whether the column must start to round. Only float noise is
    /// ever rounded away.
    pub fn for_column(self, present: &ColumnType, values: &[&Value]) -> (ColumnType, bool) {
        let clean = values.iter().map(|value| without_noise(value)).collect_vec();
        let kind = self.widened(present, &clean.iter().collect_vec());
        let rounding = Self { fitting: Fitting { rounds: true, ..self.fitting }, ..self };
        if !self.holds(&kind, values) && rounding.holds(&kind, values) {
            return (kind, true);
        }
        (self.widened(present, values), false)
    }

    /// The type for values that have no column or field.
    pub fn inferred(self, values: &[&Value]) -> ColumnType {
        let (mut evidence, mut room) = (Evidence::default(), MAX_TABLE_FIELDS);
        let place = Place { is_key: false, untyped: false, levels: self.levels };
        values.iter().for_each(|value| evidence.observe(value, place));
        self.or_string(evidence.kind(self.fitting.naming, &mut room), values)
    }

    /// Text holds every value.
    fn or_string(self, kind: Option<ColumnType>, values: &[&Value]) -> ColumnType {
        kind.filter(|kind| self.holds(kind, values)).unwrap_or(ColumnType::String)
    }

    fn widened(self, present: &ColumnType, values: &[&Value]) -> ColumnType {
        use ColumnType::*;
        if self.holds(present, values) {
            return present.clone();
        }
        let inner = Self { levels: self.levels.saturating_sub(1), ..self };
        let parts = || values.iter().flat_map(|value| parts(value)).collect_vec();
        let wider = match present {
            Int if self.holds(&Bigint, values) => Some(Bigint),
            // The first fractions say little of later ones, so they get room to spare.
            Int | Bigint => self.decimal(19, 0, values).map(|(whole, scale)| Decimal {
                precision: MAX_PRECISION,
                scale: scale.max(USUAL_SCALE.min(MAX_PRECISION - whole)),
            }),
            Decimal { precision, scale } => self
                .decimal(precision.saturating_sub(*scale), *scale, values)
                .map(|(whole, scale)| Decimal { precision: whole + scale, scale }),
            Float => Some(Double),
            Date => Some(Timestamp),
            Array(element) => Some(Array(inner.widened(element, &parts()).into())),
            Map(key, value) => Some(Map(key.clone(), inner.widened(value, &parts()).into())),
            Struct(fields) => inner.with_members(fields, values),
            Boolean | Double | Timestamp | String | Binary => None,
        };
        self.or_string(wider, values)
    }

    /// The fewest digits before and after the point that hold the values, from these up.
    fn decimal(self, whole: u8, scale: u8, values: &[&Value]) -> Option<(u8, u8)> {
        let holds =
            |precision, scale| self.holds(&ColumnType::Decimal { precision, scale }, values);
        let scale = (scale..=MAX_PRECISION).find(|scale| holds(MAX_PRECISION, *scale))?;
        let precision =
            (whole + scale..=MAX_PRECISION).find(|precision| holds(*precision, scale))?;
        Some((precision - scale, scale))
    }

    /// `None` if a member without a field has a name that is data.
    fn with_members(self, fields: &[(String, ColumnType)], maps: &[&Value]) -> Option<ColumnType> {
        let naming = self.fitting.naming;
        let mut of_fields = vec![Vec::new(); fields.len()];
        let mut without_field = BTreeMap::<String, Vec<&Value>>::new();
        let items =
            maps.iter().filter_map(|it| if let Value::Map(it) = it { Some(it) } else { None });
        for (name, member) in items.flat_map(Item::iter).filter(|(_, member)| !member.is_null()) {
            match field_of(fields, name, naming) {
                Some(at) => of_fields[at].push(member),
                None if is_field_name(name) => {
                    without_field.entry(name_by(naming, name, &[])).or_default().push(member)
                }
                None => return None,
            }
        }
        let uses = without_field.iter().map(|(name, members)| (name.as_str(), members.len()));
        let is_full = fields.len() + without_field.len() > MAX_STRUCT_FIELDS;
        if !without_field.is_empty() && (is_full || names_are_data(maps.len(), uses)) {
            return None;
        }
        let old = fields.iter().zip(&of_fields);
        let old = old.map(|((name, kind), members)| (name.clone(), self.widened(kind, members)));
        let new =
            without_field.iter().map(|(name, members)| (name.clone(), self.inferred(members)));
        Some(ColumnType::Struct(old.chain(new).collect()))
    }
}

fn parts(value: &Value) -> Vec<&Value> {
    match value {
        Value::List(members) | Value::Set(_, members) => members.iter().collect(),
        Value::Map(item) => item.iter().map(|(_, member)| member).collect(),
        _ => Vec::new(),
    }
}

fn without_noise(value: &Value) -> Value {
    match value {
        Value::Number(number) => Value::Number(meant(number).unwrap_or_else(|| number.clone())),
        Value::List(members) => Value::List(members.iter().map(without_noise).collect()),
        Value::Set(kind, members) => Value::set(*kind, members.iter().map(without_noise).collect()),
        Value::Map(item) => {
            Value::Map(item.iter().map(|(name, it)| (name.clone(), without_noise(it))).collect())
        }
        _ => value.clone(),
    }
}

/// The short number that arithmetic on doubles missed, as 59.970000000000006 misses 59.97. Such a
/// number has all of a double's digits, and a run of zeros or nines before the last few.
fn meant(number: &Number) -> Option<Number> {
    let (whole, fraction) = number.as_str().split_once('.')?;
    let digits = [whole, fraction].concat().trim_start_matches(['-', '0']).len();
    let double: f64 = number.as_str().parse().ok()?;
    let [short, longer] = [9, 11].map(|places| Number::parse(&format!("{double:.places$e}")));
    short.filter(|short| {
        (15..=17).contains(&digits) && fraction.len() >= 6 && Some(short) == longer.as_ref()
    })
}

#[cfg(test)]
mod tests {
    use super::super::{ColumnBuilder, value_at};
    use super::*;

    const PLAIN: Widening = Widening {
        fitting: Fitting {
            unit: None,
            one_spelling: false,
            rounds: false,
            naming: crate::config::Naming::Lowercase,
        },
        levels: 0,
    };

    fn n(text: &str) -> Value {
        Value::Number(Number::parse(text).unwrap())
    }

    fn map(members: &[(&str, Value)]) -> Value {
        Value::Map(members.iter().cloned().collect())
    }

    /// What a column reads back as, if it holds the value.
    fn stored(fitting: Fitting, value: &Value, kind: &ColumnType) -> Value {
        let (mut column, mut loss) = (ColumnBuilder::new(kind), Loss::default());
        let cell = fitting.fit_in_part(value, kind, &mut loss).filter(|_| !loss.lacks_members);
        column.append(&cell.unwrap_or_else(|| panic!("{value:?} does not fit {kind}"))).unwrap();
        value_at(&column.finish().unwrap(), 0)
    }

    /// Each type, with the values at its limits.
    fn present_types() -> Vec<(&'static str, Vec<Value>)> {
        let most = format!("{}.{}", "9".repeat(29), "9".repeat(9));
        vec![
            ("int", vec![n("2147483647"), n("-2147483648")]),
            ("bigint", vec![i64::MAX.into(), i64::MIN.into()]),
            ("decimal(12,2)", vec![n("9999999999.99"), n("-0.01")]),
            ("decimal(2,2)", vec![n("-0.99")]),
            ("decimal(38,9)", vec![n(&most), n("0.000000001")]),
            ("float", vec![n("0.1"), n("16777216")]),
            ("double", vec![n("1E-130"), n("1E+125")]),
            ("boolean", vec![Value::Bool(true)]),
            ("binary", vec![Value::Binary(vec![0])]),
            ("date", vec!["0001-01-01".into(), "9999-12-31".into()]),
            ("timestamp", vec!["2024-01-01 00:00:00.000001".into()]),
            ("array<bigint>", vec![Value::List(vec![i64::MAX.into(), Value::Null])]),
            ("map<string,int>", vec![map(&[("a@b", n("2147483647"))])]),
            ("struct<a:int,b:date>", vec![map(&[("a", n("-5")), ("b", "2024-02-29".into())])]),
        ]
    }

    #[test]
    fn the_type_holds_the_present_types_limits_and_any_two_rescued_values() {
        let numbers = "1.5 -0.001 3000000000 1E+30 1E+38 1E-20 1E-130 16777217 0.30000000000000004";
        let mut rescued = numbers.split(' ').map(n).collect_vec();
        rescued.extend(["12.50", "007", "2024-01-01T10:00:00Z"].map(Value::from));
        rescued.extend([Value::Bool(false), Value::Binary(vec![1]), map(&[])]);
        for value in rescued.clone() {
            rescued.push(Value::List(vec![value.clone()]));
            rescued.push(map(&[("a", value.clone())]));
            rescued.push(map(&[("New", value.clone()), ("new", value)]));
        }
        for (present, limits) in present_types() {
            let present: ColumnType = present.parse().unwrap();
            let old = limits.iter().map(|it| stored(PLAIN.fitting, it, &present)).collect_vec();
            for (a, b) in rescued.iter().tuple_combinations() {
                let (kind, rounds) = PLAIN.for_column(&present, &[a, b]);
                assert_eq!(kind.to_string().parse().as_ref(), Ok(&kind));
                for value in old.iter().chain(&[a, b].map(without_noise)) {
                    assert!(PLAIN.fitting.fit(value, &kind).is_some(), "{value:?} in {kind}");
                }
                for value in [a, b] {
                    stored(Fitting { rounds, ..PLAIN.fitting }, value, &kind);
                }
                for value in [a, b] {
                    assert!(PLAIN.fitting.fit(value, &PLAIN.inferred(&[a, b])).is_some());
                }
            }
        }
    }

    #[test]
    fn the_type_is_no_wider_than_is_useful() {
        let (point, noise) = ("struct<x:int,y:int>", n("59.970000000000006"));
        for (present, value, expected, rounds) in [
            ("int", n("3000000000"), "bigint", false),
            ("bigint", n("1.5"), "decimal(38,9)", false),
            ("bigint", n("0.000000000001"), "decimal(38,12)", false),
            ("bigint", n("1E+35"), "decimal(38,2)", false),
            ("bigint", n("1E-20"), "string", false),
            ("bigint", "n/a".into(), "string", false),
            ("bigint", n("100000000000000.5"), "decimal(38,9)", false),
            ("bigint", noise.clone(), "decimal(38,9)", true),
            ("decimal(12,2)", noise.clone(), "decimal(12,2)", true),
            ("decimal(12,2)", n("0.09999999999999432"), "decimal(12,2)", true),
            ("decimal(12,2)", n("1.000000001"), "decimal(19,9)", false),
            ("decimal(12,2)", n("0.3333333333333333"), "decimal(26,16)", false),
            ("decimal(4,2)", n("123.456"), "decimal(6,3)", false),
            ("float", n("16777217"), "double", false),
            ("date", "2024-01-01T10:00:00Z".into(), "timestamp", false),
            ("array<decimal(4,2)>", Value::List(vec![noise]), "array<decimal(4,2)>", true),
            ("array<int>", Value::List(vec!["x".into()]), "array<string>", false),
            (point, map(&[("y", "far".into())]), "struct<x:int,y:string>", false),
            (point, map(&[("Z", Value::Bool(true))]), "struct<x:int,y:int,z:boolean>", false),
            (point, map(&[("ann@example.com", 1.into())]), "string", false),
        ] {
            let (kind, is_rounded) = PLAIN.for_column(&present.parse().unwrap(), &[&value]);
            assert_eq!((kind.to_string().as_str(), is_rounded), (expected, rounds), "{value:?}");
        }
    }

    #[test]
    fn names_that_are_data_get_into_no_type() {
        let typed = Widening { levels: 6, ..PLAIN };
        let names = (b'a'..=b'z').map(|letter| format!("user {}", char::from(letter)));
        let sparse = names.map(|name| map(&[(&name, Value::Bool(true))])).collect_vec();
        let (present, sparse) = ("struct<a:int>".parse().unwrap(), sparse.iter().collect_vec());
        assert_eq!(typed.for_column(&present, &sparse).0, ColumnType::String);
        assert_eq!(typed.inferred(&sparse).to_string(), "map<string,boolean>");
        let one = map(&[("a", 1.into()), ("b", 1.into()), ("c", 1.into()), ("555-0100", 1.into())]);
        assert_eq!(typed.inferred(&[&one]), ColumnType::String);
    }
}
