//! `alter` makes stored tables match a changed config.

mod as_if_built;
mod beside_writers;
mod derived_columns;
mod private_values;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::support::lake::Run;
use crate::support::records::{insert, modify, put, remove};
use crate::support::{Backend, Lake};

on_every_engine!(an_integer_that_gains_decimals_is_converted_in_every_version);

const VERSIONS: &[&str] = &["--all-versions", "--engine", "native"];
const DATES: &str = "id effective_from_timestamp effective_to_timestamp active_indicator";

fn set_rules(lake: &Lake, rules: &str) {
    lake.configure(&format!("[[target]]\n{rules}"));
}

fn alter(lake: &Lake, rules: &str, arguments: &[&str]) -> Run {
    set_rules(lake, rules);
    lake.run(&[&["alter"], arguments].concat())
}

fn data_files(lake: &Lake) -> Vec<String> {
    lake.files("").into_iter().filter(|file| file.ends_with(".parquet")).collect()
}

fn an_integer_that_gains_decimals_is_converted_in_every_version(backend: Backend) {
    let lake = Lake::new(backend);
    let item = |id: u32, total: Value| json!({ "id": id, "orderTotal": total, "home": { "city": "Oslo" } });
    let latest = [item(1, json!(2.5)), item(2, json!("free")), item(3, json!(i64::MAX))];
    let mut records = vec![insert(1, item(1, json!(1))), remove(2, item(4, json!(1)))];
    records.extend(latest.iter().map(|item| put(10, item.clone())));
    let rules = "mode = 'scd2'\nchanges = true\nnested = 'typed'\ncolumns.ordertotal";
    set_rules(&lake, &format!("{rules} = 'bigint'"));
    lake.replay(&records, &["--engine", "native"]).ok();
    let dates = lake.lines(DATES, VERSIONS);

    let rules = format!("{rules} = 'decimal(24,2)'");
    let before = lake.files("");
    alter(&lake, &rules, &["--dry-run"])
        .ok()
        .says("convert ordertotal from bigint to decimal(24,2): rewrites 4 rows");
    assert_eq!(lake.files(""), before);
    alter(&lake, &rules, &[])
        .ok()
        .says("fill columns from what is stored, in 1 row")
        .says("Altered 1 table");
    let rows = [
        "1|NULL",
        "2.5|NULL",
        r#"NULL|{"orderTotal":{"S":"free"}}"#,
        "9223372036854775807|NULL",
        "NULL|NULL",
    ];
    assert_eq!(lake.lines("ordertotal _cdc_rescued", VERSIONS), rows);
    assert_eq!(lake.lines(DATES, VERSIONS), dates);
    let changes = lake.run(&["changes", "--format", "json"]).rows();
    assert!(changes.iter().any(|row| row["ordertotal"] == "2.5"), "{changes:?}");
    alter(&lake, &rules, &[]).ok().says("it matches the config");

    records.extend(latest.iter().map(|item| put(20, item.clone())));
    lake.replay(&records, &[]).ok();
    assert_eq!(lake.lines(DATES, VERSIONS), dates);
    if backend != Backend::Local {
        let query = "SELECT sum(ordertotal), min(home.city) FROM {db}.t WHERE id = 1";
        assert_eq!(lake.sql(query), ["3.50|Oslo"]);
        let queries = lake.observed("queries").to_string();
        assert_eq!(queries.contains("t_cdc_altering"), backend == Backend::Athena);
        assert!(!lake.sql("SHOW TABLES IN {db}").concat().contains("altering"));
    }
}

#[test]
fn a_value_that_stops_fitting_is_rescued_and_opens_no_version() {
    let lake = Lake::new(Backend::Local);
    let items = [
        json!({ "id": 1, "seenAt": "2024-01-01T10:00:00Z", "home": { "zip": 1, "city": "Oslo" } }),
        json!({ "id": 2, "seenAt": 7, "home": { "zip": "N1", "city": "Lima" } }),
    ];
    let puts = |at| items.iter().map(|item| put(at, item.clone())).collect_vec();
    set_rules(&lake, "mode = 'scd2'");
    lake.replay(&puts(10), &[]).ok();
    let rules =
        "mode = 'scd2'\ncolumns = { seenat = 'timestamp', home = 'struct<zip:int,city:string>' }";
    alter(&lake, rules, &[]).ok().says("rescue the values that do not fit, in 1 row");
    assert_eq!(
        lake.lines("seenat home _cdc_rescued", VERSIONS),
        [
            r#"2024-01-01 10:00:00.000000|{"city":"Oslo","zip":1}|NULL"#,
            r#"NULL|{"city":"Lima","zip":null}|{"home":{"M":{"city":{"S":"Lima"},"zip":{"S":"N1"}}},"seenat":{"S":"7"}}"#
        ]
    );
    lake.replay(&puts(20), &[]).ok();
    assert_eq!(lake.rows(VERSIONS).len(), 2);
}

#[test]
fn a_rename_rewrites_nothing_and_reaches_the_key_the_tombstones_and_the_change_table() {
    let lake = Lake::new(Backend::Local);
    let item = |id: u32, town: &str| json!({ "id": id, "sk": "a", "Town": town });
    set_rules(&lake, "changes = true");
    lake.replay(&[insert(1, item(1, "Oslo")), remove(5, item(2, "Lima"))], &[]).ok();

    // An ordinary run leaves the values together, and hides them by either name.
    let rules = "changes = true\nrename = { Town = 'city', id = 'user_id' }";
    set_rules(&lake, rules);
    lake.replay(&[insert(2, item(3, "Pune"))], &[])
        .ok()
        .says("`dynaberg alter` renames that to city");
    assert_eq!(lake.lines("id town", &[]), ["1|Oslo", "3|Pune"]);

    let files = data_files(&lake);
    alter(&lake, rules, &[]).ok().says("rename column town to city\n");
    assert_eq!(data_files(&lake), files);
    lake.replay(&[insert(3, item(2, "Lima")), modify(6, item(1, "Oslo"), item(1, "Rome"))], &[])
        .ok();
    assert_eq!(lake.lines("user_id city town", &[]), ["1|Rome|NULL", "3|Pune|NULL"]);
    assert_eq!(lake.run(&["changes", "--format", "json"]).rows()[0]["city"], "Oslo");
}

#[test]
fn a_rename_that_meets_an_existing_column_joins_the_two() {
    let lake = Lake::new(Backend::Local);
    let items = [json!({ "id": 1, "town": "Oslo" }), json!({ "id": 2, "city": "Lima" })];
    lake.replay(&items.map(|item| insert(1, item)), &[]).ok();
    alter(&lake, "rename.town = 'city'", &[])
        .ok()
        .says("join columns city and town as city string");
    assert_eq!(lake.lines("city town _cdc_rescued", &[]), ["Oslo|NULL|NULL", "Lima|NULL|NULL"]);
}

#[test]
fn a_new_column_is_filled_from_rescued_values_by_rewriting_only_their_files() {
    let lake = Lake::new(Backend::Local);
    let rules = "schema = 'rescue'\npartition_by = ['id']";
    set_rules(&lake, rules);
    lake.replay(&[insert(1, json!({ "id": 1 }))], &[]).ok();
    let untouched = data_files(&lake);
    lake.replay(&[insert(2, json!({ "id": 2, "Size": 3, "note": "x" }))], &[]).ok();
    let report = alter(&lake, &format!("{rules}\ncolumns.size = 'int'"), &["--json"]).ok().table();
    assert_eq!((&report["steps"][1]["rows"], &report["is_altered"]), (&json!(1), &json!(true)));
    assert_eq!(lake.lines("size _cdc_rescued", &[]), ["NULL|NULL", r#"3|{"note":{"S":"x"}}"#]);
    lake.run(&["maintain", "--retention-secs", "0"]).ok();
    assert!(data_files(&lake).contains(&untouched[0]));
}

#[test]
fn what_alter_cannot_change_is_refused_and_changes_nothing() {
    let lake = Lake::new(Backend::Local);
    let item = json!({ "id": "007", "a": "x", "b": "y" });
    set_rules(&lake, "mode = 'scd2'\npartition_by = ['b']");
    lake.replay(&[insert(1, item)], &[]).ok();
    let rows = lake.rows(VERSIONS);
    for (rules, cause) in [
        ("mode = 'upsert'", "the table's mode is scd2"),
        ("key = ['a']", "the table's key is id"),
        ("track = ['a']", "tracked set"),
        ("source_column = 'origin'", "source_column is part of its key"),
        ("hash = ['id']", "key is hashed in another way"),
        ("exclude = ['id']", "part of the key"),
        ("columns.id = 'bigint'", "not every key in id is the same as bigint"),
        ("columns.b = 'date'", "is partitioned by b"),
    ] {
        alter(&lake, rules, &["--yes"]).exits(2).says(cause).says("`dynaberg backfill");
    }
    alter(&lake, "rename = { a = 'b', b = 'a' }", &[]).exits(2).says("another takes it");
    std::fs::remove_file(lake.path("dynaberg.toml")).unwrap();
    lake.run(&["alter"]).exits(2).says("pass --config");
    assert_eq!(lake.rows(VERSIONS), rows);
}

#[test]
fn a_converted_column_keeps_its_time_unit_under_a_config_without_one() {
    let lake = Lake::new(Backend::Local);
    let record = |id: u64| insert(id, json!({ "id": id, "seen": 1_700_000_000 }));
    lake.replay(&[record(1)], &[]).ok();
    alter(&lake, "columns.seen = 'timestamp(seconds)'", &[]).ok();
    set_rules(&lake, "on_ttl = 'ignore'");
    lake.replay(&[record(2)], &[]).ok().says("column seen is filled by the same rule");
    assert_eq!(lake.lines("seen", &[]), ["2023-11-14 22:13:20.000000"; 2]);
}

#[test]
fn a_key_of_another_type_keeps_its_tombstones() {
    let lake = Lake::new(Backend::Local);
    lake.replay(&[insert(1, json!({ "id": 1 })), remove(5, json!({ "id": 2 }))], &[]).ok();
    alter(&lake, "columns.id = 'decimal(30,2)'", &[]).ok();
    lake.replay(&[insert(2, json!({ "id": 2 })), insert(2, json!({ "id": 2.5 }))], &[]).ok();
    assert_eq!(lake.lines("id", &[]), ["1", "2.5"]);
}

#[test]
fn an_altered_table_has_a_format_that_the_first_release_refuses() {
    let lake = Lake::new(Backend::Local);
    let has_format = |number: u32| {
        let newest = lake
            .files("")
            .into_iter()
            .filter(|it| it.contains("/t/metadata/") && it.ends_with(".json"))
            .max();
        std::fs::read_to_string(newest.unwrap())
            .unwrap()
            .contains(&format!(r#"dynaberg\":{number},"#))
    };
    lake.replay(&[insert(1, json!({ "id": 1, "a": 1 }))], &[]).ok();
    assert!(has_format(1) && !has_format(2));
    alter(&lake, "rename.a = 'b'", &[]).ok();
    lake.run(&["backfill", &lake.write("copy.csv", "id,a\n1,2\n"), "--at", "2024-02-01"]).ok();
    lake.run(&["maintain", "--retention-secs", "0"]).ok();
    assert!(has_format(2) && !has_format(1));
}
