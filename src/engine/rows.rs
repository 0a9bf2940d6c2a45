//! Helpers that read and reshape Arrow batches.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, BooleanArray, Int64Array, ListArray, MapArray, RecordBatch,
    RecordBatchOptions, StringArray, StructArray, TimestampMicrosecondArray, new_null_array,
};
use arrow_schema::{DataType, Field, FieldRef, SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};

use super::Rows;
use crate::error::{Error, Result};
use crate::schema::{Column, ColumnType};

pub fn column<'a>(rows: &'a RecordBatch, name: &str) -> Result<&'a ArrayRef> {
    typed(rows, name, Some)
}

/// Gets a column that dynaberg relies on, which a user may have dropped or replaced.
fn typed<'a, T>(
    rows: &'a RecordBatch,
    name: &str,
    cast: impl FnOnce(&'a ArrayRef) -> Option<T>,
) -> Result<T> {
    rows.column_by_name(name).and_then(cast).ok_or_else(|| {
        Error::usage(format!("the column {name} is missing or has the wrong type"))
            .with_hint("restore the column, or write to a new table")
    })
}

pub fn texts<'a>(rows: &'a RecordBatch, name: &str) -> Result<&'a StringArray> {
    typed(rows, name, |column| column.as_string_opt())
}

pub fn flags<'a>(rows: &'a RecordBatch, name: &str) -> Result<&'a BooleanArray> {
    typed(rows, name, |column| column.as_boolean_opt())
}

pub fn numbers<'a>(rows: &'a RecordBatch, name: &str) -> Result<&'a Int64Array> {
    typed(rows, name, |column| column.as_primitive_opt())
}

pub fn times<'a>(rows: &'a RecordBatch, name: &str) -> Result<&'a TimestampMicrosecondArray> {
    typed(rows, name, |column| column.as_primitive_opt())
}

pub fn text_at(texts: &StringArray, row: usize) -> Option<&str> {
    texts.is_valid(row).then(|| texts.value(row))
}

pub fn text_column(name: &str) -> Column {
    Column::new(name, ColumnType::String)
}

/// Puts the rows in another schema, matching columns and struct fields by name. One that they lack
/// is NULL.
pub fn reshaped(rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let column =
        |field: &FieldRef| widened(rows.column_by_name(field.name()), field, rows.num_rows());
    let columns = schema.fields().iter().map(column).collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

fn widened(values: Option<&ArrayRef>, field: &Field, count: usize) -> Result<ArrayRef> {
    let Some(values) = values else {
        return Ok(new_null_array(field.data_type(), count));
    };
    let nulls = values.nulls().cloned();
    Ok(match (values.data_type(), field.data_type()) {
        (found, wanted) if found == wanted => values.clone(),
        (DataType::Struct(_), DataType::Struct(fields)) => {
            let child =
                |it: &FieldRef| widened(values.as_struct().column_by_name(it.name()), it, count);
            let children = fields.iter().map(child).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new(fields.clone(), children, nulls)?)
        }
        (DataType::List(_), DataType::List(element)) => {
            let list = values.as_list::<i32>();
            let elements = widened(Some(list.values()), element, list.values().len())?;
            Arc::new(ListArray::try_new(element.clone(), list.offsets().clone(), elements, nulls)?)
        }
        (DataType::Map(..), DataType::Map(entry, _)) => {
            let map = values.as_map();
            let entries: ArrayRef = Arc::new(map.entries().clone());
            let entries = widened(Some(&entries), entry, entries.len())?.as_struct().clone();
            Arc::new(MapArray::try_new(
                entry.clone(),
                map.offsets().clone(),
                entries,
                nulls,
                false,
            )?)
        }
        _ => values.clone(),
    })
}

/// The rows with new values in some of their columns.
pub fn replaced<const N: usize>(
    rows: &RecordBatch,
    replacements: [(&str, ArrayRef); N],
) -> Result<RecordBatch> {
    let mut columns = rows.columns().to_vec();
    for (name, values) in replacements {
        typed(rows, name, |old| (old.data_type() == values.data_type()).then_some(()))?;
        columns[rows.schema_ref().index_of(name)?] = values;
    }
    Ok(RecordBatch::try_new(rows.schema(), columns)?)
}

/// Ends the stream after `limit` rows.
pub fn limited(rows: Rows, limit: Option<usize>) -> Rows {
    let next = |(mut rest, left): (Rows, usize)| async move {
        let batch = if left == 0 { None } else { rest.try_next().await? };
        Ok(batch.map(|rows| {
            let count = rows.num_rows().min(left);
            (rows.slice(0, count), (rest, left - count))
        }))
    };
    stream::try_unfold((rows, limit.unwrap_or(usize::MAX)), next).boxed()
}
