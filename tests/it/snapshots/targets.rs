//! A target's settings hold for a snapshot as they do for a stream.

use itertools::Itertools;
use serde_json::json;

use super::VERSIONS;
use crate::support::records::{insert, time};
use crate::support::{Backend, Lake};

fn lake(target: &str) -> Lake {
    let lake = Lake::new(Backend::Local);
    lake.configure(&format!("[[target]]\nkey = ['id']\n{target}"));
    lake
}

#[test]
fn one_copy_fills_several_targets_and_a_refusal_in_one_stops_all() {
    let lake = Lake::new(Backend::Local);
    lake.configure(
        "[[target]]\ntable = '{db}.people'\nkey = ['id']\nmatch = { kind = 'person' }
         [[target]]\ntable = '{db}.firms'\nkey = ['name']\nmode = 'scd2'\nmatch = { kind = 'firm*' }",
    );
    let column = |table: &str| lake.lines("id", &["--table", &lake.table(table)]);
    lake.load("id,kind,name\n1,person,\n2,person,\n3,firm,Acme\n4,other,\n", &[])
        .ok()
        .finds("3 new");
    lake.load("id,kind,name\n1,person,\n2,firm,Acme\n3,firm,Acme\n", &[])
        .exits(1)
        .says("name=Acme is repeated");
    assert_eq!(column("people"), ["1", "2"]);
    let moved = lake.load("id,kind,name\n1,person,\n2,firm,Bolt\n3,firm,Acme\n", &[]);
    assert_eq!(moved.ok().finds("1 new, 1 deleted, 2 identical").table()["unmatched"], 2);
    assert_eq!([column("people"), column("firms")], [&["1"][..], &["3", "2"]]);
}

#[test]
fn private_values_reach_no_file_and_the_kept_log_rebuilds_the_table() {
    let lake = Lake::new(Backend::Local);
    lake.configure("keep_log = true\n[[target]]\nkey = ['Email']\nhash = ['Email']\nexclude = ['ssn']\nrename = { Email = 'who' }");
    lake.load("Email,ssn,v\nann@secret,secret-1,a\nbob@secret,secret-2,a\n", &[])
        .ok()
        .finds("2 new");
    let second = lake.load("Email,ssn,v\nann@secret,secret-3,a\n", &["--changes", "changes.csv"]);
    let second = second.ok().finds("1 deleted, 1 identical");
    let repeated =
        lake.load("Email,v\nann@secret,a\nann@secret,a\n", &[]).exits(1).says("is repeated");
    let log = format!("{}/_dynaberg/log", lake.warehouse());
    let rebuilt = ["--table", &lake.table("rebuilt")];
    lake.run(&[&["replay", &log, "--keep-log=false"], &rebuilt[..]].concat()).ok();
    assert_eq!(lake.rows(&rebuilt), lake.rows(&[]));
    let shown = format!("{:?}{:?}{second:?}{repeated:?}", lake.rows(&[]), lake.listed());
    assert!(!shown.contains("secret"), "{shown}");
}

#[test]
fn a_missing_key_is_kept_or_flagged_as_the_target_asks() {
    for (setting, found, rows) in [
        ("on_delete = 'ignore'", "1 identical, 1 kept", ["1|a|NULL", "2|b|NULL"]),
        ("on_ttl = 'ignore'", "1 identical, 1 kept", ["1|a|NULL", "2|b|NULL"]),
        ("on_delete = 'flag'", "1 deleted, 1 identical", ["1|a|false", "2|b|true"]),
        ("on_ttl = 'flag'", "1 deleted, 1 identical", ["1|a|false", "2|b|true"]),
    ] {
        let lake = lake(setting);
        lake.load("id,v\n1,a\n2,b\n", &[]).ok();
        lake.load("id,v\n1,a\n", &[]).ok().finds(found);
        assert_eq!(lake.lines("id v _cdc_deleted", &[]), rows, "{setting}");
        lake.load("id,v\n1,a\n", &[]).ok().writes_nothing();
        lake.check("id,v\n1,a\n", &[]).ok();
        lake.load("id,v\n1,a\n2,b\n", &[]).ok().finds(if found.ends_with("kept") {
            "2 identical"
        } else {
            "1 new, 1 identical"
        });
    }
}

#[test]
fn an_untracked_change_updates_the_version_and_a_load_time_is_never_compared() {
    let lake = lake(
        "mode = 'scd2'\ntrack = ['status']\nhistory = { from = 'since', end = 'exclusive', open_end = 'null', load_time = 'loaded' }",
    );
    lake.load("id,status,seen\n1,open,a\n", &["--at", "2024-01-01"]).ok();
    lake.load("id,status,seen\n1,open,b\n", &["--at", "2024-01-02"]).ok().finds("1 changed");
    lake.load("id,status,seen\n1,shut,b\n", &["--at", "2024-01-03"]).ok().finds("1 changed");
    lake.check("id,status,seen\n1,shut,b\n", &[]).ok().finds("1 identical");
    let versions = lake.lines("status seen effective_to_timestamp", VERSIONS);
    assert_eq!(versions, ["open|b|2024-01-03 00:00:00.000000", "shut|b|NULL"]);
}

#[test]
fn effective_time_dates_versions_and_a_backdated_row_slots_into_the_past() {
    let lake = lake("mode = 'scd2'\neffective_time = 'since'");
    let load =
        |row: &str, day: &str| lake.load(&format!("id,v,since\n{row}\n"), &["--at", day]).ok();
    load("1,a,2020-01-01", "2024-01-01").finds("1 new");
    load("1,c,2022-01-01", "2024-01-02").finds("1 changed");
    load("1,b,2021-01-01", "2024-01-03").finds("1 later");
    load("1,b,2021-01-01", "2024-01-04").finds("1 later").writes_nothing();
    load("2,a,2020-01-01", "2024-01-05").finds("1 new, 1 deleted");
    let years = lake
        .lines("v effective_to_timestamp", VERSIONS)
        .iter()
        .map(|line| line[..12].to_owned())
        .collect_vec();
    assert_eq!(years, ["a|2020-12-31", "b|2021-12-31", "c|2024-01-04", "a|9999-12-31"]);
    lake.load("id,v,since\n2,a,\n", &[]).exits(1).says("effective_time attribute since");
}

#[test]
fn a_copy_of_one_source_table_deletes_only_its_own_rows() {
    let lake = lake("source_column = 'Shop'");
    lake.replay(&[insert(1, json!({ "id": 1, "v": "streamed" }))], &[]).ok();
    lake.load("id,v\n1,a\n", &["--at", &time(10, 0)]).exits(2).says("--source-table");
    let other = ["--source-table", "Other", "--at", &time(10, 0)];
    lake.load("id,v\n1,a\n2,a\n", &other).ok().finds("2 new");
    lake.load("id,v\n2,a\n", &other).ok().finds("1 deleted, 1 identical");
    // The other table's stamp says nothing about this one's late changes.
    lake.replay(&[insert(5, json!({ "id": 3, "v": "late" }))], &[]).ok();
    assert_eq!(lake.lines("id shop v", &[]), ["1|Things|streamed", "2|Other|a", "3|Things|late"]);
}

const PEOPLE: &str = "key = ['id']\n[[target]]\ntable = '{db}.people'\nmatch.kind = 'person'\n";
const FIRMS: &str = "[[target]]\ntable = '{db}.firms'\nmatch.kind = 'firm'\n";
const REST: &str = "[[target]]\ntable = '{db}.rest'\ncatch_all = true\n";
const KINDS: &str = "id,kind\n1,person\n2,firm\n3,other\n";

#[test]
fn verify_says_that_items_are_stored_nowhere_only_if_it_knows_every_target() {
    let lake = Lake::new(Backend::Local);
    lake.configure(&format!("hash = ['emial']\n{PEOPLE}{FIRMS}"));
    let loaded = lake.load(KINDS, &[]).ok();
    assert_eq!(loaded.json()["matched_no_target"], 1);
    assert_eq!(loaded.stderr.matches("names emial, which no item had").count(), 1);

    let (copy, people) = (lake.write("copy", KINDS), lake.table("people"));
    let whole = lake.run(&["verify", &copy]).ok().says("1 item matched no target; a [[target]]");
    assert!(
        whole.stdout.ends_with("but 1 item is stored in no table of this config.\n"),
        "{whole:?}"
    );
    let one = lake.run(&["verify", &copy, "--table", &people]).ok();
    let one = one.says(&format!("2 items did not match {people}."));
    assert!(one.stdout.ends_with("the items of the copy that it takes.\n"), "{one:?}");

    lake.configure(&format!("hash = ['emial']\n{PEOPLE}{FIRMS}{REST}"));
    lake.check(KINDS, &[]).exits(1).finds("1 new, 2 identical");
    assert_eq!(lake.load(KINDS, &[]).ok().json()["matched_no_target"], 0);
    lake.run(&["verify", &copy]).ok().says("The table matches the copy.");
}

#[test]
fn a_backfill_moves_items_from_the_catch_all_to_a_new_target() {
    let lake = Lake::new(Backend::Local);
    let ids = |table: &str| lake.lines("id", &["--table", &lake.table(table)]);
    lake.configure(&format!("{PEOPLE}{REST}"));
    lake.load("id,kind\n1,person\n", &[]).ok();
    assert_eq!(lake.check("id,kind\n1,person\n", &[]).ok().stderr, "");
    lake.load(KINDS, &[]).ok();
    assert_eq!(ids("rest"), ["2", "3"]);

    lake.configure(&format!("{PEOPLE}{FIRMS}{REST}"));
    lake.load(KINDS, &[])
        .ok()
        .finds("1 new, 1 deleted, 2 identical")
        .says("taken_by_others changed");
    assert_eq!([ids("firms"), ids("rest")], [["2"], ["3"]]);
    std::fs::remove_file(lake.path("dynaberg.toml")).unwrap();
    lake.check(KINDS, &["--table", &lake.table("rest")]).ok().finds("1 identical");
}

#[test]
fn a_copy_in_athena_is_refused_for_a_target_with_exceptions() {
    let lake = lake("except = [{ kind = 'firm' }]");
    lake.run(&["backfill", "athena://db.other"]).exits(2).says("cannot be done inside Athena");
}
