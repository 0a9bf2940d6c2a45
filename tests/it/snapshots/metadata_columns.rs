//! `metadata_columns`: when a row changed, when it was loaded, and what made it.

use itertools::Itertools;
use serde_json::{Value, json};

use super::VERSIONS;
use crate::support::lake::lines;
use crate::support::records::{insert, put, remove, time};
use crate::support::{Backend, Lake};

const ALL: &str =
    "metadata_columns = { changed_at = 'changed', loaded_at = 'loaded', operation = 'op' }";

fn item(id: u32, v: &str) -> Value {
    json!({ "id": id, "v": v })
}

fn configured(backend: Backend, settings: &str) -> Lake {
    let lake = Lake::new(backend);
    lake.configure_target(settings);
    lake
}

fn line(id: u32, operation: &str, second: u64) -> String {
    format!("{id}|{operation}|{}", time(second, 0))
}

fn now() -> String {
    chrono::Utc::now().format("%Y-%m-%d %H:%M:%S%.6f").to_string()
}

fn a_mirrors_rows_describe_their_last_change(backend: Backend) {
    let lake = configured(backend, &format!("{ALL}\non_delete = 'flag'"));
    let (copy, started) = ((1..=4).map(|id| item(id, "a")).join("\n"), now());
    lake.load(&copy, &["--at", &time(10, 0)]).ok();
    let mut expiry = remove(40, item(4, "a"));
    expiry["userIdentity"] = json!({ "type": "Service", "principalId": "dynamodb.amazonaws.com" });
    let changes =
        [put(20, item(2, "b")), remove(30, item(3, "a")), expiry, insert(50, item(5, "a"))];
    lake.replay(&changes, &[]).ok();

    let rows = lake.run(&["show", "--format", "json"]).rows();
    let expected = [
        (1, "backfill", 10),
        (2, "update", 20),
        (3, "delete", 30),
        (4, "expiry", 40),
        (5, "insert", 50),
    ];
    assert_eq!(
        lines(&rows, "id op changed"),
        expected.map(|(id, operation, second)| line(id, operation, second))
    );
    assert!([&started, &rows[0]["loaded"], &rows[1]["loaded"], &now()].is_sorted(), "{rows:?}");
    let current = [item(1, "a"), item(2, "b"), item(5, "a")].iter().join("\n");
    lake.load(&current, &["--at", &time(60, 0)]).ok().finds("3 identical").writes_nothing();
}

#[test]
fn a_local_mirrors_rows_describe_their_last_change() {
    a_mirrors_rows_describe_their_last_change(Backend::Local);
}

#[test]
fn a_version_has_the_operation_of_its_first_change_and_the_time_of_its_last() {
    let changes = [
        insert(10, item(1, "a")),
        put(20, item(1, "a")),
        put(30, item(1, "b")),
        put(40, item(1, "a")),
        remove(50, item(2, "a")),
    ];
    for order in [[0, 1, 2, 3, 4], [4, 3, 1, 0, 2]] {
        let lake = configured(Backend::Local, &format!("{ALL}\nmode = 'scd2'"));
        for at in order {
            lake.replay(&changes[at..=at], &[]).ok();
        }
        let versions = [line(1, "insert", 20), line(1, "update", 30), line(1, "update", 40)];
        let expected = [&versions[..], &["2|NULL|NULL".to_owned()]].concat();
        assert_eq!(lake.lines("id op changed", VERSIONS), expected);
        assert_eq!(lake.replay(&changes, &[]).ok().table()["rows_written"], 0);
        let printed = lake.run(&["history", "1", "--format", "json"]).rows();
        assert_eq!(lines(&printed, "id op changed"), versions);
    }
}

#[test]
fn columns_are_added_later_outlast_their_setting_and_take_no_attribute() {
    for mode in ["upsert", "scd2"] {
        let lake = configured(Backend::Local, &format!("mode = '{mode}'"));
        lake.replay(&[insert(10, item(1, "a"))], &[]).ok();
        lake.configure_target(ALL);
        lake.replay(&[insert(20, json!({ "id": 2, "Op": "theirs" }))], &[]).ok();
        lake.configure_target("");
        lake.replay(&[put(30, json!({ "id": 3, "Op": "too", "changed": 1 }))], &[]).ok();

        let expected = ["1|NULL|NULL".to_owned(), line(2, "insert", 20), line(3, "update", 30)];
        assert_eq!(lake.lines("id op changed", &[]), expected);
        let theirs = lake.rows(&[])[0].keys().find(|name| name.starts_with("op_")).cloned();
        assert_eq!(lake.lines(&theirs.unwrap(), &[]), ["NULL", "theirs", "too"]);
    }
}

#[test]
fn a_name_that_the_table_uses_otherwise_is_refused() {
    let lake = configured(Backend::Local, ALL);
    lake.replay(&[insert(10, item(1, "a"))], &[]).ok();
    for (names, cause) in [
        (
            "operation = 'v'",
            "metadata_columns.operation names v, but that column already holds data",
        ),
        ("changed_at = 'loaded'", "names loaded, but that column already holds loaded_at"),
        ("changed_at = 'x', loaded_at = 'x'", "two columns are named x"),
    ] {
        lake.configure_target(&format!("metadata_columns = {{ {names} }}"));
        lake.replay(&[put(20, item(1, "b"))], &[]).exits(2).says(cause);
    }
    lake.configure_target(ALL);
    assert_eq!(lake.lines("v op", &[]), ["a|insert"]);
}

#[test]
fn loaded_at_may_name_a_historys_load_time() {
    let settings = format!("{ALL}\nmode = 'scd2'\nhistory = {{ load_time = 'loaded' }}");
    let (lake, started) = (configured(Backend::Local, &settings), now());
    lake.replay(&[insert(10, item(1, "a"))], &[]).ok();
    assert!((started..now()).contains(&lake.lines("loaded", &[])[0]));
}

mod stack {
    use super::*;

    #[test]
    #[ignore = "needs the stack: run make test"]
    fn a_mirrors_rows_in_athena_describe_their_last_change() {
        a_mirrors_rows_describe_their_last_change(Backend::Athena);
    }

    #[test]
    #[ignore = "needs the stack: run make test"]
    fn an_adopted_table_gains_the_columns_and_its_live_view_shows_them() {
        let lake = configured(Backend::Athena, &format!("{ALL}\nmerge_minutes = 60"));
        lake.sql("CREATE DATABASE IF NOT EXISTS {db}");
        lake.sql(
            "CREATE TABLE {db}.t (id int, v string) LOCATION '{warehouse}/own/' \
             TBLPROPERTIES ('table_type'='ICEBERG')",
        );
        lake.sql("INSERT INTO {db}.t VALUES (1, 'theirs')");
        assert_eq!(lake.replay(&[insert(20, item(2, "a"))], &[]).ok().table()["adopted"], true);
        assert_eq!(
            lake.sql("SELECT id, op, changed FROM {db}.t_live ORDER BY id"),
            ["1|NULL|NULL".to_owned(), line(2, "insert", 20)]
        );
    }
}
