//! Tests of the statements' text. The tests in `stack` run the statements.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray};
use uuid::Uuid;

use super::mirror::{MergeFacts, MirrorSize, Removals};
use super::stage::{ReadOnce, StagedBatch, StagingTable};
use super::*;
use crate::config::{HistoryColumns, Mode, Warehouse};
use crate::schema::Tracking;
use crate::schema::table::Format;

fn warehouse(location: &str) -> Warehouse {
    Warehouse(location.parse().unwrap())
}

/// A history whose first column is its key.
fn table(columns: Vec<Column>) -> Table {
    let format = Format::new(Mode::Scd2, [columns[0].name.clone()], &Tracking::All);
    let history = Some(HistoryColumns::default());
    let own = Table::own_columns(&format, history.as_ref(), false).unwrap();
    let (name, columns) = ("shop.order".parse().unwrap(), [columns, own].concat());
    Table { name, columns, format, history, tracking: Tracking::All }
}

#[test]
fn each_dialect_quotes_names_and_text_its_own_way() {
    assert_eq!(quoted(r#"a"b"#), r#""a""b""#);
    assert_eq!(text_literal(r"it's \"), r"'it''s \'");
    let kind = "struct<from:array<decimal(10,2)>,at:timestamp>".parse().unwrap();
    assert_eq!(type_name(&kind), r#"row("from" array(decimal(10,2)), "at" timestamp(6))"#);

    let column = Column { comment: Some(r"it's \".to_owned()), ..Column::new("1st", kind) };
    let (name, partitions) = ("shop.order".parse().unwrap(), ["bucket(4, id)".parse().unwrap()]);
    let columns = [Column::new("id", ColumnType::String), column];
    assert_eq!(
        ddl::create(&name, &columns, &partitions, &warehouse("s3://b/o'x").table(&name)),
        r"CREATE TABLE `shop`.`order` (
  `id` string,
  `1st` struct<`from`:array<decimal(10,2)>,at:timestamp> COMMENT 'it\'s \\')
PARTITIONED BY (bucket(4, `id`))
LOCATION 's3://b/o\'x/shop.db/order/'
TBLPROPERTIES ('table_type' = 'ICEBERG')"
    );
}

#[test]
fn maintenance_and_struct_fields_have_backticks_only_where_a_name_needs_them() {
    for (name, spelled) in
        [("orders", "orders"), ("a_1", "a_1"), ("order", "`order`"), ("_a", "`_a`"), ("1a", "`1a`")]
    {
        let table = format!("shop.{name}").parse().unwrap();
        assert_eq!(
            ddl::optimize(&table),
            format!("OPTIMIZE {spelled} REWRITE DATA USING BIN_PACK")
        );
        assert_eq!(ddl::vacuum(&table), format!("VACUUM {spelled}"));
        let column = Column::new("c", format!("array<struct<{name}:int>>").parse().unwrap());
        let added = ddl::add_columns(&table, &[column]);
        assert!(added.ends_with(&format!("(`c` array<struct<{spelled}:int>>)")), "{added}");
    }
}

#[test]
fn merges_of_300_columns_with_long_names_fit_athenas_limit() {
    for (length, kind) in itertools::iproduct!([32, 128], ["timestamp", "array<string>"]) {
        let column = |at| Column::new(format!("{at:0length$}"), kind.parse().unwrap());
        let key = Column::new("id", ColumnType::String);
        let table = table(std::iter::once(key).chain((1..300).map(column)).collect());
        let stage = StagingTable::for_changes(&warehouse("s3://b"), &table);
        let staged = StagedBatch { stage, id: Uuid::nil(), rows: 1 };
        let history = history::merge(
            &table,
            &HistoryColumns::default(),
            &staged,
            history::BatchFacts::since(Time::EPOCH),
        );
        let facts = MergeFacts {
            earliest: Time::EPOCH,
            removals: Removals::KeysOnly,
            size: MirrorSize::Large,
        };
        let mirror = mirror::statements(&table, &ReadOnce(&staged), facts);
        for merge::Statement { sql, .. } in mirror.into_iter().chain(history.statements(&table)) {
            assert!(sql.len() <= 262_144, "{} bytes for {kind} with names of {length}", sql.len());
        }
    }
}

#[test]
fn a_historys_short_merge_fits_wherever_its_full_one_does() {
    for length in [3, 32, 255] {
        let column = |at| Column::new(format!("{at:0length$}"), ColumnType::Timestamp);
        let key = Column::new("id", ColumnType::String);
        let table = table(std::iter::once(key).chain((1..199).map(column)).collect());
        let dates = HistoryColumns::default();
        let staged = |stage| StagedBatch { stage, id: Uuid::nil(), rows: 1 };
        let [changes, versions] = [StagingTable::for_changes, StagingTable::for_versions]
            .map(|stage| staged(stage(&warehouse("s3://b"), &table)));
        let full =
            history::merge(&table, &dates, &changes, history::BatchFacts::since(Time::EPOCH))
                .statements(&table);
        let short =
            in_order::merge(&table, &dates, &versions, history::BatchFacts::since(Time::EPOCH));
        assert_eq!(short.len(), 1);
        assert!(short[0].sql.len() <= full[0].sql.len().max(262_144), "names of {length}");
    }
}

#[test]
fn a_stage_is_named_by_its_schema_and_its_warehouse() {
    let name = |location, kind| {
        let table = table(vec![Column::new("id", kind)]);
        let stage = StagingTable::for_changes(&warehouse(location), &table);
        assert!(
            StagingTable::belongs_to(&table.name, stage.name.table()) && stage.name.is_companion()
        );
        stage.name
    };
    let usual = name("s3://b", ColumnType::Int);
    assert_eq!(usual, name("s3://b/", ColumnType::Int));
    assert_ne!(usual, name("s3://b", ColumnType::Bigint));
    assert_ne!(usual, name("s3://b/other", ColumnType::Int));
    assert!(!StagingTable::belongs_to(&"shop.order".parse().unwrap(), "order_cdc_stage_by_hand"));
}

#[test]
fn keys_are_parameters_only_within_athenas_limits() {
    let parameters = |keys: Vec<&str>| {
        let keys: ArrayRef = Arc::new(StringArray::from(keys));
        let table = table(vec![Column::new("id", ColumnType::String)]);
        let keys = RecordBatch::try_from_iter([("id", keys)]).unwrap();
        for keys::BoundKeys { parameters, .. } in keys::bind_digests(&table, &keys).unwrap() {
            assert!(parameters.len() <= 25 && parameters.iter().all(|it| it.len() <= 1_024));
        }
        keys::bind_values(&table, &keys).map(|keys| keys.parameters)
    };
    assert_eq!(parameters(vec!["1 + 1", "o'x"]).unwrap(), ["'1 + 1'", "'o''x'"]);
    assert!(parameters(vec![&"'".repeat(511)]).is_some());
    assert_eq!(parameters(vec![&"'".repeat(512)]), None);
    assert_eq!(parameters(vec!["a"; 26]), None);
    assert_eq!(parameters(vec!["a"; 5_000]), None);
}
