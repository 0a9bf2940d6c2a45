//! `alter` while a function with the older config is writing, and when it is killed.

use std::process::Stdio;
use std::time::Instant;

use itertools::Itertools;
use rand::prelude::*;
use serde_json::{Value, json};

use super::{alter, set_rules};
use crate::private_values::keyed_hash;
use crate::private_values::search::assert_not_stored;
use crate::support::lambda::{Function, Process};
use crate::support::records::insert;
use crate::support::{Backend, Lake};

const BEFORE: &str = "columns.total = 'bigint'";
const AFTER: &str = "columns.total = 'decimal(30,2)'\nrename.town = 'city'\nhash = ['email']";
const COLUMNS: &str = "id total city email town _cdc_rescued";

fn order(id: u64) -> Value {
    let total = if id.is_multiple_of(2) { json!(id) } else { json!(id as f64 + 0.5) };
    insert(
        id,
        json!({ "id": id, "total": total, "town": "Oslo", "email": format!("{id}@example.org") }),
    )
}

fn assert_altered(lake: &Lake, count: u64) {
    let row = |id: u64| {
        let (fraction, email) =
            (["", ".5"][id as usize % 2], keyed_hash(&format!("{id}@example.org")));
        format!("{id}|{id}{fraction}|Oslo|{email}|NULL|NULL")
    };
    assert_eq!(lake.lines(COLUMNS, &["--engine", "native"]), (0..count).map(row).collect_vec());
    assert_not_stored(lake, "@example.org");
}

/// A function that keeps the config that it started with.
fn function_with(lake: &Lake, rules: &str) -> Function {
    let config = lake.write("function.toml", format!("[[target]]\n{rules}"));
    Function::start(lake, &[("CONFIG", &config), ("KEEP_LOG", "true")])
}

fn start_alter(lake: &Lake) -> Process {
    let mut command = lake.command(&["alter", "--yes"]);
    Process(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
}

#[test]
fn a_running_function_loses_nothing_and_stores_nothing_by_the_old_rules() {
    for more in ["mode = 'upsert'", "mode = 'scd2'\nchanges = true", "merge_minutes = 60"] {
        let lake = Lake::new(Backend::Local);
        let mut function = function_with(&lake, &format!("{more}\n{BEFORE}"));
        function.deliver(&(0..200).map(order).collect_vec());
        set_rules(&lake, &format!("{more}\n{AFTER}"));
        let (mut alter, mut next) = (start_alter(&lake), 200);
        let status = loop {
            let status = alter.0.try_wait().unwrap();
            function.deliver(&[order(next)]);
            next += 1;
            if let Some(status) = status {
                break status;
            }
        };
        assert!(status.success() && next > 201, "{more}: {status} after {next} records");
        lake.run(&["maintain"]).ok();
        assert_altered(&lake, next);
    }
}

#[test]
fn kill_9_at_random_points_leaves_the_old_table_or_the_new_and_the_same_command_finishes() {
    let (random, mut kills) = (&mut StdRng::seed_from_u64(16), 0);
    let lake_before = |mode: &str| {
        let lake = Lake::new(Backend::Local);
        set_rules(&lake, &format!("mode = '{mode}'\nchanges = true\n{BEFORE}"));
        lake.replay(&(0..40).map(order).collect_vec(), &["--keep-log", "--batch-size", "20"]).ok();
        set_rules(&lake, &format!("mode = '{mode}'\nchanges = true\n{AFTER}"));
        lake
    };
    let (whole, started) = (lake_before("upsert"), Instant::now());
    whole.run(&["alter", "--yes"]).ok();
    let span = started.elapsed();
    for mode in ["upsert", "scd2"].repeat(4) {
        let lake = lake_before(mode);
        let states = [lake.lines(COLUMNS, &[]), whole.lines(COLUMNS, &[])];
        for _ in 0..2 {
            let mut process = start_alter(&lake);
            std::thread::sleep(span.mul_f64(random.random()));
            kills += usize::from(process.0.try_wait().unwrap().is_none());
            drop(process);
            assert!(
                states.contains(&lake.lines(COLUMNS, &[])),
                "{mode}: the table is half converted"
            );
        }
        lake.run(&["alter", "--yes"]).ok();
        assert_altered(&lake, 40);
    }
    assert!(kills >= 3, "only {kills} runs were still going when they were killed");
}

mod stack {
    use std::time::Duration;

    use super::*;
    use crate::support::lambda::{event, wait_for};
    use crate::support::stack;

    /// With only a new `hash`, no column changes that would fail the MERGE by itself.
    #[test]
    #[ignore = "needs the stack: run make test"]
    fn a_merge_that_was_planned_before_is_planned_again() {
        let lake = Lake::new(Backend::Athena);
        let earlier = "columns.total = 'decimal(30,2)'\nrename.town = 'city'";
        let mut function = function_with(&lake, earlier);
        function.deliver(&[order(0)]);
        // The second round needs the revision's name, since the number of columns stays the same.
        for (id, rules) in [(1, format!("{earlier}\nexclude = ['other']")), (2, AFTER.to_owned())] {
            lake.fault(json!({ "action": "athena:StartQueryExecution", "contains": "MERGE", "effect": "hold" }));
            function.send(&event(&[order(id)]), Duration::from_secs(300));
            let is_held = || lake.observed("queries").to_string().contains(r#""held":true"#);
            wait_for("the held MERGE", || is_held().then_some(()));
            alter(&lake, &rules, &["--yes"]).ok();
            stack::control("release", &json!({ "key": lake.id }));
            assert_eq!(
                function.reply(),
                Ok(json!({ "batchItemFailures": [] })),
                "{}",
                function.log()
            );
        }
        assert_altered(&lake, 3);
    }

    #[test]
    #[ignore = "needs the stack: run make test"]
    fn a_commit_that_fails_between_the_tables_is_finished_and_the_live_view_follows() {
        let lake = Lake::new(Backend::Athena);
        set_rules(&lake, &format!("merge_minutes = 60\n{BEFORE}"));
        lake.replay(&[order(0), order(1)], &[]).ok();
        lake.fault(json!({ "action": "glue:UpdateTable", "skip": 1, "effect": "error", "code": "AccessDeniedException" }));
        let rules = format!("merge_minutes = 60\n{AFTER}");
        alter(&lake, &rules, &["--yes"]).exits(1);
        alter(&lake, &rules, &["--yes"]).ok();
        assert_eq!(
            lake.sql("SELECT total, city FROM {db}.t_live ORDER BY id"),
            ["0.00|Oslo", "1.50|Oslo"]
        );
        lake.run(&["maintain"]).ok();
        assert_altered(&lake, 2);
    }
}
