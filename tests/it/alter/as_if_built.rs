//! A table that is altered from config A to B has the current rows of one built with B.

use itertools::Itertools;
use rand::prelude::*;
use serde_json::{Value, json};

use super::{DATES, VERSIONS, alter, set_rules};
use crate::support::records::{put, remove};
use crate::support::{Backend, Lake};

/// An attribute's name, its values, and the pairs of types between which no spelling is lost.
type Attribute = (&'static str, Vec<Value>, Vec<[&'static str; 2]>);

fn attributes() -> Vec<Attribute> {
    let home = |zip: Value| json!({ "city": "Oslo", "zip": zip, "street": "Elm" });
    let line = |n: Value| json!([{ "sku": "a", "n": n }, { "sku": "b" }]);
    vec![
        (
            "orderTotal",
            vec![json!(1), json!(2.5), json!(1e30), json!(-0.125), json!("free")],
            vec![
                ["bigint", "decimal(38,9)"],
                ["decimal(10,2)", "int"],
                ["int", "string"],
                ["double", "double"],
            ],
        ),
        (
            "seenAt",
            vec![json!("2024-01-01T10:00:00.5+01:00"), json!("2024-02-29"), json!("never")],
            vec![["string", "timestamp"], ["string", "date"], ["date", "string"]],
        ),
        (
            "expires",
            vec![json!(1_700_000_000), json!(1_700_000_000.25), json!(true)],
            vec![["bigint", "timestamp(seconds)"], ["timestamp(seconds)", "decimal(20,3)"]],
        ),
        (
            "home",
            vec![home(json!(150)), home(json!("N1")), json!({ "city": "Lima" }), json!("none")],
            vec![
                ["string", "struct<city:string,street:string,zip:int>"],
                [
                    "struct<city:string,street:string,zip:int>",
                    "struct<city:string,street:string,zip:string>",
                ],
                ["struct<city:string,street:string,zip:int>", "string"],
                ["string", "string"],
            ],
        ),
        (
            "lines",
            vec![line(json!(1)), line(json!(1.5)), json!([])],
            vec![
                ["string", "array<struct<n:int,sku:string>>"],
                ["array<struct<sku:string>>", "array<struct<sku:string,n:double>>"],
            ],
        ),
    ]
}

/// The rules before and after.
fn configs(random: &mut StdRng, mode: &str) -> [String; 2] {
    let types =
        attributes().into_iter().map(|(name, _, types)| (name, *types.choose(random).unwrap()));
    let types = types.collect_vec();
    let mut some = |choices: &[&str]| choices.iter().filter(|_| random.random_bool(0.4)).join(", ");
    let later = format!(
        "rename = {{ {} }}\nexclude = [{}]\nhash = [{}]\nextract = {{ {} }}\nround = [{}]\n",
        some(&["orderTotal = 'total'", "Email = 'contact'", "home = 'address'"]),
        some(&["'home.street'", "'late'"]),
        some(&["'Email'", "'lines.sku'"]),
        some(&["id = 'K#{number}'"]),
        some(&["'orderTotal'"]),
    );
    let more = some(&["late = 'int'", "'home.city' = 'string'"]);
    [(0, "", ""), (1, &*later, &*more)].map(|(at, rules, more)| {
        let types = types.iter().map(|(name, kinds)| format!("{name} = '{}'", kinds[at]));
        let types = types
            .chain(["Email = 'string'", more].map(str::to_owned))
            .filter(|it| !it.is_empty())
            .join(", ");
        format!("mode = '{mode}'\nschema = 'rescue'\n{rules}columns = {{ {types} }}")
    })
}

fn item(random: &mut StdRng, id: u64) -> Value {
    let mut item = json!({ "id": format!("K#{id}"), "Email": format!("{}@example.org", id % 3) });
    let late = ("late", vec![json!(1), json!("x")], Vec::new());
    for (name, values, _) in attributes().into_iter().chain([late]) {
        if random.random_bool(0.8) {
            item[name] = values.choose(random).unwrap().clone();
        }
    }
    item
}

#[test]
fn an_altered_table_equals_one_that_was_built_with_the_new_config() {
    for seed in 0..12 {
        let random = &mut StdRng::seed_from_u64(seed);
        let mode = ["upsert", "scd2"][seed as usize % 2];
        let [before, after] = configs(random, mode);
        let items = (0..60).map(|at| item(random, at % 20)).collect_vec();
        let mut records = (10..).zip(&items).map(|(at, item)| put(at, item.clone())).collect_vec();
        records.push(remove(99, items[0].clone()));

        let [altered, built] = [&before, &after].map(|rules| {
            let lake = Lake::new(Backend::Local);
            set_rules(&lake, rules);
            // The first record settles the columns, so that `late` has none.
            lake.replay(&[put(1, json!({ "id": "K#0" }))], &[]).ok();
            lake.replay(&records, &[]).ok();
            lake
        });
        let dates = (mode == "scd2").then(|| altered.lines(DATES, VERSIONS));
        alter(&altered, &after, &["--yes"]).ok();
        let current = |lake: &Lake| {
            let mut rows = lake.rows(&[]);
            for row in &mut rows {
                row.retain(|name, value| {
                    let is_value = !name.starts_with("_cdc_") && !name.starts_with("effective_");
                    (is_value || name == "_cdc_rescued") && value != "NULL"
                });
            }
            rows
        };
        for (found, wanted) in current(&altered).into_iter().zip_eq(current(&built)) {
            assert_eq!(found, wanted, "seed {seed}, from\n{before}\nto\n{after}");
        }
        if let Some(dates) = dates {
            records.extend(items[41..].iter().map(|item| put(200, item.clone())));
            altered.replay(&records, &[]).ok();
            assert_eq!(
                altered.lines(DATES, VERSIONS),
                dates,
                "seed {seed}, from\n{before}\nto\n{after}"
            );
        }
    }
}
