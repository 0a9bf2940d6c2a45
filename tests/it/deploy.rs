//! The template, the runbook and the smoke test, held against what the programs really do.

use itertools::Itertools;

use crate::support::project_path;

fn read(path: &str) -> String {
    std::fs::read_to_string(project_path(path)).unwrap()
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    text.split_once(start).unwrap().1.split_once(end).unwrap().0
}

#[test]
fn the_runbook_has_an_entry_for_each_alarm_and_no_other() {
    let (template, runbook) = (read("infra/template.yaml"), read("docs/guides/runbook.md"));
    let alarms = template
        .lines()
        .filter_map(|line| line.trim().strip_prefix("AlarmName: !Sub ${AWS::StackName}-"))
        .collect_vec();
    assert_eq!(alarms.len(), template.matches("AWS::CloudWatch::Alarm").count());
    let entries = between(&runbook, "\n## Alarms\n", "\n## ")
        .lines()
        .filter_map(|line| line.strip_prefix("### "))
        .collect_vec();
    assert!(!alarms.is_empty());
    assert_eq!(alarms, entries);
}

#[test]
fn the_docs_list_each_parameter_and_no_other() {
    let (template, docs) = (read("infra/template.yaml"), read("docs/reference/template.md"));
    let declared = between(&template, "\nParameters:\n", "\nRules:")
        .lines()
        .filter_map(|line| line.strip_prefix("  ")?.strip_suffix(':'));
    let first_cells = between(&docs, "\n## Parameters\n", "\n## ")
        .lines()
        .filter_map(|line| line.split('|').nth(1));
    let listed = first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2));
    assert_eq!(declared.collect_vec(), listed.collect_vec());
}

mod stack {
    use std::collections::BTreeSet;
    use std::time::Duration;

    use serde_json::{Value, json};

    use super::*;
    use crate::support::lake::Run;
    use crate::support::lambda::{self, Function};
    use crate::support::records::{insert, remove};
    use crate::support::{Backend, Lake, stack};

    /// What Lambda does with the role, by its documentation.
    const BY_LAMBDA: [&str; 8] = [
        // The function's output.
        "logs:CreateLogStream",
        "logs:PutLogEvents",
        // The mapping.
        "dynamodb:DescribeStream",
        "dynamodb:GetRecords",
        "dynamodb:GetShardIterator",
        "dynamodb:ListStreams",
        // The on-failure destination.
        "s3:ListBucket",
        "s3:PutObject",
    ];

    /// What Athena does as its caller, by its documentation. The stack does not count these.
    const BY_ATHENA: [&str; 18] = [
        // Resolving names. It also wants to be able to create the database `default`.
        "athena:GetDataCatalog",
        "glue:CreateDatabase",
        "glue:GetDatabase",
        "glue:GetDatabases",
        "glue:GetTable",
        "glue:GetTables",
        // Planning a read of a partitioned staging table.
        "glue:GetPartition",
        "glue:GetPartitions",
        // CREATE TABLE, and every commit.
        "glue:CreateTable",
        "glue:UpdateTable",
        // Reading and writing data and results.
        "s3:AbortMultipartUpload",
        "s3:GetBucketLocation",
        "s3:GetObject",
        "s3:ListBucket",
        "s3:ListBucketMultipartUploads",
        "s3:ListMultipartUploadParts",
        "s3:PutObject",
        // VACUUM.
        "s3:DeleteObject",
    ];

    /// The athena engine's own call for a staging table over six hours old, which no test can wait for.
    const FOR_OLD_STAGES: &str = "glue:DeleteTable";

    /// The template's resources, deployed for this lake.
    fn resources(lake: &Lake, parameters: &[&str]) -> Value {
        let mut command = lake.program(stack::python());
        command.arg(project_path("tests/stack/render_template.py")).args(parameters);
        let bucket = format!("Bucket={}/{}", stack::bucket(), lake.id);
        command.args([&bucket, &format!("Database={}", lake.id), "WorkGroup=primary"]);
        command.arg("StreamArn=arn:aws:dynamodb:us-east-1:111122223333:table/Orders/stream/2024");
        Run::from(command.output().unwrap()).ok().json()
    }

    fn variables(resources: &Value) -> Vec<(&str, &str)> {
        let variables = resources["Function"]["Properties"]["Environment"]["Variables"].as_object();
        variables
            .unwrap()
            .iter()
            .filter(|(name, _)| *name != "MIMALLOC_PURGE_DELAY")
            .map(|(name, value)| (name.strip_prefix("DYNABERG_").unwrap(), value.as_str().unwrap()))
            .collect()
    }

    fn scheduled(resources: &Value, rule: &str) -> Value {
        serde_json::from_str(resources[rule]["Properties"]["Targets"][0]["Input"].as_str().unwrap())
            .unwrap()
    }

    fn granted(resources: &Value) -> BTreeSet<&str> {
        let role = &resources["Role"]["Properties"];
        assert!(role["ManagedPolicyArns"].is_null());
        let policies = role["Policies"].as_array().unwrap().iter();
        let statements =
            policies.flat_map(|policy| policy["PolicyDocument"]["Statement"].as_array().unwrap());
        let actions = statements.flat_map(|statement| match &statement["Action"] {
            Value::Array(actions) => actions.as_slice(),
            action => std::slice::from_ref(action),
        });
        actions.map(|action| action.as_str().unwrap()).collect()
    }

    /// The metrics of ours that alarms and the dashboard use.
    fn watched(resources: &Value) -> BTreeSet<String> {
        let properties =
            resources.as_object().unwrap().values().map(|resource| &resource["Properties"]);
        let by_alarms = properties.map(|alarm| {
            json!([alarm["Namespace"], alarm["MetricName"], alarm["Dimensions"][0]["Name"]])
        });
        let dashboard: Value = serde_json::from_str(
            resources["Dashboard"]["Properties"]["DashboardBody"].as_str().unwrap(),
        )
        .unwrap();
        let widgets = dashboard["widgets"].as_array().unwrap().iter();
        let by_widgets =
            widgets.flat_map(|widget| widget["properties"]["metrics"].as_array().unwrap().clone());
        let ours = by_alarms.chain(by_widgets).filter(|metric| metric[0] == "dynaberg");
        ours.inspect(|metric| assert_eq!(metric[2], "FunctionName"))
            .map(|metric| metric[1].as_str().unwrap().to_owned())
            .collect()
    }

    /// Runs the function as the template sets it up, through batches, commits and maintenance.
    fn the_role_grants_what_is_called_and_what_is_explained(
        backend: Backend,
        engine: &str,
        explained: &[&str],
    ) {
        let lake = Lake::new(backend);
        stack::aws(
            "glue",
            "AWSGlue.CreateDatabase",
            &json!({ "DatabaseInput": { "Name": lake.id } }),
        );
        stack::put_object(&format!("{}/config.toml", lake.id), b"[[target]]\nexclude = ['ssn']");
        let config = format!("ConfigObject={}/config.toml", lake.warehouse());
        let resources = resources(
            &lake,
            &[
                engine,
                &config,
                "Table=deployed",
                "Mode=upsert",
                "Delivery=buffered",
                "KeepLog=true",
                "RetentionSeconds=3600",
            ],
        );
        let mut function = Function::start(&lake, &variables(&resources));

        let item = |id: u64| json!({ "id": id, "ssn": "private" });
        function.deliver(&[
            insert(1, item(1)),
            insert(2, item(2)),
            remove(3, item(2)),
            insert(4, json!({ "id": { "B": "!" } })),
        ]);
        function.invoke(&scheduled(&resources, "CommitRule")).unwrap();
        age_in_glue(&lake);
        function.invoke(&scheduled(&resources, "MaintainRule")).unwrap();
        assert_eq!(
            (function.metric("Inserts"), function.metric("MaintenanceRuns")),
            (vec![2], vec![1])
        );
        let delayed = self::resources(&lake, &[engine, "Table=delayed", "MergeMinutes=60"]);
        let mut appending = Function::start(&lake, &variables(&delayed));
        appending.deliver(&[insert(1, item(1))]);
        appending.task("merge");
        for metric in watched(&resources) {
            let values = [function.metric(&metric), appending.metric(&metric)].concat();
            assert!(!values.is_empty(), "the function never reports {metric}");
        }
        if backend == Backend::Athena {
            // A query that outlives its invocation is stopped. It is never released, so it never runs.
            lake.fault(
                json!({ "action": "athena:StartQueryExecution", "effect": "hold", "times": 100 }),
            );
            function.deliver(&[insert(5, item(5))]);
            lambda::wait_for("a stopped query", || {
                function.send(&scheduled(&resources, "CommitRule"), Duration::from_secs(4));
                let _ = function.reply();
                lake.observed("calls").get("athena:StopQueryExecution").map(drop)
            });
        }

        let calls = lake.observed("calls");
        let called = calls.as_object().unwrap().keys().map(String::as_str);
        let needed: BTreeSet<_> =
            called.chain(BY_LAMBDA).chain(explained.iter().copied()).collect();
        let granted = granted(&resources);
        let (missing, unexplained) = (&needed - &granted, &granted - &needed);
        assert!(
            missing.is_empty() && unexplained.is_empty(),
            "missing {missing:?}, unexplained {unexplained:?}"
        );
    }

    /// Gives the table more versions in Glue than maintenance keeps.
    fn age_in_glue(lake: &Lake) {
        let glue = |action: &str, request: Value| {
            stack::aws("glue", &format!("AWSGlue.{action}"), &request)
        };
        let mut table =
            glue("GetTable", json!({ "DatabaseName": lake.id, "Name": "deployed" }))["Table"]
                .take();
        let kept = ["Name", "TableType", "Parameters", "StorageDescriptor"];
        table.as_object_mut().unwrap().retain(|name, _| kept.contains(&name.as_str()));
        for _ in 0..12 {
            glue("UpdateTable", json!({ "DatabaseName": lake.id, "TableInput": table }));
        }
    }

    #[test]
    #[ignore = "needs the stack: run make test"]
    fn the_role_fits_the_athena_engine() {
        let explained = [&BY_ATHENA[..], &[FOR_OLD_STAGES]].concat();
        the_role_grants_what_is_called_and_what_is_explained(
            Backend::Athena,
            "Engine=athena",
            &explained,
        );
    }

    #[test]
    #[ignore = "needs the stack: run make test"]
    fn the_role_fits_the_native_engine() {
        the_role_grants_what_is_called_and_what_is_explained(
            Backend::NativeS3,
            "Engine=native",
            &[],
        );
    }

    #[test]
    #[ignore = "needs the stack: run make test"]
    fn an_unset_parameter_is_an_absent_variable_and_the_mapping_loses_nothing() {
        let lake = Lake::new(Backend::NativeS3);
        let plain = resources(&lake, &[]);
        let names = variables(&plain).into_iter().map(|(name, _)| name).sorted().collect_vec();
        assert_eq!(names, ["DELIVERY", "ENGINE", "WAREHOUSE", "WORKGROUP"]);
        assert!(plain["CommitRule"].is_null());
        // Neither cfn-lint nor `sam validate` notices an unknown one.
        assert_eq!(plain["Function"]["Properties"]["Runtime"], "provided.al2023");
        // Without this, Lambda takes a reported failure for a success.
        assert_eq!(
            plain["Mapping"]["Properties"]["FunctionResponseTypes"],
            json!(["ReportBatchItemFailures"])
        );
        assert_eq!(plain["Mapping"]["Properties"]["StartingPosition"], "TRIM_HORIZON");
        assert!(
            variables(&resources(&lake, &["HashSecret=name"]))
                .contains(&("HASH_SECRET", "{{resolve:secretsmanager:name}}"))
        );
    }

    fn tables_left(lake: &Lake) -> usize {
        let tables = stack::aws("glue", "AWSGlue.GetTables", &json!({ "DatabaseName": lake.id }));
        tables["TableList"].as_array().unwrap().len()
    }

    #[test]
    #[ignore = "needs the stack: run make test"]
    fn the_smoke_test_sends_athena_every_kind_of_statement_and_cleans_up() {
        let lake = Lake::new(Backend::Athena);
        lake.run(&["smoke", "--database", &lake.id]).ok().says("All 12 checks passed");
        let queries = lake.observed("queries");
        let sent = queries
            .as_array()
            .unwrap()
            .iter()
            .map(|query| query["sql"].as_str().unwrap())
            .join("\n");
        for kind in [
            "CREATE TABLE",
            "PARTITIONED BY",
            "ADD COLUMNS",
            "CHANGE COLUMN",
            "SET TBLPROPERTIES",
            "MERGE INTO",
            "UPDATE \"",
            "DELETE FROM",
            "FOR VERSION AS OF",
            "OPTIMIZE",
            "VACUUM",
            "DROP TABLE",
            "CREATE OR REPLACE VIEW",
            "struct<city:string,`from`:date>",
        ] {
            assert!(sent.contains(kind), "no {kind}");
        }
        assert!(!sent.contains(r"\'"), "no other command puts an escaped quote in a comment");
        assert_eq!(tables_left(&lake), 0);
    }

    #[test]
    #[ignore = "needs the stack: run make test"]
    fn the_smoke_test_fails_on_a_lost_write_and_still_cleans_up() {
        let lake = Lake::new(Backend::NativeS3);
        lake.run(&["smoke", "--database", &lake.id]).ok();
        // The third commit is the second merge or a step towards it.
        lake.fault(json!({ "action": "glue:UpdateTable", "effect": "swallow", "skip": 2 }));
        lake.run(&["smoke", "--database", &lake.id])
            .exits(1)
            .says("could not")
            .says("and expected")
            .says("ok: drop the scratch tables");
        assert_eq!(tables_left(&lake), 0);
    }
}
