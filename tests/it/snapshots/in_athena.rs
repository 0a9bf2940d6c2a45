//! `athena://`: the same rules, in SQL.

use crate::support::{Backend, Lake};

#[test]
fn the_native_engine_points_to_the_athena_one() {
    Lake::new(Backend::Local)
        .run(&["snapshot", "athena://db.other"])
        .exits(2)
        .says("--engine athena");
}

mod stack {
    use serde_json::json;

    use super::*;
    use crate::snapshots::VERSIONS;
    use crate::support::lake::Run;
    use crate::support::records::{insert, modify, remove, time};

    fn lake(config: &str) -> Lake {
        let lake = Lake::new(Backend::Athena);
        lake.configure(config);
        lake.sql("CREATE DATABASE {db}");
        lake
    }

    /// Makes the source a view of these rows.
    fn copy(lake: &Lake, columns: &str, rows: &str) {
        lake.sql(&format!("CREATE OR REPLACE VIEW {{db}}.copy AS SELECT * FROM (VALUES {rows}) AS rows ({columns})"));
    }

    fn run(lake: &Lake, command: &str, arguments: &[&str]) -> Run {
        lake.run(
            &[&[command, &format!("athena://{}", lake.table("copy")), "--json"], arguments]
                .concat(),
        )
    }

    #[test]
    #[ignore = "needs the stack: run make test"]
    fn later_changes_stand_in_a_mirror_and_a_history_as_they_do_against_a_file() {
        let lake = lake(
            "[[target]]\ntable = '{db}.mirror'\n[[target]]\ntable = '{db}.history'\nmode = 'scd2'",
        );
        let item = |id: u32, v: &str| json!({ "id": id, "v": v });
        let stream = [
            insert(1, item(1, "old")),
            insert(1, item(2, "old")),
            insert(1, item(3, "same")),
            modify(20, item(4, "copied"), item(4, "later")),
            remove(20, item(5, "copied")),
            insert(20, item(6, "later")),
        ];
        lake.replay(&stream, &["--engine", "native"]).ok();
        lake.sql("INSERT INTO {db}.mirror (id, v) VALUES (8, 'twice'), (8, 'twice')");
        copy(
            &lake,
            "id, v",
            "(1, 'copied'), (3, 'same'), (4, 'copied'), (5, 'copied'), (8, 'twice')",
        );
        let (at, mirror, history) = (time(10, 0), lake.table("mirror"), lake.table("history"));
        run(&lake, "snapshot", &["--table", &history]).exits(2).says("pass --at");

        let found =
            run(&lake, "verify", &["--at", &at, "--table", &mirror, "--changes", "changes.csv"]);
        assert_eq!(
            found.exits(1).table()["audit"],
            json!([{ "flaw": "several_rows", "keys": 1, "example": "id=8" }])
        );
        assert_eq!(lake.listed(), ["C,1,v", "C,8,", "D,2,", "I,3,", "L,4,v", "L,5,", "L,6,"]);
        run(&lake, "snapshot", &["--at", &at])
            .ok()
            .finds("1 new, 3 changed, 2 deleted, 2 identical, 6 later");

        let lines = |columns, table: &str, more: &[&str]| {
            lake.lines(columns, &[&["--engine", "native", "--table", table], more].concat())
        };
        assert_eq!(
            lines("id v", &mirror, &[]),
            ["1|copied", "3|same", "4|later", "6|later", "8|twice"]
        );
        assert_eq!(
            lake.sql("SELECT id FROM {db}.mirror_cdc_tombstones ORDER BY id"),
            ["2", "5", "8"]
        );
        assert_eq!(
            lines("id v active_indicator", &history, VERSIONS).join(" "),
            "1|old|false 1|copied|true 2|old|false 3|same|true 4|copied|false 4|later|true 5|copied|false 6|later|true 8|twice|true"
        );
    }

    #[test]
    #[ignore = "needs the stack: run make test"]
    fn a_value_arrives_exactly_or_the_copy_is_refused() {
        let lake = lake(
            "[[target]]\nkey = ['id']\non_delete = 'flag'\nmatch = { kind = ['a_*', \"it's\"] }\nexclude = ['ssn']\nrename = { Cost = 'price' }
             columns = { id = 'bigint', Cost = 'decimal(6,2)', ratio = 'double', day = 'date', code = 'int' }",
        );
        let columns = "id, kind, ssn, cost, ratio, day, code";
        let row = |id: &str, cost: &str, ratio: &str, clock: &str, code: &str| {
            format!(
                "({id}, 'a_b', 'secret', {cost}, BIGINT '{ratio}', TIMESTAMP '2024-01-02 {clock}', '{code}')"
            )
        };
        let good = row("1", "12.5", "9007199254740992", "00:00:00", "7.0");
        for (bad, cause) in [
            (row("2", "12.505", "1", "00:00:00", "7"), "1 of the values in column cost"),
            (
                row("2", "1", "9223372036854775807", "00:00:00", "7"),
                "1 of the values in column ratio",
            ),
            (row("2", "1", "1", "00:00:01", "7"), "1 of the values in column day"),
            (row("2", "1", "1", "00:00:00", "007"), "1 of the values in column code"),
            (row("NULL", "1", "1", "00:00:00", "7"), "the key id is NULL in 1"),
            (good.clone(), "the key id=1 is repeated"),
        ] {
            copy(&lake, columns, &format!("{good}, {bad}"));
            run(&lake, "snapshot", &[]).exits(1).says(cause);
        }
        lake.run(&["show"]).exits(1);

        let unmatched = row("3", "0.001", "1", "00:00:00", "x").replace("a_b", "axb");
        copy(
            &lake,
            columns,
            &format!("{good}, {}, {unmatched}", row("2", "1", "1", "00:00:00", "")),
        );
        run(&lake, "snapshot", &["--dry-run"]).ok().finds("2 new").says("MERGE INTO");
        assert_eq!(run(&lake, "snapshot", &[]).ok().finds("2 new").table()["unmatched"], 1);
        copy(&lake, columns, &good);
        run(&lake, "snapshot", &[]).ok().finds("1 deleted, 1 identical");
        assert_eq!(
            lake.lines("id ssn price ratio day code _cdc_deleted", &["--engine", "native"]),
            ["1|NULL|12.5|9007199254740992|2024-01-02|7|false", "2|NULL|1|1|2024-01-02|NULL|true"]
        );
        lake.configure("[[target]]\nhash = ['kind']");
        run(&lake, "snapshot", &[]).exits(2).says("hash cannot be done inside Athena");
        for (setting, value) in [("extract", "{ kind = '{a}#{b}' }"), ("round", "['price']")] {
            lake.configure(&format!("[[target]]\n{setting} = {value}"));
            run(&lake, "snapshot", &[]).exits(2).says(&format!("{setting} cannot be done inside"));
        }
    }

    #[test]
    #[ignore = "needs the stack: run make test"]
    fn a_source_that_is_reloaded_after_its_checks_is_not_merged() {
        let lake = lake("key = ['id']");
        lake.load("id,v\n1,a\n2,a\n3,a\n", &["--engine", "native"]).ok();
        copy(&lake, "id, v", "(1, 'a'), (2, 'b')");
        lake.fault(json!({ "action": "athena:StartQueryExecution", "contains": "INSERT INTO", "effect": "hold" }));
        std::thread::scope(|scope| {
            let snapshot = scope.spawn(|| run(&lake, "snapshot", &[]));
            while lake.observed("faults").to_string().contains("\"fired\":0")
                && !snapshot.is_finished()
            {
                std::thread::sleep(std::time::Duration::from_millis(200));
            }
            copy(&lake, "id, v", "(9, 'half loaded')");
            crate::support::stack::control("release", &json!({ "key": lake.id }));
            snapshot.join().unwrap().exits(1).says("the source changed");
        });
        assert_eq!(lake.lines("id v", &["--engine", "native"]), ["1|a", "2|a", "3|a"]);
        assert_eq!(lake.sql("SELECT count(*) FROM {db}.t_cdc_tombstones"), ["0"]);
    }
}
