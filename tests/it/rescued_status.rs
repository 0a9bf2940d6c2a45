//! `status` names the rescued attributes, and the config that would give them columns.

use serde_json::{Value, json};

use crate::support::records::insert;
use crate::support::{Backend, Lake};

on_every_engine!(the_suggested_config_leaves_nothing_to_rescue);

const COLUMNS: &str = "[target.columns]\nquantity = 'bigint'\ntotal = 'decimal(12,2)'
size = 'struct<w:int,unit:string>'\nvotes = 'struct<all:int>'\nname = 'string'";

fn records() -> Vec<Value> {
    let noise = json!({ "N": "59.970000000000006" });
    let votes = json!({ "all": 1, "secret@example.com": 1 });
    vec![
        insert(2, json!({ "id": 2, "quantity": 7654.321, "total": noise })),
        insert(3, json!({ "id": 3, "quantity": 0.5, "name": "secret", "Name": "secret too" })),
        insert(4, json!({ "id": 4, "size": { "w": 7654.321, "unit": "secret" }, "votes": votes })),
        insert(5, json!({ "id": 5, "is \"new\"": true })),
    ]
}

fn lake_with(backend: Backend, rules: &str) -> Lake {
    let lake = Lake::new(backend);
    lake.configure(&format!("[[target]]\nschema = 'rescue'\n{rules}"));
    lake.replay(&[insert(1, json!({ "id": 1, "quantity": 1 }))], &["--engine", "native"]).ok();
    lake
}

/// The suggested lines, and those of [`COLUMNS`] that they do not replace.
fn merged(rescued: &Value) -> String {
    let config: Vec<String> = serde_json::from_value(rescued["config"].clone()).unwrap();
    let unchanged = "[target.columns]\ntotal = 'decimal(12,2)'\nname = 'string'";
    config.join("\n").replace("[target.columns]", unchanged)
}

fn the_suggested_config_leaves_nothing_to_rescue(backend: Backend) {
    let lake = lake_with(backend, COLUMNS);
    lake.replay(&records(), &["--engine", "native"]).ok();
    let rescued = lake.run(&["status", "--json"]).ok().table()["rescued"].clone();
    let facts = ["attribute", "rows", "cause", "type", "round", "rename"];
    let found = rescued["attributes"].as_array().unwrap().iter();
    assert_eq!(
        found.map(|it| json!(facts.map(|name| &it[name]))).collect::<Value>(),
        json!([
            ["quantity", 2, "does_not_fit", "decimal(38,9)", false, null],
            ["Name", 1, "shared_column", "string", false, "name_2"],
            ["is \"new\"", 1, "no_column", "boolean", false, null],
            ["size", 1, "does_not_fit", "struct<w:decimal(38,9),unit:string>", false, null],
            ["total", 1, "does_not_fit", "decimal(12,2)", true, null],
            ["votes", 1, "does_not_fit", "string", false, null],
        ])
    );
    assert_eq!(rescued["sampled_rows"], 4);

    let anew = lake_with(Backend::Local, &merged(&rescued));
    anew.replay(&records(), &[]).ok();
    let status = anew.run(&["status", "--json"]).ok().table();
    assert_eq!(
        (&status["rows"], &status["rows_with_rescued_values"], status.get("rescued")),
        (&json!(5), &json!(0), Some(&Value::Null))
    );
    assert!(!anew.run(&["status"]).ok().stdout.contains("alter"));
}

#[test]
fn the_text_ends_with_the_next_steps_and_no_value_is_printed() {
    let lake = lake_with(Backend::Local, &format!("mode = 'scd2'\n{COLUMNS}"));
    lake.replay(&records(), &[]).ok();
    let text = (lake.run(&["status"]).ok())
        .says("quantity, in 2 of 4 sampled rows: does not fit bigint; decimal(38,9) would hold it")
        .says("    round = [\"total\"]\n    [target.columns]\n    \"quantity\" = \"decimal(38,9)\"")
        .stdout;
    assert!(text.ends_with("dynaberg alter --config FILE\n"), "{text}");
    let printed = text + &lake.run(&["status", "--json"]).ok().stdout;
    for value in ["secret@", "secret too", "59.970000000", "7654.321"] {
        assert!(!printed.contains(value), "{value} in {printed}");
    }
}

#[test]
fn the_sample_and_the_list_of_attributes_are_bounded() {
    let lake = lake_with(Backend::Local, COLUMNS);
    let item = |id: u64| insert(id, json!({ "id": id, format!("a{}", id % 60): "x" }));
    lake.replay(&(2..1_202).map(item).collect::<Vec<_>>(), &[]).ok();
    let status = lake.run(&["status", "--json"]).ok().table();
    let rescued = &status["rescued"];
    assert_eq!(status["rows_with_rescued_values"], 1_200);
    assert_eq!(
        (&rescued["sampled_rows"], &rescued["more_attributes"]),
        (&json!(1_000), &json!(10))
    );
}

#[test]
fn alter_with_the_suggested_config_moves_every_rescued_value_into_its_column() {
    let lake = lake_with(Backend::Local, COLUMNS);
    lake.replay(&records(), &[]).ok();
    let rules = merged(&lake.run(&["status", "--json"]).ok().table()["rescued"]);
    lake.configure(&format!("[[target]]\nschema = 'rescue'\n{rules}"));
    lake.run(&["alter", "--yes"]).ok();
    let anew = lake_with(Backend::Local, &rules);
    anew.replay(&records(), &[]).ok();
    let columns = "id quantity total size votes name name_2 is__new_ _cdc_rescued";
    assert_eq!(lake.lines(columns, &[]), anew.lines(columns, &[]));
}
