//! What targets share: the rules at the top of a config, and `mode = "both"`.

use serde_json::json;

use crate::support::model::History;
use crate::support::records::{insert, modify, remove};
use crate::support::{Backend, Lake};

#[test]
fn both_writes_the_models_mirror_and_history() {
    let (lake, history) = (Lake::new(Backend::Local), History::random(0..50));
    for batch in history.delivered(1, 3, true) {
        lake.replay(&batch, &["--mode", "both"]).ok();
    }
    history.assert_held_by(&lake, "upsert", &[]);
    history.assert_held_by(&lake, "scd2", &["--table", &lake.table("t_history")]);
}

#[test]
fn one_target_with_both_flags_in_its_mirror_and_tracks_in_its_history() {
    let lake = Lake::new(Backend::Local);
    lake.configure("[[target]]\nmode = 'both'\ntrack = ['v']\non_delete = 'flag'");
    let item = |v: &str, seen: u32| json!({ "id": 1, "v": v, "seen": seen });
    let records = [
        insert(1, item("a", 1)),
        modify(2, item("a", 1), item("a", 2)),
        modify(3, item("a", 2), item("b", 2)),
        remove(4, item("b", 2)),
    ];
    lake.replay(&records, &[]).ok();
    assert_eq!(lake.lines("v _cdc_deleted", &[]), ["b|true"]);
    let history = ["--table", &lake.table("t_history"), "--all-versions"];
    assert_eq!(lake.lines("v seen _cdc_closed_by", &history), ["a|2|update", "b|2|delete"]);
}

#[test]
fn a_history_that_the_flag_adds_starts_on_its_mirrors_rules() {
    let lake = Lake::new(Backend::Local);
    lake.configure("exclude = ['ssn']");
    lake.replay(&[insert(1, json!({ "id": 1, "ssn": "private" }))], &[]).ok();
    std::fs::remove_file(lake.path("dynaberg.toml")).unwrap();
    lake.replay(&[insert(2, json!({ "id": 2, "ssn": "private" }))], &["--mode", "both"]).ok();
    assert_eq!(lake.lines("id ssn", &[]), ["1|NULL", "2|NULL"]);
    assert_eq!(lake.lines("id ssn", &["--table", &lake.table("t_history")]), ["2|NULL"]);
}

#[test]
fn both_is_refused_without_a_name() {
    let lake = Lake::new(Backend::Local);
    let event = lake.event(&[insert(1, json!({ "id": 1 }))]);
    let mut command = lake.command(&["replay", &event, "--mode", "both"]);
    let run: crate::support::lake::Run =
        command.env_remove("DYNABERG_TABLE").output().unwrap().into();
    run.exits(2).says("mode both needs the mirror's name");
}
