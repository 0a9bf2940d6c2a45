//! Every place that can hold the item, and every path by which it could return.

use serde_json::json;

use super::{GONE, all_rows, assert_gone, broken, changes, erase, item};
use crate::private_values::keyed_hash;
use crate::private_values::search::{assert_not_stored, file_holds, files_holding};
use crate::support::lambda::Function;
use crate::support::records::{insert, modify, remove};
use crate::support::{Backend, Lake};

on_every_engine!(a_mirror_forgets_and_stays_that_way, a_history_forgets_and_stays_that_way);

fn a_mirror_forgets_and_stays_that_way(backend: Backend) {
    forgets(backend, "upsert", &["kept|kept-2@example.com"]);
}

fn a_history_forgets_and_stays_that_way(backend: Backend) {
    let rows = ["kept|kept-1@example.com", "kept|kept-2@example.com", "left|left-1@example.com"];
    forgets(backend, "scd2", &rows);
}

fn forgets(backend: Backend, mode: &str, rows: &[&str]) {
    let (lake, changes) = (Lake::new(backend), changes(GONE));
    lake.configure(&format!("keep_log = true\nchanges = true\nmode = {mode:?}"));
    lake.replay(&changes[..5], &[]).ok();
    lake.replay(&[&changes[5..], &[broken(9, GONE), broken(10, "kept")]].concat(), &[]).exits(3);
    let mut function = Function::start(&lake, &[("DELIVERY", "buffered")]);
    function.deliver(&[modify(11, item(GONE, 3), item(GONE, 4)), changes[7].clone()]);
    let holders = files_holding(&lake, GONE).join("\n");
    for place in ["/t/data/", "/t/metadata/", "t_changes/", "/log/", "/pending/", "/dead-letters/"]
    {
        assert!(holders.contains(place), "{place} is not among\n{holders}");
    }

    let receipt = erase(&lake, &[&format!("id={GONE}")]);
    assert_gone(&lake);
    let table = &receipt["tables"][0];
    assert_eq!(table["iceberg_tables"][0]["rows"], if mode == "scd2" { 3 } else { 1 });
    assert!(table["iceberg_tables"][0]["time_travel_given_up"]["snapshots"].as_u64() >= Some(2));
    assert_eq!(table["files"]["kept_log"], json!({ "files": 2, "records": 4 }));
    assert_eq!(table["files"]["pending_log"], json!({ "files": 1, "records": 1 }));
    assert_eq!(table["files"]["dead_letters"], json!({ "files": 1, "records": 1 }));
    assert_eq!(all_rows(&lake), rows);

    function.deliver(&changes);
    assert_eq!(function.metric("Erased"), [4]);
    function.task("commit");
    let again = lake.replay(&[&changes[..], &[broken(9, GONE)]].concat(), &[]).ok();
    assert_eq!(again.table()["erased"], 5);
    assert_eq!(lake.run(&["redrive", "--json"]).exits(3).table()["dead_letters"], 1);
    assert_gone(&lake);
    assert_eq!(all_rows(&lake), rows);
}

#[test]
fn a_hashed_key_goes_too_and_a_rebuild_from_a_copied_log_leaves_it_out() {
    let lake = Lake::new(Backend::Local);
    lake.configure("keep_log = true\n[[target]]\nmode = \"scd2\"\nhash = [\"id\"]");
    lake.replay(&changes(GONE), &[]).ok();
    let log = std::fs::read(&lake.files("_dynaberg/log")[0]).unwrap();
    let log = lake.write("copy.jsonl.gz", log);
    assert!(!files_holding(&lake, &keyed_hash(GONE)).is_empty());

    assert_eq!(erase(&lake, &[GONE])["tables"][0]["digests_keyed"], true);
    assert_eq!(lake.replay(&changes(GONE), &[]).ok().table()["erased"], 4);
    std::fs::remove_file(lake.path("dynaberg.toml")).unwrap();
    for table in ["t", "rebuilt"] {
        let replayed = lake.run(&["replay", &log, "--table", &lake.table(table), "--json"]).ok();
        assert_eq!(replayed.table()["erased"], 4);
        assert_eq!(lake.rows(&["--all-versions", "--table", &lake.table(table)]).len(), 3);
    }
    assert_gone(&lake);
    assert_not_stored(&lake, &keyed_hash(GONE));
}

#[test]
fn only_the_files_that_hold_the_key_are_rewritten_even_if_its_row_is_deleted() {
    let lake = Lake::new(Backend::Local);
    let many = |name: &str| (0..50).map(|at| insert(1, item(&format!("{name}{at}"), 1))).collect();
    let (first, second): (Vec<_>, Vec<_>) = (many("a"), many("b"));
    lake.replay(&[&first[..], &[insert(1, item(GONE, 1))]].concat(), &[]).ok();
    lake.replay(&second, &[]).ok();
    lake.replay(&[remove(2, item(GONE, 1)), remove(2, item("b7", 1))], &[]).ok();
    let data = || lake.files(&format!("{}.db/t/data", lake.id));
    let (rows, mut others) = (lake.rows(&[]), data());
    others.retain(|file| !file_holds(&lake, file, GONE) && !file.contains("deletes"));

    let found = &erase(&lake, &[GONE])["tables"][0]["iceberg_tables"];
    assert_eq!([&found[0]["rows"], &found[0]["files_rewritten"], &found[1]["rows"]], [0, 1, 1]);
    assert_gone(&lake);
    assert!(others.len() == 1 && data().contains(&others[0]));
    let without_revision = lake.rows(&[]).into_iter().map(|mut row| {
        row.retain(|name, _| !name.starts_with("_cdc_revision"));
        row
    });
    assert_eq!(without_revision.collect::<Vec<_>>(), rows);
    // The other tombstone still holds back a late change.
    assert_eq!(lake.replay(&second, &[]).ok().table()["rows_written"], 0);
}

#[test]
fn unmerged_changes_go_and_the_others_are_still_merged_once() {
    let lake = Lake::new(Backend::Local);
    lake.configure("merge_minutes = 60");
    for batch in [&changes(GONE)[..1], &changes(GONE)[1..]] {
        lake.replay(batch, &[]).ok();
    }
    erase(&lake, &[GONE]);
    assert_gone(&lake);
    assert_eq!(all_rows(&lake), [""; 0]);
    lake.run(&["maintain"]).ok();
    assert_eq!(all_rows(&lake), ["kept|kept-2@example.com"]);
    assert_eq!(lake.replay(&[insert(9, item("new", 1))], &[]).ok().table()["unmerged_batches"], 1);
}

#[test]
fn a_table_that_has_only_pending_changes_remembers_after_they_are_gone() {
    let lake = Lake::new(Backend::Local);
    Function::start(&lake, &[("DELIVERY", "buffered")]).deliver(&[insert(1, item(GONE, 1))]);
    for _ in 0..2 {
        erase(&lake, &[&format!("id={GONE}")]);
    }
    assert_eq!(lake.files("_dynaberg/pending"), [""; 0]);
    lake.configure("[[target]]\nexclude = [\"ssn\"]");
    assert_eq!(lake.replay(&changes(GONE), &[]).ok().table()["erased"], 4);
    assert_eq!(lake.replay(&changes(GONE), &[]).ok().table()["erased"], 4);
    assert_gone(&lake);
}

#[test]
fn what_cannot_be_read_is_reported_and_left() {
    let lake = Lake::new(Backend::Local);
    lake.replay(&changes(GONE), &[]).ok();
    let folder = |kind: &str| format!("warehouse/_dynaberg/{kind}/{}", lake.table("t"));
    let letter = json!({ "dynabergDeadLetter": 1, "reason": "r", "record": { "who": GONE } });
    let files = [
        lake.write(&format!("{}/damaged.jsonl.gz", folder("log")), "not gzip"),
        lake.write(&format!("{}/keyless.jsonl", folder("dead-letters")), letter.to_string()),
    ];
    let run = lake.run(&["erase", GONE, "--yes"]).exits(1).says(&files[0]).says(&files[1]);
    assert!(!run.stdout.contains("nothing left"), "{run:?}");
    files.iter().for_each(|file| std::fs::remove_file(file).unwrap());
    lake.run(&["erase", GONE, "--yes"]).ok().says("found nothing left");
    assert_gone(&lake);
}

#[test]
fn a_file_that_another_engine_may_yet_commit_is_reported_until_it_is_a_day_old() {
    let lake = Lake::new(Backend::Local);
    lake.replay(&changes(GONE), &[]).ok();
    let data = format!("{}.db/t/data", lake.id);
    let content = std::fs::read(&lake.files(&data)[0]).unwrap();
    let foreign = lake.write(&format!("warehouse/{data}/20240101_abc.parquet"), content);
    lake.run(&["erase", GONE, "--yes"]).exits(1).says(&format!("Left: {foreign}"));
    assert_eq!(files_holding(&lake, GONE), [foreign.as_str()]);

    let earlier = std::time::SystemTime::now() - std::time::Duration::from_hours(25);
    std::fs::File::open(foreign).unwrap().set_modified(earlier).unwrap();
    erase(&lake, &[GONE]);
    assert_gone(&lake);
}

#[test]
fn a_log_of_many_parts_keeps_every_other_record() {
    let lake = Lake::new(Backend::Local);
    let wide = |at: u64| {
        let id = if at == 20 { GONE.to_owned() } else { at.to_string() };
        insert(at, json!({ "id": id, "text": "x".repeat(100_000) }))
    };
    lake.replay(&(0..30).map(wide).collect::<Vec<_>>(), &["--keep-log"]).ok();
    erase(&lake, &[GONE]);
    assert_gone(&lake);
    let log = lake.path("warehouse/_dynaberg/log");
    assert_eq!(lake.run(&["replay", &log, "--json"]).ok().json()["records"], 29);
}

mod on_s3 {
    mod stack {
        use super::super::*;
        use crate::support::stack;

        #[test]
        #[ignore = "needs the stack: run make test"]
        fn a_saved_batch_loses_only_that_item_of_that_source() {
            let lake = Lake::new(Backend::NativeS3);
            // The tests share the bucket, and so the folder of saved batches.
            let gone = format!("{GONE}{}", lake.id);
            lake.replay(&[insert(1, item(&gone, 1))], &[]).ok();
            let save = |name: &str, source: &str| {
                let payload = json!({ "Records": changes(&gone) }).to_string();
                let payload = payload.replace("table/Things", source);
                let key = format!("aws/lambda/{}/{name}", lake.id);
                let record = json!({ "DDBStreamBatchInfo": {}, "payload": payload });
                stack::put_object(&key, record.to_string().as_bytes());
                key
            };
            let (own, other) = (save("own", "table/Things"), save("other", "table/Others"));

            let receipt = erase(&lake, &[&gone]);
            assert_eq!(receipt["on_failure_objects"], json!({ "files": 1, "records": 4 }));
            assert!(!file_holds(&lake, &own, GONE) && file_holds(&lake, &other, GONE));
            stack::delete_object(&other);
            lake.run(&["redrive", &format!("s3://{}/{own}", stack::bucket())]).ok();
            assert_eq!(all_rows(&lake), ["kept|kept-2@example.com"]);
        }

        #[test]
        #[ignore = "needs the stack: run make test"]
        fn athenas_partitions_and_deleted_rows_go_and_its_copies_need_a_later_time() {
            let lake = Lake::new(Backend::Athena);
            lake.configure("[[target]]\npartition_by = [\"id\"]");
            lake.replay(&changes(GONE)[..4], &[]).ok();
            lake.replay(&changes(GONE)[4..], &[]).ok();
            lake.sql(&format!("DELETE FROM {{db}}.t WHERE id = '{GONE}'"));
            erase(&lake, &[GONE]);
            assert_gone(&lake);
            assert!(!lake.observed("queries").to_string().contains(GONE));
            lake.run(&["maintain", "--retention-secs", "0"]).ok();
            assert_eq!(all_rows(&lake), ["kept|kept-2@example.com"]);

            let source = format!("athena://{}", lake.table("t_cdc_tombstones"));
            lake.run(&["verify", &source]).exits(2).says("keys were erased");
        }
    }
}
