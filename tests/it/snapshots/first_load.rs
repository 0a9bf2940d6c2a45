//! A table's first backfill, which sorts projected rows instead of spooling its items.

use serde_json::json;

use super::VERSIONS;
use crate::support::{Backend, Lake};

#[test]
fn a_sorted_load_gives_the_rows_that_a_logged_one_does() {
    let item = |number: u64| {
        let mut item =
            json!({ "id": number * 7 % 300, "n": number, "address": { "city": "Oslo" } });
        match number % 50 {
            1 => item["n"] = json!("no number"),
            2 => item["address"]["zip"] = json!(number),
            3 => item["tags"] = json!([]),
            4 if number > 200 => item["tags"] = json!(["late"]),
            _ => {}
        }
        format!("{item}\n")
    };
    let copy: String = (0..300).map(item).collect();
    for mode in ["upsert", "scd2"] {
        let [sorted, logged] = [&[][..], &["--keep-log"]].map(|flags| {
            let lake = Lake::new(Backend::Local);
            lake.configure_target(&format!(
                "mode = '{mode}'\nnested = 'typed'\ncolumns = {{ n = 'bigint' }}"
            ));
            let arguments = [&["--at", "2020-01-01", "--batch-size", "64"], flags].concat();
            let report = lake.load(&copy, &arguments).ok().finds("300 new").table();
            lake.check(&copy, &[]).ok().finds("300 identical");
            let counts = ["modifies", "rows_written", "rescued", "newest_change"]
                .map(|it| report[it].clone());
            (lake.lines("id n address tags _cdc_rescued", VERSIONS), counts)
        });
        assert_eq!(sorted, logged);
    }
}

#[test]
fn each_commit_of_a_first_load_has_its_own_range_of_keys() {
    let lake = Lake::new(Backend::Local);
    lake.configure_target("");
    let copy: String = (0..30).map(|it| format!("{}\n", json!({ "id": it * 7 % 30 }))).collect();
    lake.load(&copy, &["--batch-size", "10"]).ok();
    let status = lake.run(&["status", "--json"]).ok().table();
    let keys = status["snapshots"].as_array().unwrap().iter().map(|snapshot| {
        let rows = lake.lines("id", &["--snapshot", &snapshot["id"].to_string()]);
        (rows.len(), rows.iter().map(|id| id.parse::<usize>().unwrap()).max())
    });
    assert_eq!(itertools::sorted(keys).as_slice(), [(10, Some(9)), (20, Some(19)), (30, Some(29))]);
}
