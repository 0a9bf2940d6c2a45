//! Logs whose updates hold only the columns that changed.

use itertools::Itertools;

use super::{replay, versions};
use crate::support::{Backend, Lake};

on_every_engine!(partial_updates_are_filled_from_the_stored_rows);

const PARTIAL: &str = "--key id --time-column at --op-column op --partial";

/// Each row is `op,day,id,a,b`, where the day is one of January 2024.
fn log(rows: &[&str]) -> String {
    let dated = |row: &&str| row.replacen(',', ",2024-01-0", 1);
    format!("op,at,id,a,b\n{}\n", rows.iter().map(dated).join("\n"))
}

fn partial_updates_are_filled_from_the_stored_rows(backend: Backend) {
    let lake = Lake::new(backend);
    let stored = log(&["I,1,1,,p", "I,1,99,Y,q", "I,1,42,A,r", "I,1,39,K,s"]);
    replay(&lake, stored, "--mode scd2 --key id --time-column at --op-column op").ok();

    let changes = log(&[
        "I,2,87,J,",
        "UO,2,1,,",
        "UN,2,1,X,",
        "UO,2,99,Y,",
        "UN,2,99,Z,",
        "UO,2,42,A,",
        "UN,2,42,,",
        "UO,2,39,,",
        "UN,2,39,,",
    ]);
    assert_eq!(replay(&lake, &changes, PARTIAL).ok().json()["warnings"], serde_json::json!([]));
    assert_eq!(
        versions(&lake, "id a b active_indicator"),
        [
            "1|NULL|p|false",
            "1|X|p|true",
            "39|K|s|true",
            "42|A|r|false",
            "42|NULL|r|true",
            "87|J|NULL|true",
            "99|Y|q|false",
            "99|Z|q|true"
        ]
    );
    assert_eq!(replay(&lake, &changes, PARTIAL).ok().says("skipped 5").table()["rows_written"], 0);
}

const STORY: [&str; 12] = [
    "I,1,1,1.50,x",
    "I,1,2,2,y",
    "UO,2,1,1.50,",
    "UN,2,1,3,",
    "UO,2,1,,x",
    "UN,2,,,z",
    "UO,3,2,2,",
    "UN,3,2,,",
    "D,4,2,,",
    "I,4,3,4,w",
    "D,4,3,,",
    "I,4,3,5,",
];

#[test]
fn any_batch_size_and_any_interruption_give_the_same_table() {
    for (mode, expected) in [
        ("upsert", &["1|3|z", "3|5|NULL"][..]),
        ("scd2", &["1|1.5|x", "1|3|x", "1|3|z", "2|2|y", "2|NULL|y", "3|4|w", "3|5|NULL"]),
    ] {
        // A run that dies has applied some first changes of the log.
        for (applied, batch_size) in [(1, 100), (4, 1), (6, 2), (9, 1), (11, 3), (12, 1)] {
            let lake = Lake::new(Backend::Local);
            let options = format!("{PARTIAL} --mode {mode} --batch-size {batch_size}");
            replay(&lake, log(&STORY[..applied]), &options).ok();
            let rest = replay(&lake, log(&STORY), &options).ok();
            assert_eq!(versions(&lake, "id a b"), expected, "{mode} after {applied} rows");
            assert!(!rest.stderr.contains("may be missing"), "{}", rest.stderr);
            assert!(applied < STORY.len() || rest.table()["rows_written"] == 0);
        }
    }
}

#[test]
fn a_log_that_is_out_of_order_or_broken_is_refused_before_any_write() {
    let lake = Lake::new(Backend::Local);
    let options = format!("{PARTIAL} --mode scd2 --batch-size 1");
    replay(&lake, log(&["I,1,1,a,b"]), &options).ok();
    for (rows, message) in [
        (
            &["UO,3,1,a,", "UN,3,1,c,", "UO,2,1,,b", "UN,2,1,,d"][..],
            "record 6: the log is out of order",
        ),
        (&["UO,3,1,a,"], "no UN row"),
        (&["UN,3,1,a,"], "no UO row"),
        (&["UO,3,1,a,", "UN,3,2,c,"], "a change of key"),
        (&["?,3,1,a,"], "is not I, U, D"),
    ] {
        replay(&lake, log(&[&["I,2,7,a,b"], rows].concat()), &options).exits(1).says(message);
    }
    assert_eq!(versions(&lake, "id a b"), ["1|a|b"]);
}

#[test]
fn a_missing_or_late_log_is_noticed() {
    let lake = Lake::new(Backend::Local);
    let options = format!("{PARTIAL} --mode scd2");
    replay(&lake, log(&["I,1,1,a,b"]), &options).ok();
    replay(&lake, log(&["UO,3,1,c,", "UN,3,1,d,"]), &options)
        .ok()
        .says("an earlier log may be missing");
    replay(&lake, log(&["UO,2,1,a,", "UN,2,1,c,"]), &options).exits(1).says("never had this one");
    replay(&lake, log(&["UO,3,1,d,", "UN,3,1,e,"]), &options).exits(1).says("at the same time");
    replay(&lake, log(&["UO,4,2,a,", "UN,4,2,c,"]), &options)
        .exits(3)
        .says("a row that the table does not have");
    assert_eq!(versions(&lake, "id a b"), ["1|a|b", "1|d|b"]);
}

#[test]
fn filled_rows_are_hidden_once_and_follow_match_between_targets() {
    let [partial, whole] = [Backend::Local; 2].map(Lake::new);
    let header = "op,at,id,State,E-Mail,Tax No,note";
    let config = "mode = 'scd2'
        [[target]]\ntable = '{db}.every'\nhash = ['e-mail', 'id']
        [[target]]\ntable = '{db}.open'\nmatch = { state = 'open' }\nhash = ['e-mail', 'id']\nexclude = ['tax no']";
    partial.configure(config);
    whole.configure(config);
    let changes = "I,2024-01-01,1,open,a@x,11,n\nI,2024-01-01,2,new,b@x,22,m\n\
                   UO,2024-01-02,1,,,,n\nUN,2024-01-02,1,,,,o\nUO,2024-01-02,2,,,,m\nUN,2024-01-02,2,,,,p\n\
                   UO,2024-01-03,2,new,,,\nUN,2024-01-03,2,open,,,\nUO,2024-01-04,2,,b@x,,\nUN,2024-01-04,2,,c@x,,\n\
                   UO,2024-01-05,1,open,,,\nUN,2024-01-05,1,shut,,,\n";
    let images = "I,2024-01-01,1,open,a@x,11,n\nI,2024-01-01,2,new,b@x,22,m\nU,2024-01-02,1,open,a@x,11,o\nU,2024-01-02,2,new,b@x,22,p\n\
                  U,2024-01-03,2,open,b@x,22,p\nU,2024-01-04,2,open,c@x,22,p\nU,2024-01-05,1,shut,a@x,11,o\n";
    for _ in 0..2 {
        let run =
            replay(&partial, format!("{header}\n{changes}"), &format!("{PARTIAL} --batch-size 2"))
                .ok();
        assert!(!run.stderr.contains("may be missing"), "{}", run.stderr);
    }
    replay(&whole, format!("{header}\n{images}"), "--key id --time-column at --op-column op").ok();

    for (table, count) in [("every", 7), ("open", 4)] {
        let read = |lake: &Lake| {
            let columns = "id state e_mail tax_no note effective_from_timestamp effective_to_timestamp _cdc_rescued";
            let lines = lake.lines(columns, &["--all-versions", "--table", &lake.table(table)]);
            // A whole row that does not match may have left the target, which leaves a marker.
            lines.into_iter().filter(|line| !line.contains("|NULL|NULL|NULL|NULL|")).collect_vec()
        };
        assert_eq!(read(&partial), read(&whole));
        assert_eq!(read(&partial).len(), count);
    }
}

#[test]
fn a_source_column_named_like_a_historys_flag_is_updated_like_any_other() {
    let lake = Lake::new(Backend::Local);
    let header = "op,at,id,active_indicator";
    replay(&lake, format!("{header}\nI,2024-01-01,1,old\n"), &format!("--mode scd2 {PARTIAL}"))
        .ok();
    replay(&lake, format!("{header}\nUO,2024-01-02,1,old\nUN,2024-01-02,1,new\n"), PARTIAL).ok();
    let row = lake.rows(&[]).remove(0);
    assert!(row.values().any(|value| value == "new") && row["_cdc_rescued"] == "NULL", "{row:?}");
}
