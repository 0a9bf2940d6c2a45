//! Typed cells, and their conversion to and from Arrow arrays.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::builder::{
    BinaryBuilder, BooleanBuilder, Date32Builder, Decimal128Builder, Float32Builder,
    Float64Builder, Int32Builder, Int64Builder, StringBuilder, TimestampMicrosecondBuilder,
};
use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type,
    TimestampMicrosecondType,
};
use arrow_array::{Array, ArrayRef, ListArray, MapArray, StructArray};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use arrow_schema::{DataType, Field};

use super::ColumnType;
use crate::change::{Number, Time, Value};
use crate::error::{Error, Result};

/// One value of a known column type.
#[derive(Debug, Clone, PartialEq)]
pub enum Cell<'a> {
    Null,
    Boolean(bool),
    Int(i32),
    Bigint(i64),
    Float(f32),
    Double(f64),
    /// The number times ten to the power of the column's scale.
    Decimal(i128),
    /// Days since 1970.
    Date(i32),
    /// Microseconds since 1970.
    Timestamp(i64),
    String(Cow<'a, str>),
    Binary(Cow<'a, [u8]>),
    Array(Vec<Cell<'a>>),
    Map(Vec<(Cell<'a>, Cell<'a>)>),
    /// One cell for each field of the type.
    Struct(Vec<Cell<'a>>),
}

impl<'a> Cell<'a> {
    pub fn text(text: Option<impl Into<Cow<'a, str>>>) -> Self {
        text.map_or(Self::Null, |text| Self::String(text.into()))
    }

    pub fn time(time: Option<Time>) -> Self {
        time.map_or(Self::Null, |time| Self::Timestamp(time.micros()))
    }

    /// Whether it equals `whole` but for fields that it leaves NULL.
    pub fn is_part_of(&self, whole: &Self) -> bool {
        match (self, whole) {
            (Self::Null, _) => true,
            (Self::Struct(ours), Self::Struct(theirs))
            | (Self::Array(ours), Self::Array(theirs)) => {
                ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| a.is_part_of(b))
            }
            (Self::Map(ours), Self::Map(theirs)) => {
                let is_part =
                    |(a, b): (&(Self, Self), &(Self, Self))| a.0 == b.0 && a.1.is_part_of(&b.1);
                ours.len() == theirs.len() && ours.iter().zip(theirs).all(is_part)
            }
            _ => self == whole,
        }
    }
}

/// Collects one column's cells into an array of [`ColumnType::arrow`].
pub struct ColumnBuilder {
    kind: ColumnType,
    values: Values,
}

enum Values {
    Boolean(BooleanBuilder),
    Int(Int32Builder),
    Bigint(Int64Builder),
    Float(Float32Builder),
    Double(Float64Builder),
    Decimal(Decimal128Builder),
    Date(Date32Builder),
    Timestamp(TimestampMicrosecondBuilder),
    String(StringBuilder),
    Binary(BinaryBuilder),
    Nested { present: NullBufferBuilder, lengths: Vec<usize>, children: Vec<ColumnBuilder> },
}

impl ColumnBuilder {
    pub fn new(kind: &ColumnType) -> Self {
        let nested = |children| Values::Nested {
            present: NullBufferBuilder::new(0),
            lengths: Vec::new(),
            children,
        };
        let values = match kind {
            ColumnType::Boolean => Values::Boolean(BooleanBuilder::new()),
            ColumnType::Int => Values::Int(Int32Builder::new()),
            ColumnType::Bigint => Values::Bigint(Int64Builder::new()),
            ColumnType::Float => Values::Float(Float32Builder::new()),
            ColumnType::Double => Values::Double(Float64Builder::new()),
            ColumnType::Decimal { .. } => {
                Values::Decimal(Decimal128Builder::new().with_data_type(kind.arrow()))
            }
            ColumnType::Date => Values::Date(Date32Builder::new()),
            ColumnType::Timestamp => Values::Timestamp(TimestampMicrosecondBuilder::new()),
            ColumnType::String => Values::String(StringBuilder::new()),
            ColumnType::Binary => Values::Binary(BinaryBuilder::new()),
            ColumnType::Array(element) => nested(vec![Self::new(element)]),
            ColumnType::Map(key, value) => nested(vec![Self::new(key), Self::new(value)]),
            ColumnType::Struct(fields) => {
                nested(fields.iter().map(|(_, kind)| Self::new(kind)).collect())
            }
        };
        Self { kind: kind.clone(), values }
    }

    /// Fails if the cell is of another type.
    pub fn append(&mut self, cell: &Cell<'_>) -> Result<()> {
        match (&mut self.values, cell) {
            (_, Cell::Null) => self.append_null(),
            (Values::Boolean(values), Cell::Boolean(value)) => values.append_value(*value),
            (Values::Int(values), Cell::Int(value)) => values.append_value(*value),
            (Values::Bigint(values), Cell::Bigint(value)) => values.append_value(*value),
            (Values::Float(values), Cell::Float(value)) => values.append_value(*value),
            (Values::Double(values), Cell::Double(value)) => values.append_value(*value),
            (Values::Decimal(values), Cell::Decimal(value)) => values.append_value(*value),
            (Values::Date(values), Cell::Date(value)) => values.append_value(*value),
            (Values::Timestamp(values), Cell::Timestamp(value)) => values.append_value(*value),
            (Values::String(values), Cell::String(value)) => values.append_value(value),
            (Values::Binary(values), Cell::Binary(value)) => values.append_value(value),
            (Values::Nested { present, lengths, children }, cell) => {
                match (&self.kind, cell) {
                    (ColumnType::Array(_), Cell::Array(elements)) => {
                        lengths.push(elements.len());
                        elements.iter().try_for_each(|element| children[0].append(element))?;
                    }
                    (ColumnType::Map(..), Cell::Map(entries)) => {
                        lengths.push(entries.len());
                        entries.iter().try_for_each(|(key, value)| {
                            children[0].append(key).and(children[1].append(value))
                        })?;
                    }
                    (ColumnType::Struct(_), Cell::Struct(fields)) => {
                        children
                            .iter_mut()
                            .zip(fields)
                            .try_for_each(|(child, field)| child.append(field))?;
                    }
                    _ => return Err(mismatch(&self.kind)),
                }
                present.append_non_null();
            }
            _ => return Err(mismatch(&self.kind)),
        }
        Ok(())
    }

    fn append_null(&mut self) {
        match &mut self.values {
            Values::Boolean(values) => values.append_null(),
            Values::Int(values) => values.append_null(),
            Values::Bigint(values) => values.append_null(),
            Values::Float(values) => values.append_null(),
            Values::Double(values) => values.append_null(),
            Values::Decimal(values) => values.append_null(),
            Values::Date(values) => values.append_null(),
            Values::Timestamp(values) => values.append_null(),
            Values::String(values) => values.append_null(),
            Values::Binary(values) => values.append_null(),
            Values::Nested { present, lengths, children } => {
                present.append_null();
                match self.kind {
                    ColumnType::Struct(_) => children.iter_mut().for_each(Self::append_null),
                    _ => lengths.push(0),
                }
            }
        }
    }

    pub fn finish(self) -> Result<ArrayRef> {
        Ok(match self.values {
            Values::Boolean(mut values) => Arc::new(values.finish()),
            Values::Int(mut values) => Arc::new(values.finish()),
            Values::Bigint(mut values) => Arc::new(values.finish()),
            Values::Float(mut values) => Arc::new(values.finish()),
            Values::Double(mut values) => Arc::new(values.finish()),
            Values::Decimal(mut values) => Arc::new(values.finish()),
            Values::Date(mut values) => Arc::new(values.finish()),
            Values::Timestamp(mut values) => Arc::new(values.finish()),
            Values::String(mut values) => Arc::new(values.finish()),
            Values::Binary(mut values) => Arc::new(values.finish()),
            Values::Nested { mut present, lengths, children } => {
                let mut children =
                    children.into_iter().map(Self::finish).collect::<Result<Vec<_>>>()?;
                let (offsets, nulls) = (OffsetBuffer::from_lengths(lengths), present.finish());
                match (&self.kind, self.kind.arrow()) {
                    (_, DataType::List(element)) => {
                        Arc::new(ListArray::try_new(element, offsets, children.remove(0), nulls)?)
                    }
                    (_, DataType::Struct(fields)) => {
                        Arc::new(StructArray::try_new(fields, children, nulls)?)
                    }
                    (ColumnType::Map(key, value), DataType::Map(field, _)) => {
                        let entries = StructArray::try_new(
                            ColumnType::map_fields(key, value),
                            children,
                            None,
                        )?;
                        Arc::new(MapArray::try_new(field, offsets, entries, nulls, false)?)
                    }
                    _ => return Err(mismatch(&self.kind)),
                }
            }
        })
    }
}

fn mismatch(kind: &ColumnType) -> Error {
    Error::failed(format!("a value of another type was put into a column of type {kind}"))
}

/// Reads one cell of an array of [`ColumnType::arrow`] as a value that fits that type again. Dates
/// and timestamps become ISO text. NaN and the infinities become text too, since no item can hold
/// them.
pub fn value_at(array: &dyn Array, row: usize) -> Value {
    read(array, row, true)
}

/// As [`value_at`] without a struct's NULL fields, so that it stays the same when fields are added.
pub fn members_at(array: &dyn Array, row: usize) -> Value {
    read(array, row, false)
}

fn read(array: &dyn Array, row: usize, keeps_null_fields: bool) -> Value {
    let value_at = |array: &dyn Array, row| read(array, row, keeps_null_fields);
    if array.is_null(row) {
        return Value::Null;
    }
    let float =
        |text: String| Number::parse(&text).map_or_else(|| text.as_str().into(), Value::Number);
    let text = |text: Option<String>, raw: i64| {
        text.map_or_else(|| raw.into(), |text| text.as_str().into())
    };
    match array.data_type() {
        DataType::Boolean => Value::Bool(array.as_boolean().value(row)),
        DataType::Int32 => i64::from(array.as_primitive::<Int32Type>().value(row)).into(),
        DataType::Int64 => array.as_primitive::<Int64Type>().value(row).into(),
        DataType::Float32 => float(array.as_primitive::<Float32Type>().value(row).to_string()),
        DataType::Float64 => float(array.as_primitive::<Float64Type>().value(row).to_string()),
        DataType::Decimal128(_, scale) => Value::Number(Number::from_scaled(
            array.as_primitive::<Decimal128Type>().value(row),
            scale.unsigned_abs(),
        )),
        DataType::Date32 => {
            let days = array.as_primitive::<Date32Type>();
            text(days.value_as_date(row).map(|date| date.to_string()), days.value(row).into())
        }
        DataType::Timestamp(..) => {
            let micros = array.as_primitive::<TimestampMicrosecondType>().value(row);
            text(Time::from_micros(micros).map(|time| time.to_string()), micros)
        }
        DataType::Utf8 => array.as_string::<i32>().value(row).into(),
        DataType::Binary => Value::Binary(array.as_binary::<i32>().value(row).to_vec()),
        DataType::List(_) => {
            let elements = array.as_list::<i32>().value(row);
            Value::List((0..elements.len()).map(|at| value_at(&elements, at)).collect())
        }
        DataType::Map(..) => {
            let entries = array.as_map().value(row);
            let entry = |at| {
                (
                    value_at(entries.column(0), at).to_text().into_owned(),
                    value_at(entries.column(1), at),
                )
            };
            Value::Map((0..entries.len()).map(entry).collect())
        }
        DataType::Struct(fields) => {
            let field = |(field, values): (&Arc<Field>, &ArrayRef)| {
                (field.name().clone(), value_at(values, row))
            };
            let members = fields.iter().zip(array.as_struct().columns()).map(field);
            Value::Map(members.filter(|(_, it)| keeps_null_fields || !it.is_null()).collect())
        }
        other => format!("<{other}>").as_str().into(),
    }
}
