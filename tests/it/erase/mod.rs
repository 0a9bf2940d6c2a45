//! `dynaberg erase`: no stored byte holds an erased item, and no earlier input brings it back.

mod afterwards;
mod everywhere;
mod interrupted;
mod requests;
mod spellings;

use serde_json::{Value, json};

use crate::private_values::search::assert_not_stored;
use crate::support::Lake;
use crate::support::lake::Run;
use crate::support::records::{START, insert, modify, remove};

/// In the key and the values of the item to erase. It sorts first, so it is in the files' bounds.
const GONE: &str = "AGONE";

fn item(id: &str, version: u64) -> Value {
    json!({ "id": id, "email": format!("{id}-{version}@example.com") })
}

/// The item's first life, with a removal in it, beside two other items.
fn changes(gone: &str) -> Vec<Value> {
    vec![
        insert(1, item(gone, 1)),
        insert(2, item("kept", 1)),
        modify(3, item(gone, 1), item(gone, 2)),
        insert(4, item("left", 1)),
        remove(5, item(gone, 2)),
        remove(6, item("left", 1)),
        insert(7, item(gone, 3)),
        modify(8, item("kept", 1), item("kept", 2)),
    ]
}

/// A record that becomes a dead letter.
fn broken(at: u64, id: &str) -> Value {
    let mut record = insert(at, item(id, at));
    record["dynamodb"]["NewImage"]["photo"] = json!({ "B": "!!" });
    record
}

/// The present, as records are dated.
fn now() -> u64 {
    chrono::Utc::now().timestamp().unsigned_abs() - START
}

#[track_caller]
fn erase(lake: &Lake, arguments: &[&str]) -> Value {
    let run: Run = lake.run(&[&["erase", "--yes", "--json"], arguments].concat()).ok();
    assert!(!run.stdout.contains(GONE) && !run.stderr.contains(GONE), "{run:?}");
    assert_eq!(run.json()["left"], json!([]));
    run.json()
}

#[track_caller]
fn assert_gone(lake: &Lake) {
    assert_not_stored(lake, GONE);
}

fn all_rows(lake: &Lake) -> Vec<String> {
    lake.lines("id email", &["--all-versions"])
}
