//! Values as JSON text: plain for people and string columns, typed as DynamoDB writes it.
//! Names come sorted and numbers keep every digit, so equal values give equal text.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::{Item, Value};

impl Value {
    /// What a string column holds for this value: a scalar's own text, else plain JSON.
    pub fn to_text(&self) -> Cow<'_, str> {
        match self {
            Self::String(text) => text.as_str().into(),
            Self::Number(number) => number.as_str().into(),
            Self::Binary(bytes) => BASE64_STANDARD.encode(bytes).into(),
            _ => self.to_plain_json().into(),
        }
    }

    pub fn to_plain_json(&self) -> String {
        text_of(|out| self.write_plain_json(out))
    }

    pub fn write_plain_json(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.extend(b"null"),
            Self::Bool(true) => out.extend(b"true"),
            Self::Bool(false) => out.extend(b"false"),
            Self::Number(number) => out.extend(number.as_str().as_bytes()),
            Self::String(_) | Self::Binary(_) => write_string(out, &self.to_text()),
            Self::Set(_, members) | Self::List(members) => {
                write_array(out, members, Self::write_plain_json)
            }
            Self::Map(item) => write_object(out, item, Self::write_plain_json),
        }
    }

    pub fn write_dynamodb_json(&self, out: &mut Vec<u8>) {
        out.push(b'{');
        write_string(out, self.tag());
        out.push(b':');
        match self {
            Self::Null => out.extend(b"true"),
            Self::Bool(_) => self.write_plain_json(out),
            Self::String(_) | Self::Number(_) | Self::Binary(_) => {
                write_string(out, &self.to_text())
            }
            Self::Set(_, members) => {
                write_array(out, members, |member, out| write_string(out, &member.to_text()))
            }
            Self::List(members) => write_array(out, members, Self::write_dynamodb_json),
            Self::Map(item) => item.write_dynamodb_json(out),
        }
        out.push(b'}');
    }
}

impl Item {
    pub fn to_dynamodb_json(&self) -> String {
        text_of(|out| self.write_dynamodb_json(out))
    }

    pub fn write_dynamodb_json(&self, out: &mut Vec<u8>) {
        write_object(out, self, Value::write_dynamodb_json);
    }
}

fn text_of(write: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut out = Vec::with_capacity(128);
    write(&mut out);
    // Only whole strings and ASCII are written.
    String::from_utf8(out).unwrap_or_default()
}

fn write_string(out: &mut Vec<u8>, text: &str) {
    // Writing a string to memory cannot fail.
    let _ = serde_json::to_writer(out, text);
}

fn write_array(out: &mut Vec<u8>, members: &[Value], write: impl Fn(&Value, &mut Vec<u8>)) {
    out.push(b'[');
    for (at, member) in members.iter().enumerate() {
        if at > 0 {
            out.push(b',');
        }
        write(member, out);
    }
    out.push(b']');
}

fn write_object(out: &mut Vec<u8>, item: &Item, write: impl Fn(&Value, &mut Vec<u8>)) {
    out.push(b'{');
    for (at, (name, value)) in item.iter().enumerate() {
        if at > 0 {
            out.push(b',');
        }
        write_string(out, name);
        out.push(b':');
        write(value, out);
    }
    out.push(b'}');
}

#[cfg(test)]
mod tests {
    use super::super::{Number, SetKind};
    use super::*;

    #[test]
    fn both_forms_are_sorted_and_exact() {
        let digits = "12345678901234567890123456789012345678";
        let item = Item::from_iter([
            ("z\"", Value::Number(Number::parse(digits).unwrap())),
            ("set", Value::set(SetKind::Numbers, vec![10.into(), 9.into(), 10.into()])),
            ("list", Value::List(vec![Value::Null, Value::Bool(true), Value::Binary(vec![0, 1])])),
        ]);
        assert_eq!(
            item.to_dynamodb_json(),
            format!(
                r#"{{"list":{{"L":[{{"NULL":true}},{{"BOOL":true}},{{"B":"AAE="}}]}},"set":{{"NS":["9","10"]}},"z\"":{{"N":"{digits}"}}}}"#
            )
        );
        assert_eq!(
            Value::Map(item).to_text(),
            format!(r#"{{"list":[null,true,"AAE="],"set":[9,10],"z\"":{digits}}}"#)
        );
    }
}
