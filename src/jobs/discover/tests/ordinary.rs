//! Tables of one entity, whose keys and attributes may suggest more.

use rand::prelude::*;
use serde_json::json;

use super::*;

#[test]
fn an_ordinary_table_gives_one_target_without_a_match() {
    let pick = |n: u32, words: &'static str| words.split(' ').cycle().nth(n as usize).unwrap();
    let tables: [(&[&str], Vec<Json>); 7] = [
        (
            &["orderId"],
            each(30, |n| {
                let mut order = json!({ "orderId": format!("ORD-{n}"), "status": pick(n, "OPEN SHIPPED"), "type": pick(n, "web shop phone"), "total": 1 });
                order["tracking"] = json!((n % 2 == 1).then_some("x"));
                [order]
            }),
        ),
        (
            &["country", "city"],
            each(30, |n| {
                [
                    json!({ "country": pick(n, "US DE FR"), "city": pick(n, "Paris New-York Aix Rome Ulm Nice Bonn Lyon Kiel Metz"), "people": n }),
                ]
            }),
        ),
        (
            &["sensor", "at"],
            each(30, |n| {
                [
                    json!({ "sensor": pick(n, "hall-1 roof-2"), "at": format!("2024-03-{n:02}T00:00:00Z"), "value": n }),
                ]
            }),
        ),
        (
            &["user", "category"],
            each(30, |n| {
                [
                    json!({ "user": pick(n, "ann bob admin eve kim lee max ned oz pat"), "category": pick(n, "books games toys"), "views": n }),
                ]
            }),
        ),
        (
            &["shop", "statusDate"],
            each(30, |n| {
                [
                    json!({ "shop": n, "statusDate": format!("{}#2024-03-01", pick(n, "OPEN PAID LOST")), "total": n }),
                ]
            }),
        ),
        (
            &["id"],
            each(30, |n| {
                [
                    json!({ "id": uuid(n), "entityType": pick(n, "User Order"), "action": "edit", "actor": "x" }),
                ]
            }),
        ),
        (
            &["id"],
            each(30, |n| {
                [
                    json!({ "id": n, "category": pick(n, "book bicycle"), pick(n, "isbn gears"): "x" }),
                ]
            }),
        ),
    ];
    for (key, items) in tables {
        let found = discover(key, &items);
        assert_eq!(found.entities(), ["t 30"], "{}", found.config);
        assert!(
            found.design.catch_all.is_none() && found.table("t").extract.is_empty(),
            "{}",
            found.config
        );
    }
}

#[test]
fn random_ids_slugs_paths_and_names_have_no_labels() {
    let mut random = StdRng::seed_from_u64(1);
    let letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
        .split_inclusive(|_| true);
    let forms = [
        (letters.collect_vec(), 12, ""),
        ("order user book my best team how to game a post".split(' ').collect(), 3, "-"),
        ("docs images users tmp alice 2024".split(' ').collect(), 4, "/"),
        ("admin alice user owner root john_smith JO_ANN".split(' ').collect(), 1, ""),
    ];
    for ((words, length, joiner), count) in forms.iter().cartesian_product([5, 30, 500]) {
        let mut item = |_| {
            let id = (0..*length).map(|_| words.choose(&mut random).unwrap()).join(joiner);
            json!({ "id": id, "title": "x", "size": 1, "hero": random.random_bool(0.3).then_some(1) })
        };
        let items = (0..count).map(&mut item).unique_by(|it| it["id"].to_string()).collect_vec();
        let found = discover(&["id"], &items);
        assert_eq!(found.table("t").masked_key, ["*"], "{}", found.config);
    }
}

#[test]
fn changes_are_counted_as_items_and_every_image_is_evidence() {
    let states = [json!({ "id": 1, "size": 1.5 }), json!({ "id": 1, "size": 2 })];
    let mut changes =
        [(0, 1), (1, 2), (1, 2)].map(|(state, at)| change(&["id"], &states[state], at));
    changes.reverse();
    let table = "d.t".parse().unwrap();
    let design = Design::of(&Items::new(&changes, vec!["id".into()], false), &table, &table);
    assert_eq!((design.items, design.tables[0].items), (1, 1));
    assert_eq!(design.tables[0].columns[1].kind.spelled(false), "decimal(38,9)");
}

#[test]
fn variants_that_bring_attributes_of_their_own_stay_in_one_table() {
    let variants = |name: &'static str, [a, b]: [&'static str; 2]| {
        each(8, |n| {
            [
                json!({ "id": uuid(n), name: a, "weight": 1, "to": "x", "van": 1, "slot": 1 }),
                json!({ "id": uuid(n + 10), name: b, "weight": 1, "to": "x", "hub": 1, "bag": 1 }),
            ]
        })
    };
    for items in [
        variants("carrier", ["dhl", "ups"]),
        variants("type", ["express", "letter"]),
        variants("packer", ["Zelda Fay", "Link Roe"]),
        variants("surname", ["Fay", "Roe"]),
    ] {
        assert_eq!(discover(&["id"], &items).entities(), ["t 16"]);
    }
    // The first pair is known as states, and the second is judged by its attributes.
    for (first, second, shared) in [("QUEUED", "FAILED", None), ("PACKED", "MISLAID", Some(1))] {
        let items = each(8, |n| {
            [
                json!({ "depot": n, "sk": format!("{first}#2024-03-0{n}"), "kg": shared, "bay": shared.is_none().then_some(1) }),
                json!({ "depot": n, "sk": format!("{second}#2024-03-0{n}"), "kg": shared, "why": 1, "who": 1 }),
            ]
        });
        assert_eq!(discover(&["depot", "sk"], &items).entities(), ["t 16"]);
    }
}
