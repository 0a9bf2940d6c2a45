//! Rows, records and later input agree on which item a key means.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

use super::{GONE, assert_gone, erase};
use crate::support::records::{START, insert};
use crate::support::{Backend, Lake};

fn records(gone: Value, kept: Value) -> [Value; 2] {
    [
        insert(1, json!({ "id": gone, "email": GONE })),
        insert(2, json!({ "id": kept, "email": "kept" })),
    ]
}

fn lake_with(rules: &str, records: &[Value]) -> Lake {
    let lake = Lake::new(Backend::Local);
    lake.configure(&format!("keep_log = true\n[[target]]\n{rules}"));
    lake.replay(records, &[]).ok();
    lake
}

#[track_caller]
fn assert_stays_gone(lake: &Lake, records: &[Value]) {
    assert_gone(lake);
    assert_eq!(lake.replay(records, &[]).ok().table()["erased"], 1);
    assert_eq!(lake.lines("email", &[]), ["kept"]);
}

#[test]
fn a_hashed_key_can_be_given_as_the_table_shows_it() {
    let records = records(json!("ann"), json!("bob"));
    let lake = lake_with("hash = [\"id\"]", &records);
    let rows = lake.lines("email id", &[]);
    erase(&lake, &[rows.iter().find_map(|row| row.strip_prefix("AGONE|")).unwrap()]);
    assert_stays_gone(&lake, &records);
}

#[test]
fn a_hashed_number_in_json_may_have_any_spelling() {
    let records = records(json!(1.5), json!(2));
    let lake = lake_with("hash = [\"id\"]", &records);
    erase(&lake, &["--keys", &lake.write("keys", r#"{"id": 1.50}"#)]);
    assert_stays_gone(&lake, &records);
}

#[test]
fn a_time_near_1970_is_read_in_its_declared_unit() {
    let records = records(json!(86_400_000), json!(86_400));
    let lake = lake_with("columns.id = \"timestamp(millis)\"", &records);
    erase(&lake, &["id=1970-01-02 00:00:00"]);
    assert_stays_gone(&lake, &records);
}

#[test]
fn a_code_with_leading_zeros_is_not_the_number() {
    let lake = lake_with("", &[insert(1, json!({ "id": 7 }))]);
    lake.replay(&[insert(2, json!({ "id": "007", "email": GONE }))], &[]).exits(3);
    erase(&lake, &["007"]);
    assert_gone(&lake);
    assert_eq!(lake.lines("id", &[]), ["7"]);
}

#[test]
fn a_broken_record_is_found_though_its_key_has_escapes() {
    let lake = lake_with("", &[insert(1, json!({ "id": "kept" }))]);
    let replay = |text: &str| {
        let data = BASE64_STANDARD.encode(text);
        let kinesis =
            json!({ "sequenceNumber": "1", "approximateArrivalTimestamp": START, "data": data });
        let event = json!({ "Records": [{ "eventSource": "aws:kinesis", "kinesis": kinesis }] });
        lake.replay(&[event], &[]).exits(3);
    };
    replay(r#"{"dynamodb":{"NewImage":{"size":{"S":"5\" \\"},"id":{"S":"jos\u00e9"},"#);
    assert_eq!(erase(&lake, &["josé"])["tables"][0]["files"]["dead_letters"]["records"], 1);
    replay(r#"{"eventName":"INSERT","dynamodb":{"Keys":{"id":{"X":"jos\u00e9"}}}}"#);
    lake.run(&["erase", "josé", "--yes"]).exits(1).says("has a key's text");
}
