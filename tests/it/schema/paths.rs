//! Columns and versions that come from parts of attributes.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::support::records::{insert, modify, put, without_old_image};
use crate::support::{Backend, Lake};

on_every_engine!(only_a_change_at_a_tracked_path_opens_a_version);

const VERSIONS: &[&str] = &["--all-versions", "--engine", "native"];

fn living(city: &str, visits: u32) -> Value {
    json!({ "id": "C#1", "home": { "city": city, "visits": visits }, "lines": [{ "n": 1, "seen": visits }] })
}

/// The item moves to Lima and back, and only counts visits in between.
fn moves() -> Vec<Value> {
    let items = [("Oslo", 1), ("Oslo", 2), ("Lima", 3), ("Lima", 4), ("Oslo", 5)];
    let items = items.map(|(city, visits)| living(city, visits));
    let updates = (2..).zip(items.iter().tuple_windows());
    let updates = updates.map(|(at, (old, new))| modify(at, old.clone(), new.clone()));
    std::iter::once(insert(1, items[0].clone())).chain(updates).collect()
}

const MOVES: [&str; 3] = [
    r#"{"city":"Oslo","visits":2}"#,
    r#"{"city":"Lima","visits":4}"#,
    r#"{"city":"Oslo","visits":5}"#,
];

fn only_a_change_at_a_tracked_path_opens_a_version(backend: Backend) {
    let lake = Lake::new(backend);
    lake.configure("[[target]]\nmode = 'scd2'\ntrack = ['home.city', 'lines.n']");
    let records = moves().into_iter().map(without_old_image).collect_vec();
    lake.replay(&records[..3], &[]).ok();
    lake.replay(&records[3..], &[]).ok();
    assert_eq!(lake.lines("home", VERSIONS), MOVES);
}

#[test]
fn paths_give_the_same_versions_however_they_are_listed_and_in_any_order() {
    for rules in [
        "ignore = ['home.visits', 'lines.seen']",
        "ignore = ['home.visits', 'lines']\nnested = 'typed'\ncolumns.'home.visits' = 'int'",
        "track = ['town']\nrename.'home.city' = 'town'",
    ] {
        for order in [[0, 1, 2, 3, 4], [4, 3, 2, 1, 0], [1, 4, 0, 3, 2]] {
            let lake = Lake::new(Backend::Local);
            lake.configure(&format!("[[target]]\nmode = 'scd2'\n{rules}"));
            let records = order.iter().chain(&order).map(|at| moves().remove(*at)).collect_vec();
            let report = lake.replay(&records, &["--batch-size", "1"]).ok().table();
            assert_eq!(lake.lines("home", VERSIONS), MOVES, "{rules} in the order {order:?}");
            assert_eq!(report["warnings"], json!([]));
        }
    }
}

#[test]
fn a_column_that_is_derived_later_opens_no_version_and_a_backfill_fills_it() {
    let lake = Lake::new(Backend::Local);
    lake.configure("[[target]]\nmode = 'scd2'");
    lake.replay(&[insert(1, living("Oslo", 1))], &[]).ok();
    lake.configure(
        "[[target]]\nmode = 'scd2'\nextract.id = 'C#{number}'\ncolumns.home.city = 'string'",
    );
    let copy = lake.write("copy.json", living("Oslo", 1).to_string());
    lake.run(&["backfill", &copy, "--at", "2024-01-02"]).ok();
    assert_eq!(lake.lines("number home_city", VERSIONS), ["1|Oslo"]);

    // An attribute of the column's name is still tracked.
    let mut named = living("Oslo", 1);
    named["home.city"] = json!("Rome");
    lake.replay(&[put(100_000, named.clone()), put(100_001, named)], &[]).ok();
    assert_eq!(lake.lines("home_city", VERSIONS), ["Oslo", "Rome"]);
}

#[test]
fn a_derived_column_shows_nothing_that_is_private() {
    let item = json!({ "id": 1, "gsi": "EMAIL#ann@example.org", "home": { "street": "Elm 1" } });
    let derived = "[[target]]\nextract.gsi = 'EMAIL#{email}'\ncolumns.'home.street' = 'string'";
    for hidden in ["hash = ['gsi', 'home_street']", "hash = ['email']\nexclude = ['gsi', 'home']"] {
        let lake = Lake::new(Backend::Local);
        lake.configure(&format!("{derived}\n{hidden}"));
        lake.replay(&[insert(1, item.clone())], &[]).ok().says("extract finds no email in it");
        let row = format!("{:?}", lake.rows(&[]));
        assert!(
            row.contains("home_street") && !row.contains("ann@") && !row.contains("Elm"),
            "{row}"
        );
    }
    let lake = Lake::new(Backend::Local);
    lake.configure(&format!("{derived}\nhash = ['email']"));
    lake.replay(&[insert(1, item)], &[]).exits(2).says("list gsi under hash too");
}

#[test]
fn rounding_that_is_turned_on_later_opens_no_version() {
    let lake = Lake::new(Backend::Local);
    let rules = "[[target]]\nmode = 'scd2'\ncolumns.total = 'decimal(12,2)'";
    let item = json!({ "id": 1, "total": { "N": "59.970000000000006" } });
    lake.configure(rules);
    lake.replay(&[insert(1, item.clone())], &[]).ok();
    assert_eq!(lake.lines("total", VERSIONS), ["NULL"]);
    lake.configure(&format!("{rules}\nround = ['total', 'totl']"));
    let run = lake.replay(&[put(2, item)], &[]).ok().says("round names totl, which is no column");
    // One is the stored value, and the other the record's.
    assert_eq!(run.table()["rounded"]["by_attribute"], json!({ "total": 2 }));
    assert_eq!(lake.lines("total _cdc_rescued", VERSIONS), ["59.97|NULL"]);
}
