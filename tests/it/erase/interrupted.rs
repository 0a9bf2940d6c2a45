//! Crashes, and other writers at work meanwhile.

use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rand::{Rng, SeedableRng};
use serde_json::json;

use super::{GONE, all_rows, assert_gone, broken, changes, erase, item};
use crate::private_values::search::files_holding;
use crate::support::records::insert;
use crate::support::{Backend, Lake};

fn filled(mode: &str) -> Lake {
    let lake = Lake::new(Backend::Local);
    lake.configure(&format!("keep_log = true\nchanges = true\nbatch_size = 3\nmode = {mode:?}"));
    lake.replay(&[changes(GONE), vec![broken(9, GONE)]].concat(), &[]).exits(3);
    lake
}

#[test]
fn the_same_command_finishes_after_kill_9() {
    let seed = std::env::var("DYNABERG_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = rand::rngs::StdRng::seed_from_u64(seed);
    for mode in ["upsert", "scd2"] {
        let whole = filled(mode);
        erase(&whole, &[GONE]);
        let mut killed = 0;
        for _ in 0..5 {
            let lake = filled(mode);
            // The command ends in a pause, so it is stopped by its progress, and not by the clock.
            for _ in 0..2 {
                let (mut files, mut steps) = (lake.files(""), random.random_range(1..25));
                let mut command = lake.command(&["erase", GONE, "--yes"]);
                let mut child = command.stdout(Stdio::null()).spawn().unwrap();
                while steps > 0 && child.try_wait().unwrap().is_none() {
                    let now = lake.files("");
                    steps -= u32::from(now != files);
                    files = now;
                }
                child.kill().unwrap();
                killed += u32::from(child.wait().unwrap().code().is_none());
            }
            erase(&lake, &[GONE]);
            assert_gone(&lake);
            assert_eq!(all_rows(&lake), all_rows(&whole), "seed {seed}");
            let log = lake.path("warehouse/_dynaberg/log");
            lake.run(&["replay", &log, "--table", &lake.table("rebuilt")]).ok();
            let rebuilt = ["--all-versions", "--table", &lake.table("rebuilt")];
            assert_eq!(lake.lines("id email", &rebuilt), all_rows(&whole), "seed {seed}");
        }
        assert!(killed >= 5, "only {killed} runs were stopped");
    }
}

on_every_engine!(a_running_writer_loses_nothing_else_and_brings_nothing_back);

fn a_running_writer_loses_nothing_else_and_brings_nothing_back(backend: Backend) {
    let (lake, is_done) = (Lake::new(backend), AtomicBool::new(false));
    lake.configure("keep_log = true");
    lake.replay(&changes(GONE), &[]).ok();
    let (written, run) = std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let (mut at, started) = (10, Instant::now());
            while !is_done.load(Ordering::Relaxed) && started.elapsed() < Duration::from_secs(200) {
                at += 1;
                let batch = [GONE, &format!("new{at}")].map(|id| insert(at, item(id, at)));
                lake.replay(&batch, &[]).ok();
            }
            at - 10
        });
        std::thread::sleep(Duration::from_millis(300));
        let run = lake.run(&["erase", "--yes", "--json", GONE]);
        is_done.store(true, Ordering::Relaxed);
        (writer.join().unwrap(), run)
    });
    if matches!(backend, Backend::Athena) {
        assert_only_a_failed_merge_is_left(&lake);
    } else {
        run.ok();
        // As the docs advise, since a failed write may have stored a file after the search.
        if matches!(backend, Backend::NativeS3) {
            erase(&lake, &[GONE]);
        }
        assert_gone(&lake);
    }
    assert_eq!(all_rows(&lake).len() as u64, written + 1);
}

/// A MERGE that the erasure made fail leaves its data file and that file's manifest behind.
fn assert_only_a_failed_merge_is_left(lake: &Lake) {
    let run = lake.run(&["erase", "--yes", "--json", GONE]);
    let left: Vec<String> = serde_json::from_value(run.json()["left"].clone()).unwrap();
    assert!(left.iter().all(|it| it.contains("another engine may yet commit it")), "{run:?}");
    run.exits(i32::from(!left.is_empty()));
    let (manifests, others): (Vec<_>, Vec<_>) =
        files_holding(lake, GONE).into_iter().partition(|file| file.ends_with("-m0.avro"));
    assert!(manifests.len() <= left.len(), "{manifests:?}");
    assert!(others.iter().all(|file| left.iter().any(|it| it.contains(file))), "{others:?}");
}

mod in_athena {
    mod stack {
        use super::super::*;
        use crate::support::lake::Run;
        use crate::support::lambda::wait_for;
        use crate::support::records::remove;
        use crate::support::stack::control;

        /// Athena's expired files look like those that it is about to commit.
        #[test]
        #[ignore = "needs the stack: run make test"]
        fn expired_files_that_could_not_be_deleted_go_with_the_next_run() {
            let lake = Lake::new(Backend::Athena);
            lake.replay(&changes(GONE), &["--mode", "scd2", "--merge-minutes", "60"]).ok();
            lake.run(&["maintain"]).ok();
            let (action, files) = ("s3:DeleteObject", "/t/data/");
            lake.fault(json!({ "action": action, "contains": files, "effect": "fail_keys", "code": "AccessDenied" }));
            lake.run(&["erase", GONE, "--yes"]).exits(1).says("AccessDenied");
            erase(&lake, &[GONE]);
            assert_gone(&lake);
            assert_eq!(lake.sql("SELECT id FROM {db}.t_live"), ["kept"]);
        }

        #[test]
        #[ignore = "needs the stack: run make test"]
        fn a_batch_in_flight_is_applied_without_the_item() {
            let lake = Lake::new(Backend::Athena);
            lake.replay(&changes(GONE), &["--keep-log"]).ok();
            let action = "athena:StartQueryExecution";
            lake.fault(json!({ "action": action, "contains": "INSERT INTO", "effect": "hold" }));
            let batch = lake.event(&[remove(9, item(GONE, 3)), insert(10, item("new", 1))]);
            let mut command = lake.command(&["replay", &batch, "--json", "--keep-log"]);
            let writer = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
            wait_for("the held query", || {
                let queries = lake.observed("queries");
                queries.as_array().unwrap().iter().find(|it| it["held"] == true).cloned()
            });

            erase(&lake, &[GONE]);
            control("release", &json!({ "key": lake.id }));
            assert_eq!(Run::from(writer.wait_with_output().unwrap()).ok().table()["erased"], 1);
            assert_gone(&lake);
            assert_eq!(all_rows(&lake), ["kept|kept-2@example.com", "new|new-1@example.com"]);
        }
    }
}
