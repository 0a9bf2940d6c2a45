//! New lives of an erased key, and full copies and plain logs that still have it.

use serde_json::json;

use super::{GONE, all_rows, assert_gone, changes, erase, item, now};
use crate::private_values::search::assert_not_stored;
use crate::support::records::{insert, modify, remove, time};
use crate::support::{Backend, Lake};

#[test]
fn a_later_change_applies_without_its_old_image_and_survives_a_repeat() {
    for rules in ["mode = \"scd2\"", "on_delete = \"flag\""] {
        let lake = Lake::new(Backend::Local);
        lake.configure(&format!("keep_log = true\nchanges = true\n[[target]]\n{rules}"));
        lake.replay(&[changes(GONE), vec![insert(9, item("AGONE2", 1))]].concat(), &[]).ok();
        erase(&lake, &[GONE, "AGONE2"]);
        let later = [modify(now(), item(GONE, 3), item(GONE, 9)), remove(now(), item("AGONE2", 1))];
        assert_eq!(lake.replay(&later, &[]).ok().table()["erased"], 0);
        let assert_only_new_life = || {
            assert_eq!(all_rows(&lake)[0], "AGONE|AGONE-9@example.com");
            for old in ["AGONE-1", "AGONE-3", "AGONE2-1"] {
                assert_not_stored(&lake, old);
            }
        };
        assert_only_new_life();

        let receipt = erase(&lake, &[GONE]);
        assert_eq!(receipt["erased_earlier"], json!([1]));
        assert_eq!(receipt["tables"][0]["iceberg_tables"][0]["later_rows"], 1);
        assert_only_new_life();
        erase(&lake, &[GONE, "AGONE2", "--again"]);
        assert_gone(&lake);
    }
}

/// Such versions are also left when changes come between an erasure's record and its rewrite.
#[test]
fn a_later_change_that_continued_or_closed_an_erased_version_stands_alone() {
    let (lake, later) = (Lake::new(Backend::Local), now() + 1_000);
    let same = |at, id| crate::support::records::put(at, item(id, 1));
    let records = [same(1, "a"), same(later, "a"), same(2, "b"), remove(later + 2, item("b", 1))];
    lake.replay(&records, &["--mode", "scd2"]).ok();
    // Another table's log brings the record of the erasure, and leaves the rows as they are.
    let other = lake.table("other");
    lake.replay(&[same(3, "z")], &["--mode", "scd2", "--keep-log", "--table", &other]).ok();
    erase(&lake, &["a", "b", "--table", &other]);
    lake.replay(&[same(4, "z")], &["--keep-log", "--table", &other]).ok();
    lake.run(&["replay", &format!("{}/_dynaberg/log/{other}", lake.warehouse())]).ok();
    assert_eq!(erase(&lake, &["a", "b"])["erased_earlier"], json!([1, 2]));
    assert_not_stored(&lake, "b-1@");
    lake.replay(&[insert(later + 1, item("b", 2))], &[]).ok();
    let starts = lake.lines("id _cdc_start _cdc_closed_by", &["--all-versions"]);
    let start = |at: u64| format!("{}|1|{:03}:{at}", time(at, 0), at.to_string().len());
    assert_eq!(
        starts[..2],
        [format!("a|{}|NULL", start(later)), format!("b|{}|delete", start(later + 1))]
    );
}

#[test]
fn what_is_dated_ahead_of_the_clock_is_no_new_life() {
    for rules in ["mode = \"scd2\"", "mode = \"upsert\""] {
        let (lake, ahead) = (Lake::new(Backend::Local), now() + 3_600);
        lake.configure(&format!("[[target]]\n{rules}"));
        let records = [
            insert(1, item("kept", 1)),
            insert(ahead, item(GONE, 1)),
            remove(ahead + 5, item(GONE, 1)),
            super::broken(ahead, "AGONE2"),
        ];
        lake.replay(&records, &[]).exits(3);
        let receipt = erase(&lake, &[GONE, "AGONE2", "nobody"]);
        let times = json!({ "1": time(ahead + 6, 0), "2": time(ahead + 1, 0) });
        assert_eq!(receipt["erased_ahead"], times);
        assert_eq!(lake.replay(&records, &[]).ok().table()["erased"], 3);
        assert_gone(&lake);

        lake.replay(&[insert(ahead + 6, item(GONE, 2))], &[]).ok();
        assert_eq!(erase(&lake, &[GONE])["tables"][0]["iceberg_tables"][0]["later_rows"], 1);
        assert_eq!(erase(&lake, &[GONE, "--again"])["tables"][0]["iceberg_tables"][0]["rows"], 1);
        assert_gone(&lake);
    }
}

#[test]
fn a_new_life_survives_a_repeat_after_a_first_hash_or_a_new_type_of_the_key() {
    for rule in ["hash = [\"email\"]", "columns.id = \"string\""] {
        let lake = Lake::new(Backend::Local);
        lake.replay(&[insert(1, json!({ "id": 42, "email": GONE }))], &[]).ok();
        erase(&lake, &["42"]);
        lake.replay(&[insert(now(), json!({ "id": 42, "email": "new" }))], &[]).ok();
        lake.configure(&format!("[[target]]\n{rule}"));
        lake.run(&["alter", "--yes"]).ok();
        assert_eq!(erase(&lake, &["42"])["erased_earlier"], json!([1]));
        assert_eq!(lake.lines("id", &[]), ["42"]);
    }
}

#[test]
fn an_erasure_goes_by_when_a_change_was_made_and_not_by_its_effective_time() {
    let lake = Lake::new(Backend::Local);
    lake.configure("[[target]]\nmode = \"scd2\"\neffective_time = \"since\"");
    let dated = |at, since: &str| insert(at, json!({ "id": 42, "since": since }));
    lake.replay(&[dated(1, "2999-01-01")], &[]).ok();
    erase(&lake, &["42"]);
    let replayed = lake.replay(&[dated(1, "2999-01-01"), dated(now(), "1999-01-01")], &[]).ok();
    assert_eq!(replayed.table()["erased"], 1);
    assert_eq!(lake.rows(&["--all-versions"]).len(), 1);
    assert_not_stored(&lake, "2999-01-01");
}

#[test]
fn only_a_copy_that_is_known_to_be_later_loads_the_item_again() {
    let lake = Lake::new(Backend::Local);
    let copy = lake.write("copy.csv", format!("Id,email\n42,{GONE}\n7,kept\n"));
    let run = |command: &str, more: &[&str]| {
        lake.run(&[&[command, &copy, "--key", "Id", "--json"], more].concat()).ok().table()
    };
    run("backfill", &["--at", "2024-01-01"]);
    erase(&lake, &["ID=42.0"]);
    for (command, more) in
        [("verify", &[][..]), ("backfill", &["--at", "2024-02-01"]), ("backfill", &[])]
    {
        assert_eq!(run(command, more)["erased"], 1, "{command} {more:?}");
    }
    let spellings =
        [json!(42), json!("42")].map(|id| insert(1, json!({ "id": id, "email": GONE })));
    assert_eq!(lake.replay(&spellings, &[]).ok().table()["erased"], 2);
    assert_gone(&lake);

    assert_eq!(run("backfill", &["--at", &chrono::Utc::now().to_rfc3339()])["erased"], 0);
    // A copy of unknown age neither overwrites nor deletes the new life.
    lake.write("copy.csv", "Id,email\n42,stale\n7,kept\n");
    assert_eq!(run("backfill", &[])["erased"], 1);
    assert_eq!(all_rows(&lake), ["7|kept", "42|AGONE"]);
}

#[test]
fn a_partial_update_is_not_filled_from_an_erased_row_of_the_same_log() {
    let lake = Lake::new(Backend::Local);
    let first = "op,at,id,email,city\nI,2024-01-01,1,AGONE,Oslo\nI,2024-01-01,2,kept,Oslo\n";
    let replay = |log: &str| {
        let flags = ["--key", "id", "--time-column", "at", "--op-column", "op", "--partial"];
        lake.run(&[&["replay", &lake.write("log.csv", log), "--json"], &flags[..]].concat())
    };
    replay(first).ok();
    erase(&lake, &["1"]);
    let table = replay(&format!("{first}U,2999-01-01,1,,Bergen\n")).exits(3).table();
    assert_eq!([&table["erased"], &table["dead_letters"]], [1, 1]);
    assert_gone(&lake);
}

#[test]
fn an_erasure_outlasts_a_new_name_and_type_of_the_key() {
    let lake = Lake::new(Backend::Local);
    lake.configure("[[target]]\nmode = \"scd2\"");
    let records = [1, 2].map(|id| insert(id, json!({ "id": id, "email": format!("AGONE{id}") })));
    lake.replay(&records, &[]).ok();
    erase(&lake, &["1"]);
    lake.configure("[[target]]\nmode = \"scd2\"\nrename.id = \"number\"\ncolumns.id = \"string\"");
    lake.run(&["alter", "--yes"]).ok();
    erase(&lake, &["number=2"]);
    assert_eq!(lake.replay(&records, &[]).ok().table()["erased"], 2);
    assert_gone(&lake);
}
