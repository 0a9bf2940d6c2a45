//! Which keys and tables a command means, and what it does before it is confirmed.

use serde_json::json;

use super::{GONE, all_rows, assert_gone, changes, erase};
use crate::support::records::insert;
use crate::support::{Backend, Lake};

#[test]
fn nothing_changes_in_a_dry_run_or_without_yes() {
    let lake = Lake::new(Backend::Local);
    lake.replay(&changes(GONE), &["--keep-log"]).ok();
    let (files, rows) = (lake.files(""), all_rows(&lake));
    let plan = lake.run(&["erase", GONE, "nobody", "--dry-run"]).ok();
    plan.says("Would erase 2 keys")
        .says("1 row, in 1 data file")
        .says("kept log: 4 records")
        .says("No table had a row of key number 2.");
    lake.run(&["erase", GONE]).exits(2).says("--yes");
    for wrong in [&["idd=AGONE"][..], &["id="], &["id=AGONE", "AGONE"], &["--keys", "missing"]] {
        let run = lake.run(&[&["erase", "--yes"], wrong].concat()).exits(2);
        assert!(run.stderr.contains("next: ") && !run.stderr.contains(GONE), "{run:?}");
    }
    assert_eq!((lake.files(""), all_rows(&lake)), (files, rows));
}

#[test]
fn a_file_of_items_and_partitions_reaches_every_table_that_has_those_names() {
    let lake = Lake::new(Backend::Local);
    let item = |(id, sk): (&str, &str)| insert(1, json!({ "id": id, "sk": sk }));
    let items = [(GONE, "1"), (GONE, "2"), ("b", "AGONE too"), ("b", "2")].map(item);
    lake.replay(&items, &["--mode", "both"]).ok();
    lake.replay(&changes(GONE), &["--table", &lake.table("simple")]).ok();
    let other = lake.write("other.csv", "name\nx\n");
    lake.run(&["backfill", &other, "--key", "name", "--table", &lake.table("other")]).ok();
    let in_warehouse = |arguments: &[&str]| -> crate::support::lake::Run {
        lake.command(arguments).env_remove("DYNABERG_TABLE").output().unwrap().into()
    };
    in_warehouse(&["erase", GONE, "--yes"]).exits(2).says("does not say which column");

    let file = lake.write("keys.txt", "\u{feff}id=AGONE\r\n\r\nid=b sk=AGONE too\r\n");
    let receipt = in_warehouse(&["erase", "--keys", &file, "--yes", "--json"]).ok().json();
    assert_eq!(receipt["tables"].as_array().unwrap().len(), 3);
    assert_eq!(receipt["skipped_tables"], json!([lake.table("other")]));
    assert_gone(&lake);
    assert_eq!(lake.lines("id sk", &[]), ["b|2"]);
}

#[test]
fn a_source_column_narrows_a_key_to_one_source() {
    let lake = Lake::new(Backend::Local);
    lake.configure("[[target]]\nsource_column = \"origin\"\nrename = { id = \"number\" }");
    let from = |table: &str, id: u64| {
        let record = insert(1, json!({ "id": id })).to_string().replace("Things", table);
        serde_json::from_str(&record).unwrap()
    };
    let records = [from("East", 1), from("West", 1), from("East", 2), from("West", 2)];
    lake.replay(&records, &[]).ok();
    erase(&lake, &["1"]);
    erase(&lake, &["id=2", "origin=East"]);
    assert_eq!(lake.replay(&records, &[]).ok().table()["erased"], 3);
    assert_eq!(lake.lines("number origin", &[]), ["2|West"]);
}

#[test]
fn a_name_from_rename_reaches_the_other_tables_of_that_source() {
    let lake = Lake::new(Backend::Local);
    let [renamed, plain, other] = ["renamed", "plain", "other"].map(|name| lake.table(name));
    let product = insert(1, json!({ "id": GONE })).to_string().replace("Things", "Products");
    lake.replay(&[serde_json::from_str(&product).unwrap()], &["--table", &other]).ok();
    lake.replay(&changes(GONE), &["--table", &plain]).ok();
    lake.configure("[[target]]\nrename.id = \"customer\"");
    lake.replay(&changes(GONE), &["--table", &renamed]).ok();
    lake.configure("");
    let mut command = lake.command(&["erase", "customer=AGONE", "--yes", "--json"]);
    let run =
        crate::support::lake::Run::from(command.env_remove("DYNABERG_TABLE").output().unwrap());
    assert_eq!(run.ok().json()["skipped_tables"], json!([other]));
    erase(&lake, &[GONE, "--table", &other]);
    assert_gone(&lake);
}

#[test]
fn the_targets_that_a_flag_leaves_out_are_listed() {
    let (lake, both) = (Lake::new(Backend::Local), ["--mode", "both"]);
    let table = lake.table("chosen");
    lake.replay(&changes(GONE), &[&both[..], &["--table", &table]].concat()).ok();
    lake.configure(&format!("[[target]]\ntable = \"{table}\"\nmode = \"both\""));
    let arguments = ["erase", GONE, "--yes", "--table", &table];
    lake.run(&arguments).ok().says("chosen_history: skipped; --table");
    assert_eq!(
        erase(&lake, &[GONE, "--table", &table])["skipped_tables"],
        json!([format!("{table}_history")])
    );
}
