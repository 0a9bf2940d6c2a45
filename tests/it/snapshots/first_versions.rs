//! `backfill_from`: an item's first version starts before the backfill that made it.

use itertools::Itertools;
use serde_json::{Value, json};

use super::VERSIONS;
use crate::support::lake::Row;
use crate::support::records::{START, insert, modify, put, remove, time};
use crate::support::{Backend, Lake};

const BEGINNING: &str = "0001-01-01 00:00:00.000000";
const FROM_BEGINNING: &str = "backfill_from = 'beginning'\nmetadata_columns = { operation = 'op' }";

fn item(id: u32, v: &str) -> Value {
    json!({ "id": id, "v": v })
}

fn history(backend: Backend, settings: &str) -> Lake {
    let lake = Lake::new(backend);
    lake.configure_target(&format!("mode = 'scd2'\n{settings}"));
    lake
}

fn backfill(lake: &Lake, items: &[Value], second: u64) {
    lake.load(&items.iter().join("\n"), &["--at", &time(second, 0), "--no-deletes"]).ok();
}

/// Each version as its id, its value, its operation, and the seconds in which it starts and ends.
fn versions(lake: &Lake) -> String {
    let version = |row: &Row| {
        let from = &row["effective_from_timestamp"];
        let from = if from == BEGINNING { "" } else { &from[17..19] };
        let to = row["_cdc_end"].get(17..19).unwrap_or("");
        format!("{}{} {} {from}-{to}", row["id"], row["v"], row["op"])
    };
    lake.rows(VERSIONS).iter().map(version).join(", ")
}

/// Item 1 changes after the first copy and 2 before it. Item 3 is deleted and made again without
/// a record, and 4 with one. Only the second copy has item 5.
fn deliver(lake: &Lake, step: usize) {
    let late = [put(5, item(2, "a")), remove(15, item(3, "a")), remove(15, item(4, "a"))];
    let second = [item(1, "b"), item(2, "a"), item(3, "b"), item(4, "b"), item(5, "a")];
    match step {
        0 => backfill(lake, &[1, 2, 3, 4].map(|id| item(id, "a")), 10),
        1 => drop(lake.replay(&late, &[]).ok()),
        2 => {
            let changes = [modify(20, item(1, "a"), item(1, "b")), insert(20, item(4, "b"))];
            lake.replay(&changes, &[]).ok();
        }
        _ => backfill(lake, &second, 30),
    }
}

const EXPECTED: &str = "1a backfill -20, 1b update 20-, 2a update 05-, 3a backfill -15, \
    3b backfill 30-, 4a backfill -15, 4b insert 20-, 5a backfill -";

#[test]
fn copies_and_records_give_the_same_dates_in_any_order() {
    for order in [[0, 1, 2, 3], [2, 1, 0, 3], [1, 3, 2, 0], [3, 0, 2, 1]] {
        let lake = history(Backend::Local, FROM_BEGINNING);
        order.into_iter().chain([1, 2]).for_each(|step| deliver(&lake, step));
        assert_eq!(versions(&lake), EXPECTED, "{order:?}");
        assert_eq!(lake.lines("id v", &["--as-of", "1990-01-01"]), ["1|a", "3|a", "4|a", "5|a"]);
        let current = [(1, "b"), (2, "a"), (3, "b"), (4, "b"), (5, "a")];
        let copy = current.map(|(id, v)| item(id, v)).iter().join("\n");
        lake.check(&copy, &["--at", &time(40, 0)]).ok().finds("5 identical");
    }
}

#[test]
fn an_attribute_gives_the_start_unless_it_is_unusable_or_after_the_copy() {
    let lake = history(Backend::Local, "backfill_from = { attribute = 'createdAt' }");
    let created = [
        json!("2023-06-01T02:00:00+02:00"),
        json!(START + 3),
        json!((START + 4) * 1_000 + 5),
        json!("2030-01-01"),
        json!("soon"),
        json!(20_230_601),
        Value::Null,
    ];
    let items = (1..).zip(created).map(|(id, at)| json!({ "id": id, "createdAt": at }));
    backfill(&lake, &items.collect_vec(), 10);
    let starts = ["2023-06-01 00:00:00.000000".into(), time(3, 0), time(4, 5_000), time(10, 0)];
    let starts = starts.into_iter().chain([BEGINNING; 3].map(str::to_owned)).collect_vec();
    assert_eq!(lake.lines("effective_from_timestamp", &[]), starts);
    assert_eq!(lake.lines("id", &["--as-of", &time(3, 0)]), ["1", "2", "5", "6", "7"]);
    lake.run(&["history", "1"]).ok().says("2023-06-01 00:00:00.000000");
}

#[test]
fn a_declared_unit_says_how_the_attribute_is_read() {
    let settings =
        "backfill_from = { attribute = 'born' }\ncolumns = { born = 'timestamp(millis)' }";
    let lake = history(Backend::Local, settings);
    backfill(&lake, &[json!({ "id": 1, "born": 86_400_000 })], 10);
    assert_eq!(lake.lines("effective_from_timestamp", &[]), ["1970-01-02 00:00:00.000000"]);
}

#[test]
fn the_setting_dates_the_backfills_that_run_while_it_is_set() {
    let lake = history(Backend::Local, "");
    let settings = |more: &str| lake.configure_target(&format!("mode = 'scd2'\n{more}"));
    backfill(&lake, &[item(1, "a")], 10);
    settings(FROM_BEGINNING);
    backfill(&lake, &[item(1, "a"), item(2, "a")], 20);
    settings("");
    backfill(&lake, &[item(1, "a"), item(2, "b"), item(3, "a")], 30);
    assert_eq!(versions(&lake), "1a NULL 10-, 2a backfill -30, 2b backfill 30-, 3a backfill 30-");
}

#[test]
fn delayed_merges_give_the_same_dates() {
    through_the_change_table(Backend::Local);
}

fn through_the_change_table(backend: Backend) {
    let lake = history(backend, &format!("{FROM_BEGINNING}\nmerge_minutes = 60"));
    [2, 0, 1, 3].into_iter().for_each(|step| deliver(&lake, step));
    assert_eq!(versions(&lake), EXPECTED);
}

mod stack {
    use super::*;

    #[test]
    #[ignore = "needs the stack: run make test"]
    fn athena_gives_the_same_dates_from_the_change_table() {
        through_the_change_table(Backend::Athena);
    }

    #[test]
    #[ignore = "needs the stack: run make test"]
    fn the_guides_join_finds_facts_that_are_older_than_a_copy_in_athena() {
        let lake = history(Backend::Athena, FROM_BEGINNING);
        let changes = [modify(20, item(1, "a"), item(1, "b")), remove(5, item(2, "z"))];
        lake.replay(&changes, &[]).ok();
        lake.sql(
            "CREATE VIEW {db}.copy AS SELECT * FROM (VALUES (1, 'a'), (2, 'a')) AS rows (id, v)",
        );
        let source = format!("athena://{}", lake.table("copy"));
        lake.run(&["backfill", &source, "--at", &time(10, 0)]).ok();
        assert_eq!(
            versions(&lake),
            "1a backfill -20, 1b update 20-, 2NULL NULL 05-05, 2a backfill 10-"
        );

        lake.sql("CREATE VIEW {db}.customers AS SELECT *, v AS city FROM {db}.t");
        lake.sql(
            "CREATE VIEW {db}.orders AS SELECT * FROM (VALUES (7, 1, DATE '2001-01-01'), \
             (8, 1, DATE '2025-01-01')) AS rows (order_id, customer_id, ordered_at)",
        );
        let page = crate::support::project_path("docs/guides/query-history.md");
        let page = std::fs::read_to_string(page).unwrap();
        let join = page.split("```").find(|it| it.starts_with("sql") && it.contains("JOIN"));
        assert_eq!(lake.sql(&join.unwrap()[3..].replace("shop.", "{db}.")), ["7|a", "8|b"]);

        lake.configure_target("backfill_from = { attribute = 'v' }");
        let refused = lake.run(&["backfill", &source, "--at", &time(30, 0)]).exits(2);
        refused.says("backfill_from with an attribute cannot be done inside Athena");
    }
}
