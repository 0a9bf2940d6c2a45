//! Nothing falls between targets: `except`, `catch_all`, and the count of what matches none.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::support::records::{insert, modify, remove, without_old_image};
use crate::support::{Backend, Lake};

on_every_engine!(each_item_lands_in_one_table_and_the_catch_all_keeps_its_rule);

const ENTITIES: &str =
    "[[target]]\ntable = '{db}.customers'\nmatch.sk = 'PROFILE'\nexclude = ['ssn']
    [[target]]\ntable = '{db}.orders'\nmatch.sk = 'ORDER#*'\nexcept = [{ sk = 'ORDER#*#*' }]\n";
const REST: &str = "[[target]]\ntable = '{db}.rest'\ncatch_all = true\n";

fn shop(id: u64) -> [Value; 4] {
    ["PROFILE", "ORDER#1", "ORDER#1#ITEM#1", "PROFIEL"]
        .map(|sk| insert(id, json!({ "id": id, "sk": sk, "ssn": "private" })))
}

fn shown(lake: &Lake, table: &str, columns: &str) -> Vec<String> {
    lake.lines(columns, &["--table", &lake.table(table), "--engine", "native"])
}

fn each_item_lands_in_one_table_and_the_catch_all_keeps_its_rule(backend: Backend) {
    let lake = Lake::new(backend);
    lake.configure(&format!("{ENTITIES}{REST}"));
    assert_eq!(lake.replay(&shop(1), &[]).ok().json()["matched_no_target"], 0);
    assert_eq!(shown(&lake, "customers", "sk"), ["PROFILE"]);
    assert_eq!(shown(&lake, "orders", "sk"), ["ORDER#1"]);

    std::fs::remove_file(lake.path("dynaberg.toml")).unwrap();
    lake.replay(&shop(2), &["--table", &lake.table("rest")]).ok();
    assert_eq!(
        shown(&lake, "rest", "id sk ssn"),
        ["1|ORDER#1#ITEM#1|NULL", "1|PROFIEL|NULL", "2|ORDER#1#ITEM#1|NULL", "2|PROFIEL|NULL"]
    );
}

#[test]
fn what_matches_no_target_is_counted_once_and_named_truthfully() {
    let lake = Lake::new(Backend::Local);
    lake.configure(&format!("sources = ['Things']\n{ENTITIES}"));
    let other = insert(1, json!({ "id": 1, "sk": "X" })).to_string().replace("Things", "Other");
    let records = shop(1).into_iter().chain([other.parse().unwrap()]).collect_vec();
    let report = lake.replay(&records, &[]).ok();
    assert_eq!([&report.json()["matched_no_target"], &report.table()["unmatched"]], [2, 4]);

    let event = lake.event(&records);
    let whole =
        lake.run(&["replay", &event]).ok().says("2 records matched no target; a [[target]]");
    let whole = whole.says("Left out 1 record of other source tables");
    assert!(!whole.stdout.contains("did not match"), "{whole:?}");

    let orders = lake.table("orders");
    for has_config in [true, false] {
        if !has_config {
            std::fs::remove_file(lake.path("dynaberg.toml")).unwrap();
        }
        let one = lake.run(&["replay", &event, "--table", &orders]).ok();
        let one = one.says(&format!("3 records did not match {orders}."));
        assert!(!one.stdout.contains("no target"), "{one:?}");
    }
}

#[test]
fn items_move_in_and_out_of_the_catch_all_in_any_order() {
    let item = |id: u32, kind: &str| json!({ "id": id, "kind": kind });
    let records = [
        insert(1, item(1, "odd")),
        modify(2, item(1, "odd"), item(1, "order")),
        insert(3, item(2, "order")),
        modify(4, item(2, "order"), json!({ "id": 2 })),
        insert(5, item(3, "odd")),
        remove(6, item(3, "odd")),
    ];
    for (old_images, is_reversed) in [true, false].into_iter().cartesian_product([true, false]) {
        let lake = Lake::new(Backend::Local);
        lake.configure(&format!(
            "[[target]]\ntable = '{{db}}.orders'\nmatch.kind = 'order'\n{REST}"
        ));
        let mut records = records.to_vec();
        if is_reversed {
            records.reverse();
        }
        for record in records {
            lake.replay(&[if old_images { record } else { without_old_image(record) }], &[]).ok();
        }
        assert_eq!([shown(&lake, "orders", "id"), shown(&lake, "rest", "id")], [["1"], ["2"]]);
    }
}

#[test]
fn init_passes_over_a_catch_all_that_has_no_item() {
    let lake = Lake::new(Backend::Local);
    lake.configure(&format!("{REST}{ENTITIES}"));
    let found = lake.run(&["init", &lake.event(&shop(1)[..2]), "--json"]).ok().json();
    let tables = found["tables"].as_array().unwrap().iter().map(|it| &it["table"]).collect_vec();
    assert_eq!(tables, [&lake.table("customers"), &lake.table("orders")]);

    lake.replay(&shop(1), &[]).ok();
    std::fs::remove_file(lake.path("dynaberg.toml")).unwrap();
    let alone = lake.run(&["init", &lake.event(&shop(1)), "--table", &lake.table("rest")]);
    alone.exits(2).says("is a catch-all");
}

#[test]
fn a_partial_log_moves_rows_out_of_the_catch_all_and_counts_what_has_no_target() {
    let log = "op,at,id,kind,v\nI,2024-01-01,1,odd,a\nI,2024-01-01,2,odd,b\n\
               UO,2024-01-02,1,odd,\nUN,2024-01-02,1,order,\nUO,2024-01-03,2,,b\nUN,2024-01-03,2,,c\n";
    let replay = |config: &str| {
        let lake = Lake::new(Backend::Local);
        lake.configure(config);
        let file = lake.write("log.csv", log);
        let flags = "--key id --time-column at --op-column op --partial --json".split(' ');
        let run = lake.run(&["replay", &file].into_iter().chain(flags).collect_vec()).ok();
        (lake, run.json()["matched_no_target"].clone())
    };
    let without_orders = "[[target]]\ntable = '{db}.rest'\nexcept = [{ kind = 'order' }]";
    let (lake, count) = replay(without_orders);
    assert_eq!((shown(&lake, "rest", "id v"), count), (vec!["2|c".to_owned()], json!(1)));
    let (lake, count) = replay(&format!("{without_orders}\n[[target]]\ntable = '{{db}}.all'"));
    assert_eq!((shown(&lake, "all", "kind").len(), count), (2, json!(0)));
}
