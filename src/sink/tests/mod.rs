//! The sink against an engine in memory.

mod memory;

use std::sync::Arc;

use itertools::Itertools;
use serde_json::json;
use tempfile::TempDir;

use self::memory::{Fault, Memory};
use super::*;
use crate::config::{EngineKind, Location, Options};
use crate::engine::Retrying;
use crate::error::ErrorKind;
use crate::schema::value_at;
use crate::target::Secret;
use crate::target::tests::{SECRET, insert};

struct Lake {
    engine: Arc<Memory>,
    journal: TempDir,
}

impl Lake {
    fn new() -> Self {
        Self { engine: Arc::default(), journal: TempDir::new().unwrap() }
    }

    async fn sink(&self, config: &str) -> Sink {
        let warehouse = Some(Location::Local(self.journal.path().into()));
        let setup = Setup::new(Options { warehouse, ..Options::default() }, EngineKind::Native);
        let (file, secret) = (Options::from_toml(config).unwrap(), Secret::new(SECRET));
        let mut context = Context::open(Setup { file, secret, ..setup }).await.unwrap();
        context.engine = Arc::new(Retrying(self.engine.clone()));
        Sink::new(&context, SourceFacts::default(), None)
    }

    /// Applies items with these ids, each with an `ssn`.
    async fn run(&self, config: &str, ids: &[u32], how: Delivery) -> (Report, Result<()>) {
        let mut sink = self.sink(config).await;
        let result = sink.apply(people(ids), how, |_| {}).await;
        (sink.report(), result)
    }

    /// Each merged batch as its values of a column.
    fn merged(&self, table: &str, column: &str) -> Vec<String> {
        let batches = self.engine.state().tables[&table.parse().unwrap()].batches.clone();
        let values = |batch: &arrow_array::RecordBatch| {
            let values = batch.column_by_name(column).into_iter();
            values
                .flat_map(|it| (0..it.len()).map(|row| value_at(it, row).to_text().into_owned()))
                .join(" ")
        };
        batches.iter().map(values).collect()
    }
}

fn people(ids: &[u32]) -> Vec<Entry> {
    ids.iter().map(|id| insert(*id, json!({ "ssn": "clear" }))).collect()
}

const PLAIN: &str = "table = 'd.t'";
const PRIVATE: &str = "[[target]]\ntable = 'd.t'\nexclude = ['ssn']";

#[tokio::test]
async fn conflicts_and_outages_are_retried_and_each_change_is_counted_once() {
    let lake = Lake::new();
    let faults = [
        Fault::Refuse(ErrorKind::Conflict),
        Fault::LoseReply,
        Fault::Refuse(ErrorKind::Unavailable),
    ];
    lake.engine.state().faults.extend(faults);
    let (report, result) =
        lake.run("table = 'd.t'\nbatch_size = 2", &[1, 2, 3], Delivery::Direct).await;
    result.unwrap();
    assert_eq!(lake.merged("d.t", "id"), ["1 2", "1 2", "3"]);
    let table = &report.tables[0];
    assert_eq!((table.inserts, table.batches, table.conflicts), (3, 2, 1));
}

#[tokio::test]
async fn an_outage_that_lasts_ends_after_eight_attempts() {
    let lake = Lake::new();
    lake.engine.state().faults.extend((0..20).map(|_| Fault::Refuse(ErrorKind::Unavailable)));
    assert!(lake.run(PLAIN, &[1], Delivery::Direct).await.1.unwrap_err().is_retryable());
    assert_eq!(lake.engine.state().faults.len(), 12);
}

#[tokio::test]
async fn a_target_that_has_failed_takes_nothing_more_and_the_others_go_on() {
    let lake = Lake::new();
    lake.engine.state().faults.push_back(Fault::Refuse(ErrorKind::Denied));
    let mut sink =
        lake.sink("batch_size = 1\n[[target]]\ntable = 'd.a'\n[[target]]\ntable = 'd.b'").await;
    sink.apply_all(Box::new(people(&[1, 2]).into_iter().map(Ok))).await.unwrap();
    assert_eq!(sink.finish(SweepScope::OwnWrites).await.unwrap_err().kind(), ErrorKind::Denied);
    assert!(lake.merged("d.a", "id").is_empty());
    assert_eq!(lake.merged("d.b", "id"), ["1", "2"]);
}

#[tokio::test]
async fn a_table_that_has_only_pending_changes_has_its_rules_already() {
    let lake = Lake::new();
    lake.run(PRIVATE, &[1], Delivery::Buffered).await.1.unwrap();
    assert!(lake.engine.state().tables.is_empty());
    lake.run(PLAIN, &[2], Delivery::Direct).await.1.unwrap();
    assert_eq!(
        (lake.merged("d.t", "id"), lake.merged("d.t", "ssn")),
        (vec!["2".into()], vec![String::new()])
    );
}

#[tokio::test]
async fn a_dropped_tables_rules_do_not_pass_to_the_next_of_its_name() {
    let lake = Lake::new();
    lake.run(PRIVATE, &[1], Delivery::Direct).await.1.unwrap();
    lake.engine.state().tables.clear();
    lake.run(PLAIN, &[2], Delivery::Direct).await.1.unwrap();
    assert_eq!(lake.merged("d.t", "ssn"), ["clear"]);
}

#[tokio::test]
async fn a_batch_in_flight_follows_privacy_that_another_writer_tightens() {
    let (lake, name) = (Lake::new(), "d.t".parse().unwrap());
    lake.run(PLAIN, &[1], Delivery::Direct).await.1.unwrap();
    let before = lake.engine.state().tables[&name].clone();
    lake.run(PRIVATE, &[2], Delivery::Direct).await.1.unwrap();
    let tightened = lake.engine.state().tables.insert(name.clone(), before).unwrap().columns;

    lake.engine.state().faults.push_back(Fault::LoseRaceTo(tightened.clone()));
    lake.run("[[target]]\ntable = 'd.t'", &[3], Delivery::Direct).await.1.unwrap();
    assert_eq!(lake.merged("d.t", "ssn"), ["clear", "null"]);
    assert_eq!(lake.engine.state().tables[&name].columns, tightened);
}

#[tokio::test]
async fn recording_other_rules_does_not_undo_privacy_that_was_tightened_meanwhile() {
    let (lake, name) = (Lake::new(), "d.t".parse().unwrap());
    lake.run(PLAIN, &[1], Delivery::Direct).await.1.unwrap();
    let before = lake.engine.state().tables[&name].clone();
    lake.run(PRIVATE, &[2], Delivery::Direct).await.1.unwrap();
    let tightened = lake.engine.state().tables.insert(name, before).unwrap().columns;

    lake.engine.state().faults.push_back(Fault::LoseRaceTo(tightened));
    lake.run("table = 'd.t'\nschema = 'rescue'", &[3], Delivery::Direct).await.1.unwrap();
    lake.run(PLAIN, &[4], Delivery::Direct).await.1.unwrap();
    assert_eq!(lake.merged("d.t", "ssn"), ["clear", "null", "null"]);
}

#[tokio::test]
async fn rules_that_the_table_refuses_are_not_recorded() {
    let (lake, name) = (Lake::new(), "d.t".parse().unwrap());
    lake.run(PLAIN, &[1], Delivery::Direct).await.1.unwrap();
    let before = lake.engine.state().tables[&name].columns.clone();
    for how in [Delivery::Direct, Delivery::Buffered] {
        let (_, result) = lake.run(&format!("{PRIVATE}\nmode = 'scd2'"), &[2], how).await;
        assert_eq!(result.is_ok(), how == Delivery::Buffered);
        assert_eq!(lake.engine.state().tables[&name].columns, before);
    }
}

#[tokio::test]
async fn a_shared_path_is_warned_of_once_and_only_if_no_target_met_it() {
    let config =
        "exclude = ['ssn', 'snn']\n[[target]]\ntable = 'd.a'\nmatch.id = '1'\nhash = ['own']
        [[target]]\ntable = 'd.b'\nmatch.id = '2'\n[[target]]\ntable = 'd.c'\nmatch.id = '3'";
    let lake = Lake::new();
    let mut sink = lake.sink(config).await;
    let entries = [insert(1, json!({}))].into_iter().chain(people(&[2, 4])).collect();
    sink.apply(entries, Delivery::Direct, |_| {}).await.unwrap();
    let report = sink.report();
    assert_eq!(
        report.tables.iter().flat_map(|table| &table.warnings).collect_vec(),
        [
            "exclude or hash names own, which no item had",
            "exclude or hash names snn, which no item had"
        ]
    );
    assert_eq!(report.matched_no_target, 1);
}

#[tokio::test]
async fn rows_that_were_projected_before_the_rules_tightened_are_refused() {
    let lake = Lake::new();
    lake.run(PLAIN, &[1], Delivery::Direct).await.1.unwrap();
    let writer = lake.sink(PLAIN).await.open_writers().await.unwrap()[0].clone();
    let (target, table) =
        (writer.load().await.unwrap().target, writer.prepare(&[]).await.unwrap().table);
    let rows = lake.engine.state().tables[writer.name()].batches[0].clone();
    let apply = || writer.apply_projected((&target, &table), &rows, crate::change::Time::EPOCH);
    apply().await.unwrap();
    lake.run(PRIVATE, &[2], Delivery::Direct).await.1.unwrap();
    assert!(apply().await.unwrap_err().to_string().contains("meanwhile"));
    assert_eq!(lake.merged("d.t", "id"), ["1", "1", "2"]);
}
