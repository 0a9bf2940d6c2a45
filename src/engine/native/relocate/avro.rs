//! Edits the records of a manifest or a manifest list, and keeps all else as its writer left it.

use std::io::Read;

use apache_avro::types::Value;
use apache_avro::{Codec, Reader, Schema, Writer, from_avro_datum, to_avro_datum};

use crate::error::{Error, Result};

const MAGIC: &[u8] = b"Obj\x01";

pub struct AvroFile {
    /// Up to its sync marker. It has Iceberg's field ids, schema and partition spec.
    header: Vec<u8>,
    marker: [u8; 16],
    codec: Codec,
    schema: Schema,
    pub records: Vec<Value>,
}

fn malformed(what: &str) -> Error {
    Error::failed(format!("not an Iceberg manifest or manifest list: {what}"))
}

impl AvroFile {
    pub fn parse(content: &[u8]) -> Result<Self> {
        let mut rest = content.strip_prefix(MAGIC).ok_or_else(|| malformed("not Avro"))?;
        let header_schema = Schema::map(Schema::Bytes);
        let properties = from_avro_datum(&header_schema, &mut rest, None);
        let Value::Map(mut properties) = properties.map_err(Error::from_cause)? else {
            return Err(malformed("no header"));
        };
        let marker = *rest.first_chunk().ok_or_else(|| malformed("no sync marker"))?;
        let header = content[..content.len() - rest.len() + marker.len()].to_vec();
        let codec = match properties.get("avro.codec") {
            Some(Value::Bytes(name)) => String::from_utf8_lossy(name).parse().ok(),
            _ => Some(Codec::Null),
        };
        let Some(Value::Bytes(schema)) = properties.get_mut("avro.schema") else {
            return Err(malformed("no schema"));
        };
        let mut plain = serde_json::from_slice(schema).map_err(Error::from_cause)?;
        remove_logical_types(&mut plain);
        *schema = plain.to_string().into_bytes();
        let plain = to_avro_datum(&header_schema, Value::Map(properties));
        let plain = plain.map_err(Error::from_cause)?;
        let reader = Reader::new(MAGIC.chain(&plain[..]).chain(rest)).map_err(Error::from_cause)?;
        Ok(Self {
            header,
            marker,
            codec: codec.ok_or_else(|| malformed("an unknown codec"))?,
            schema: reader.writer_schema().clone(),
            records: reader.collect::<Result<_, _>>().map_err(Error::from_cause)?,
        })
    }

    pub fn encode(self) -> Result<Vec<u8>> {
        let Self { header, marker, codec, schema, records } = self;
        let mut writer = Writer::append_to_with_codec(&schema, header, codec, marker);
        writer.extend(records).map_err(Error::from_cause)?;
        writer.into_inner().map_err(Error::from_cause)
    }
}

/// The library would write some of them back in another encoding, such as a UUID as text.
fn remove_logical_types(schema: &mut serde_json::Value) {
    match schema {
        serde_json::Value::Object(members) => {
            members.remove("logicalType");
            members.values_mut().for_each(remove_logical_types);
        }
        serde_json::Value::Array(elements) => elements.iter_mut().for_each(remove_logical_types),
        _ => {}
    }
}

fn slot<'a>(record: &'a mut Value, name: &str) -> Option<&'a mut Value> {
    let Value::Record(fields) = record else {
        return None;
    };
    fields.iter_mut().find(|field| field.0 == name).map(|field| &mut field.1)
}

/// A record's field. An optional one is given without its union.
pub fn field<'a>(record: &'a mut Value, name: &str) -> Option<&'a mut Value> {
    match slot(record, name)? {
        Value::Union(_, inner) => Some(inner),
        value => Some(value),
    }
}

pub fn required<'a>(record: &'a mut Value, name: &str) -> Result<&'a mut Value> {
    field(record, name).ok_or_else(|| malformed(&format!("no {name}")))
}

pub fn text<'a>(record: &'a mut Value, name: &str) -> Result<&'a mut String> {
    match required(record, name)? {
        Value::String(text) => Ok(text),
        _ => Err(malformed(&format!("{name} is not text"))),
    }
}

pub fn int(record: &mut Value, name: &str) -> Option<i32> {
    if let Value::Int(number) = field(record, name)? { Some(*number) } else { None }
}

pub fn set_long(record: &mut Value, name: &str, number: u64) -> Result<()> {
    *required(record, name)? = Value::Long(number.cast_signed());
    Ok(())
}

/// Iceberg puts null first in the union of an optional field.
pub fn clear(record: &mut Value, name: &str) {
    if let Some(value @ Value::Union(..)) = slot(record, name) {
        *value = Value::Union(0, Value::Null.into());
    }
}

/// One column's value in `lower_bounds` or `upper_bounds`.
pub fn bound<'a>(file: &'a mut Value, name: &str, column: i32) -> Option<&'a mut Vec<u8>> {
    let Value::Array(pairs) = field(file, name)? else {
        return None;
    };
    let at = pairs.iter_mut().position(|pair| int(pair, "key") == Some(column))?;
    if let Value::Bytes(bytes) = field(&mut pairs[at], "value")? { Some(bytes) } else { None }
}
