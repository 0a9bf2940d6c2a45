//! What keys say about entities, their names and their ids.

use serde_json::json;

use super::*;

const KEY: &[&str] = &["PK", "SK"];

#[test]
fn a_further_id_is_a_further_entity_only_if_the_attributes_differ() {
    let trips = |leg: Json| {
        let items = each(4, |n| {
            let mut leg = leg.clone();
            (leg["PK"], leg["SK"]) = (json!("USER#1"), json!(format!("TRIP#{n}#7")));
            [json!({ "PK": "USER#1", "SK": format!("TRIP#{n}"), "fare": 9 }), leg]
        });
        discover(KEY, &items)
    };
    let found = trips(json!({ "km": 2, "road": "x" }));
    assert_eq!(
        found.entities(),
        ["trip_items 4 PK=USER#* SK=TRIP#*#*", "trips 4 PK=USER#* SK=TRIP#*"]
    );
    assert_eq!(found.first_row("trip_items", "trip_id trip_item_id"), "1 7");
    assert_eq!(trips(json!({ "fare": 2, "note": "x" })).entities(), ["t 8"]);
}

#[test]
fn labels_may_have_digits_and_any_script() {
    let found = discover(
        KEY,
        &each(6, |n| {
            [("EC2", "a"), ("3DMODEL", "b"), ("GRÖSSE", "c"), ("ЗАКАЗ", "d"), ("配送", "e")].map(
                |(label, own)| json!({ "PK": format!("USER#{n}"), "SK": format!("{label}#{n}"), own: 1 }),
            )
        }),
    );
    let patterns = found.design.tables.iter().map(|table| &table.matches["SK"][0]);
    assert_eq!(patterns.sorted().join(" "), "3DMODEL#* EC2#* GRÖSSE#* ЗАКАЗ#* 配送#*");
    assert_eq!(found.first_row("3dmodels", "3dmodel_id"), "1");
}

#[test]
fn an_id_that_attributes_spell_otherwise_has_its_own_name_everywhere() {
    for holder in ["META", "REFUND#1"] {
        let found = discover(
            KEY,
            &each(3, |n| {
                let pk = format!("SHOP#{n:04}");
                let other = if holder == "META" { pk.clone() } else { "BATCH#1".into() };
                [
                    json!({ "PK": pk, "SK": "ORDER#1", "total": 1 }),
                    json!({ "PK": pk, "SK": "REVIEW#1", "stars": 1 }),
                    json!({ "PK": other, "SK": holder.replace('1', &n.to_string()), "shopId": n }),
                ]
            }),
        );
        assert_eq!(["orders", "reviews"].map(|it| found.first_row(it, "shop_key")), ["0001"; 2]);
        assert!(found.config.contains("shopId = \"bigint\""), "{}", found.config);
    }
}

#[test]
fn a_removal_without_an_old_image_is_placed_by_its_key_where_keys_suffice() {
    let items = each(3, |n| {
        let pk = format!("USER#u{n}@example.com");
        [
            json!({ "PK": pk, "SK": "PROFILE", "_et": "User", "bio": "x" }),
            json!({ "PK": format!("POST#{n}"), "SK": "META", "_et": "Post", "body": "x" }),
        ]
    });
    let found = discover(KEY, &items);
    assert_eq!(found.entities()[0], "posts 3 PK=POST#* SK=META _et=Post");
    let (top, targets) = found.config.split_once("[[target]]").unwrap();
    assert!(top.contains("\"PK\",  # holds an email address; post_id will be NULL"), "{top}");
    assert!(!targets.contains("hash"), "{targets}");

    let changes = items.iter().map(|item| change(KEY, item, 1)).collect_vec();
    let design = design_of(&Items { lacks_old_images: true, ..items_of(KEY, &changes) });
    assert_eq!(design.type_attribute, None);
    let matched = design.tables.iter().map(|table| table.matches.keys().join(" "));
    assert_eq!(matched.collect_vec(), ["PK SK"; 2]);
}

#[test]
fn a_table_is_not_named_by_a_code_or_by_what_it_refers_to() {
    let names = |items: Vec<Json>| {
        discover(KEY, &items).design.tables.iter().map(|it| it.name.table()).sorted().join(" ")
    };
    let by_keys = each(3, |n| {
        [
            json!({ "PK": format!("DRIVER#{n}"), "SK": "X", "licence": 1 }),
            json!({ "PK": format!("TRIP#{n}"), "SK": format!("DRIVER#{n}"), "fare": 1 }),
        ]
    });
    assert_eq!(names(by_keys), "drivers trips");
    let by_codes = each(6, |n| {
        [
            json!({ "PK": format!("BILL#{n}"), "SK": 0, "r": "T", "due": 1 }),
            json!({ "PK": format!("BILL#{n}"), "SK": n, "r": "P", "units": 1 }),
        ]
    });
    assert_eq!(names(by_codes), "bill_p bill_t");
}

#[test]
fn records_that_list_the_key_in_any_order_are_partitioned_by_text_or_by_fewer_values() {
    for item in [
        |n: u32| json!({ "a": n % 2, "z": format!("m{n}") }),
        |n: u32| json!({ "a": format!("2024-03-0{}", n % 2 + 1), "z": format!("m{n}") }),
        |n: u32| json!({ "a": uuid(n), "z": uuid(n % 2) }),
    ] {
        let changes = (0..6).map(|n| change(&["a", "z"], &item(n), 1)).collect_vec();
        assert_eq!(Items::new(&changes, vec!["a".into(), "z".into()], false).key, ["z", "a"]);
    }
}

#[test]
fn a_copy_whose_key_repeats_is_refused_without_showing_it() {
    let fill = |key: &[&str]| {
        let entry = |n| Ok(change(&[], &json!({ "who": "zelda", "n": n }), 1));
        let key = key.iter().map(ToString::to_string).collect();
        super::super::fill_keys(&mut [entry(1), entry(2)], Some(key))
    };
    fill(&["who", "n"]).unwrap();
    let error = fill(&["who"]).unwrap_err();
    assert!(error.hint().unwrap().contains("--key") && !format!("{error:?}").contains("zelda"));
}
