//! The forms of a copy, and the faults in them that would pass for deletions.

use std::io::Write;
use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use flate2::write::GzEncoder;
use itertools::Itertools;
use md5::{Digest, Md5};
use serde_json::{Value, json};

use crate::support::lake::Run;
use crate::support::records::image;
use crate::support::{Backend, Lake};

const KEY: [&str; 2] = ["--key", "id"];

fn items(ids: &[u32]) -> Vec<Value> {
    ids.iter().map(|id| image(&json!({ "id": id, "tags": { "SS": ["b", "a"] } }))).collect()
}

fn gzipped(ids: &[u32]) -> Vec<u8> {
    let mut file = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    items(ids).iter().for_each(|item| writeln!(file, "{}", json!({ "Item": item })).unwrap());
    file.finish().unwrap()
}

/// Writes an export of three items into `folder`. `counts` are what its manifest claims.
fn export(lake: &Lake, folder: &str, counts: [u32; 3], mut summary: Value) {
    let listed = [&[1, 2][..], &[], &[3]].into_iter().zip(counts).enumerate().map(|(at, (ids, count))| {
        let (name, content) = (format!("data/{at}.json.gz"), gzipped(ids));
        lake.write(&format!("{folder}/{name}"), &content);
        let checksum = BASE64_STANDARD.encode(Md5::digest(&content));
        json!({ "itemCount": count, "md5Checksum": checksum, "dataFileS3Key": format!("elsewhere/{name}") })
    });
    lake.write(&format!("{folder}/manifest-files.json"), { listed }.join("\n"));
    summary["tableArn"] = json!("arn:aws:dynamodb:us-east-1:111122223333:table/Things");
    lake.write(&format!("{folder}/manifest-summary.json"), summary.to_string());
}

#[test]
fn an_export_is_checked_against_its_manifest_and_dated_five_minutes_early() {
    let lake = Lake::new(Backend::Local);
    let load = |folder: &str| lake.run(&["snapshot", folder, "--key", "id", "--json"]);
    let full = || json!({ "exportTime": "2024-05-14T11:14:20.608Z" });
    export(&lake, "all/short", [2, 0, 2], full());
    load("all/short").exits(1).says("it holds 1 items, but its manifest lists 2");
    export(&lake, "all/edited", [2, 0, 1], full());
    lake.write("all/edited/data/2.json.gz", gzipped(&[4]));
    load("all/edited").exits(1).says("MD5");
    export(
        &lake,
        "all/changes",
        [2, 0, 1],
        json!({ "exportFromTime": "2024-05-14", "exportToTime": "2024-05-15" }),
    );
    load("all/changes").exits(1).says("incremental export");
    export(&lake, "all/whole", [2, 0, 1], full());
    load("all").exits(1).says("more than one export");
    lake.run(&["show"]).exits(1);

    assert_eq!(load("all/whole").ok().finds("3 new").json()["stamp"], "2024-05-14 11:09:20.608000");
    assert_eq!(lake.lines("id tags", &[])[2], r#"3|["a","b"]"#);
    load("all/whole/data").ok().finds("3 identical").says("nothing shows that it is complete");
}

#[test]
fn the_output_of_a_scan_is_taken_only_if_it_is_whole() {
    let lake = Lake::new(Backend::Local);
    let page = |ids: &[u32], mut rest: Value| {
        rest["Items"] = items(ids).into();
        format!("{rest:#}\n")
    };
    let first = page(
        &[1, 2],
        json!({ "Count": 2, "ScannedCount": 2, "LastEvaluatedKey": { "id": { "N": "2" } } }),
    );
    let filtered = page(&[1], json!({ "Count": 1, "ScannedCount": 3, "ConsumedCapacity": null }));
    lake.load(&filtered, &[]).exits(1).says("the scan is filtered");
    lake.load(&first, &KEY).exits(1).says("the scan is truncated");
    lake.load(&page(&[1], json!({ "Count": 3, "ScannedCount": 3 })), &KEY)
        .exits(1)
        .says("the scan is truncated");
    lake.load(&page(&[1], json!({ "NextToken": "abc" })), &KEY)
        .exits(1)
        .says("the scan is truncated");
    lake.load(&first[..first.find("\"LastEv").unwrap()], &KEY).exits(1).says("cut short");
    lake.load(r#"{"Items": [{"id": {"N": "1"}, "b": {"B": "?"}}]}"#, &KEY)
        .exits(1)
        .says("Item.b is not base64");
    let event = lake.event(&[crate::support::records::insert(1, json!({ "id": 1 }))]);
    lake.run(&["snapshot", &event]).exits(1).says("dynaberg replay");
    lake.run(&["show"]).exits(1);

    lake.load(&(first + &page(&[3], json!({ "Count": 1, "ScannedCount": 1 }))), &KEY)
        .ok()
        .finds("3 new");
    lake.load(&filtered, &["--no-deletes"]).ok().finds("1 identical, 2 kept");
    lake.check(&items(&[3, 2, 1]).iter().join("\n"), &[]).ok().finds("3 identical");
    lake.load(&page(&[], json!({ "Count": 0, "ScannedCount": 0 })), &[]).ok().finds("3 deleted");
}

#[test]
fn rows_are_the_same_copy_however_they_were_saved() {
    let lake = Lake::new(Backend::Local);
    lake.load("code,price\n007,12.50\n7,3\n", &["--key", "code"]).ok().finds("2 new");
    lake.check("\u{feff}PRICE;Code\r\n12.5;007\r\n\r\n3.00;7\r\n", &[]).ok().finds("2 identical");
    lake.check("007|12.5\n7|3\n", &["--columns", "code,price"]).ok().finds("2 identical");
    lake.check(r#"[{"code": "7", "price": 3}, {"code": "007", "price": 12.5}]"#, &[])
        .ok()
        .finds("2 identical");

    let mut piped = lake
        .command(&["verify", "-", "--json"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    piped.stdin.take().unwrap().write_all(b"code\tprice\n007\t12.5\n7\t4\n").unwrap();
    Run::from(piped.wait_with_output().unwrap()).exits(1).finds("1 changed, 1 identical");

    // The table's own data files are Parquet, whose types another table takes over.
    let files = format!("{}/{}.db/t/data", lake.warehouse(), lake.id);
    lake.configure("[[target]]\ntable = '{db}.again'\nkey = ['code']\nexclude = ['_cdc_position', '_cdc_rescued']");
    lake.run(&["backfill", &files, "--json"]).ok().finds("2 new");
    assert_eq!(lake.lines("code price", &[]), ["007|12.5", "7|3"]);
}
