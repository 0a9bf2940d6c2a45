//! `dynaberg discover` on each kind of source, and the commands that take its config.
//! The designs that it must recognise are tested in memory, beside its code.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::support::lambda::Function;
use crate::support::records::{image, insert};
use crate::support::{Backend, Lake, project_path};

/// Each as `name items`.
fn tables(found: &Value) -> Vec<String> {
    let line = |it: &Value| {
        format!("{} {}", it["table"].as_str().unwrap().split_once('.').unwrap().1, it["items"])
    };
    found["tables"].as_array().unwrap().iter().map(line).sorted().collect()
}

fn config(lake: &Lake) -> String {
    std::fs::read_to_string(lake.path("dynaberg.toml")).unwrap()
}

fn team_and_player(n: u32) -> [Value; 2] {
    [
        json!({ "PK": format!("TEAM#{n}"), "SK": "META", "homeGround": "x", "gc": 1_709_287_200 }),
        json!({ "PK": format!("TEAM#{n}"), "SK": format!("PLAYER#{n}"), "shirt": n }),
    ]
}

#[test]
fn init_and_the_function_take_the_config_and_a_new_entity_reaches_the_catch_all() {
    let (lake, events) = (Lake::new(Backend::Local), project_path("events/shop"));
    let found = lake.run(&["discover", &events, "--mode", "both", "--json"]).ok();
    assert_eq!(tables(&found.json()), ["customers 2", "orders 4", "products 2", "sessions 2"]);
    let printed = (found.stdout + &found.stderr + &config(&lake)).to_lowercase();
    for value in ["ada", "example", "oslo", "#c1", "o104"] {
        assert!(!printed.replace("metadata", "").contains(value), "{value} in {printed}");
    }

    let created = lake.run(&["init", &events, "--create", "--json"]).ok().json();
    assert_eq!(created["tables"].as_array().unwrap().len(), 10);
    assert!(lake.rows(&["--table", &lake.table("other")]).is_empty());

    let day = std::fs::read_to_string(format!("{events}/day-1.json")).unwrap();
    let day: Value = serde_json::from_str(&day.replace("SESSION#", "REVIEW#")).unwrap();
    Function::start(&lake, &[]).deliver(day["Records"].as_array().unwrap());
    assert_eq!(lake.lines("sk device", &["--table", &lake.table("other")]), ["REVIEW#s1|phone"]);
    assert_eq!(
        lake.lines("customer_id order_id _cdc_rescued", &["--table", &lake.table("orders")]),
        ["c1|o104|NULL", "c2|o106|NULL", "c4|o105|NULL"]
    );
}

#[test]
fn the_suggested_hashes_work_once_they_are_uncommented() {
    let (lake, events) = (Lake::new(Backend::Local), project_path("events/shop"));
    lake.run(&["discover", &events]).ok().says("GSI1PK");
    let uncommented = config(&lake).replace("# hash", "hash").replace("#   \"", "\"");
    lake.configure(&uncommented.replace("# ]", "]"));
    lake.run(&["replay", &events]).ok();
    let rows = format!("{:?}", lake.rows(&["--table", &lake.table("customers")]));
    assert!(rows.contains("Bergen") && rows.contains("\"c1\""), "{rows}");
    assert!(!rows.to_lowercase().contains("example") && !rows.contains("Ada"), "{rows}");
}

#[test]
fn a_file_is_replaced_only_by_force_and_a_dry_run_writes_none() {
    let (lake, events) = (Lake::new(Backend::Local), project_path("events/employees"));
    let run =
        |more: &[&str]| lake.run(&[&["discover", &events, "--output", "a.toml"], more].concat());
    assert_eq!(
        run(&["--dry-run", "--json"]).ok().says("is not written").json()["config"],
        json!(null)
    );
    let path = lake.write("a.toml", "mine");
    run(&[]).exits(2).says("--force");
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "mine");
    let found = run(&["--force", "--json"]).ok().json();
    assert_eq!((tables(&found), &found["catch_all"]), (vec!["t 11".to_owned()], &json!(null)));
    assert_eq!(found["sample"]["records"], 13);
    assert!(!std::path::Path::new(&lake.warehouse()).exists());
}

#[test]
fn a_source_that_it_cannot_learn_from_is_refused_with_a_next_step() {
    let lake = Lake::new(Backend::Local);
    let rows = lake.write("people.csv", "ID,Zip,Born,Fee\n1,007,1990-05-01,2.50\n");
    lake.run(&["discover", &rows]).exits(1).says("--key");
    lake.run(&["discover", &rows, "--key", "nr"]).exits(1).says("its key nr is NULL or missing");
    let empty = lake.write("empty.json", r#"{"Items": [], "Count": 0}"#);
    lake.run(&["discover", &empty, "--key", "id"]).exits(1).says("no item");
    let mut keys_only = insert(1, json!({ "id": 1 }));
    keys_only["dynamodb"]["StreamViewType"] = json!("KEYS_ONLY");
    keys_only["dynamodb"]["NewImage"] = json!(null);
    lake.run(&["discover", &lake.event(&[keys_only])]).exits(1).says("NEW_AND_OLD_IMAGES");
    let mut other = insert(2, json!({ "id": 2 }));
    other["eventSourceARN"] =
        other["eventSourceARN"].as_str().unwrap().replace("Things", "B").into();
    let two = lake.event(&[insert(1, json!({ "id": 1 })), other]);
    lake.run(&["discover", &two]).exits(1).says("Things, B").says("--source-table");

    let found = lake.run(&["discover", &rows, "--key", "id", "--json", "--dry-run"]).ok().table();
    assert_eq!(
        found["columns"],
        json!({ "id": "bigint", "zip": "string", "born": "date", "fee": "decimal(18,2)" })
    );
    lake.run(&["discover", &two, "--source-table", "B"]).ok();
    assert_eq!(lake.run(&["replay", &two, "--json"]).ok().table()["inserts"], 1);
}

#[test]
fn a_match_that_needs_old_images_is_warned_of_if_records_lack_them() {
    let lake = Lake::new(Backend::Local);
    let mut update = insert(2, json!({ "id": 2, "entity": "Team", "ground": "x" }));
    update["eventName"] = json!("MODIFY");
    let event =
        lake.event(&[insert(1, json!({ "id": 1, "entity": "Player", "shirt": 9 })), update]);
    lake.run(&["discover", &event]).ok().says("no old image, and match needs entity");
}

#[test]
fn names_that_would_steer_a_terminal_stay_text() {
    let lake = Lake::new(Backend::Local);
    let event = lake.event(&[insert(1, json!({ "id": 1, "\u{1b}[2J\u{202e}\n\u{85}email": "x" }))]);
    let said = lake.run(&["discover", &event]).ok().stdout + &config(&lake);
    assert!(said.contains("[2J") && !said.contains(['\u{1b}', '\u{202e}', '\u{85}']), "{said}");
    lake.run(&["replay", &event, "--schema", "fixed"]).ok();
    assert!(lake.rows(&[])[0].values().any(|value| value == "x"));
}

#[test]
fn a_workbench_model_gives_its_key_and_then_loads() {
    let lake = Lake::new(Backend::Local);
    let model = json!({ "ModelName": "League", "DataModel": [{
        "TableName": "League",
        "KeyAttributes": {
            "PartitionKey": { "AttributeName": "PK", "AttributeType": "S" },
            "SortKey": { "AttributeName": "SK", "AttributeType": "S" },
        },
        "TableData": team_and_player(1).iter().map(image).collect_vec(),
    }] });
    let model = lake.write("model.json", model.to_string());
    let found = lake.run(&["discover", &model, "--mode", "scd2", "--json"]).ok().json();
    assert_eq!(tables(&found), ["players 1", "teams 1"]);
    lake.run(&["backfill", &model]).ok();
    lake.run(&["verify", &model]).ok();
    assert_eq!(lake.lines("team_id home_ground", &["--table", &lake.table("teams")]), ["1|x"]);
}

#[test]
fn an_export_is_sampled_across_its_files() {
    let lake = Lake::new(Backend::Local);
    // The first file alone is more than a sample.
    let padding = "x".repeat(350_000);
    let file = |name: &str, items: Vec<Value>| {
        let lines = items.iter().map(|item| json!({ "Item": image(item) })).join("\n");
        lake.write(&format!("export/data/{name}"), lines);
        json!({ "itemCount": items.len(), "dataFileS3Key": name })
    };
    let files = [
        file(
            "a.json",
            (0..500).map(|n| json!({ "PK": format!("DOC#{n}"), "text": padding })).collect(),
        ),
        file("b.json", vec![json!({ "PK": "USER#1", "bio": "x" })]),
    ];
    lake.write("export/manifest-files.json", files.iter().join("\n"));
    lake.write("export/manifest-summary.json", r#"{"exportTime": "2024-05-14T11:14:20Z"}"#);
    lake.run(&["discover", "export", "--key", "PK"]).ok().says("of about 501 (").says("USER#*");
}

mod stack {
    use super::*;
    use crate::support::dynamodb::call;

    #[test]
    #[ignore = "needs the stack: run make test"]
    fn a_live_table_is_sampled_across_segments_and_tells_its_time_to_live() {
        let lake = Lake::new(Backend::Athena);
        let key = [("PK", "HASH"), ("SK", "RANGE")];
        call(
            "CreateTable",
            &json!({
                "TableName": lake.id,
                "KeySchema": key.map(|(name, kind)| json!({ "AttributeName": name, "KeyType": kind })),
                "AttributeDefinitions": key.map(|(name, _)| json!({ "AttributeName": name, "AttributeType": "S" })),
                "BillingMode": "PAY_PER_REQUEST",
            }),
        );
        let ttl = json!({ "Enabled": true, "AttributeName": "gc" });
        call("UpdateTimeToLive", &json!({ "TableName": lake.id, "TimeToLiveSpecification": ttl }));
        for item in (1..=5).flat_map(team_and_player) {
            call("PutItem", &json!({ "TableName": lake.id, "Item": image(&item) }));
        }
        let source = format!("dynamodb://{}", lake.id);

        let action = "dynamodb:DescribeTimeToLive";
        lake.fault(json!({ "action": action, "effect": "error", "code": "AccessDeniedException" }));
        let denied = lake.run(&["discover", &source, "--dry-run", "--max-read-units", "20"]);
        denied.ok().says("time-to-live attribute is not known").says("10 items, which is all");

        let found = lake.run(&["discover", &source, "--json"]).ok().json();
        assert_eq!(tables(&found), ["players 5", "teams 5"]);
        let scans = lake.observed("calls")["dynamodb:Scan"].as_u64().unwrap();
        assert!(scans >= 20 + 32, "only {scans} requests for the segments of two samples");
        lake.run(&["init", &source, "--create"]).ok();
        lake.run(&["backfill", &source]).ok();
        assert_eq!(
            lake.sql("SELECT count(*), year(max(t.gc)), sum(p.shirt) FROM {db}.teams t JOIN {db}.players p USING (team_id)"),
            ["5|2024|15"]
        );
    }
}
