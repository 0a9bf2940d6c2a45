//! The settings of a `[[target]]`: routing, deletes, partitions and history conventions.

mod catch_all;
mod shared;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::support::lake::lines;
use crate::support::model::{HISTORY_COLUMNS, History, assert_same_lines};
use crate::support::records::{OPEN_END, insert, modify, put, remove, time, without_old_image};
use crate::support::{Backend, Lake, project_path};

on_every_engine!(
    the_shop_becomes_three_tables,
    deletes_and_expiries_are_applied_ignored_or_flagged,
    an_attribute_dates_the_versions_of_a_partitioned_history
);

fn expire(at: u64, old: Value) -> Value {
    let mut record = remove(at, old);
    record["userIdentity"] = json!({ "type": "Service", "principalId": "dynamodb.amazonaws.com" });
    record
}

fn the_shop_becomes_three_tables(backend: Backend) {
    let lake = Lake::new(backend);
    lake.configure(
        &std::fs::read_to_string(project_path("events/split/dynaberg.toml"))
            .unwrap()
            .replace("\"shop.", "\"{db}."),
    );
    let report =
        lake.run(&["replay", &project_path("events/split/changes.json"), "--json"]).ok().json();
    assert_eq!(
        report["tables"].as_array().unwrap().iter().map(|table| &table["unmatched"]).collect_vec(),
        [9, 8, 8]
    );

    let table = |name: &str, columns: &str| {
        lake.lines(columns, &["--table", &lake.table(name), "--all-versions"])
    };
    assert_eq!(
        table("customers", "pk tier address card"),
        [r#"CUSTOMER#1|gold|{"city":"Lyon"}|NULL"#, r#"CUSTOMER#2|gold|{"city":"Porto"}|NULL"#]
    );
    assert_eq!(
        table("orders", "sk status views sku"),
        ["ORDER#100|placed|2|NULL", "ORDER#100|shipped|2|NULL", "ITEM#3|backordered|0|NULL"]
    );
    assert_eq!(table("order_items", "sk price status"), ["ITEM#1|8.25|NULL", "ITEM#2|15|NULL"]);
}

fn deletes_and_expiries_are_applied_ignored_or_flagged(backend: Backend) {
    let lake = Lake::new(backend);
    lake.configure(
        "[[target]]\ntable = '{db}.archive'\non_ttl = 'ignore'\n[[target]]\ntable = '{db}.flagged'\non_delete = 'flag'\non_ttl = 'apply'\n\
         [[target]]\ntable = '{db}.history'\nmode = 'scd2'",
    );
    let item = |id: u64, v: &str| json!({ "id": id, "v": v });
    lake.replay(&[1, 2, 3, 4].map(|id| insert(1, item(id, "a"))), &[]).ok();
    let later = [
        remove(2, item(1, "a")),
        expire(2, item(2, "a")),
        without_old_image(remove(2, item(3, "a"))),
        put(2, item(4, "b")),
        without_old_image(remove(3, item(4, "b"))),
    ];
    assert_eq!(lake.replay(&later, &[]).ok().table()["ignored"], 1);

    let table = |name: &str, columns: &str| {
        lake.lines(columns, &["--table", &lake.table(name), "--all-versions"])
    };
    assert_eq!(table("archive", "id v"), ["2|a"]);
    assert_eq!(table("flagged", "id v _cdc_deleted"), ["1|a|true", "3|a|true", "4|b|true"]);
    assert_eq!(
        table("history", "id v _cdc_closed_by"),
        ["1|a|delete", "2|a|expiry", "3|a|delete", "4|a|update", "4|b|delete"]
    );
}

fn an_attribute_dates_the_versions_of_a_partitioned_history(backend: Backend) {
    let lake = Lake::new(backend);
    lake.configure("[[target]]\nmode = 'scd2'\neffective_time = 'Since'\npartition_by = ['bucket(4, id)', 'status']\nhistory = { end = 'exclusive', open_end = 'null' }");
    let item = |status: &str, since: &str| json!({ "id": 1, "status": status, "since": since });
    let (trial, paid, backdated) = (
        item("trial", "2023-01-01"),
        item("paid", "2023-03-01"),
        item("paused", "2023-02-01T01:00:00+01:00"),
    );
    lake.replay(&[insert(1, trial.clone()), modify(2, trial, paid.clone())], &[]).ok();
    lake.replay(&[modify(3, paid, backdated), put(4, item("undated", "soon"))], &[])
        .exits(3)
        .says("effective_time attribute Since");
    let versions = lake.lines(
        "status effective_from_timestamp effective_to_timestamp active_indicator",
        &["--all-versions"],
    );
    let versions = versions.iter().map(|line| line.replace(" 00:00:00.000000", "")).collect_vec();
    assert_eq!(
        versions,
        [
            "trial|2023-01-01|2023-02-01|false",
            "paused|2023-02-01|2023-03-01|false",
            "paid|2023-03-01|NULL|true"
        ]
    );
}

#[test]
fn an_item_that_changes_entity_leaves_one_history_and_enters_another_in_any_order() {
    let (lead, customer) =
        (json!({ "id": 1, "kind": "lead?" }), json!({ "id": 1, "kind": "customer-eu" }));
    let records = [
        insert(1, lead.clone()),
        modify(2, lead.clone(), customer.clone()),
        modify(3, customer, lead),
        insert(4, json!({ "id": 2, "kind": "leads" })),
    ];
    for old_images in [true, false] {
        let lake = Lake::new(Backend::Local);
        lake.configure("mode = 'scd2'\n[[target]]\ntable = '{db}.leads'\nmatch.kind = 'lead?'\n[[target]]\ntable = '{db}.customers'\nmatch.KIND = ['vip', 'customer-*']");
        for record in records.iter().rev().cloned() {
            lake.replay(&[if old_images { record } else { without_old_image(record) }], &[]).ok();
        }
        let spans = |name: &str| {
            lines(
                &lake
                    .run(&["history", "1", "--table", &lake.table(name), "--format", "json"])
                    .rows(),
                "effective_from_timestamp effective_to_timestamp",
            )
        };
        assert_eq!(
            spans("leads"),
            [format!("{}|{}", time(1, 0), time(2, -1)), format!("{}|{OPEN_END}", time(3, 0))]
        );
        assert_eq!(spans("customers"), [format!("{}|{}", time(2, 0), time(3, -1))]);
        assert_eq!(lake.lines("id", &["--table", &lake.table("leads")]), ["1"]);
    }
}

#[test]
fn one_failing_target_neither_loses_nor_doubles_anything_in_the_others() {
    let (lake, history) = (Lake::new(Backend::Local), History::random(0..50));
    let (mirror, versions) = (lake.table("mirror"), lake.table("history"));
    lake.replay(&history.records()[..1], &["--table", &mirror]).ok();
    let config = |mode: &str| {
        format!(
            "batch_size = 100\n[[target]]\ntable = '{mirror}'\nmode = '{mode}'\n[[target]]\ntable = '{versions}'\nmode = 'scd2'"
        )
    };

    lake.configure(&config("scd2"));
    lake.replay(&history.records(), &[]).exits(2).says("mode is upsert");
    history.assert_held_by(&lake, "scd2", &["--table", &versions]);

    lake.configure(&config("upsert"));
    assert_eq!(lake.replay(&history.records(), &[]).ok().json()["tables"][1]["rows_written"], 0);
    history.assert_held_by(&lake, "upsert", &["--table", &mirror]);
}

#[test]
fn source_tables_are_mixed_only_when_asked() {
    let from = |table: &str, v: &str| {
        serde_json::from_str(
            &insert(1, json!({ "id": 1, "v": v })).to_string().replace("Things", table),
        )
        .unwrap()
    };
    let records: [Value; 3] = [from("orders-eu", "a"), from("orders-us", "b"), from("users", "c")];
    let lake = Lake::new(Backend::Local);
    lake.replay(&records, &[])
        .exits(1)
        .says("record 2 is from the table orders-us")
        .says("--source-table orders-eu");
    lake.replay(&records, &["--source-table", "orders-*"]).exits(1).says("source_column");
    lake.run(&["show"]).exits(1);

    lake.replay(&records, &["--source-table", "users"]).ok();
    assert_eq!(lake.lines("id v", &[]), ["1|c"]);

    lake.configure(
        "[[target]]\ntable = '{db}.orders'\nsources = ['orders-*']\nsource_column = 'shop'",
    );
    lake.replay(&records, &[]).ok();
    assert_eq!(lake.lines("id shop v", &[]), ["1|orders-eu|a", "1|orders-us|b"]);
}

#[test]
fn a_table_rebuilt_from_the_kept_log_with_another_tracked_set_equals_one_built_that_way() {
    let (lake, history) = (Lake::new(Backend::Local), History::random(0..200));
    for batch in history.delivered(1, 4, true) {
        lake.replay(&batch, &["--mode", "scd2", "--keep-log"]).ok();
    }
    lake.configure("[[target]]\nmode = 'scd2'\ntrack = ['status']");
    let (rebuilt, direct) = (lake.table("rebuilt"), lake.table("direct"));
    lake.run(&[
        "replay",
        &format!("{}/_dynaberg/log/{}", lake.warehouse(), lake.table("t")),
        "--table",
        &rebuilt,
    ])
    .ok();
    lake.replay(&history.records(), &["--table", &direct]).ok();

    assert_eq!(
        lake.rows(&["--table", &rebuilt, "--all-versions"]),
        lake.rows(&["--table", &direct, "--all-versions"])
    );
    assert_same_lines(
        lake.lines(HISTORY_COLUMNS, &["--table", &rebuilt, "--all-versions"]),
        history.versions("status"),
    );
}

#[test]
fn settings_that_would_quietly_lose_history_or_items_are_refused_or_warned_of() {
    let records = [insert(1, json!({ "id": 1, "address": { "city": "Lyon" }, "day": 20_240_102 }))];
    for (setting, code, message) in [
        ("track = []", 2, "track is empty"),
        ("track = ['adress.city']", 0, "adress.city, which is no column"),
        ("track = ['adress']", 0, "adress, which is no column"),
        ("source_column = 'id'", 2, "also an attribute of the key"),
        ("effective_time = 'day'", 2, "not ISO 8601"),
    ] {
        let lake = Lake::new(Backend::Local);
        lake.configure(&format!("[[target]]\nmode = 'scd2'\n{setting}"));
        lake.replay(&records, &[]).exits(code).says(message);
    }
}

#[test]
fn a_value_that_no_partition_holds_is_an_error() {
    let lake = Lake::new(Backend::Local);
    lake.configure("[[target]]\npartition_by = ['truncate(10, id)']");
    lake.replay(&[insert(1, json!({ "id": i64::MIN }))], &[]).exits(2).says("too low");
    lake.replay(&[insert(1, json!({ "id": i64::MIN + 8 }))], &[]).ok();
}
