//! The Lambda function: its events, its replies, buffered delivery, metrics and logs.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::support::lambda::{Function, NAME, event, retry_from, task};
use crate::support::model::History;
use crate::support::records::{START, insert, modify, remove};
use crate::support::{Backend, Lake};

const BUFFERED: (&str, &str) = ("DELIVERY", "buffered");
const SCD2: (&str, &str) = ("MODE", "scd2");

/// As Kinesis Data Streams for DynamoDB carries a record: in microseconds, under a number of its own.
fn through_kinesis(mut record: Value, number: usize) -> Value {
    let change = record["dynamodb"].as_object_mut().unwrap();
    change.remove("SequenceNumber");
    let second = change["ApproximateCreationDateTime"].as_u64().unwrap();
    change["ApproximateCreationDateTime"] = json!(second * 1_000_000);
    let payload = json!({ "eventID": record["eventID"], "eventName": record["eventName"], "recordFormat": "application/json", "tableName": "Things", "dynamodb": record["dynamodb"] });
    let data = BASE64_STANDARD.encode(payload.to_string());
    json!({ "eventSource": "aws:kinesis", "eventID": format!("shardId-000000000000:{number}"), "kinesis": { "partitionKey": "a", "sequenceNumber": number.to_string(), "data": data } })
}

#[test]
fn kinesis_and_pipes_events_give_the_models_history() {
    // Kinesis orders by time alone, so no two changes may share one.
    let mut history = History::random(0..100);
    history.0.iter_mut().for_each(|event| event.second = event.sequence);
    let as_kinesis = |batch: Vec<Value>| {
        event(
            &batch
                .into_iter()
                .zip(5_000..)
                .map(|(record, number)| through_kinesis(record, number))
                .collect_vec(),
        )
    };
    for wrap in [as_kinesis, Value::Array] {
        let lake = Lake::new(Backend::Local);
        let mut function = Function::start(&lake, &[SCD2]);
        for batch in history.delivered(1, 3, true) {
            assert_eq!(function.invoke(&wrap(batch)), Ok(json!({ "batchItemFailures": [] })));
        }
        history.assert_held_by(&lake, "scd2", &[]);
    }
}

#[test]
fn a_failed_batch_is_named_as_its_source_expects() {
    let lake = Lake::new(Backend::Local);
    let records = [insert(1_000, json!({ "id": "b" })), insert(999, json!({ "id": "c" }))];
    lake.replay(&[insert(1, json!({ "id": "a" }))], &["--mode", "upsert"]).ok();
    let mut function = Function::start(&lake, &[SCD2]);
    assert_eq!(function.invoke(&event(&records)), retry_from(999));
    assert_eq!(function.invoke(&json!(records)), retry_from("event-1000"));
    assert_eq!(function.invoke(&event(&[through_kinesis(records[0].clone(), 77)])), retry_from(77));
    assert_eq!(function.metric("FailedBatches"), [1, 1, 1]);
    assert_eq!(lake.lines("id", &[]), ["a"]);
}

#[test]
fn an_unknown_payload_is_an_error() {
    let lake = Lake::new(Backend::Local);
    let mut function = Function::start(&lake, &[]);
    let from_sqs =
        json!({ "Records": [{ "messageId": "1", "eventSource": "aws:sqs", "body": "hello" }] });
    for payload in [
        json!({}),
        json!(null),
        json!("commit"),
        task("comit"),
        json!({ "dynaberg": 1 }),
        json!({ "source": "aws.scheduler" }),
        from_sqs,
    ] {
        let error = function.invoke(&payload).expect_err(&payload.to_string());
        assert!(error.contains(r#"{"dynaberg": "commit"}"#), "{payload}: {error}");
    }
    function.deliver(&[]);
    assert_eq!(lake.files_of_records(""), [""; 0]);
}

#[test]
fn bad_config_fails_the_batch_and_dead_letters_nothing() {
    let (lake, history) = (Lake::new(Backend::Local), History::random(0..20));
    let (unknown, hashing) = (
        lake.write("unknown.toml", "tabel = 'a.b'"),
        lake.write("hash.toml", "[[target]]\nhash = ['note']"),
    );
    for (settings, cause) in [
        (vec![("MODE", "scd3")], "scd3"),
        (vec![("WAREHOUSE", "")], "DYNABERG_WAREHOUSE"),
        (vec![("CONFIG", "missing.toml")], "missing.toml"),
        (vec![("CONFIG", unknown.as_str())], "tabel"),
        (vec![("CONFIG", hashing.as_str()), ("HASH_SECRET", "")], "DYNABERG_HASH_SECRET"),
        (vec![("KEY", "customer")], "customer"),
    ] {
        let mut function = Function::start(&lake, &settings);
        let reply = function.invoke(&event(&history.records()));
        assert_ne!(reply, Ok(json!({ "batchItemFailures": [] })), "{settings:?}");
        assert!(function.log().contains(cause), "{settings:?}: {}", function.log());
        assert_eq!(function.metric("FailedBatches"), [1]);
    }
    assert_eq!(lake.files("_dynaberg/dead-letters"), [""; 0]);
    Function::start(&lake, &[]).deliver(&history.records());
    history.assert_held_by(&lake, "upsert", &[]);
}

#[test]
fn metrics_count_each_record_once_and_logs_hold_no_values() {
    let item = |id: &str, flag: Value| json!({ "id": format!("private-{id}"), "kind": "order", "flag": flag });
    let mut expiry = remove(5, item("b", json!(true)));
    expiry["userIdentity"] = json!({ "type": "Service", "principalId": "dynamodb.amazonaws.com" });
    let records = [
        insert(1, item("a", json!(true))),
        insert(2, item("b", json!(true))),
        modify(3, item("a", json!(true)), item("a", json!("private-maybe"))),
        remove(4, item("c", json!(true))),
        expiry,
        insert(6, json!({ "id": "private-d", "kind": "customer" })),
        insert(7, item("e", json!({ "B": "private, and not base64" }))),
        insert(8, json!({ "id": "private-f", "kind": "order", "extra": "private-extra" })),
    ];
    for delivery in ["direct", "buffered"] {
        let lake = Lake::new(Backend::Local);
        lake.configure("[[target]]\nmatch = { kind = 'order' }\nschema = 'fixed'\ncolumns = { flag = 'boolean', kind = 'string' }");
        lake.replay(&[insert(0, item("z", json!(true)))], &[]).ok();
        let mut function =
            Function::start(&lake, &[("DELIVERY", delivery), ("LOG", "dynaberg=trace")]);
        function.deliver(&records);
        function.task("commit");
        function.task("maintain");

        let expected = [
            ("Inserts", 3),
            ("Modifies", 1),
            ("Removes", 1),
            ("Expiries", 1),
            ("Unmatched", 1),
            ("MatchedNoTarget", 1),
            ("RescuedValues", 1),
            ("DroppedValues", 1),
            ("DeadLetters", 1),
        ];
        let calm = [
            ("Conflicts", 0),
            ("BytesScanned", 0),
            ("FailedBatches", 0),
            ("PendingObjects", 0),
            ("OldestPendingSeconds", 0),
            ("MaintenanceRuns", 1),
        ];
        for (name, total) in expected.into_iter().chain(calm) {
            assert_eq!(function.metric(name).into_iter().sum1(), Some(total), "{delivery}: {name}");
        }
        assert_eq!(function.metric("MergeMillis").len(), 1);
        let age = chrono::Utc::now().timestamp().unsigned_abs() - START;
        assert!(
            function.metric("LagSeconds").into_iter().exactly_one().unwrap().abs_diff(age) < 3_600
        );
        function.metric_lines().iter().for_each(assert_embedded_metric_format);
        assert!(
            function
                .metric_lines()
                .iter()
                .any(|line| line["Table"] == lake.table("t") && line["Inserts"] == 3)
        );
        assert!(!function.log().contains("private"), "{}", function.log());
    }
}

#[test]
fn an_item_of_no_target_counts_once_and_becomes_a_metric_only_when_there_is_one() {
    for (monitoring, expected) in [("full", 1), ("lean", 0)] {
        let lake = Lake::new(Backend::Local);
        lake.configure("[[target]]\nmatch.kind = 'order'");
        let mut function = Function::start(&lake, &[("MODE", "both"), ("MONITORING", monitoring)]);
        function.deliver(&[insert(1, json!({ "id": 1, "kind": "order" }))]);
        function.deliver(&[insert(2, json!({ "id": 2, "kind": "refund" }))]);
        assert_eq!(lake.lines("id", &["--table", &lake.table("t_history")]), ["1"]);

        let log = function.log();
        assert_eq!(log.matches(r#""MatchedNoTarget":1"#).count(), 1, "{log}");
        assert_eq!(log.matches(r#""Name":"MatchedNoTarget""#).count(), expected, "{log}");
    }
}

fn assert_embedded_metric_format(line: &Value) {
    let directive = &line["_aws"]["CloudWatchMetrics"][0];
    let dimensions = if line["Table"].is_string() {
        json!([["FunctionName", "Table"]])
    } else {
        json!([["FunctionName"]])
    };
    assert_eq!(
        (&directive["Namespace"], &directive["Dimensions"], &line["FunctionName"]),
        (&json!("dynaberg"), &dimensions, &json!(NAME))
    );
    assert!(line["_aws"]["Timestamp"].as_u64().unwrap() > START * 1_000);
    for metric in directive["Metrics"].as_array().unwrap() {
        assert!(
            line[metric["Name"].as_str().unwrap()].is_u64() && metric["Unit"].is_string(),
            "{line}"
        );
    }
}

mod buffered {
    use super::*;

    const PENDING: &str = "_dynaberg/pending";

    fn buffer(
        lake: &Lake,
        history: &History,
        objects: usize,
        settings: &[(&str, &str)],
    ) -> Function {
        let mut function = Function::start(lake, &[&[BUFFERED], settings].concat());
        history.delivered(7, objects, true).iter().for_each(|batch| function.deliver(batch));
        function
    }

    #[test]
    fn many_objects_become_one_commit_of_a_table_that_the_folder_names() {
        let (lake, history) = (Lake::new(Backend::Local), History::random(0..100));
        let mut function = buffer(&lake, &history, 20, &[SCD2, ("TABLE", "")]);
        assert_eq!(
            lake.files_of_records("").len(),
            20,
            "buffering writes the log and nothing else"
        );
        let report = function.task("commit")["committed"][0].clone();
        assert_eq!((&report["batches"], &report["objects_applied"]), (&json!(1), &json!(20)));
        assert_eq!(lake.files_of_records("_dynaberg"), [""; 0]);
        history.assert_held_by(&lake, "scd2", &["--table", "default.things"]);
        assert_eq!(function.task("commit")["committed"], json!([]));
        assert_eq!(function.metric("PendingObjects"), [0, 0]);
    }

    #[test]
    fn a_batch_is_bounded_by_the_functions_memory() {
        // Twelve objects of 0.5 MB, and 48 MB of memory allows 2 MB a batch.
        let (lake, text) = (Lake::new(Backend::Local), "x".repeat(50_000));
        let mut function =
            Function::start(&lake, &[BUFFERED, ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "48")]);
        for ids in &(0..120).chunks(10) {
            function.deliver(
                &ids.map(|id| insert(id, json!({ "id": id, "text": text }))).collect_vec(),
            );
        }
        assert_eq!(function.task("commit")["committed"][0]["batches"], 3);
        assert_eq!(lake.run(&["status", "--json"]).ok().table()["rows"], 120);
    }

    #[test]
    fn an_unreadable_object_is_kept_and_reported_and_blocks_no_other() {
        let (lake, history) = (Lake::new(Backend::Local), History::random(0..50));
        let mut function = buffer(&lake, &history, 6, &[("BATCH_SIZE", "100")]);
        let first = lake.files(PENDING).remove(0);
        let whole = std::fs::read(&first).unwrap();
        std::fs::write(&first, &whole[..whole.len() - 20]).unwrap();
        for _ in 0..2 {
            assert!(function.invoke(&task("commit")).unwrap_err().contains(&first));
            assert_eq!(lake.files(PENDING), std::slice::from_ref(&first));
        }
        assert_eq!(function.metric("PendingObjects"), [1, 1]);
        lake.run(&["maintain"]).exits(1).says(&first);

        std::fs::write(&first, whole).unwrap();
        function.task("commit");
        history.assert_held_by(&lake, "upsert", &[]);
        assert_eq!(lake.files_of_records("_dynaberg"), [""; 0]);
    }

    #[test]
    fn a_failing_target_keeps_its_log_and_stops_no_other() {
        let (lake, history) = (Lake::new(Backend::Local), History::random(0..50));
        let (wrong, right) = (lake.table("a"), lake.table("b"));
        lake.replay(&history.records()[..1], &["--table", &wrong, "--mode", "upsert"]).ok();
        let config = |mode| {
            format!(
                "[[target]]\ntable = '{wrong}'\nmode = '{mode}'\n[[target]]\ntable = '{right}'\nmode = 'scd2'"
            )
        };
        lake.configure(&config("scd2"));
        let mut function = buffer(&lake, &history, 4, &[]);
        assert!(function.invoke(&task("commit")).unwrap_err().contains(&wrong));
        history.assert_held_by(&lake, "scd2", &["--table", &right]);
        assert_eq!(
            (function.metric("PendingObjects"), lake.files_of_records("_dynaberg").len()),
            (vec![4], 4)
        );

        lake.configure(&config("upsert"));
        Function::start(&lake, &[BUFFERED]).task("commit");
        history.assert_held_by(&lake, "upsert", &["--table", &wrong]);
    }

    #[test]
    fn draining_by_hand_keeps_what_the_function_would_keep() {
        let (lake, history) = (Lake::new(Backend::Local), History::random(0..10));
        buffer(&lake, &history, 2, &[("KEEP_LOG", "true")]);
        lake.run(&["maintain"]).ok();
        let copy = lake.table("copy");
        lake.run(&["replay", "warehouse/_dynaberg/log", "--table", &copy]).ok();
        history.assert_held_by(&lake, "upsert", &["--table", &copy]);
    }

    #[test]
    fn a_value_is_hashed_once_and_the_kept_log_rebuilds_the_table() {
        let history = History::random(0..50);
        let rows = |delivery| {
            let lake = Lake::new(Backend::Local);
            lake.configure("keep_log = true\n[[target]]\nmode = 'scd2'\nhash = ['note']");
            buffer(&lake, &history, 4, &[("DELIVERY", delivery)]).task("commit");
            let copy = lake.table("copy");
            lake.run(&[
                "replay",
                &format!("warehouse/_dynaberg/log/{}", lake.table("t")),
                "--table",
                &copy,
            ])
            .ok();
            let rows = lake.rows(&["--all-versions"]);
            assert_eq!(lake.rows(&["--all-versions", "--table", &copy]), rows);
            rows
        };
        let direct = rows("direct");
        assert!(direct.len() > 50 && direct.iter().all(|row| row["note"].len() > 8));
        assert_eq!(rows("buffered"), direct);
    }

    #[test]
    fn maintain_drains_the_log_by_hand_by_the_functions_rules() {
        let (lake, history) = (Lake::new(Backend::Local), History::random(0..50));
        let config =
            lake.write("function.toml", "[[target]]\nmode = 'scd2'\nrename = { unused = 'other' }");
        buffer(&lake, &history, 4, &[("CONFIG", &config)]);
        lake.run(&["status"]).ok().says("not created yet").says("4 log objects");
        let other = lake.write("other.toml", "[[target]]");
        lake.run(&["maintain", "--config", &other]).exits(2).says("logged with rename set");
        lake.run(&["maintain", "--dry-run"]).ok();
        assert_eq!(lake.files_of_records("").len(), 4);
        lake.run(&["maintain"]).ok().says("4 objects applied, 0 left");
        history.assert_held_by(&lake, "scd2", &[]);
    }

    #[test]
    fn after_a_switch_to_direct_delivery_maintenance_applies_what_was_left() {
        let (lake, history) = (Lake::new(Backend::Local), History::random(0..50));
        buffer(&lake, &history, 4, &[]);
        Function::start(&lake, &[]).task("maintain");
        history.assert_held_by(&lake, "upsert", &[]);
    }
}

mod stack {
    use std::net::{TcpListener, TcpStream};
    use std::path::Path;
    use std::process::Stdio;

    use super::*;
    use crate::support::lake::Run;
    use crate::support::lambda::{Process, bootstrap, wait_for};
    use crate::support::model::assert_same_lines;
    use crate::support::records::image;
    use crate::support::{project_path, stack};

    /// Plays the history into a DynamoDB table, and returns its stream's records as Lambda sends them.
    fn through_dynamodb(name: &str, history: &History) -> Vec<Value> {
        let dynamodb = |action: &str, request: Value| {
            stack::aws("dynamodb", &format!("DynamoDB_20120810.{action}"), &request)
        };
        let streams = |action: &str, request: Value| {
            stack::aws("dynamodb", &format!("DynamoDBStreams_20120810.{action}"), &request)
        };
        let table = dynamodb(
            "CreateTable",
            json!({
                "TableName": name,
                "BillingMode": "PAY_PER_REQUEST",
                "KeySchema": [{ "AttributeName": "id", "KeyType": "HASH" }, { "AttributeName": "sk", "KeyType": "RANGE" }],
                "AttributeDefinitions": [{ "AttributeName": "id", "AttributeType": "S" }, { "AttributeName": "sk", "AttributeType": "S" }],
                "StreamSpecification": { "StreamEnabled": true, "StreamViewType": "NEW_AND_OLD_IMAGES" },
            }),
        );
        for event in &history.0 {
            match &event.new {
                Some(item) => {
                    dynamodb("PutItem", json!({ "TableName": name, "Item": image(item) }))
                }
                None => dynamodb(
                    "DeleteItem",
                    json!({ "TableName": name, "Key": event.record()["dynamodb"]["Keys"] }),
                ),
            };
        }
        let arn = &table["TableDescription"]["LatestStreamArn"];
        let shard =
            streams("DescribeStream", json!({ "StreamArn": arn }))["StreamDescription"]["Shards"]
                [0]["ShardId"]
                .take();
        let iterator = streams(
            "GetShardIterator",
            json!({ "StreamArn": arn, "ShardId": shard, "ShardIteratorType": "TRIM_HORIZON" }),
        );
        let mut records = streams("GetRecords", iterator)["Records"].as_array().unwrap().clone();
        records.iter_mut().for_each(|record| record["eventSourceARN"] = arn.clone());
        records
    }

    #[test]
    #[ignore = "needs the stack: run make test"]
    fn under_cargo_lambda_a_real_stream_becomes_a_table_that_trino_reads() {
        let (lake, history) = (Lake::new(Backend::Athena), History::random(0..20));
        let records = through_dynamodb(&lake.id, &history);
        assert_eq!(records.len(), history.0.len());

        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let cargo_lambda = |action: &str| {
            let mut command =
                lake.program(Path::new(&stack::python()).with_file_name("cargo-lambda"));
            command.args([
                "lambda",
                action,
                "--invoke-address",
                "127.0.0.1",
                "--invoke-port",
                &address.port().to_string(),
            ]);
            command
        };
        // With only its APIs, the emulator compiles nothing, and the binary under test attaches to it.
        let mut watch = cargo_lambda("watch");
        watch.args(["--only-lambda-apis", "--manifest-path", &project_path("Cargo.toml")]);
        let mut emulator = Process(watch.stdout(Stdio::null()).spawn().unwrap());
        wait_for("cargo lambda watch", || {
            assert_eq!(emulator.0.try_wait().unwrap(), None);
            TcpStream::connect(address).ok()
        });
        let mut function = bootstrap(&lake, &format!("http://{address}/.rt/{NAME}"));
        let _function =
            Process(function.env_remove("DYNABERG_ENGINE").stdout(Stdio::null()).spawn().unwrap());

        // The second batch updates and deletes what the first inserted.
        let (first, second): (Vec<_>, Vec<_>) =
            records.into_iter().partition(|record| record["eventName"] == "INSERT");
        for batch in [first, second] {
            let invoked =
                cargo_lambda("invoke").args([NAME, "--data-file", &lake.event(&batch)]).output();
            assert_eq!(Run::from(invoked.unwrap()).ok().json(), json!({ "batchItemFailures": [] }));
        }
        let found = lake.sql("SELECT id, sk, status, CAST(amount AS double), note FROM {db}.t");
        assert_same_lines(
            found.iter().map(|line| line.replace("|-2.0|", "|-2|")).collect(),
            history.mirror(),
        );
        assert!(
            lake.observed("queries").to_string().contains("MERGE INTO"),
            "athena is the function's default engine"
        );
    }
}
