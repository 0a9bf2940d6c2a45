//! Converts between our columns and Iceberg's fields.

use std::sync::Arc;

use iceberg::spec::{
    ListType, MapType, NestedField, NestedFieldRef, PrimitiveType, StructType, Type,
};

use crate::error::{Error, Result};
use crate::schema::{Column, ColumnType, NewField};

pub fn to_column(field: &NestedField) -> Result<Column> {
    let kind = kind(&field.field_type).ok_or_else(|| {
        Error::usage(format!(
            "column {} has the type {}, which the native engine does not support",
            field.name, field.field_type
        ))
        .with_hint("drop the column, or write to a new table")
    })?;
    let comment = field.doc.clone().filter(|comment| !comment.is_empty());
    Ok(Column { name: field.name.to_lowercase(), kind, comment })
}

fn kind(stored: &Type) -> Option<ColumnType> {
    let inner = |field: &NestedFieldRef| kind(&field.field_type);
    Some(match stored {
        Type::Primitive(primitive) => match primitive {
            PrimitiveType::Boolean => ColumnType::Boolean,
            PrimitiveType::Int => ColumnType::Int,
            PrimitiveType::Long => ColumnType::Bigint,
            PrimitiveType::Float => ColumnType::Float,
            PrimitiveType::Double => ColumnType::Double,
            PrimitiveType::Decimal { precision, scale } => ColumnType::Decimal {
                precision: (*precision).try_into().ok()?,
                scale: (*scale).try_into().ok()?,
            },
            PrimitiveType::Date => ColumnType::Date,
            PrimitiveType::Timestamp | PrimitiveType::Timestamptz => ColumnType::Timestamp,
            PrimitiveType::String => ColumnType::String,
            PrimitiveType::Binary => ColumnType::Binary,
            _ => return None,
        },
        Type::List(list) => ColumnType::Array(inner(&list.element_field)?.into()),
        Type::Map(map) => {
            let key = inner(&map.key_field).filter(|key| !key.is_nested())?;
            ColumnType::Map(key.into(), inner(&map.value_field)?.into())
        }
        Type::Struct(fields) => {
            let named = |field: &NestedFieldRef| Some((field.name.to_lowercase(), inner(field)?));
            ColumnType::Struct(fields.fields().iter().map(named).collect::<Option<_>>()?)
        }
        Type::Variant(_) => return None,
    })
}

/// Optional fields, with the ids that follow `last_id`.
pub fn from_columns(columns: &[Column], mut last_id: i32) -> Vec<NestedFieldRef> {
    columns.iter().map(|column| from_column(column, &mut last_id)).collect()
}

pub fn from_column(column: &Column, last_id: &mut i32) -> NestedFieldRef {
    let field = field(&column.name, &column.kind, last_id);
    Arc::new(NestedField { doc: column.comment.clone(), ..field })
}

/// The fields, with a new one in the struct that `path` leads to. `None` if there is no such
/// struct, or if it has a field of that name.
pub fn with_field(
    fields: &[NestedFieldRef],
    path: &[String],
    new: &NewField,
    last_id: &mut i32,
) -> Option<Vec<NestedFieldRef>> {
    let mut fields = fields.to_vec();
    let find = |name: &String| fields.iter().position(|field| field.name.to_lowercase() == *name);
    let Some((step, rest)) = path.split_first() else {
        find(&new.name)
            .is_none()
            .then(|| fields.push(field(&new.name, &new.kind, last_id).into()))?;
        return Some(fields);
    };
    let at = find(step)?;
    let mut inside = |inner: &[NestedFieldRef]| with_field(inner, rest, new, last_id);
    let kind = match &*fields[at].field_type {
        Type::Struct(inner) => Type::Struct(StructType::new(inside(inner.fields())?)),
        Type::List(ListType { element_field }) => {
            Type::List(ListType::new(inside(std::slice::from_ref(element_field))?.pop()?))
        }
        Type::Map(MapType { key_field, value_field }) => {
            let value = inside(std::slice::from_ref(value_field))?.pop()?;
            Type::Map(MapType::new(key_field.clone(), value))
        }
        _ => return None,
    };
    *Arc::make_mut(&mut fields[at]).field_type = kind;
    Some(fields)
}

fn field(name: &str, kind: &ColumnType, last_id: &mut i32) -> NestedField {
    *last_id += 1;
    let id = *last_id;
    let stored = match kind {
        ColumnType::Boolean => PrimitiveType::Boolean.into(),
        ColumnType::Int => PrimitiveType::Int.into(),
        ColumnType::Bigint => PrimitiveType::Long.into(),
        ColumnType::Float => PrimitiveType::Float.into(),
        ColumnType::Double => PrimitiveType::Double.into(),
        ColumnType::Decimal { precision, scale } => {
            PrimitiveType::Decimal { precision: (*precision).into(), scale: (*scale).into() }.into()
        }
        ColumnType::Date => PrimitiveType::Date.into(),
        ColumnType::Timestamp => PrimitiveType::Timestamp.into(),
        ColumnType::String => PrimitiveType::String.into(),
        ColumnType::Binary => PrimitiveType::Binary.into(),
        ColumnType::Array(element) => {
            Type::List(ListType::new(field("element", element, last_id).into()))
        }
        ColumnType::Map(key, value) => {
            let key = NestedField { required: true, ..field("key", key, last_id) };
            Type::Map(MapType::new(key.into(), field("value", value, last_id).into()))
        }
        ColumnType::Struct(fields) => Type::Struct(StructType::new(
            fields.iter().map(|(name, kind)| field(name, kind, last_id).into()).collect(),
        )),
    };
    NestedField::optional(id, name, stored)
}
