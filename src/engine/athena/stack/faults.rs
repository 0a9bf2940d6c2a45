//! Faults that can be caused only from inside the engine. The integration tests have the others.

use futures::FutureExt;
use serde_json::Value;

use super::mirror::put;
use super::{Fixture, batch, text};
use crate::catalog::glue;
use crate::change::Time;
use crate::engine::athena::sql::mirror::{self, MergeFacts, MirrorSize, Removals};
use crate::engine::athena::sql::select::{self, Keys};
use crate::engine::athena::sql::stage::{ReadOnce, StagedBatch, StagingTable};
use crate::engine::{Engine, Selection, Write};
use crate::error::ErrorKind;
use crate::schema::table::POSITION;
use crate::schema::{ColumnType, NewField};

#[tokio::test]
#[ignore = "needs the stack: run make test"]
async fn a_staging_table_that_vanishes_is_made_again() {
    let fixture = Fixture::new(&[("id", "string")], None).await;
    let stage = StagingTable::for_changes(&fixture.engine.warehouse, &fixture.table);
    let changes = batch(&fixture.table.batch_columns(), &[put("a", 1)]);
    fixture.engine.staging.put(stage.clone(), &changes).await.unwrap();
    glue::delete_table(&fixture.engine.store.aws, &stage.name).await.unwrap();

    let merge = Write::Merge { table: &fixture.table, batch: &changes };
    assert!(fixture.engine.write(merge).await.unwrap_err().is_retryable());
    assert_eq!(fixture.write(merge).await.rows, 1);
}

#[tokio::test]
#[ignore = "needs the stack: run make test"]
async fn a_mirrors_merge_fails_on_another_number_of_staged_rows() {
    let fixture = Fixture::new(&[("id", "string")], None).await;
    let Fixture { engine, table } = &fixture;
    let changes = batch(&table.batch_columns(), &[put("a", 1)]);
    let staged =
        engine.staging.put(StagingTable::for_changes(&engine.warehouse, table), &changes).await;
    let staged = StagedBatch { rows: 2, ..staged.unwrap() };
    let facts =
        MergeFacts { earliest: Time::MIN, removals: Removals::None, size: MirrorSize::Small };
    let merge = mirror::statements(table, &ReadOnce(&staged), facts).remove(0);
    let error = engine.client.run(&table.name, &merge.sql).await.unwrap_err();
    assert!(error.to_string().contains("missing or incomplete"), "{error}");
}

#[tokio::test]
#[ignore = "needs the stack: run make test"]
async fn only_stages_that_are_old_and_out_of_use_are_dropped() {
    let Fixture { engine, table } = Fixture::new(&[("id", "string")], None).await;
    let (name, changes) = (&table.name, batch(&table.batch_columns(), &[put("a", 1)]));
    let stages = [StagingTable::for_changes, StagingTable::for_keys]
        .map(|stage| stage(&engine.warehouse, &table));
    for stage in &stages {
        engine.staging.put(stage.clone(), &changes).await.unwrap();
    }
    let left = async || {
        let prefix = StagingTable::name_prefix(name);
        let found = glue::tables_starting_with(&engine.store.aws, name.database(), &prefix).await;
        found.unwrap().into_iter().map(|stage| name.sibling(stage.name)).collect::<Vec<_>>()
    };
    let current = [stages[0].name.clone()];
    engine.staging.drop_unused(name, &current).await.unwrap();
    assert_eq!(left().await.len(), 2);
    engine.staging.remove(name, &current, Time::now().plus_micros(60_000_000)).await.unwrap();
    assert_eq!(left().await, current);
}

#[tokio::test]
#[ignore = "needs the stack: run make test"]
async fn a_read_by_staged_keys_fails_if_they_are_missing() {
    let fixture = Fixture::new(&[("id", "string")], None).await;
    fixture.sql("INSERT INTO $t (id) VALUES ('a')").await;
    let Fixture { engine, table } = &fixture;
    let keys = batch(&table.columns[..1], &[put("a", 1)]);
    let staged =
        engine.staging.put(StagingTable::for_keys(&engine.warehouse, table), &keys).await.unwrap();
    engine.store.delete(&[staged.file()]).await.unwrap();

    let sql =
        select::rows(table, &Selection::default(), &table.columns, Keys::Staged(&staged), None);
    let error = engine.client.run(&table.name, &sql).await.unwrap_err();
    assert!(error.is_retryable() && error.to_string().contains("staged batch was missing"));
}

#[tokio::test]
#[ignore = "needs the stack: run make test"]
async fn cancel_stops_a_query_whose_caller_was_dropped_before_it_had_an_id() {
    let Fixture { engine, table } = Fixture::new(&[("id", "string")], None).await;
    let numbers = "UNNEST(sequence(1, 10000))";
    let slow = format!("SELECT max(a % b), '{}' FROM {numbers} x (a), {numbers} y (b)", table.name);
    assert!(engine.client.run(&table.name, &slow).now_or_never().is_none());
    engine.cancel().await;

    let [endpoint, key] =
        ["AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID"].map(|name| std::env::var(name).unwrap());
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    let reply = agent.get(format!("{endpoint}/_stack/queries?key={key}")).call().unwrap();
    let queries: Vec<Value> = serde_json::from_reader(reply.into_body().into_reader()).unwrap();
    let query = queries.iter().find(|query| query["sql"] == slow).unwrap();
    assert_eq!(query["state"], "CANCELLED");
}

#[tokio::test]
#[ignore = "needs the stack: run make test"]
async fn a_writer_that_has_not_seen_a_new_field_gets_a_conflict() {
    let fixture = Fixture::new(&[("id", "string"), ("home", "struct<a:int>")], None).await;
    let (name, parent) = (&fixture.table.name, vec!["home".to_owned()]);
    let fields = &[NewField { parent, name: "b".into(), kind: ColumnType::Int }];
    let _ = fixture.write(Write::AddFields { name, fields }).await;
    let row = vec![("id", text("a")), (POSITION, text("2024-01-01 00:00:00.000000|1|001:1"))];
    let batch = &batch(&fixture.table.batch_columns(), &[row]);
    for write in [Write::AddFields { name, fields }, Write::Merge { table: &fixture.table, batch }]
    {
        assert_eq!(fixture.engine.write(write).await.unwrap_err().kind(), ErrorKind::Conflict);
    }
}
