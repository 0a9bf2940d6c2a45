//! `versions::Origin` in both of a history's statements, against `versions::derive`.

use rand::prelude::*;

use super::history::{Image, Model, random_change};
use super::time;
use crate::change::versions::{Event, Origin, Step};
use crate::change::{Operation, Position, Time};
use crate::config::HistoryColumns;
use crate::engine::{Engine, Selection, Versions, Write};
use crate::schema::table::VALID_FROM;
use crate::schema::{Column, ColumnType, MetadataRole};

async fn model<'a>() -> Model<'a> {
    let mut model = Model::new(HistoryColumns::default()).await;
    let columns = [
        MetadataRole::Operation.column("operation"),
        MetadataRole::ChangedAt.column("changed_at"),
        Column::new(VALID_FROM, ColumnType::Timestamp),
    ];
    let name = &model.fixture.table.name;
    let _ = model.fixture.write(Write::AddColumns { name, columns: &columns }).await;
    model.fixture.table.columns = model.fixture.engine.load(name).await.unwrap().unwrap();
    model
}

/// One in each second, of which every other is a copy's. With `is_dated`, all are backdated.
fn positions(is_dated: bool) -> Vec<String> {
    let position = |at: i64| {
        let time = time("2024-01-01").plus_micros(at * 1_000_000);
        let written = match at % 2 {
            0 => Position::copied(time, time),
            _ => Position::sequenced(time, "1").unwrap(),
        };
        if is_dated { written.backdated(time.plus_micros(-60_000_000)) } else { written }
    };
    (0..12).map(|at| position(at).to_string()).collect()
}

/// Up to two changes to each key. The keys from 200 on have backdated positions.
fn changes<'a>(random: &mut StdRng, positions: [&'a [String]; 2]) -> Vec<(i32, Event<'a, Image>)> {
    let mut changes = Vec::new();
    for id in 0..300 {
        for _ in 0..random.random_range(0..3) {
            let position = positions[usize::from(id >= 200)].choose(random).unwrap();
            let change = random_change(random, id, position);
            let (operation, valid_from) = match change.step {
                Step::Remove(_) => (None, None),
                _ if !Position::is_streamed(position) => {
                    (Some(Operation::Backfill), Some(Time::MIN))
                }
                Step::Put { opens: Some(true) } => (Some(Operation::Insert), None),
                Step::Put { .. } => (Some(Operation::Update), None),
            };
            changes.push((id, Event { origin: Origin { operation, valid_from }, ..change }));
        }
    }
    changes
}

#[tokio::test]
#[ignore = "needs the stack: run make test"]
async fn copies_in_order_get_their_start_from_the_short_statement() {
    let [plain, dated] = [false, true].map(positions);
    let (mut model, mut random) = (model().await, StdRng::seed_from_u64(15));
    // The last round has no copy.
    for round in [0..4, 4..7, 7..11, 11..12] {
        let changes = changes(&mut random, [&plain[round.clone()], &dated[round.clone()]]);
        assert!(model.guess(changes).await, "{round:?}");
    }
    model.check().await;
}

#[tokio::test]
#[ignore = "needs the stack: run make test"]
async fn a_late_change_takes_the_start_from_a_copy_in_the_full_statement() {
    let [plain, dated] = [false, true].map(positions);
    let (mut model, mut random) = (model().await, StdRng::seed_from_u64(16));
    model.fixture.engine.in_order_backoff.record_late_batch(&model.fixture.table.name);
    // The second round's copies come after versions that it does not read, and the last has none.
    for round in [2..8, 8..12, 0..12, 1..2] {
        let changes = changes(&mut random, [&plain[round.clone()], &dated[round.clone()]]);
        let (written, different) = model.apply(changes).await;
        assert_eq!(written, different, "{round:?}");
    }
    model.check().await;

    let backdated = model.versions.values().flatten().filter(|it| it.origin.valid_from.is_some());
    let long_ago = Selection { versions: Versions::AsOf(Time::EPOCH), ..Selection::default() };
    let found = model.fixture.read(long_ago).await;
    assert_eq!(found.len(), backdated.count());
    assert!(found.len() > 20);
}
