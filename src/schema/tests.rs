//! Items to columns and rows under a target's settings, in memory.

use itertools::Itertools;

use super::nested::{MAX_NESTED_DEPTH, MAX_STRUCT_FIELDS, MAX_TABLE_FIELDS, count_fields};
use super::{Kept, Projected, Table, project, value_at};
use crate::change::{Change, Item, Op, Position, Record, Time, Value};
use crate::source::json::parse_item;
use crate::target::tests::resolved;

/// DynamoDB JSON for plain JSON.
fn typed(json: &serde_json::Value) -> serde_json::Value {
    use serde_json::{Value as Json, json};
    match json {
        Json::Null => json!({ "NULL": true }),
        Json::Bool(flag) => json!({ "BOOL": flag }),
        Json::Number(number) => json!({ "N": number.to_string() }),
        Json::String(text) => json!({ "S": text }),
        Json::Array(all) => json!({ "L": all.iter().map(typed).collect_vec() }),
        Json::Object(all) => {
            json!({ "M": all.iter().map(|(name, it)| (name, typed(it))).collect::<Json>() })
        }
    }
}

/// Inserts of these items, which get the keys `K#0`, `K#1` and so on.
fn inserts(items: &[impl AsRef<str>]) -> Vec<Change> {
    let insert = |(at, json): (usize, &str)| Change {
        op: Op::Insert,
        key: Item::from_iter([("PK", format!("K#{at}").as_str().into())]),
        position: Position::copied(Time::EPOCH, Time::EPOCH),
        new: parse_item(&typed(&serde_json::from_str(json).unwrap())["M"].to_string()).ok(),
        old: None,
        record: Record::default(),
    };
    items.iter().map(AsRef::as_ref).enumerate().map(insert).collect()
}

/// The table after each batch has been planned in turn, and the last batch's rows.
fn stored(rules: &str, batches: &[&[&str]]) -> (Table, Projected) {
    let (target, mut last) = (resolved(rules), None::<(Table, Projected)>);
    for changes in batches.iter().map(|items| inserts(items)) {
        let changes = changes.iter().collect_vec();
        let table = target.plan(last.map(|it| it.0.columns), &changes).unwrap().table;
        let rows = project(&table, target.mapping(), &changes, Kept::ForMerge).unwrap();
        last = Some((table, rows));
    }
    last.unwrap()
}

fn types(table: &Table) -> String {
    let columns = table.data_columns().filter(|column| column.name != "pk");
    let all = columns.map(|column| format!("{} {}", column.name, column.kind)).join(", ");
    all.replace("decimal(38,9)", "number")
}

fn cells(rows: &Projected, column: &str) -> Vec<String> {
    (0..rows.batch.num_rows()).map(|at| value_at(&rows.batch[column], at).to_plain_json()).collect()
}

const TYPED: &str = "nested = 'typed'\nnames = 'snake_case'";

#[test]
fn regular_maps_become_structs_and_others_become_maps() {
    for (items, expected) in [
        (
            &[r#"{"homeTown":{"zipCode":1}}"#, r#"{"homeTown":{"city":"a","geo":{"lat":1.5}}}"#][..],
            "home_town struct<city:string,geo:struct<lat:number>,zip_code:number>",
        ),
        (
            &[r#"{"a":[{"sku":"x"},{"tags":["y"]}]}"#],
            "a array<struct<sku:string,tags:array<string>>>",
        ),
        (&[r#"{"a":[1,"x",{"b":1}]}"#], "a array<string>"),
        (&[r#"{"a":{"2024-01-01":1,"2024-01-02":2}}"#], "a map<string,number>"),
        (&[r#"{"a":{"x@y.org":{"role":"r"}}}"#], "a map<string,struct<role:string>>"),
        (&[r#"{"a":{"1":1,"2":"x"}}"#], "a map<string,string>"),
        (&[r#"{"a":{},"b":[],"c":{"d":null}}"#], ""),
    ] {
        assert_eq!(types(&stored(TYPED, &[items]).0), expected, "{items:?}");
    }
    assert_eq!(types(&stored("", &[&[r#"{"aB":{"c":1},"d":[]}"#]]).0), "ab string, d string");
}

#[test]
fn inferred_types_stop_at_their_limits_and_still_hold_every_value() {
    let deep = format!("{}1{}", r#"{"a":"#.repeat(30), "}".repeat(30));
    let (table, rows) = stored(TYPED, &[&[&deep]]);
    let levels = ["struct<a:", ">"].map(|it| it.repeat(MAX_NESTED_DEPTH));
    assert_eq!(types(&table), format!("a {}string{}", levels[0], levels[1]));
    assert!(rows.rescued.is_empty());

    let map =
        |count: usize| format!("{{{}}}", (0..count).map(|at| format!(r#""m{at}":true"#)).join(","));
    let many = format!(r#"{{"a":{}}}"#, map(MAX_STRUCT_FIELDS + 50));
    assert_eq!(types(&stored(TYPED, &[&[&many]]).0), "a map<string,boolean>");
    let (table, rows) = stored(TYPED, &[&[r#"{"a":{"m0":true}}"#], &[&many]]);
    assert_eq!(count_fields(&table.column("a").unwrap().kind), MAX_STRUCT_FIELDS);
    assert_eq!(rows.rescued["a"], 1);

    let wide = (0..6).map(|at| format!(r#""a{at}":{}"#, map(MAX_STRUCT_FIELDS))).join(",");
    let (table, rows) = stored(TYPED, &[&[&format!("{{{wide}}}")]]);
    assert_eq!(
        table.columns.iter().map(|it| count_fields(&it.kind)).sum::<usize>(),
        MAX_TABLE_FIELDS
    );
    assert!(types(&table).ends_with("a4 string, a5 string") && rows.rescued.is_empty());
}

#[test]
fn only_evolve_gives_a_new_member_a_field_and_never_one_whose_name_is_data() {
    let item = r#"{"a":[{"b":"x","c":{"d":true},"ann@example.org":1}]}"#;
    for (rules, expected) in [
        ("", "a array<struct<b:string,c:string>>"),
        (TYPED, "a array<struct<b:string,c:struct<d:boolean>>>"),
        ("schema = 'rescue'", "a array<struct<b:string>>"),
        ("schema = 'fixed'", "a array<struct<b:string>>"),
    ] {
        let rules = format!("{rules}\ncolumns.a = 'array<struct<b:string>>'");
        let (table, rows) = stored(&rules, &[&["{}"], &[item]]);
        assert_eq!(types(&table), expected);
        assert!(cells(&rows, "a")[0].starts_with(r#"[{"b":"x""#));
        assert!(cells(&rows, "_cdc_rescued")[0].contains("ann@example.org"));
    }
}

#[test]
fn a_path_makes_a_column_unless_an_attribute_has_that_name() {
    let rules = "names = 'snake_case'\nrename = { 'home.zip_code' = 'zip', lines = 'items' }\n\
                 columns = { 'home.city' = 'string', 'items.n' = 'array<int>' }";
    let items = [
        r#"{"home":{"city":"Oslo","zipCode":"0150"},"lines":[{"n":1},{}]}"#,
        r#"{"home":{"city":"Oslo"},"home.city":"Lima","lines":[{"n":"x"}]}"#,
        r#"{"home":"none"}"#,
    ];
    let (_, rows) = stored(rules, &[&items]);
    assert_eq!(cells(&rows, "home_city"), [r#""Oslo""#, r#""Lima""#, "null"]);
    assert_eq!(cells(&rows, "zip"), [r#""0150""#, "null", "null"]);
    assert_eq!(cells(&rows, "items_n"), ["[1,null]", "null", "null"]);
    assert_eq!(rows.rescued.keys().collect_vec(), ["items.n"]);
}

#[test]
fn a_pattern_cuts_columns_out_of_a_key_and_out_of_other_text() {
    let rules =
        "extract = { pk = 'K#{id}', GSI = 'DAY#{day}#*' }\ncolumns = { id = 'int', day = 'date' }";
    let items =
        [r#"{"GSI":"DAY#2024-02-29#a#b"}"#, r#"{"GSI":"OTHER","id":7}"#, r#"{"GSI":"DAY#x#y"}"#];
    let (_, rows) = stored(rules, &[&items]);
    assert_eq!(cells(&rows, "id"), ["0", "7", "2"]);
    assert_eq!(cells(&rows, "day"), [r#""2024-02-29""#, "null", "null"]);
    assert_eq!(rows.rescued.keys().collect_vec(), ["day"]);
}

#[test]
fn only_a_listed_column_rounds_and_each_rounded_value_is_counted() {
    let rules = "round = ['a', 'c']\n[target.columns]\na = 'decimal(12,2)'\nb = 'decimal(12,2)'\n\
                 c = 'array<struct<p:decimal(12,2),at:timestamp(millis)>>'";
    let noisy = r#"{"a":59.970000000000006,"b":59.970000000000006,"c":[{"p":0.125,"at":1000}]}"#;
    let (_, rows) = stored(rules, &[&[noisy, r#"{"a":1.5}"#]]);
    assert_eq!(cells(&rows, "a"), ["59.97", "1.5"]);
    assert_eq!(cells(&rows, "c")[0], r#"[{"at":"1970-01-01 00:00:01.000000","p":0.13}]"#);
    assert_eq!(rows.rounded, [("a".into(), 1), ("c".into(), 1)].into());
    assert_eq!(rows.rescued, [("b".into(), 1)].into());
    assert_eq!(value_at(&rows.batch["b"], 0), Value::Null);
}
