//! Reads the keys to erase from arguments and from a file's text. No I/O.
//!
//! A key may be personal, so errors give its number or its line, and never its text.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::value::RawValue;

use crate::change::Number;
use crate::error::{Error, Result};
use crate::source::json::{parse_item, scalar_text};

/// Values by name. A value that was given alone has the empty name.
pub type Key = BTreeMap<String, String>;

/// Tells whether a word names a part of any table's key.
pub type IsKeyName<'a> = &'a dyn Fn(&str) -> bool;

/// A key ends where one of its names comes again.
pub fn from_arguments(words: &[String], is_key_name: IsKeyName<'_>) -> Result<Vec<Key>> {
    check_separators(&words.join(" "), is_key_name)?;
    let mut keys: Vec<Key> = Vec::new();
    for (number, word) in (1..).zip(words) {
        let (name, value) =
            part(word, is_key_name).map_err(|error| error.at(format!("argument {number}")))?;
        match keys.last_mut().filter(|key| !key.keys().any(|it| it.eq_ignore_ascii_case(&name))) {
            Some(key) => drop(key.insert(name, value)),
            None => keys.push([(name, value)].into()),
        }
    }
    // In `pk=A sk=1 sk=2`, the last word alone would erase every item with that sort key.
    let names = |key: &Key| key.keys().map(|name| name.to_lowercase()).sorted().collect_vec();
    let mixes = |key: &Key| key.len() > 1 && key.contains_key("");
    if !keys.iter().map(names).all_equal() || keys.iter().any(mixes) {
        return Err(Error::usage("the keys do not all name the same parts").with_hint(
            "write each key in full, as in pk=A sk=1 pk=A sk=2, or put one on each line of --keys",
        ));
    }
    Ok(keys)
}

/// A line has one key: as in the arguments, as a JSON object, or as CSV below a header. Or the
/// whole file is a JSON array.
pub fn from_file(text: &str, is_key_name: IsKeyName<'_>) -> Result<Vec<Key>> {
    if text.contains('\0') {
        return Err(Error::usage("it has NUL bytes, as UTF-16 without a byte order mark does")
            .with_hint("save it as UTF-8"));
    }
    // Files that were joined have a byte order mark each.
    let keys = from_text(&text.replace('\u{feff}', ""), is_key_name)?;
    if keys.is_empty() {
        return Err(
            Error::usage("it has no keys").with_hint("write one key to a line, as in id=42")
        );
    }
    Ok(keys)
}

fn from_text(text: &str, is_key_name: IsKeyName<'_>) -> Result<Vec<Key>> {
    if text.trim_start().starts_with('[') {
        return from_array(text);
    }
    if let Some(keys) = b",;\t".iter().find_map(|it| from_csv(text, *it, is_key_name)) {
        return keys;
    }
    let text = text.replace("\r\n", "\n");
    let lines = (1..).zip(text.split(['\n', '\r']).map(str::trim));
    let key = |(number, line): (u64, &str)| {
        let key = if line.starts_with(['{', '[']) {
            from_json(line)
        } else {
            from_line(line, is_key_name)
        };
        key.map_err(|error| error.at(format!("line {number}")))
    };
    lines.filter(|(_, line)| !line.is_empty()).map(key).collect()
}

fn part(word: &str, is_key_name: IsKeyName<'_>) -> Result<(String, String)> {
    let (name, value) = word.split_once('=').unwrap_or(("", word));
    // Taking a misspelt name for a part of the value would erase nothing, and report success.
    if word.contains('=') && !is_key_name(name.trim()) {
        return Err(Error::usage("what comes before its = names no part of a key").with_hint(
            "`dynaberg status` shows each table's key; write a value that has an = as NAME=VALUE",
        ));
    }
    Ok((name.trim().to_owned(), present(value)?))
}

/// In `pk=A,sk=1` the comma would become part of a value, and nothing would be erased.
fn check_separators(text: &str, is_key_name: IsKeyName<'_>) -> Result<()> {
    let starts_part = |rest: &str| {
        let name = rest.split_once('=').map(|(name, _)| name.trim());
        name.is_some_and(|name| !name.contains([' ', '\t']) && is_key_name(name))
    };
    if text.split([',', ';']).skip(1).any(starts_part) {
        return Err(Error::usage("a comma or semicolon stands between the parts of a key").with_hint(
            "put only a space between them, as in pk=A sk=1; if it belongs to a value, write the key as JSON in --keys",
        ));
    }
    Ok(())
}

fn present(value: &str) -> Result<String> {
    if value.is_empty() {
        return Err(Error::usage("a part of the key has no value")
            .with_hint("give the value; to erase a whole partition, leave out the other parts"));
    }
    Ok(value.to_owned())
}

/// A value may have spaces, so only a word such as `sk=` starts another part.
fn from_line(line: &str, is_key_name: IsKeyName<'_>) -> Result<Key> {
    check_separators(line, is_key_name)?;
    let starts_part = |at: &usize| {
        line[*at..]
            .split_once('=')
            .is_some_and(|it| !it.0.contains([' ', '\t']) && is_key_name(it.0))
    };
    let starts = line.match_indices([' ', '\t']).map(|(at, _)| at + 1).filter(starts_part);
    let mut key = Key::new();
    for (start, end) in [0].into_iter().chain(starts).chain([line.len()]).tuple_windows() {
        let (name, value) = part(line[start..end].trim(), is_key_name)?;
        check_single_value(&name, value.trim())?;
        if key.insert(name, unquoted(value.trim()).to_owned()).is_some()
            || (key.len() > 1 && key.contains_key(""))
        {
            return Err(Error::usage("it has more than one key")
                .with_hint("put each key on a line of its own"));
        }
    }
    Ok(key)
}

/// A misspelt name, or a row of CSV below an unknown header, would pass for a value that no item has.
fn check_single_value(name: &str, value: &str) -> Result<()> {
    let has_name = value.split_whitespace().skip(1).any(|word| word.contains('='));
    let has_columns = name.is_empty() && value.contains([',', ';', '\t']);
    if (has_name || has_columns) && unquoted(value) == value {
        return Err(Error::usage("it seems to have a name or a column that is no part of a key")
            .with_hint("`dynaberg status` shows each table's key; if all of it is one value, put that in quotes"));
    }
    Ok(())
}

fn unquoted(value: &str) -> &str {
    let inside = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(value)
}

/// Its elements are objects, or values that stand alone.
fn from_array(text: &str) -> Result<Vec<Key>> {
    let elements = serde_json::from_str::<Vec<Box<RawValue>>>(text).map_err(|_| {
        Error::usage("it starts with [ and is not a JSON array")
            .with_hint("repair the array, or write one key to a line, as in id=42")
    })?;
    let key = |(number, json): (u64, Box<RawValue>)| {
        let key = match plain_text(&json) {
            Some(value) => present(&value).map(|value| [(String::new(), value)].into()),
            None => from_json(json.get()),
        };
        key.map_err(|error| error.at(format!("key {number}")))
    };
    (1..).zip(elements).map(key).collect()
}

/// A number is spelled as DynamoDB spells it, since that is the text that was hashed.
fn plain_text(json: &RawValue) -> Option<String> {
    let number = Number::parse(json.get()).map(|number| number.as_str().to_owned());
    number.or_else(|| Some(scalar_text(json.get())?.into_owned()))
}

/// DynamoDB JSON, as `aws dynamodb delete-item --key` takes it, or plain JSON.
fn from_json(line: &str) -> Result<Key> {
    let plain = || {
        let members = serde_json::from_str::<BTreeMap<String, Box<RawValue>>>(line).ok()?;
        let text = |(name, json): (String, Box<RawValue>)| Some((name, plain_text(&json)?));
        members.into_iter().map(text).collect()
    };
    let typed = parse_item(line).ok().map(|item| {
        item.iter().map(|(name, value)| (name.to_string(), value.to_text().into_owned())).collect()
    });
    typed.or_else(plain).filter(|key: &Key| !key.is_empty() && !key.contains_key("")).ok_or_else(
        || {
            Error::usage("it is not a JSON object of a key's values")
                .with_hint(r#"write one key to a line, as in {"id": 42} or id=42"#)
        },
    )
}

/// `None` unless the first line is a header that names a part of a key.
fn from_csv(text: &str, delimiter: u8, is_key_name: IsKeyName<'_>) -> Option<Result<Vec<Key>>> {
    let text = Some(text.trim_start()).filter(|text| !text.starts_with('{'))?;
    let mut reader = (csv::ReaderBuilder::new().delimiter(delimiter))
        .trim(csv::Trim::Headers)
        .flexible(true)
        .from_reader(text.as_bytes());
    let header = reader.headers().ok()?.clone();
    let named = header.iter().enumerate().filter(|(_, name)| is_key_name(name)).collect_vec();
    if named.is_empty() {
        return None;
    }
    // Ignoring a misspelt sort key would erase the whole partition.
    if named.len() < header.len() {
        return Some(Err(Error::usage("its header has a column that is no part of a key")
            .with_hint("keep only the key's columns, which `dynaberg status` shows")));
    }
    let rows = std::iter::from_fn(|| {
        let (start, mut row) = (reader.position().byte() as usize, csv::StringRecord::new());
        let has_row = reader.read_record(&mut row);
        let line = text.get(start..reader.position().byte() as usize).unwrap_or_default();
        has_row.map(|has_row| has_row.then(|| trimmed(&row, line))).transpose()
    });
    let rows = rows.filter(|row| !row.as_ref().is_ok_and(|it| it.iter().all(str::is_empty)));
    let key = |(number, row): (u64, csv::Result<csv::StringRecord>)| {
        let row = row.ok().filter(|row| row.len() == header.len()).ok_or_else(|| {
            Error::usage("it does not have the header's columns")
                .with_hint("put a value that has the delimiter in double quotes")
        });
        let part = |(name, value): (&str, &str)| Ok((name.to_owned(), present(value)?));
        row.and_then(|row| header.iter().zip(&row).map(part).collect::<Result<Key>>())
            .map_err(|error| error.at(format!("key {number}")))
    };
    Some((1..).zip(rows).map(key).collect())
}

/// Spaces inside quotes belong to the value. The CSV reader would trim those too.
fn trimmed(row: &csv::StringRecord, line: &str) -> csv::StringRecord {
    let is_quoted = |value: &str| line.contains(&format!("\"{}\"", value.replace('"', "\"\"")));
    row.iter().map(|value| if is_quoted(value) { value } else { value.trim() }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_key_name(name: &str) -> bool {
        ["pk", "sk"].contains(&name.to_lowercase().as_str())
    }

    fn spelled(keys: Result<Vec<Key>>) -> String {
        let key = |key: &Key| key.iter().map(|(name, value)| format!("{name}:{value}")).join("+");
        keys.map_or_else(|error| error.to_string(), |keys| keys.iter().map(key).join(" | "))
    }

    #[test]
    fn arguments_are_whole_keys_or_refused() {
        for (words, expected) in [
            ("1 2", ":1 | :2"),
            ("pk=A sk=1 PK=A sk=a=b", "pk:A+sk:1 | PK:A+sk:a=b"),
            ("pk=A sk=1 sk=2", "the keys do not all name the same parts"),
            ("pk=A 1", "the keys do not all name the same parts"),
            ("pk=A ks=1", "argument 2: what comes before its = names no part of a key"),
            ("pk=A, sk=1", "a comma or semicolon stands between the parts of a key"),
            ("pk=", "argument 1: a part of the key has no value"),
        ] {
            let words = words.split(' ').map(str::to_owned).collect_vec();
            assert_eq!(spelled(from_arguments(&words, &is_key_name)), expected);
        }
    }

    #[test]
    fn a_file_is_read_as_editors_and_spreadsheets_save_it() {
        for (text, expected) in [
            ("1\r\n\r\n \"2\" \rAnn Lee", ":1 | :2 | :Ann Lee"),
            ("pk=Ann Lee\tsk='a b=c'\npk = B", "pk:Ann Lee+sk:a b=c | pk:B"),
            ("\nPK,sk\r\n\"A,1\", 2\r\n,\r\n", "PK:A,1+sk:2"),
            ("pk;sk\nA;1,5", "pk:A+sk:1,5"),
            ("pk\nA\nB\n", "pk:A | pk:B"),
            ("{\"pk\":{\"N\":\"1.0\"}}\n{\"pk\":\"A\",\"sk\":2}", "pk:1 | pk:A+sk:2"),
            ("pk,sk\n\" A \", B \n", "pk: A +sk:B"),
            ("A\n\u{feff}B\npk=Lee, Ann", ":A | :B | pk:Lee, Ann"),
            ("[\"pk\",1.50]", ":pk | :1.5"),
            ("[\n {\n  \"pk\": {\"S\": \"A\"}\n },\n {\"pk\": \"B\"}\n]", "pk:A | pk:B"),
            ("[\"A\",\n", "it starts with [ and is not a JSON array"),
            ("[[\"A\"]]", "key 1: it is not a JSON object of a key's values"),
            ("pk=A, sk=1", "line 1: a comma or semicolon stands between the parts of a key"),
            ("pk=A,sk=1", "line 1: a comma or semicolon stands between the parts of a key"),
            ("A\0\n\0", "it has NUL bytes, as UTF-16 without a byte order mark does"),
            ("\n", "it has no keys"),
            ("pk\n", "it has no keys"),
            ("pk,ks\nA,1", "its header has a column that is no part of a key"),
            ("pk,sk\nA,", "key 1: a part of the key has no value"),
            ("pk,sk\nA", "key 1: it does not have the header's columns"),
            ("pk=A ks=1", "line 1: it seems to have a name or a column that is no part of a key"),
            (
                "who,when\nA,1",
                "line 1: it seems to have a name or a column that is no part of a key",
            ),
            ("pk=A\n\npk=B pk=C", "line 3: it has more than one key"),
            ("{\"pk\":", "line 1: it is not a JSON object of a key's values"),
        ] {
            assert_eq!(spelled(from_file(text, &is_key_name)), expected, "{text:?}");
        }
    }
}
