//! `backfill_from` and the metadata columns, although a merge reads only some of a key's versions.

use itertools::Itertools;
use rand::prelude::*;

use super::{Change, Fixture, batch, cell, column, second};
use crate::change::versions::{Closure, Event, Origin, Step, derive};
use crate::change::{Operation, Position, Time};
use crate::config::Mode;
use crate::engine::{Engine, Selection, Versions, Write};
use crate::schema::table::{POSITION, VALID_FROM};
use crate::schema::{Cell, MetadataRole};

/// The changes of every third second are copies, which are valid from second 0.
fn origin(&(_, at, value): &Change<'_>) -> Origin {
    let operation = if at % 3 == 0 { Operation::Backfill } else { Operation::Update };
    let valid_from = (at % 3 == 0).then_some(Time::EPOCH);
    value.map(|_| Origin { operation: Some(operation), valid_from }).unwrap_or_default()
}

fn position(at: i64) -> String {
    match at % 3 {
        0 => Position::copied(second(at), second(at)).to_string(),
        _ => Position::sequenced(second(at), "1").unwrap().to_string(),
    }
}

fn cell_with_origin(change: &Change<'_>, name: &str) -> Cell<'static> {
    match name {
        POSITION => Cell::text(Some(position(change.1))),
        VALID_FROM => Cell::time(origin(change).valid_from),
        "operation" => Cell::text(origin(change).operation.map(Operation::as_str)),
        _ => cell(change, name),
    }
}

/// Each version's start, operation and last change, if all changes come at once.
fn expected(changes: &[Change<'_>]) -> Vec<(Option<Time>, Option<Operation>, Option<Time>)> {
    let positions = (0..=12).map(position).collect_vec();
    let of_key = |changes: &[Change<'_>]| {
        let events = changes.iter().map(|change| Event {
            position: &positions[change.1 as usize],
            step: change
                .2
                .map_or(Step::Remove(Some(Closure::Delete)), |_| Step::Put { opens: None }),
            origin: origin(change),
            image: change.2,
        });
        let versions = derive(&[], events, |a, b| a == b);
        versions
            .iter()
            .map(|it| (it.valid_from(), it.origin.operation, it.changed_at()))
            .collect_vec()
    };
    changes.chunk_by(|a, b| a.0 == b.0).flat_map(of_key).collect()
}

#[tokio::test]
async fn shuffled_and_repeated_batches_give_the_dates_of_one_batch() {
    let mut history = Fixture::new(Mode::Scd2, &["active_indicator"]).await;
    let columns = [
        MetadataRole::Operation.column("operation"),
        MetadataRole::ChangedAt.column("changed_at"),
        column(VALID_FROM, "timestamp"),
    ];
    history.write(Write::AddColumns { name: &history.table.name, columns: &columns }).await;
    history.table.columns = history.engine.load(&history.table.name).await.unwrap().unwrap();

    let mut random = StdRng::seed_from_u64(15);
    let mut changes: Vec<Change<'_>> = Vec::new();
    for (key, at) in (0..300).cartesian_product(1..=12) {
        let value = [None, Some("a"), Some("a"), Some("b")][random.random_range(0..4)];
        changes.extend(random.random_bool(0.4).then_some((key, at, value)));
    }
    let mut deliveries = changes.iter().chain(&changes).copied().collect_vec();
    deliveries.shuffle(&mut random);
    for some in deliveries.chunks(250) {
        let some = some.iter().copied().sorted().dedup().collect_vec();
        let batch = batch(&history.table.batch_columns(), &some, cell_with_origin);
        history.write(Write::Merge { table: &history.table, batch: &batch }).await;
    }

    let expected = expected(&changes);
    let lines = expected.iter().map(|(from, operation, changed_at)| {
        let time = |time: &Option<Time>| time.map_or("null".into(), |it| it.to_string());
        let operation = operation.map_or("null", Operation::as_str);
        format!("{} {operation} {}", time(from), time(changed_at))
    });
    let names = ["effective_from_timestamp", "operation", "changed_at"];
    assert_eq!(history.select(&names, Selection::default()).await, lines.collect_vec());

    let backdated = expected.iter().filter(|version| version.0 == Some(Time::EPOCH)).count();
    let at_first = Selection { versions: Versions::AsOf(Time::EPOCH), ..Selection::default() };
    assert_eq!(history.select(&["id"], at_first).await.len(), backdated);
    assert!(backdated > 20);
}
