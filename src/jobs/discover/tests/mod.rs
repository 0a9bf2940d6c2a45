//! Designs from items in memory. Each config is also read back, and must hold its own sample.

mod columns;
mod entities;
mod keys;
mod ordinary;
mod privacy;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{Array, RecordBatch};
use itertools::Itertools;
use serde_json::Value as Json;

use super::items::Items;
use super::{Design, DesignedTable, config_lines};
use crate::change::{Change, Item, Number, Op, Position, Record, Time, Value};
use crate::config::{EngineKind, Modes, Options};
use crate::schema::table::RESCUED;
use crate::schema::{Kept, project, value_at};
use crate::target::{Input, SourceFacts, StoredTable, resolve};

struct Found {
    design: Design,
    config: String,
    /// What the writer makes of the sample, by the table's name.
    rows: BTreeMap<String, RecordBatch>,
}

/// Text that starts with `N:` is a number, with all of its digits.
fn value(json: &Json) -> Value {
    let number = |text: &str| Value::Number(Number::parse(text).unwrap());
    match json {
        Json::Null => Value::Null,
        Json::Bool(flag) => Value::Bool(*flag),
        Json::Number(it) => number(&it.to_string()),
        Json::String(text) => text.strip_prefix("N:").map_or_else(|| text.as_str().into(), number),
        Json::Array(elements) => Value::List(elements.iter().map(value).collect()),
        Json::Object(_) => Value::Map(item(json)),
    }
}

fn item(json: &Json) -> Item {
    json.as_object().unwrap().iter().map(|(name, it)| (name.as_str(), value(it))).collect()
}

fn change(key: &[&str], json: &Json, at: i64) -> Change {
    let (new, time) = (item(json), Time::EPOCH.plus_micros(at));
    Change {
        op: Op::Insert,
        key: key.iter().map(|name| (*name, new.get(name).unwrap().clone())).collect(),
        position: Position::copied(time, time),
        new: Some(new),
        old: None,
        record: Record::default(),
    }
}

fn uuid(n: u32) -> String {
    format!("{n:08x}-8a3d-4c77-9e21-5d0c7a1b2f34")
}

/// The items that `of` gives for each number from 1 to `count`.
fn each<const N: usize>(count: u32, of: impl Fn(u32) -> [Json; N]) -> Vec<Json> {
    (1..=count).flat_map(of).collect()
}

fn items_of(key: &[&str], changes: &[Change]) -> Items {
    Items::new(changes, key.iter().map(ToString::to_string).collect(), true)
}

fn design_of(items: &Items) -> Design {
    let table = "d.t".parse().unwrap();
    Design::of(items, &table, &table)
}

#[track_caller]
fn discover(key: &[&str], items: &[Json]) -> Found {
    let changes = items.iter().zip(1..).map(|(item, at)| change(key, item, at)).collect_vec();
    let design = design_of(&items_of(key, &changes));
    let config = config_lines(&design, Modes::Upsert, &[], "a test").join("\n");
    let rows = load(&config, &changes);
    let counts = rows.iter().map(|(name, rows)| (name.as_str(), rows.num_rows() as u64));
    let promised = design.tables.iter().map(|table| (table.name.table(), table.items));
    assert_eq!(counts.collect_vec(), promised.sorted().collect_vec(), "{config}");
    assert_eq!(rows.values().map(RecordBatch::num_rows).sum::<usize>(), changes.len(), "{config}");
    Found { design, config, rows }
}

/// Asserts that no value is rescued, and leaves out the tables that get no row.
#[track_caller]
fn load(config: &str, changes: &[Change]) -> BTreeMap<String, RecordBatch> {
    let file = Options::from_toml(config).unwrap_or_else(|error| panic!("{error}\n{config}"));
    let mut tables = BTreeMap::new();
    for rules in Options::default().settle(file, EngineKind::Native).unwrap().targets {
        let name = rules.table.clone().unwrap();
        let target = resolve(&name, &rules, &SourceFacts::default(), &StoredTable::default(), None);
        let target = Arc::new(target.unwrap_or_else(|error| panic!("{error}\n{config}")));
        let entries = changes.iter().cloned().map(Ok).collect();
        let share = target.route(entries, Input::Changes, None).unwrap();
        let taken = share.changes.iter().collect_vec();
        let table = target.plan(None, &taken).unwrap().table;
        let projected = project(&table, target.mapping(), &taken, Kept::Every).unwrap();
        assert!(share.rejected.is_empty() && projected.refused.is_empty(), "{config}");
        let rescued = projected.batch.column_by_name(RESCUED).unwrap();
        assert_eq!(rescued.null_count(), rescued.len(), "{rescued:?}\n{config}");
        tables.extend((!taken.is_empty()).then(|| (name.table().to_owned(), projected.batch)));
    }
    tables
}

impl Found {
    /// Each as `name count match`, by name.
    fn entities(&self) -> Vec<String> {
        let line = |table: &DesignedTable| {
            let patterns =
                table.matches.iter().map(|(name, it)| format!("{name}={}", it.join(",")));
            [table.name.table().to_owned(), table.items.to_string()]
                .into_iter()
                .chain(patterns)
                .join(" ")
        };
        self.design.tables.iter().map(line).sorted().collect()
    }

    #[track_caller]
    fn table(&self, name: &str) -> &DesignedTable {
        let found = self.design.tables.iter().find(|table| table.name.table() == name);
        found.unwrap_or_else(|| panic!("no {name} in\n{}", self.config))
    }

    /// Each as `name type`.
    fn columns(&self, table: &str) -> Vec<String> {
        let columns = self.table(table).columns.iter();
        columns.map(|it| format!("{} {}", it.name, it.kind.spelled(false))).collect()
    }

    /// The values of these columns in the table's first row.
    #[track_caller]
    fn first_row(&self, table: &str, columns: &str) -> String {
        let cell = |name: &str| {
            let column = self.rows[table].column_by_name(name);
            let column = column.unwrap_or_else(|| panic!("no {name} in\n{}", self.config));
            value_at(column, 0).to_text().into_owned()
        };
        columns.split(' ').map(cell).join(" ")
    }
}
