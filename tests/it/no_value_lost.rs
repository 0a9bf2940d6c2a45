//! Whatever the table's types, any legal item can be rebuilt from its row and `_cdc_rescued`.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use itertools::Itertools;
use rand::prelude::*;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::support::lake::row;
use crate::support::records::insert;
use crate::support::{Backend, Lake};

on_every_engine!(every_value_is_in_its_column_or_rescued);

const TYPES: [&str; 17] = [
    "boolean",
    "int",
    "bigint",
    "float",
    "double",
    "decimal(10,2)",
    "decimal(38,0)",
    "decimal(38,38)",
    "date",
    "timestamp",
    "string",
    "binary",
    "array<bigint>",
    "array<string>",
    "array<binary>",
    "map<string,double>",
    "struct<a:int,b:array<timestamp>>",
];
/// Attributes with no declared type, which are inferred or meet another in a column.
const UNDECLARED: [&str; 3] = ["free", "Free", "C0"];
const TEXTS: [&str; 12] = [
    "",
    "007",
    "12",
    "-1.5",
    "1E3",
    "true",
    "it's \\ \"é\"\n",
    "[1]",
    "1582-10-10",
    "0001-01-01 00:00:00.000001",
    "2024-02-29 23:59:59.999999",
    "2024-02-29 23:59:59.9999999",
];

fn every_value_is_in_its_column_or_rescued(backend: Backend) {
    let random = &mut StdRng::seed_from_u64(3);
    let attributes = (0..TYPES.len())
        .map(|at| format!("c{at}"))
        .chain(UNDECLARED.map(String::from))
        .collect_vec();
    let item = |id| {
        let mut item: Value =
            attributes.iter().map(|name| (name.clone(), value(random, 0))).collect();
        item["id"] = json!(id);
        item
    };
    let items = (0..if backend == Backend::Local { 2_000 } else { 500 }).map(item).collect_vec();

    let lake = Lake::new(backend);
    lake.configure(&format!(
        "[[target]]\n{}",
        TYPES.iter().enumerate().map(|(at, kind)| format!("columns.c{at} = '{kind}'")).join("\n")
    ));
    let report = lake
        .replay(&items.iter().map(|item| insert(1, item.clone())).collect_vec(), &[])
        .ok()
        .table();

    let (rows, mut rescued_values, mut stored) =
        (lake.rows(&[]), 0, BTreeMap::<String, u32>::new());
    assert_eq!(rows.len(), items.len());
    for (item, row) in items.iter().zip(&rows) {
        let rescued: Value = serde_json::from_str(&row["_cdc_rescued"]).unwrap_or_default();
        for name in attributes.iter().filter(|name| item[*name].get("NULL").is_none()) {
            if let Some(kept) = rescued.get(name) {
                assert_eq!(*kept, item[name], "rescued {name}");
                rescued_values += 1;
            } else {
                assert_eq!(
                    rebuilt(&row[&name.to_lowercase()], &item[name]),
                    item[name],
                    "column {name}"
                );
                *stored.entry(name.clone()).or_default() += 1;
            }
        }
    }
    assert_eq!(report["rescued"]["values"], rescued_values);
    assert!(
        (0..TYPES.len()).all(|at| stored.contains_key(&format!("c{at}"))),
        "some type never held a value: {stored:?}"
    );
}

/// Random DynamoDB JSON, spelled as DynamoDB would: plain numbers and sorted sets.
fn value(random: &mut StdRng, depth: usize) -> Value {
    let bytes = |random: &mut StdRng| {
        BASE64_STANDARD
            .encode((0..random.random_range(0..5)).map(|_| random.random::<u8>()).collect_vec())
    };
    let count = random.random_range(0..3);
    match random.random_range(0..if depth < 3 { 13 } else { 10 }) {
        0 => json!({ "NULL": true }),
        1 => json!({ "BOOL": random.random_bool(0.5) }),
        2..=3 => json!({ "S": TEXTS.choose(random) }),
        4..=6 => json!({ "N": number(random) }),
        7 => json!({ "B": bytes(random) }),
        8 => [
            json!({ "SS": TEXTS.choose_multiple(random, count + 1).sorted().collect_vec() }),
            json!({ "BS": [bytes(random)] }),
        ][count % 2]
            .clone(),
        9 => json!({ "NS": (["-2", "9", "10"][count..]) }),
        10 => json!({ "L": (0..count).map(|_| value(random, depth + 1)).collect_vec() }),
        _ => {
            let names = ["a", "b", "c d"].choose_multiple(random, count).collect_vec();
            json!({ "M": names.into_iter().map(|name| (*name, value(random, depth + 1))).collect::<Value>() })
        }
    }
}

/// Up to 38 significant digits, anywhere in DynamoDB's range.
fn number(random: &mut StdRng) -> String {
    let length = *[1, 2, 7, 8, 10, 16, 17, 19, 38].choose(random).unwrap();
    let digits: String = (0..length).map(|_| random.random_range('1'..='9')).collect();
    let sign = if random.random_bool(0.3) { "-" } else { "" };
    match random.random_range(0..6) {
        0 => format!("{sign}0.{}{digits}", "0".repeat(*[0, 1, 129].choose(random).unwrap())),
        1 => format!("{sign}{digits}{}", "0".repeat(*[1, 38, 87].choose(random).unwrap())),
        2 if length > 2 => format!("{sign}{}.{}", &digits[..length - 2], &digits[length - 2..]),
        _ => format!("{sign}{digits}"),
    }
}

/// The DynamoDB JSON that a cell stands for. `like` lends its type tags and the names of its
/// members; every value comes from the cell.
fn rebuilt(cell: &str, like: &Value) -> Value {
    let (tag, content) = like.as_object().unwrap().iter().next().unwrap();
    let elements = || {
        let elements: Vec<Box<RawValue>> = serde_json::from_str(cell).unwrap();
        elements.into_iter().flat_map(|json| row([(String::new(), json)].into()).into_values())
    };
    let content = match tag.as_str() {
        "NULL" => json!(cell == "NULL"),
        "BOOL" => json!(cell.parse::<bool>().unwrap()),
        // A timestamp column holds a date as its midnight.
        "S" | "N" | "B" => json!(cell.strip_suffix(" 00:00:00.000000").unwrap_or(cell)),
        "SS" | "NS" | "BS" => {
            elements().map(|member| rebuilt(&member, &json!({ "S": "" }))["S"].take()).collect()
        }
        "L" => elements()
            .zip_eq(content.as_array().unwrap())
            .map(|(element, like)| rebuilt(&element, like))
            .collect(),
        _ => {
            // A member that a struct has gained is in a field that is named like a column.
            let members = row(serde_json::from_str(cell).unwrap())
                .into_iter()
                .map(|(name, member)| (name.replace('_', " "), member))
                .filter(|(name, member)| member != "NULL" || content.get(name).is_some());
            let mut members: Value = members
                .map(|(name, member)| (name.clone(), rebuilt(&member, &content[name])))
                .collect();
            // A struct has no field for a NULL member, which is the same as an absent one.
            for (name, like) in
                content.as_object().unwrap().iter().filter(|(_, like)| like.get("NULL").is_some())
            {
                members.as_object_mut().unwrap().entry(name).or_insert(like.clone());
            }
            members
        }
    };
    json!({ tag: content })
}
