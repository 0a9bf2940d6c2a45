//! The native engine's indexes, together with the commands that change or move stored files.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::private_values::search::{assert_not_stored, files_holding};
use crate::support::lambda::wait_for;
use crate::support::records::modify;
use crate::support::{Backend, Lake};

const ITEMS: u64 = 500;
const GONE: &str = "AGONE";
/// Short and unlike all other text, so that its first copy in a row index is not compressed.
const PRIVATE: &str = "PRIVXYZ";

/// So large that a file of all items has both indexes.
fn item(number: u64, round: u64) -> Value {
    let noise = (0..40).map(|part| hex::encode(Sha256::digest(format!("{number} {part}"))));
    let id = if number == 0 { GONE.to_owned() } else { format!("k{number}") };
    let lines = json!([{ "count": number, "tags": ["a", "b"] }, { "count": 1, "tags": ["c"] }]);
    json!({ "id": id, "round": round, "lines": lines, "noise": PRIVATE.to_owned() + &noise.collect::<String>() })
}

fn configure(lake: &Lake, more: &str) {
    let target = "[[target]]\ntable = '{db}.t'\nkey = ['id']\nmode = 'scd2'\nnested = 'typed'";
    lake.configure(&format!("{target}\n{more}"));
}

fn loaded(backend: Backend) -> Lake {
    let lake = Lake::new(backend);
    configure(&lake, "");
    let copy: String = (0..ITEMS).map(|number| format!("{}\n", item(number, 0))).collect();
    lake.run(&["backfill", &lake.write("copy.json", copy), "--at", "2020-01-01"]).ok();
    assert_eq!(indexes(&lake).len(), 2);
    lake
}

fn indexes(lake: &Lake) -> Vec<String> {
    lake.files("").into_iter().filter(|file| file.contains("/_index/")).collect()
}

/// Closes an item's first version, which must keep all of its values.
#[track_caller]
fn assert_closes(lake: &Lake, number: u64, round: &str, flags: &[&str]) {
    let (key, columns) = (format!("id=k{number}"), format!("{round} lines noise"));
    let versions = || {
        let rows = lake.run(&[&["history", &key, "--format", "json"], flags].concat()).ok().rows();
        crate::support::lake::lines(&rows, &columns)
    };
    let before = versions();
    lake.replay(&[modify(1, item(number, 0), item(number, 1))], flags).ok();
    assert_eq!(versions(), [before[0].clone(), before[0].replacen('0', "1", 1)]);
}

fn erase_leaves_nothing_in_an_index(backend: Backend) {
    let lake = loaded(backend);
    assert_closes(&lake, 1, "round", &[]);
    let earlier = indexes(&lake);
    assert!(files_holding(&lake, GONE).iter().any(|file| earlier.contains(file)));
    lake.run(&["erase", "--yes", &format!("id={GONE}")]).ok();
    assert_not_stored(&lake, GONE);
    assert!(indexes(&lake).iter().all(|file| !earlier.contains(file)));
    assert_closes(&lake, 2, "round", &[]);
}

#[test]
fn erase_leaves_nothing_in_a_local_index() {
    erase_leaves_nothing_in_an_index(Backend::Local);
}

#[test]
#[ignore = "needs the stack: run make test"]
fn erase_leaves_nothing_in_an_index_on_s3() {
    erase_leaves_nothing_in_an_index(Backend::NativeS3);
}

#[test]
#[ignore = "needs the stack: run make test"]
fn athena_may_rewrite_indexed_files_and_its_vacuum_removes_their_indexes() {
    let lake = loaded(Backend::NativeS3);
    let (earlier, athena) = (indexes(&lake), ["--engine", "athena"]);
    assert_closes(&lake, 1, "round", &athena);
    assert_closes(&lake, 2, "round", &[]);
    // VACUUM leaves the files of the last second or so.
    wait_for("the indexes to go", || {
        lake.run(&[&["maintain", "--retention-secs", "0"], &athena[..]].concat()).ok();
        indexes(&lake).iter().all(|file| !earlier.contains(file)).then_some(())
    });
    assert_closes(&lake, 3, "round", &[]);
    assert_closes(&lake, 4, "round", &[]);
    assert!(indexes(&lake).iter().any(|file| file.ends_with(".keys")));
}

#[test]
fn indexes_outlast_a_rename_and_a_move_but_not_an_excluded_value() {
    let lake = loaded(Backend::Local);
    configure(&lake, "rename = { round = 'turn' }");
    lake.run(&["alter", "--yes"]).ok();
    assert_closes(&lake, 1, "turn", &[]);

    std::fs::rename(lake.warehouse(), lake.path("moved")).unwrap();
    let moved = ["--warehouse", &lake.path("moved")];
    lake.run(&[&["relocate"], &moved[..]].concat()).ok();
    assert_closes(&lake, 2, "turn", &moved);
    std::fs::rename(lake.path("moved"), lake.warehouse()).unwrap();
    lake.run(&["relocate"]).ok();

    assert!(files_holding(&lake, PRIVATE).iter().any(|file| file.ends_with(".rows")));
    configure(&lake, "rename = { round = 'turn' }\nexclude = ['noise']");
    lake.run(&["alter", "--yes"]).ok();
    assert_not_stored(&lake, PRIVATE);
}
