//! What is suggested for hashing, and that no value is printed.

use serde_json::json;

use super::*;

#[test]
fn personal_values_are_found_by_name_by_form_and_inside_other_attributes() {
    let found = discover(
        &["PK", "SK"],
        &each(3, |n| {
            let (email, name) = (format!("ada{n}@example.com"), format!("Ada Byron{n}"));
            [
                json!({
                    "PK": format!("USER#{n}"), "SK": "PROFILE", "name": name, "contact": email, "dob": "1990-01-01",
                    "GSI1PK": format!("EMAIL#{email}"), "GSI2SK": format!("NAME#{}", name.to_uppercase()),
                    "homeAddress": { "street": "1 Main", "city": "Oslo" }, "emailVerified": true,
                    "invited": { &email: true },
                }),
                json!({ "PK": format!("LOGIN#{email}"), "SK": format!("SESSION#{n}"), "from": "10.0.0.1" }),
                json!({ "PK": format!("PRODUCT#{n}"), "SK": "META", "name": "Kettle" }),
            ]
        }),
    );
    let paths = |table| found.table(table).personal.iter().map(|it| &it.path).join(" ");
    assert_eq!(paths("users"), "contact dob GSI1PK GSI2SK homeAddress.street invited name");
    assert_eq!((paths("sessions"), paths("products")), ("PK from".into(), String::new()));
    assert_eq!(found.table("sessions").extract, [("SK".into(), "SESSION#{session_id}".into())]);
    assert!(found.config.contains("#   \"dob\",  # looks like a date of birth\n"));
    assert!(!found.config.to_lowercase().contains("ada"), "{}", found.config);
}

#[test]
fn a_value_that_never_varies_in_a_tiny_sample_is_not_taken_for_a_label() {
    let samples = [
        each(3, |n| {
            [
                json!({ "PK": "USER#zelda", "SK": format!("ORDER#{n}"), "a": 1 }),
                json!({ "PK": "USER#zelda", "SK": format!("NOTE#{n}"), "b": 1 }),
            ]
        }),
        each(3, |n| [json!({ "PK": "ORG#ZELDA#USER#1", "SK": format!("ORDER#{n}") })]),
        each(30, |n| [json!({ "PK": format!("ZELDA#2024-03-{n:02}"), "SK": n })]),
        each(3, |n| [json!({ "PK": format!("zelda#{n}"), "SK": "zelda" })]),
        vec![
            json!({ "PK": "ZELDA", "SK": "PROFILE", "a": 1 }),
            json!({ "PK": "LINK", "SK": "ORDER#1", "b": 1 }),
        ],
        vec![
            json!({ "PK": "USER#1", "SK": "PROFILE", "a": 1 }),
            json!({ "PK": "USER#1", "SK": "ZELDA", "b": 1 }),
        ],
        vec![
            json!({ "PK": "USER#1", "SK": "FRIEND#zelda", "nick": "zelda", "a": 1 }),
            json!({ "PK": "USER#1", "SK": "PROFILE", "nick": "link", "b": 1 }),
        ],
        vec![
            json!({ "PK": "USER#zelda", "SK": "1", "seat": { "zelda": 1 }, "zelda@example.com": 1 }),
        ],
        each(3, |n| [json!({ "PK": format!("ZELDA#{n}"), "SK": "1", "tenantId": "zelda" })]),
        each(6, |n| {
            [
                json!({ "PK": format!("CLUB#{n}"), "SK": "META", "owner": "Zelda Fay" }),
                json!({ "PK": format!("CLUB#{n}"), "SK": "zelda", "keys": 1 }),
            ]
        }),
        each(6, |n| {
            [("zelda", "keys"), ("link", "seat"), ("impa", "seat"), ("midna", "seat")]
                .map(|(who, own)| json!({ "PK": format!("CLUB#{n}"), "SK": who, own: 1 }))
        }),
    ];
    for items in samples {
        let found = discover(&["PK", "SK"], &items);
        let masked = found.design.tables.iter().flat_map(|table| &table.masked_key).join(" ");
        assert!(
            !(found.config.clone() + &masked).to_lowercase().contains("zelda"),
            "{masked}\n{}",
            found.config
        );
    }
}

#[test]
fn a_personal_number_in_a_key_is_suggested_and_is_not_made_a_column() {
    let found = discover(
        &["PK", "SK"],
        &each(3, |n| {
            let mobile = 4_790_000_000_u64 + u64::from(n);
            let pk = format!("RIDER#{mobile}");
            [
                json!({ "PK": pk, "SK": "PROFILE", "mobile": mobile }),
                json!({ "PK": pk, "SK": format!("CARD#550000000000000{n}"), "issuer": "x" }),
                json!({ "PK": "BOARD#1", "SK": format!("CARD#{n}"), "lane": "x" }),
            ]
        }),
    );
    let table = |name| {
        let table = found.table(name);
        (table.personal.iter().map(|it| &it.path).join(" "), table.extract.len())
    };
    assert_eq!(
        ["riders", "rider_cards", "board_cards"].map(table),
        [("PK mobile".into(), 0), ("PK SK".into(), 0), (String::new(), 2)]
    );
}

#[test]
fn personal_values_are_found_in_maps_in_json_and_in_other_spellings() {
    let items = each(6, |n| {
        [json!({
            "id": n, "givenName": "Zelda", "surname": "Fay", "displayName": "Test User",
            "a": "zelda fay", "b": "BY_FAY", "c": "Fay, Zelda",
            "homes": { uuid(n): { "street": "1 Main", "floor": 2 } },
            "raw": r#"[{"who": {"ssn": "000-00-0000"}}]"#,
            "dropOff": { "name": "x", "line1": "x", "city": "x" },
            "reach": if n == 1 { "+4790000000" } else { "unknown" }, "telWork": "x", "phone2": "x",
            "gsi": format!("USER#{n}"), "story": "the legend of zelda", "maker": { "name": "x" },
            "visits": r#"{"mobile": 3}"#,
        })]
    });
    assert_eq!(
        discover(&["id"], &items).table("t").personal.iter().map(|it| &it.path).join(" "),
        "a b c displayName dropOff.line1 dropOff.name givenName homes phone2 raw reach surname telWork"
    );
}
