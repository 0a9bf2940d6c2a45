//! The names and types of columns.

use serde_json::json;

use super::*;

/// The type of an attribute that has these values.
#[track_caller]
fn type_of(name: &str, values: Json) -> String {
    let items = values.as_array().unwrap().iter().enumerate();
    let found =
        discover(&["id"], &items.map(|(id, it)| json!({ "id": id, name: it })).collect_vec());
    found.table("t").columns[1].kind.spelled(false)
}

#[test]
fn a_scalar_gets_the_plainest_type_that_holds_all_of_its_values() {
    for (name, values, expected) in [
        ("seen", json!(["2024-03-01T09:30:00.123Z", "2024-03-01T09:30:00+02:00"]), "timestamp"),
        ("seen", json!(["2024-03-01T09:30:00.123456789Z"]), "string"),
        ("seen", json!(["2024-03-01", null]), "date"),
        ("seen", json!(["2024-03-01", "never"]), "string"),
        ("createdAt", json!([1_709_287_200]), "timestamp(seconds)"),
        ("updated_at_ms", json!([1_709_287_200_123_u64]), "timestamp(millis)"),
        ("createdAt", json!([1_709_287_200, 1_709_287_200_123_u64]), "bigint"),
        ("responseTime", json!([250]), "bigint"),
        ("accountNumber", json!([1_709_287_200]), "bigint"),
        ("quantity", json!([2]), "bigint"),
        ("totalItems", json!([2]), "bigint"),
        ("priceCents", json!([250]), "bigint"),
        ("unitPrice", json!([2]), "decimal(18,2)"),
        ("amountPaid", json!([2.125]), "decimal(18,4)"),
        ("balance", json!(["N:1234567890123456.5"]), "decimal(38,2)"),
        ("weight", json!([2, 0.5]), "decimal(38,9)"),
        ("latitude", json!([59.913_868_812_345_67]), "double"),
        ("big", json!(["N:1E30"]), "decimal(38,0)"),
        ("odd", json!(["N:1E100", "N:0.12345678901234567890123456789"]), "string"),
        ("code", json!([7, "A7"]), "string"),
        ("zip", json!(["12345"]), "string"),
    ] {
        assert_eq!(type_of(name, values.clone()), expected, "{name}: {values}");
    }
}

#[test]
fn regular_maps_are_structs_and_others_are_maps_or_json() {
    for (name, values, expected) in [
        (
            "shipTo",
            json!([{ "zipCode": "1", "city": "a" }, { "city": "b", "floor": 2 }]),
            "struct<city:string,floor:bigint,zip_code:string>",
        ),
        (
            "lines",
            json!([[{ "sku": "a", "price": 1 }], []]),
            "array<struct<price:decimal(18,2),sku:string>>",
        ),
        (
            "trip",
            json!([{ "endedAt": 1_709_287_200, "startedAt": 1_709_287_200_000_u64 }]),
            "struct<ended_at:timestamp(seconds),started_at:bigint>",
        ),
        ("visits", json!([{ "2024-03-01": 1 }]), "map<string,bigint>"),
        ("scores", json!([{ "alice": 1, "bob": 2 }]), "map<string,bigint>"),
        (
            "rota",
            json!([{ "alice": { "shift": 1 } }, { "bob": { "shift": 2 } }]),
            "map<string,struct<shift:bigint>>",
        ),
        ("extra", json!([{ "2024-03-01": 1, "note": "x" }]), "string"),
        ("twins", json!([{ "zipCode": 1, "zip_code": 2 }]), "map<string,bigint>"),
        ("mixed", json!([[1, "a"]]), "string"),
        ("either", json!([[1], { "a": 1 }]), "string"),
        ("deep", json!([[[[[[[[1]]]]]]]]), "array<array<array<array<array<array<string>>>>>>"),
        ("empty", json!([[], []]), "string"),
    ] {
        assert_eq!(type_of(name, values.clone()), expected, "{name}: {values}");
    }
}

#[test]
fn float_noise_is_kept_exactly_and_rounding_is_only_suggested() {
    let items = [
        json!({ "id": 1, "total": "N:59.970000000000006", "lines": [{ "price": "N:0.30000000000000004" }] }),
    ];
    let found = discover(&["id"], &items);
    assert_eq!(found.first_row("t", "total"), "59.970000000000006");
    for line in [
        "# round = [\"lines\", \"total\"]",
        "total = \"decimal(38,18)\"  # if rounded: \"decimal(18,2)\"",
        "if rounded: \"array<struct<price:decimal(18,2)>>\"",
    ] {
        assert!(found.config.contains(line), "{}", found.config);
    }
}

#[test]
fn the_time_to_live_attribute_is_a_time_whatever_its_name() {
    let changes = [0, 1_709_287_200].map(|it| change(&["id"], &json!({ "id": it, "gc": it }), 1));
    let items = Items { ttl: Some("gc".into()), ..Items::new(&changes, vec!["id".into()], true) };
    assert_eq!(design_of(&items).tables[0].columns[1].kind.spelled(false), "timestamp(seconds)");
}

#[test]
fn every_attribute_gets_a_column_of_its_own() {
    let item = json!({
        "Id": 1, "id": "x", "userId": 1, "user_id": 2, "homeGround": "x", "Город": "x", "a.b": 1,
        "a\"\n[[target]]": true, "_cdc_position": 1,
    });
    let found = discover(&["Id"], &[item]);
    assert_eq!(
        found.first_row("t", "id id_2 user_id user_id_2 home_ground gorod a_b a_target"),
        "1 x 2 1 x x 1 true"
    );
}

#[test]
fn a_history_starts_at_the_creation_time_if_every_item_has_one() {
    let found = discover(
        &["PK"],
        &each(2, |n| {
            [
                json!({ "PK": format!("USER#{n}"), "createdAt": "2024-03-01T00:00:00Z", "bio": "x" }),
                json!({ "PK": format!("TEAM#{n}"), "createdAt": (n == 1).then_some("2024-03-01T00:00:00Z") }),
            ]
        }),
    );
    let config = config_lines(&found.design, Modes::Both, &[], "a test").join("\n");
    let targets =
        Options::default().settle(Options::from_toml(&config).unwrap(), EngineKind::Native);
    let starts = targets.unwrap().targets.into_iter().filter_map(|it| {
        Some(format!(
            "{} {}",
            it.table?.table(),
            serde_json::to_string(&it.backfill_from?).unwrap()
        ))
    });
    assert_eq!(
        starts.sorted().collect_vec(),
        [
            r#"other_history "beginning""#,
            r#"teams_history "beginning""#,
            r#"users_history {"attribute":"createdAt"}"#,
        ]
    );
}

#[test]
fn a_declared_number_may_still_be_a_time_or_money() {
    let item = json!({ "id": 1, "paidAt": 1_709_287_200, "price": 0.1 + 0.2, "ratio": 2 });
    let declared = [("id", "int"), ("paidAt", "bigint"), ("price", "double"), ("ratio", "double")];
    let declared = declared.map(|(name, kind)| (name.to_owned(), kind.to_owned())).into();
    let design = design_of(&Items { declared, ..items_of(&["id"], &[change(&["id"], &item, 1)]) });
    assert_eq!(
        design.tables[0].columns.iter().map(|it| it.kind.spelled(true)).join(" "),
        "int timestamp(seconds) decimal(18,2) double"
    );
}

#[test]
fn text_that_spells_seconds_since_1970_is_a_number() {
    let changes = [change(&["id"], &json!({ "id": "a", "paidAt": "1709287200" }), 1)];
    let design = design_of(&Items { untyped: true, ..items_of(&["id"], &changes) });
    assert_eq!(design.tables[0].columns[1].kind.spelled(false), "bigint");
}
