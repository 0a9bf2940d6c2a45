//! Column types: those that Athena can declare in an Iceberg table.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use itertools::Itertools;

/// This is more than DynamoDB's 32 levels.
const MAX_DEPTH: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum ColumnType {
    Boolean,
    Int,
    Bigint,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Date,
    /// Microseconds in UTC. A zoned column reads as this too.
    Timestamp,
    String,
    Binary,
    Array(Box<ColumnType>),
    Map(Box<ColumnType>, Box<ColumnType>),
    Struct(Vec<(String, ColumnType)>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub kind: ColumnType,
    pub comment: Option<String>,
}

impl Column {
    pub fn new(name: impl Into<String>, kind: ColumnType) -> Self {
        Self { name: name.into(), kind, comment: None }
    }
}

/// The Arrow schema in which engines take and return these columns. All are nullable.
pub fn arrow_schema<'a>(columns: impl IntoIterator<Item = &'a Column>) -> SchemaRef {
    Arc::new(Schema::new(
        columns.into_iter().map(|column| column.kind.field(&column.name)).collect::<Fields>(),
    ))
}

impl ColumnType {
    pub fn is_nested(&self) -> bool {
        matches!(self, Self::Array(_) | Self::Map(..) | Self::Struct(_))
    }

    /// The types directly inside it, by the names that Iceberg's paths give them. Not a map's keys.
    pub fn children(&self) -> Vec<(&str, &Self)> {
        match self {
            Self::Array(element) => vec![("element", element)],
            Self::Map(_, value) => vec![("value", value)],
            Self::Struct(fields) => {
                fields.iter().map(|(name, kind)| (name.as_str(), kind)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Whether it is `other`, perhaps with more struct fields or with them in another order.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Array(ours), Self::Array(theirs)) => ours.covers(theirs),
            (Self::Map(key, ours), Self::Map(their_key, theirs)) => {
                key == their_key && ours.covers(theirs)
            }
            (Self::Struct(ours), Self::Struct(theirs)) => theirs
                .iter()
                .all(|(name, kind)| ours.iter().any(|it| it.0 == *name && it.1.covers(kind))),
            _ => self == other,
        }
    }

    /// Whether SQL's cast to this type gives every value of `old` exactly as it would be stored here.
    pub fn is_cast_from(&self, old: &Self) -> bool {
        let digits = |kind: &Self| match kind {
            Self::Int => Some((10, 0)),
            Self::Bigint => Some((19, 0)),
            Self::Decimal { precision, scale } => Some((precision - scale, *scale)),
            _ => None,
        };
        match (old, self) {
            (_, Self::Decimal { precision, scale }) => digits(old)
                .is_some_and(|(whole, fraction)| whole <= precision - scale && fraction <= *scale),
            (Self::Int, Self::Bigint) | (Self::Date, Self::Timestamp) => true,
            (Self::Int | Self::Bigint | Self::Boolean, Self::String) => true,
            _ => false,
        }
    }

    pub(super) fn field(&self, name: &str) -> Field {
        Field::new(name, self.arrow(), true)
    }

    pub(super) fn map_fields(key: &Self, value: &Self) -> Fields {
        Fields::from(vec![key.field("key").with_nullable(false), value.field("value")])
    }

    pub fn arrow(&self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Int => DataType::Int32,
            Self::Bigint => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal { precision, scale } => {
                DataType::Decimal128(*precision, scale.cast_signed())
            }
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::String => DataType::Utf8,
            Self::Binary => DataType::Binary,
            Self::Array(element) => DataType::List(element.field("element").into()),
            Self::Map(key, value) => DataType::Map(
                Field::new_struct("key_value", Self::map_fields(key, value), false).into(),
                false,
            ),
            Self::Struct(fields) => {
                DataType::Struct(fields.iter().map(|(name, kind)| kind.field(name)).collect())
            }
        }
    }

    /// The type as Athena's DDL and Glue spell it, with `spell` applied to the names of struct fields.
    pub fn render(&self, spell: &dyn Fn(&str) -> String) -> String {
        match self {
            Self::Boolean => "boolean".to_owned(),
            Self::Int => "int".to_owned(),
            Self::Bigint => "bigint".to_owned(),
            Self::Float => "float".to_owned(),
            Self::Double => "double".to_owned(),
            Self::Decimal { precision, scale } => format!("decimal({precision},{scale})"),
            Self::Date => "date".to_owned(),
            Self::Timestamp => "timestamp".to_owned(),
            Self::String => "string".to_owned(),
            Self::Binary => "binary".to_owned(),
            Self::Array(element) => format!("array<{}>", element.render(spell)),
            Self::Map(key, value) => format!("map<{},{}>", key.render(spell), value.render(spell)),
            Self::Struct(fields) => {
                format!(
                    "struct<{}>",
                    fields
                        .iter()
                        .map(|(name, kind)| format!("{}:{}", spell(name), kind.render(spell)))
                        .join(",")
                )
            }
        }
    }

    fn parse(text: &str, depth: usize) -> Option<Self> {
        let text = text.trim();
        let (name, arguments) = match text.find(['<', '(']) {
            Some(at) if depth < MAX_DEPTH => {
                (&text[..at], split_arguments(text[at + 1..].strip_suffix(['>', ')'])?))
            }
            Some(_) => return None,
            None => (text, Vec::new()),
        };
        let inner = |text| Self::parse(text, depth + 1);
        let decimal = |precision: &str, scale: &str| {
            let (precision, scale) = (precision.parse().ok()?, scale.parse().ok()?);
            ((1..=38).contains(&precision) && scale <= precision)
                .then_some(Self::Decimal { precision, scale })
        };
        Some(match (name.trim().to_ascii_lowercase().as_str(), &arguments[..]) {
            ("boolean", []) => Self::Boolean,
            ("int" | "integer", []) => Self::Int,
            ("bigint" | "long", []) => Self::Bigint,
            ("float" | "real", []) => Self::Float,
            ("double", []) => Self::Double,
            ("decimal", [precision]) => decimal(precision, "0")?,
            ("decimal", [precision, scale]) => decimal(precision, scale)?,
            ("date", []) => Self::Date,
            ("timestamp", []) => Self::Timestamp,
            ("string" | "varchar", []) => Self::String,
            ("binary" | "varbinary", []) => Self::Binary,
            ("array", [element]) => Self::Array(inner(element)?.into()),
            ("map", [key, value]) => {
                Self::Map(inner(key).filter(|key| !key.is_nested())?.into(), inner(value)?.into())
            }
            ("struct", [_, ..]) => {
                let fields = arguments.iter().map(|field| {
                    let (name, kind) = field.split_once(':')?;
                    Some((
                        Some(name.trim().trim_matches('`').to_lowercase())
                            .filter(|name| !name.is_empty())?,
                        inner(kind)?,
                    ))
                });
                Self::Struct(
                    fields
                        .collect::<Option<Vec<_>>>()
                        .filter(|fields| fields.iter().map(|field| &field.0).all_unique())?,
                )
            }
            _ => return None,
        })
    }
}

/// Splits at the commas that are inside no bracket.
fn split_arguments(text: &str) -> Vec<&str> {
    let mut depth = 0isize;
    let is_separator = |letter| {
        match letter {
            '<' | '(' => depth += 1,
            '>' | ')' => depth -= 1,
            _ => {}
        }
        letter == ',' && depth == 0
    };
    text.split(is_separator).map(str::trim).collect()
}

impl FromStr for ColumnType {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text, 0).ok_or_else(|| {
            format!("{text:?} is not one of the types boolean, int, bigint, float, double, decimal(p,s), date, timestamp, string, binary, array<t>, map<k,v> and struct<name:t>")
        })
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(&str::to_owned))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn glue_spellings_read_back() {
        let text = "struct<a:decimal(10,2),b:map<string,array<struct<c:int,d:timestamp>>>>";
        assert_eq!(text.parse::<ColumnType>().unwrap().to_string(), text);
        assert_eq!(" DECIMAL(10, 2) ".parse(), Ok(ColumnType::Decimal { precision: 10, scale: 2 }));
    }

    #[test]
    fn other_text_is_no_type() {
        let deep = format!("{}int{}", "array<".repeat(100), ">".repeat(100));
        for text in [
            "",
            "uuid",
            "decimal(39,0)",
            "decimal(2,3)",
            "array<",
            "array<>",
            "map<array<int>,int>",
            "struct<a:int,A:int>",
            &deep,
        ] {
            assert!(text.parse::<ColumnType>().is_err(), "{text}");
        }
    }
}
