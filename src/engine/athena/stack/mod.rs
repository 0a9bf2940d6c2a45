//! Runs the engine's SQL on Trino, against the Rust rules that it restates.

mod cost;
mod dry_run;
mod faults;
mod first_versions;
mod history;
mod mirror;

use arrow_array::RecordBatch;
use futures::TryStreamExt;
use itertools::Itertools;
use uuid::Uuid;

use super::Athena;
use crate::change::Time;
use crate::config::{EngineKind, HistoryColumns, Mode, Options, Partition, TableName};
use crate::engine::{Engine, Inspect, Inspection, Selection, SweepScope, Write, Written};
use crate::schema::table::Format;
use crate::schema::{Cell, Column, ColumnBuilder, Table, arrow_schema, value_at};
use crate::store::Store;

struct Fixture {
    engine: Athena,
    table: Table,
}

impl Fixture {
    /// The first column is the key. A history's `note` is not tracked.
    async fn new(columns: &[(&str, &str)], history: Option<HistoryColumns>) -> Self {
        let active = history.as_ref().map(|history| history.active.clone());
        Self::partitioned(columns, history, active.as_deref()).await
    }

    async fn partitioned(
        columns: &[(&str, &str)],
        history: Option<HistoryColumns>,
        partition: Option<&str>,
    ) -> Self {
        let bucket = std::env::var("DYNABERG_TEST_BUCKET").expect("run these with `make test`");
        let database = format!("engine_{}", Uuid::new_v4().simple());
        let options = Options::from_toml(&format!("warehouse = 's3://{bucket}/{database}'"));
        let settings = options.unwrap().settle(Options::default(), EngineKind::Athena).unwrap();
        let engine = Athena::new(&settings, Store::default());

        let name: TableName = format!("{database}.order").parse().unwrap();
        let tracking = crate::schema::Tracking::Except(["note".to_owned()].into());
        let mode = if history.is_some() { Mode::Scd2 } else { Mode::Upsert };
        let format = Format::new(mode, [columns[0].0.to_owned()], &tracking);
        let columns = columns
            .iter()
            .map(|(name, kind)| Column::new(*name, kind.parse().unwrap()))
            .chain(Table::own_columns(&format, history.as_ref(), false).unwrap())
            .collect_vec();
        let partition_by: Vec<Partition> = partition.iter().map(|it| it.parse().unwrap()).collect();
        let table = Table { name, columns, format, history, tracking };
        let fixture = Self { engine, table };
        let (name, columns) = (&fixture.table.name, &fixture.table.columns);
        let _ = fixture.write(Write::Create { name, columns, partition_by: &partition_by }).await;
        assert_eq!(fixture.engine.load(name).await.unwrap().as_ref(), Some(columns));
        if fixture.table.history.is_none() {
            let (name, columns) = (&name.tombstones(), &fixture.table.tombstone_columns());
            let _ = fixture.write(Write::Create { name, columns, partition_by: &[] }).await;
        }
        fixture
    }

    async fn write(&self, write: Write<'_>) -> Written {
        self.engine.write(write).await.unwrap()
    }

    /// Returns how many rows were written.
    async fn merge(&self, rows: &[Row<'_>]) -> u64 {
        let batch = batch(&self.table.batch_columns(), rows);
        self.write(Write::Merge { table: &self.table, batch: &batch }).await.rows
    }

    async fn sweep(&self, scope: SweepScope, forget_before: Option<Time>) -> Written {
        self.write(Write::Sweep { table: &self.table, scope, forget_before }).await
    }

    async fn inspect(&self) -> Inspection {
        self.engine.inspect(Inspect::FilesAndRows(&self.table)).await.unwrap()
    }

    /// `$t` stands for the table.
    async fn sql(&self, sql: &str) {
        let name = &self.table.name;
        let sql = sql.replace("$t", &format!("\"{}\"", name.table()));
        self.engine.client.run(name, &sql).await.unwrap();
    }

    async fn read(&self, selection: Selection) -> Vec<String> {
        let selection = Selection { sorted: true, ..selection };
        let rows = self.engine.read(&self.table, selection).await.unwrap();
        rows.try_collect::<Vec<_>>().await.unwrap().iter().flat_map(lines).collect()
    }

    async fn assert_holds(&self, expected: &[Row<'_>]) {
        let expected = lines(&batch(&self.table.columns, expected));
        let found = self.read(Selection::default()).await;
        for (found, expected) in found.iter().zip(&expected) {
            assert_eq!(found, expected);
        }
        assert_eq!(found.len(), expected.len());
    }
}

/// Columns that it does not name are NULL.
type Row<'a> = Vec<(&'a str, Cell<'a>)>;

fn batch(columns: &[Column], rows: &[Row<'_>]) -> RecordBatch {
    let array = |column: &Column| {
        let mut values = ColumnBuilder::new(&column.kind);
        for row in rows {
            let cell = row.iter().find(|(name, _)| *name == column.name);
            values.append(cell.map_or(&Cell::Null, |(_, cell)| cell)).unwrap();
        }
        values.finish().unwrap()
    };
    RecordBatch::try_new(arrow_schema(columns), columns.iter().map(array).collect()).unwrap()
}

fn lines(batch: &RecordBatch) -> Vec<String> {
    let line =
        |row| batch.columns().iter().map(|cells| value_at(cells, row).to_plain_json()).join(" ");
    (0..batch.num_rows()).map(line).collect()
}

fn text(text: impl ToString) -> Cell<'static> {
    Cell::text(Some(text.to_string()))
}

fn time(text: &str) -> Time {
    text.parse().unwrap()
}
