//! The native engine at the `Engine` trait, on local disk.

mod compaction;
mod delete_files;
mod first_versions;
mod indexes;
mod late_changes;
mod maintenance;
mod merging;
mod reading;

use std::path::Path;

use arrow_array::RecordBatch;
use futures::TryStreamExt;
use itertools::Itertools;
use tempfile::TempDir;

use super::Native;
use crate::change::{Position, Time};
use crate::config::{EngineKind, HistoryColumns, Location, Mode, Options, Warehouse};
use crate::engine::{Engine, FileCounts, Inspect, Selection, Write, Written};
use crate::error::Result;
use crate::schema::Tracking;
use crate::schema::table::{Format, POSITION, REMOVAL_CAUSE};
use crate::schema::{Cell, Column, ColumnBuilder, Table, arrow_schema, value_at};
use crate::store::Store;

/// A key, the second at which it changed, and its new value unless it was removed.
type Change<'a> = (u32, i64, Option<&'a str>);

/// A table keyed by `id` and `part`, which are both made from one number.
struct Fixture {
    folder: TempDir,
    engine: Native,
    table: Table,
}

fn engine(warehouse: &Path) -> Native {
    let mut settings = Options::default().settle(Options::default(), EngineKind::Native).unwrap();
    settings.warehouse = Warehouse(Location::Local(warehouse.to_owned()));
    Native::new(&settings, Store::default())
}

fn column(name: &str, kind: &str) -> Column {
    Column::new(name, kind.parse().unwrap())
}

fn second(second: i64) -> Time {
    Time::EPOCH.plus_micros(second * 1_000_000)
}

fn batch<T>(
    columns: &[Column],
    rows: &[T],
    cell: impl Fn(&T, &str) -> Cell<'static>,
) -> RecordBatch {
    let arrays = columns.iter().map(|column| {
        let mut builder = ColumnBuilder::new(&column.kind);
        rows.iter().for_each(|row| builder.append(&cell(row, &column.name)).unwrap());
        builder.finish().unwrap()
    });
    RecordBatch::try_new(arrow_schema(columns), arrays.collect()).unwrap()
}

fn cell(&(key, at, value): &Change<'_>, column: &str) -> Cell<'static> {
    match column {
        "id" => Cell::text(Some(format!("k{:06}", key / 3))),
        "part" => Cell::Bigint(i64::from(key % 3)),
        "value" => Cell::text(value.map(str::to_owned)),
        POSITION => Cell::text(Position::sequenced(second(at), "1").map(|it| it.to_string())),
        REMOVAL_CAUSE => Cell::text(value.is_none().then_some("delete")),
        _ => Cell::Null,
    }
}

impl Fixture {
    async fn new(mode: Mode, partition_by: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let engine = engine(&folder.path().join("warehouse"));
        let format = Format::new(mode, ["id", "part"].map(str::to_owned), &Tracking::All);
        let history = (mode == Mode::Scd2).then(HistoryColumns::default);
        let mut columns =
            vec![column("id", "string"), column("part", "bigint"), column("value", "string")];
        columns.extend(Table::own_columns(&format, history.as_ref(), false).unwrap());
        let (name, partition_by) =
            ("db.t".parse().unwrap(), partition_by.iter().map(|it| it.parse().unwrap()));
        let create = Write::Create {
            name: &name,
            columns: &columns,
            partition_by: &partition_by.collect_vec(),
        };
        assert_eq!(engine.write(create).await.unwrap(), Written::default());
        let columns = engine.load(&name).await.unwrap().unwrap();
        Self { folder, engine, table: Table::recognize(&name, columns).unwrap().unwrap() }
    }

    /// As a new process would find the table.
    fn forget(&mut self) {
        self.engine = engine(&self.folder.path().join("warehouse"));
    }

    async fn write(&self, write: Write<'_>) -> u64 {
        self.engine.write(write).await.unwrap().rows
    }

    async fn try_merge(&self, changes: &[Change<'_>]) -> Result<Written> {
        let changes = changes.iter().copied().sorted().collect_vec();
        let batch = batch(&self.table.batch_columns(), &changes, cell);
        self.engine.write(Write::Merge { table: &self.table, batch: &batch }).await
    }

    async fn merge(&self, changes: &[Change<'_>]) -> u64 {
        self.try_merge(changes).await.unwrap().rows
    }

    /// Adds rows as a writer would that knows nothing of keys.
    async fn append(&self, rows: RecordBatch) {
        let stored = self.engine.require(&self.table.name).await.unwrap();
        let view = super::view::SnapshotView::open(&stored, None).await.unwrap();
        let mut edit = super::edit::Edit::new(&view, super::edit::Purpose::Change).unwrap();
        edit.insert(rows).await.unwrap();
        edit.commit().await.unwrap();
    }

    /// Each row as its values, joined by spaces.
    async fn select(&self, columns: &[&str], selection: Selection) -> Vec<String> {
        let columns = columns.iter().map(|name| self.table.column(name).unwrap().clone()).collect();
        let selection = Selection { columns: Some(columns), sorted: true, ..selection };
        let rows = self.engine.read(&self.table, selection).await.unwrap();
        let batches: Vec<_> = rows.try_collect().await.unwrap();
        let line = |rows: &RecordBatch, row| {
            rows.columns().iter().map(|it| value_at(it, row).to_text().into_owned()).join(" ")
        };
        batches.iter().flat_map(|rows| (0..rows.num_rows()).map(|row| line(rows, row))).collect()
    }

    async fn values(&self) -> Vec<String> {
        self.select(&["value"], Selection::default()).await
    }

    async fn file_counts(&self) -> FileCounts {
        self.engine.inspect(Inspect::Files(&self.table.name)).await.unwrap().files
    }
}
