//! The history MERGE against `versions::derive`, and adoption against `HistoryColumns::adopted_span`.

use std::collections::BTreeMap;

use itertools::{Itertools, iproduct};
use rand::prelude::*;

use super::{Fixture, Row, batch, text, time};
use crate::change::versions::{Closure, Event, Origin, Step, Version, derive};
use crate::change::{Operation, Position, Time};
use crate::config::{End, HistoryColumns};
use crate::engine::athena::sql::history;
use crate::engine::athena::sql::stage::StagingTable;
use crate::engine::{Selection, Versions, Write};
use crate::schema::Cell;
use crate::schema::table::{
    CLOSED_BY, END, OPENS, POSITION, REMOVAL_CAUSE, REPEATS, START, VALID_FROM,
};

const COLUMNS: [(&str, &str); 4] =
    [("id", "int"), ("select", "string"), ("1st", "array<map<string,int>>"), ("note", "int")];

/// One of four states of the tracked columns, and an untracked note.
pub type Image = (u8, i32);

fn image_cells((state, note): Image) -> Row<'static> {
    let nested = |value| Cell::Array(vec![Cell::Null, Cell::Map(vec![(text("k"), value)])]);
    let (plain, nested) = match state {
        0 => (Cell::Null, Cell::Null),
        1 => (text(""), Cell::Null),
        2 => (Cell::Null, nested(Cell::Null)),
        _ => (Cell::Null, nested(Cell::Int(0))),
    };
    vec![("select", plain), ("1st", nested), ("note", Cell::Int(note))]
}

fn flag(value: Option<bool>) -> Cell<'static> {
    value.map_or(Cell::Null, Cell::Boolean)
}

/// Most tables here have no columns for these.
fn origin_cells(Origin { operation, valid_from }: Origin) -> Row<'static> {
    let operation = Cell::text(operation.map(Operation::as_str));
    vec![("operation", operation), (VALID_FROM, Cell::time(valid_from))]
}

fn change_row<'a>(id: i32, event: &Event<'a, Image>) -> Row<'a> {
    let mut row = vec![("id", Cell::Int(id)), (POSITION, text(event.position))];
    row.extend(origin_cells(event.origin));
    match event.step {
        Step::Put { opens } => {
            row.extend(image_cells(event.image).into_iter().chain([(OPENS, flag(opens))]))
        }
        Step::Remove(cause) => row.push((REMOVAL_CAUSE, Cell::text(cause.map(Closure::as_str)))),
    }
    row
}

fn version_row<'a>(dates: &'a HistoryColumns, id: i32, version: &Version<'a, Image>) -> Row<'a> {
    let mut row = vec![
        ("id", Cell::Int(id)),
        (&dates.from, Cell::time(version.valid_from())),
        ("changed_at", Cell::time(version.changed_at())),
        (&dates.to, Cell::time(dates.to_value(version.end.and_then(Position::time_of)))),
        (&dates.active, Cell::Boolean(version.end.is_none())),
        (START, text(version.start)),
        (POSITION, text(version.position)),
        (END, Cell::text(version.end)),
        (CLOSED_BY, Cell::text(version.closed_by.map(Closure::as_str))),
        (OPENS, flag(version.opens)),
        (REPEATS, Cell::text(Some(version.repeats.join(";")).filter(|all| !all.is_empty()))),
    ];
    row.extend(origin_cells(version.origin));
    row.extend(image_cells(version.image).into_iter().filter(|_| !version.is_marker()));
    row
}

/// Applies batches to the table and to `derive` alike.
pub struct Model<'a> {
    pub fixture: Fixture,
    pub versions: BTreeMap<i32, Vec<Version<'a, Image>>>,
    /// Merges as a wide table would, one clause at a time.
    in_steps: bool,
}

impl<'a> Model<'a> {
    pub async fn new(history_columns: HistoryColumns) -> Self {
        let fixture = Fixture::new(&COLUMNS, Some(history_columns)).await;
        Self { fixture, versions: BTreeMap::new(), in_steps: false }
    }

    fn rows(&self) -> BTreeMap<(i32, &'a str), Row<'_>> {
        let dates = self.fixture.table.history.as_ref().unwrap();
        let all = self.versions.iter().flat_map(|(id, all)| all.iter().map(move |one| (*id, one)));
        all.map(|(id, one)| ((id, one.start), version_row(dates, id, one))).collect()
    }

    /// Returns how many rows were written, and how many came out different.
    pub async fn apply(&mut self, mut changes: Vec<(i32, Event<'a, Image>)>) -> (u64, u64) {
        changes.sort_by_key(|(id, event)| (*id, event.position));
        changes.dedup_by_key(|(id, event)| (*id, event.position));
        let printed = |model: &Self| -> BTreeMap<_, _> {
            model.rows().into_iter().map(|(key, row)| (key, format!("{row:?}"))).collect()
        };
        let before = printed(self);
        for (id, events) in changes.iter().copied().into_group_map() {
            let stored = self.versions.entry(id).or_default();
            *stored = derive(stored, events, |a, b| a.0 == b.0);
        }
        let after = printed(self);
        let keys = before.keys().chain(after.keys()).unique();
        let different = keys.filter(|key| before.get(key) != after.get(key)).count();
        let rows = changes.iter().map(|(id, event)| change_row(*id, event)).collect_vec();
        let written = if self.in_steps {
            self.merge_in_steps(&rows).await
        } else {
            self.fixture.merge(&rows).await
        };
        (written, different as u64)
    }

    /// Starts over after the second step, as after a crash.
    async fn merge_in_steps(&self, rows: &[Row<'_>]) -> u64 {
        let Fixture { engine, table } = &self.fixture;
        let (stage, changes) = (
            StagingTable::for_changes(&engine.warehouse, table),
            batch(&table.batch_columns(), rows),
        );
        let staged = engine.staging.put(stage, &changes).await.unwrap();
        let facts = history::BatchFacts::since(Time::MIN);
        let merge = history::merge(table, table.history.as_ref().unwrap(), &staged, facts);
        let steps = merge.in_steps(1);
        let mut written = 0;
        for step in steps[..2].iter().chain(&steps) {
            let finished = engine.client.run(&table.name, &step.sql).await.unwrap();
            written += engine.client.update_count(&finished.id).await.unwrap();
        }
        written
    }

    /// As `apply`, and returns whether the statement for batches in order was enough.
    pub async fn guess(&mut self, changes: Vec<(i32, Event<'a, Image>)>) -> bool {
        self.fixture.engine.in_order_backoff = Default::default();
        let (written, different) = self.apply(changes).await;
        assert_eq!(written, different);
        self.fixture.engine.in_order_backoff.should_try_in_order_merge(&self.fixture.table.name)
    }

    pub async fn check(&self) {
        self.fixture.assert_holds(&self.rows().into_values().collect_vec()).await;
    }
}

/// Rising, with times that repeat and that fall on and beside whole seconds.
fn positions(count: i64) -> Vec<String> {
    let position = |at: i64| {
        let micros = at / 4 * 60_000_000 + [0, 0, 1, 999_999][at as usize % 4];
        Position::sequenced(time("2023-12-31T23:59:00").plus_micros(micros), &at.to_string())
    };
    (0..count).map(|at| position(at).unwrap().to_string()).collect()
}

fn put(position: &str, image: Image) -> Event<'_, Image> {
    Event { position, step: Step::Put { opens: None }, origin: Origin::default(), image }
}

pub fn random_change<'a>(random: &mut StdRng, id: i32, position: &'a str) -> Event<'a, Image> {
    let step = match random.random_range(0..9) {
        0 => Step::Remove(Some(Closure::Delete)),
        1 => Step::Remove(Some(Closure::Expiry)),
        2 => Step::Put { opens: Some(true) },
        3 | 4 => Step::Put { opens: Some(false) },
        _ => Step::Put { opens: None },
    };
    let image = (random.random_range(0..=id as u8 % 4), random.random_range(0..99));
    Event { position, step, origin: Origin::default(), image }
}

#[tokio::test]
#[ignore = "needs the stack: run make test"]
async fn batches_in_order_give_the_derived_versions_with_the_short_statement() {
    let positions = positions(400);
    let mut random = StdRng::seed_from_u64(8);
    let mut model = Model::new(HistoryColumns::default()).await;
    for (round, repeats) in positions.chunks(100).enumerate() {
        let mut changes = Vec::new();
        for id in 0..400 {
            // Only each key's own changes need be in order, so the batches overlap in time.
            let due = &positions[id as usize % 7 + round * 4..][..4];
            for _ in 0..random.random_range(0..5) {
                let position = &due[random.random_range(0..4)];
                changes.push((id, random_change(&mut random, id, position)));
            }
        }
        // By the third round, more repeats than a version remembers.
        changes.extend(repeats.iter().map(|at| (400, put(at, (1, round as i32)))));
        assert!(model.guess(changes).await, "round {round}");
    }
    model.check().await;
}

#[tokio::test]
#[ignore = "needs the stack: run make test"]
async fn one_late_change_or_second_open_version_sends_its_batch_to_the_full_statement() {
    let positions = positions(40);
    let mut model = Model::new(HistoryColumns::default()).await;
    let change = |id, at: usize, state| (id, put(&positions[at], (state, 0)));
    let gone = |id, at| {
        let (id, change) = change(id, at, 0);
        (id, Event { step: Step::Remove(Some(Closure::Delete)), ..change })
    };
    let open = [1, 2, 3].into_iter().flat_map(|id| [change(id, 8, 1), change(id, 16, 1)]);
    let closed = [4, 5].into_iter().flat_map(|id| [change(id, 8, 1), gone(id, 16)]);
    let others = [gone(6, 16), change(7, 8, 1), change(8, 16, 2)];
    assert!(model.guess(open.chain(closed).chain(others).collect()).await);

    for (fresh, (id, at)) in (10..).zip([(1, 16), (2, 12), (3, 4), (4, 16), (5, 12), (6, 12)]) {
        assert!(!model.guess(vec![change(id, at, 3), change(fresh, 30, 1)]).await, "key {id}");
    }

    // As if two writers had each found key 7 without a version.
    model.fixture.sql("UPDATE $t SET id = 7 WHERE id = 8").await;
    let moved = model.versions.remove(&8).unwrap();
    model.versions.entry(7).or_default().extend(moved);
    assert!(!model.guess(vec![change(7, 30, 3)]).await);
    model.check().await;
}

#[tokio::test]
#[ignore = "needs the stack: run make test"]
async fn any_changes_in_any_order_give_the_derived_versions_and_write_only_differences() {
    let positions = positions(300);
    let mut random = StdRng::seed_from_u64(7);
    let mut model = Model::new(HistoryColumns::default()).await;
    for round in 0..4 {
        // Positions recur between rounds with other content, so the stored change must stand.
        let mut changes = Vec::new();
        for id in 0..400 {
            for _ in 0..random.random_range(0..5) {
                let position = &positions[random.random_range(0..12)];
                changes.push((id, random_change(&mut random, id, position)));
            }
        }
        // More repeats than a version remembers, and in the last round a change among them.
        let repeats = positions.iter().skip(round).step_by(3).filter(|_| round < 3);
        changes
            .extend(repeats.filter(|at| **at != positions[290]).map(|at| (400, put(at, (1, 0)))));
        changes.extend((round == 3).then(|| (400, put(&positions[290], (2, 0)))));
        model.in_steps = round == 2;
        let (written, different) = model.apply(changes).await;
        assert_eq!(written, different, "round {round}");
    }
    model.check().await;

    let Model { fixture, versions, .. } = &model;
    let all = versions.values().flatten().collect_vec();
    let instant = time("2024-01-01T00:00:00");
    let at = |position| Position::time_of(position).unwrap();
    let covering = all
        .iter()
        .filter(|one| at(one.start) <= instant && one.end.is_none_or(|end| at(end) > instant));
    let selection = Selection { versions: Versions::AsOf(instant), ..Selection::default() };
    assert_eq!(fixture.read(selection).await.len(), covering.count());
    let inspection = fixture.inspect().await;
    assert_eq!(inspection.rows as usize, all.iter().filter(|one| !one.is_marker()).count());
    assert_eq!(
        inspection.current_rows as usize,
        all.iter().filter(|one| one.end.is_none()).count()
    );
    assert_eq!(inspection.newest_change, Some(at(&positions[299])));
}

#[tokio::test]
#[ignore = "needs the stack: run make test"]
async fn doubled_rows_and_old_closed_versions_do_not_upset_later_merges() {
    let positions = positions(40);
    let history_columns =
        HistoryColumns { end: End::Exclusive, open_end: None, ..HistoryColumns::default() };
    let mut model = Model::new(history_columns).await;
    let change = |id, at: usize, state| (id, put(&positions[at], (state, 0)));
    let first = iproduct!(0..2, [(0, 1), (8, 2), (16, 3)]);
    model.apply(first.map(|(id, (at, state))| change(id, at, state)).collect()).await;
    model.fixture.sql("INSERT INTO $t SELECT * FROM $t WHERE id = 1").await;
    // The first version ends before this batch's bound, and the second just on it.
    model.apply(vec![change(0, 12, 0), change(0, 30, 1), change(1, 30, 1)]).await;

    let rows = model.rows();
    let doubled = rows.into_iter().flat_map(|((id, start), row)| {
        vec![row; if id == 1 && start != positions[30] { 2 } else { 1 }]
    });
    model.fixture.assert_holds(&doubled.collect_vec()).await;
}

#[tokio::test]
#[ignore = "needs the stack: run make test"]
async fn adopted_rows_get_the_span_of_their_dates_and_are_found_whatever_those_say() {
    let early_end = Some(time("2999-12-31"));
    for history_columns in [
        HistoryColumns::default(),
        HistoryColumns { end: End::Exclusive, open_end: early_end, ..HistoryColumns::default() },
    ] {
        let fixture = Fixture::new(&COLUMNS, Some(history_columns.clone())).await;
        let start = time("2020-01-01");
        let ends = [-1, 0, 1, 86_399_999_999].map(|micros| Some(start.plus_micros(micros)));
        let ends = ends.into_iter().chain([None, early_end, Some(Time::MAX)]);
        let spans =
            iproduct!([None, Some(Time::MIN), Some(start)], ends, [None, Some(true), Some(false)]);
        let spans = (0..).zip(spans).collect_vec();

        let stamp =
            |time: Option<Time>| time.map_or("NULL".into(), |at| format!("TIMESTAMP '{at}'"));
        let values = spans.iter().map(|(id, (from, to, active))| {
            let active = active.map_or("NULL".into(), |active| active.to_string());
            format!("({id}, {}, {}, {active})", stamp(*from), stamp(*to))
        });
        let names = history_columns.column_names().join(", ");
        fixture.sql(&format!("INSERT INTO $t (id, {names}) VALUES {}", values.format(", "))).await;
        let adopted = fixture.write(Write::AdoptVersions { table: &fixture.table }).await;
        assert_eq!(adopted.rows as usize, spans.len());

        let expected = spans.iter().map(|(id, (from, to, active))| {
            let (start, end) = history_columns.adopted_span(*from, *to, *active);
            let closed = end.as_deref().and_then(Position::time_of);
            vec![
                ("id", Cell::Int(*id)),
                (&history_columns.from, Cell::time(from.or(Some(Time::EPOCH)))),
                (&history_columns.to, Cell::time(to.or(history_columns.to_value(closed)))),
                (&history_columns.active, Cell::Boolean(end.is_none())),
                (START, text(&start)),
                (POSITION, text(&start)),
                (END, Cell::text(end)),
                (OPENS, Cell::Boolean(true)),
            ]
        });
        fixture.assert_holds(&expected.collect_vec()).await;

        // Among the open rows are some whose `to` is long past.
        let position = Position::sequenced(time("3000-01-01"), "1").unwrap();
        let changes = spans.iter().map(|(id, _)| change_row(*id, &put(position.as_str(), (1, 0))));
        fixture.merge(&changes.collect_vec()).await;
        let current = Selection { versions: Versions::Current, ..Selection::default() };
        assert_eq!(fixture.read(current).await.len(), spans.len());
    }
}
