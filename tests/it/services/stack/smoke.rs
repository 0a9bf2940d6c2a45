//! `smoke` on a service that refuses some statements.

use serde_json::json;

use super::refuse_statements;
use crate::support::{Backend, Lake};

#[test]
#[ignore = "needs the stack: run make test"]
fn the_smoke_test_goes_on_after_a_failure_and_skips_only_what_needed_that_check() {
    let lake = Lake::new(Backend::Athena);
    refuse_statements(&lake, "ADD COLUMNS", 1);
    refuse_statements(&lake, "PARTITIONED BY", 1);
    let run = lake.run(&["smoke", "--database", &lake.id, "--json"]).exits(1);
    let report = run.says("2 of 12 checks failed").says("skipped: delete rows").json();
    let first_words = |list: &str, name: &str| -> Vec<String> {
        let checks = report[list].as_array().unwrap().iter();
        let names = checks.map(|check| check.pointer(name).unwrap().as_str().unwrap());
        names.map(|name| name.split([' ', ',']).next().unwrap().to_owned()).collect()
    };
    assert_eq!(
        first_words("passed", ""),
        ["create", "set", "merge", "add", "append", "OPTIMIZE", "drop"]
    );
    assert_eq!(first_words("failed", "/check"), ["add", "create"]);
    assert_eq!(first_words("skipped", ""), ["delete", "read", "read"]);
    assert_eq!(report["error"], report["failed"][0]["error"]);
    assert_ne!(report["error"], json!(null));
}
