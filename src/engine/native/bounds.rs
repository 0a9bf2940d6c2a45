//! The lower and upper bounds that manifests, row groups and pages record, in one form.

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Int32Type, Int64Type, TimestampMicrosecondType,
};
use arrow_schema::{DataType, TimeUnit};
use iceberg::spec::{DataFile, Datum, NestedFieldRef, PrimitiveLiteral, PrimitiveType};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::statistics::Statistics;

use super::table::LoadedTable;

/// A value that sorts as its column does. Floats are left out, because their bounds ignore NaN.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scalar<'a> {
    Number(i128),
    Bytes(&'a [u8]),
}

/// Inclusive bounds, which no value need equal. `None` means that they are unknown.
pub type Bounds<'a> = Option<(Scalar<'a>, Scalar<'a>)>;

/// The values of a text column that a search wants. Both ends are inclusive, and may be absent.
pub struct TextRange<'a> {
    pub field: NestedFieldRef,
    least: Option<&'a str>,
    greatest: Option<&'a str>,
}

impl<'a> TextRange<'a> {
    /// `None` if the table has no such column.
    pub fn of(
        table: &LoadedTable,
        column: &str,
        least: Option<&'a str>,
        greatest: Option<&'a str>,
    ) -> Option<Self> {
        Some(Self { field: table.field(column)?.clone(), least, greatest })
    }

    pub fn overlaps(&self, bounds: Bounds<'_>) -> bool {
        bounds.is_none_or(|(least, greatest)| {
            self.least.is_none_or(|wanted| Scalar::Bytes(wanted.as_bytes()) <= greatest)
                && self.greatest.is_none_or(|wanted| least <= Scalar::Bytes(wanted.as_bytes()))
        })
    }

    pub fn may_be_in(&self, file: &DataFile) -> bool {
        self.overlaps(of_file(file, self.field.id))
    }
}

impl<'a> Scalar<'a> {
    pub fn at(array: &'a dyn Array, row: usize) -> Option<Self> {
        Some(Self::Number(match array.data_type() {
            DataType::Utf8 => {
                return Some(Self::Bytes(array.as_string::<i32>().value(row).as_ref()));
            }
            DataType::Binary => return Some(Self::Bytes(array.as_binary::<i32>().value(row))),
            DataType::LargeBinary => return Some(Self::Bytes(array.as_binary::<i64>().value(row))),
            DataType::Int32 => array.as_primitive::<Int32Type>().value(row).into(),
            DataType::Int64 => array.as_primitive::<Int64Type>().value(row).into(),
            DataType::Date32 => array.as_primitive::<Date32Type>().value(row).into(),
            DataType::Decimal128(..) => array.as_primitive::<Decimal128Type>().value(row),
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                array.as_primitive::<TimestampMicrosecondType>().value(row).into()
            }
            _ => return None,
        }))
    }

    fn of_datum(datum: &'a Datum) -> Option<Self> {
        Some(match datum.literal() {
            PrimitiveLiteral::Int(value) => Self::Number((*value).into()),
            PrimitiveLiteral::Long(value) => Self::Number((*value).into()),
            PrimitiveLiteral::Int128(value) => Self::Number(*value),
            PrimitiveLiteral::String(value) => Self::Bytes(value.as_bytes()),
            PrimitiveLiteral::Binary(value) => Self::Bytes(value),
            _ => return None,
        })
    }

    /// Parquet keeps wide decimals as big-endian bytes.
    fn of_bytes(bytes: &'a [u8], kind: &DataType) -> Option<Self> {
        if !matches!(kind, DataType::Decimal128(..)) {
            return Some(Self::Bytes(bytes));
        }
        let mut wide = [if *bytes.first()? < 0x80 { 0 } else { 0xff }; 16];
        wide[16usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
        Some(Self::Number(i128::from_be_bytes(wide)))
    }

    pub fn to_datum(self, kind: &PrimitiveType) -> Option<Datum> {
        let bytes = match (self, kind) {
            (Self::Bytes(bytes), _) => bytes,
            (Self::Number(number), PrimitiveType::Decimal { .. }) => &number.to_be_bytes(),
            (Self::Number(number), PrimitiveType::Boolean) => &number.to_le_bytes()[..1],
            (Self::Number(number), PrimitiveType::Int | PrimitiveType::Date) => {
                &number.to_le_bytes()[..4]
            }
            (Self::Number(number), _) => &number.to_le_bytes()[..8],
        };
        Datum::try_from_bytes(bytes, kind.clone()).ok()
    }
}

fn numbers<T: Copy + Into<i128>>(least: Option<&T>, greatest: Option<&T>) -> Bounds<'static> {
    Some((Scalar::Number((*least?).into()), Scalar::Number((*greatest?).into())))
}

fn bytes<'a>(least: Option<&'a [u8]>, greatest: Option<&'a [u8]>, kind: &DataType) -> Bounds<'a> {
    Scalar::of_bytes(least?, kind).zip(Scalar::of_bytes(greatest?, kind))
}

pub fn of_file(file: &DataFile, field: i32) -> Bounds<'_> {
    let (least, greatest) = (file.lower_bounds().get(&field)?, file.upper_bounds().get(&field)?);
    Scalar::of_datum(least).zip(Scalar::of_datum(greatest))
}

pub fn of_chunk<'a>(statistics: &'a Statistics, kind: &DataType) -> Bounds<'a> {
    match statistics {
        Statistics::Boolean(values) => numbers(values.min_opt(), values.max_opt()),
        Statistics::Int32(values) => numbers(values.min_opt(), values.max_opt()),
        Statistics::Int64(values) => numbers(values.min_opt(), values.max_opt()),
        // The deprecated fields order bytes as signed.
        Statistics::ByteArray(_) | Statistics::FixedLenByteArray(_)
            if !statistics.is_min_max_deprecated() =>
        {
            bytes(statistics.min_bytes_opt(), statistics.max_bytes_opt(), kind)
        }
        _ => None,
    }
}

pub fn of_page<'a>(index: &'a ColumnIndexMetaData, page: usize, kind: &DataType) -> Bounds<'a> {
    match index {
        ColumnIndexMetaData::NONE => None,
        _ if page as u64 >= index.num_pages() => None,
        ColumnIndexMetaData::INT32(index) => numbers(index.min_value(page), index.max_value(page)),
        ColumnIndexMetaData::INT64(index) => numbers(index.min_value(page), index.max_value(page)),
        ColumnIndexMetaData::BYTE_ARRAY(index)
        | ColumnIndexMetaData::FIXED_LEN_BYTE_ARRAY(index) => {
            bytes(index.min_value(page), index.max_value(page), kind)
        }
        _ => None,
    }
}

/// Whether a file's statistics for a column of type `found` can be compared with `wanted` values.
pub fn are_comparable(found: &DataType, wanted: &DataType) -> bool {
    match (found, wanted) {
        (DataType::Timestamp(found, _), DataType::Timestamp(wanted, _)) => found == wanted,
        (DataType::Decimal128(_, found), DataType::Decimal128(_, wanted)) => found == wanted,
        (DataType::Int32, DataType::Int64) => true,
        _ => found == wanted,
    }
}
