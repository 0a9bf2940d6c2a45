//! `dynaberg init`.

use serde_json::json;

use crate::support::records::insert;
use crate::support::{Backend, Lake, project_path};

#[test]
fn the_config_that_it_writes_can_be_edited_and_then_creates_the_table() {
    let (lake, events) = (Lake::new(Backend::Local), project_path("events/employees"));
    lake.run(&["init", &events, "--mode", "scd2", "--output", "found.toml"])
        .ok()
        .says("CREATE TABLE")
        .says("`salary` decimal(38,9)");
    assert!(!std::path::Path::new(&lake.warehouse()).exists());
    lake.run(&["init", &events, "--output", "found.toml"]).exits(2).says("--force");

    let config = std::fs::read_to_string(lake.path("found.toml")).unwrap();
    assert!(config.contains("remote = \"boolean\"  # remote: 12 BOOL"), "{config}");
    lake.configure(&config.replace("decimal(38,9)", "decimal(8,2)"));
    let created = lake.run(&["init", &events, "--create", "--json"]).ok().json();
    assert_eq!(created["tables"][0]["columns"]["salary"], "decimal(8,2)");
    assert!(lake.rows(&[]).is_empty());

    let report = lake.run(&["replay", &events, "--json"]).ok().table();
    assert_eq!(
        (&report["mode"], &report["created"], &report["columns_added"]),
        (&json!("scd2"), &json!(false), &json!([]))
    );
    lake.run(&["init", &events]).ok().says("ready as they are");
}

#[test]
fn awkward_names_give_a_config_that_reads_back() {
    let lake = Lake::new(Backend::Local);
    let event = lake.event(&[insert(
        1,
        json!({ "id": 1, "a\"\nb = 1": "x", "名前": true, "_cdc_position": "theirs" }),
    )]);
    lake.run(&["init", &event]).ok();
    assert_eq!(
        lake.run(&["replay", &event, "--json", "--schema", "fixed"]).ok().table()["dropped"]["values"],
        0
    );
    assert_eq!(lake.rows(&[])[0].keys().filter(|name| !name.starts_with("_cdc_")).count(), 4);
}

#[test]
fn plain_rows_need_their_key_named() {
    let lake = Lake::new(Backend::Local);
    let rows = lake.write("people.csv", "ID,Zip,Born\n1,007,1990-05-01\n");
    lake.run(&["init", &rows]).exits(1).says("--key");
    let found = lake.run(&["init", &rows, "--key", "id", "--json"]).ok().json();
    assert_eq!(
        found["tables"][0]["columns"],
        json!({ "id": "bigint", "zip": "string", "born": "date" })
    );
}

#[test]
fn a_hidden_column_of_a_parquet_file_does_not_get_its_type() {
    let lake = Lake::new(Backend::Local);
    lake.replay(&[insert(1, json!({ "id": 1, "phone": 5_550_100, "pin": 1_234 }))], &[]).ok();
    let files = format!("{}/{}.db/t/data", lake.warehouse(), lake.id);
    lake.configure(
        "[[target]]\ntable = '{db}.again'\nkey = ['id']\nhash = ['phone']\nexclude = ['pin', '_cdc_position', '_cdc_rescued']",
    );
    let found = lake.run(&["init", &files, "--create", "--json"]).ok().json();
    assert_eq!(found["tables"][0]["columns"], json!({ "id": "bigint", "phone": "string" }));
}

#[test]
fn a_target_without_sampled_items_needs_the_types_of_its_key() {
    let lake = Lake::new(Backend::Local);
    let event = lake.event(&[insert(1, json!({ "id": 1, "kind": "a" }))]);
    let with = |rules: &str| {
        let first = "key = ['id']\n[[target]]\ntable = '{db}.a'\nmatch = { kind = 'a' }";
        lake.configure(&format!("{first}\n[[target]]\ntable = '{{db}}.b'\n{rules}"));
        lake.run(&["init", &event, "--json"])
    };
    let tables = |rules| with(rules).ok().json()["tables"].as_array().unwrap().len();
    with("match = { kind = 'b' }").exits(1).says("the sample holds no item");
    assert_eq!(tables("match = { kind = 'b' }\ncolumns = { id = 'bigint' }"), 2);
    assert_eq!(tables("catch_all = true"), 1);
}

#[test]
fn the_config_of_an_existing_table_repeats_its_shared_rules() {
    let lake = Lake::new(Backend::Local);
    let event = lake.event(&[insert(1, json!({ "id": 1, "homeGround": "x" }))]);
    lake.run(&["replay", &event]).ok();
    let rules = lake.write("a.toml", "names = 'snake_case'\ncolumns = { fee = 'decimal(8,2)' }");
    lake.run(&["replay", &event, "--config", &rules]).ok();
    lake.run(&["init", &event]).ok();
    let later = insert(2, json!({ "id": 2, "homeGround": "y", "awayFee": 1, "fee": 2 }));
    assert_eq!(
        lake.replay(&[later], &[]).ok().table()["columns_added"],
        json!(["away_fee", "fee"])
    );
    let found = lake.run(&["init", &event, "--json"]).ok().table();
    assert_eq!(found["columns"]["fee"], "decimal(8,2)");
}

mod stack {
    use super::*;
    use crate::support::stack::aws;

    #[test]
    #[ignore = "needs the stack: run make test"]
    fn a_live_table_gives_its_key_and_types_to_athena() {
        let lake = Lake::new(Backend::Athena);
        let dynamodb = |action: &str, request| {
            aws("dynamodb", &format!("DynamoDB_20120810.{action}"), &request)
        };
        dynamodb(
            "CreateTable",
            json!({
                "TableName": lake.id,
                "KeySchema": [{ "AttributeName": "Id", "KeyType": "HASH" }],
                "AttributeDefinitions": [{ "AttributeName": "Id", "AttributeType": "N" }],
                "BillingMode": "PAY_PER_REQUEST",
            }),
        );
        dynamodb(
            "PutItem",
            json!({ "TableName": lake.id, "Item": { "Id": { "N": "1" }, "Tags": { "SS": ["a"] } } }),
        );
        lake.run(&["init", &format!("dynamodb://{}", lake.id), "--create"])
            .ok()
            .says("The tables are ready.");
        assert!(
            std::fs::read_to_string(lake.path("dynaberg.toml")).unwrap().contains("key = [\"Id\"]")
        );
        assert_eq!(
            lake.sql("SELECT typeof(max(id)), typeof(max(tags)), count(*) FROM {db}.t"),
            ["bigint|array(varchar)|0"]
        );
    }
}
