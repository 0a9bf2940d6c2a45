//! Single-table designs in several conventions.

use serde_json::json;

use super::*;

const KEY: &[&str] = &["PK", "SK"];

#[test]
fn hierarchical_keys_give_entities_that_do_not_overlap_and_that_join() {
    let found = discover(
        KEY,
        &each(3, |n| {
            let (pk, order) = (format!("CUST#c{n}"), format!("ORDER#2024-03-0{n}#o{n}"));
            [
                json!({ "PK": pk, "SK": "PROFILE", "email": "x", "tier": "gold" }),
                json!({ "PK": pk, "SK": order, "total": 5, "status": "open" }),
                json!({ "PK": pk, "SK": format!("{order}#ITEM#1"), "productId": n, "quantity": 1 }),
                json!({ "PK": format!("PROD#{n}"), "SK": format!("#METADATA#{n}"), "title": "x" }),
            ]
        }),
    );
    assert_eq!(
        found.entities(),
        [
            "customers 3 PK=CUST#* SK=PROFILE",
            "order_items 3 PK=CUST#* SK=ORDER#*#ITEM#*",
            "orders 3 PK=CUST#* SK=ORDER#*",
            "products 3 PK=PROD#* SK=#METADATA#*",
        ]
    );
    assert_eq!(found.table("orders").except, [found.table("order_items").matches.clone()]);
    assert_eq!(
        found.columns("products"),
        ["pk string", "sk string", "product_id bigint", "title string"]
    );
    assert_eq!(found.first_row("customers", "customer_id"), "c1");
    assert_eq!(found.first_row("orders", "customer_id order_date order_id"), "c1 2024-03-01 o1");
    assert_eq!(found.first_row("order_items", "order_id item_id product_id"), "o1 1 1");
}

#[test]
fn a_type_attribute_names_the_entities_and_explains_short_labels() {
    for name in ["EntityType", "type", "__typename", "_et", "zz"] {
        let found = discover(
            KEY,
            &each(2, |n| {
                [
                    json!({ "PK": format!("c#{n}"), "SK": format!("c#{n}"), name: "customer", "Mail": "x" }),
                    json!({ "PK": format!("o#{n}"), "SK": format!("c#{n}"), name: "order", "Paid": true }),
                    json!({ "PK": format!("o#{n}"), "SK": format!("p#{n}"), name: "orderItem", "Qty": 1 }),
                    json!({ "PK": format!("p#{n}"), "SK": format!("p#{n}"), name: "product", "Price": 1 }),
                ]
            }),
        );
        let matches = found.design.tables.iter().map(|it| (it.name.table(), &*it.matches[name][0]));
        assert_eq!(
            matches.sorted().collect_vec(),
            [
                ("customers", "customer"),
                ("order_items", "orderItem"),
                ("orders", "order"),
                ("products", "product")
            ]
        );
        assert_eq!(found.first_row("order_items", "order_id product_id"), "1 1");
        assert_eq!(found.first_row("orders", "order_id customer_id"), "1 1");
    }
}

#[test]
fn electrodb_keys_are_masked_and_not_cut() {
    let found = discover(
        &["pk", "sk"],
        &each(2, |n| {
            [
                json!({ "pk": format!("$app#teamid_{n}"), "sk": "$team_1", "__edb_e__": "team", "__edb_v__": "1", "teamId": "1" }),
                json!({ "pk": format!("$app#teamid_{n}"), "sk": format!("$task_1#taskid_{n}"), "__edb_e__": "task", "__edb_v__": "1", "teamId": "1", "taskId": "2" }),
            ]
        }),
    );
    assert_eq!(
        found.entities(),
        ["tasks 2 __edb_e__=task pk=$app#* sk=$task_1#*", "teams 2 __edb_e__=team pk=$app#*"]
    );
    assert_eq!(found.table("tasks").masked_key, ["$app#*", "$task_1#*"]);
    assert!(found.table("tasks").extract.is_empty());
}

#[test]
fn every_delimiter_works_in_lower_case_and_with_uuids() {
    for d in ["#", "|", ":", "::", "_", "-", "/", "$", "~"] {
        let found = discover(
            &["pk", "sk"],
            &each(3, |n| {
                let pk = format!("user{d}{}", uuid(n));
                [
                    json!({ "pk": pk, "sk": "profile", "bio": "x" }),
                    json!({ "pk": pk, "sk": format!("post{d}{}", uuid(n + 10)), "body": "x" }),
                    json!({ "pk": pk, "sk": format!("kudos{d}2024-03-01T09:30:0{n}Z"), "stars": 1 }),
                ]
            }),
        );
        assert_eq!(
            found.entities(),
            [
                format!("kudos 3 pk=user{d}* sk=kudos{d}*"),
                format!("posts 3 pk=user{d}* sk=post{d}*"),
                format!("users 3 pk=user{d}* sk=profile"),
            ]
        );
        assert_eq!(
            found.first_row("posts", "user_id post_id"),
            format!("{} {}", uuid(1), uuid(11))
        );
        assert!(found.columns("kudos").contains(&"kudos_time timestamp".to_owned()));
    }
}

#[test]
fn a_table_without_a_sort_key_keeps_the_prefix_that_its_references_have() {
    let found = discover(
        &["id"],
        &each(3, |n| {
            [
                json!({ "id": format!("cus_A{n}x"), "plan": "pro" }),
                json!({ "id": format!("invoice_B{n}_y"), "customerId": format!("cus_A{n}x"), "amount": 3 }),
            ]
        }),
    );
    assert_eq!(found.entities(), ["customers 3 id=cus_*", "invoices 3 id=invoice_*"]);
    assert_eq!(found.first_row("customers", "customer_id"), "cus_A1x");
    assert_eq!(found.first_row("invoices", "customer_id invoice_id"), "cus_A1x B1_y");
}

#[test]
fn a_sort_key_may_be_a_bare_time_or_a_number() {
    let found = discover(
        KEY,
        &each(3, |n| {
            [
                json!({ "PK": format!("DEVICE#{n}"), "SK": "META", "model": "x", "firmware": "1" }),
                json!({ "PK": format!("DEVICE#{n}"), "SK": format!("2024-03-01T09:30:0{n}Z"), "celsius": 1.5 }),
            ]
        }),
    );
    assert_eq!(found.entities(), ["device_items 3 PK=DEVICE#*", "devices 3 PK=DEVICE#* SK=META"]);
    assert_eq!(found.columns("device_items")[2..4], ["device_id string", "sk_time timestamp"]);

    let found = discover(
        KEY,
        &each(3, |n| {
            [
                json!({ "PK": format!("WH#{n}"), "SK": 0, "city": "x" }),
                json!({ "PK": format!("TRK#{n}"), "SK": n, "plate": "x" }),
            ]
        }),
    );
    assert_eq!(found.entities(), ["trks 3 PK=TRK#*", "whs 3 PK=WH#*"]);
}

#[test]
fn links_between_items_of_one_kind_keep_both_ids() {
    let found = discover(
        KEY,
        &each(3, |n| {
            [
                json!({ "PK": format!("USER#u{n}"), "SK": "PROFILE", "bio": "x" }),
                json!({ "PK": format!("USER#u{n}"), "SK": format!("USER#u{}", n + 1) }),
                json!({ "PK": format!("USER#u{n}"), "SK": format!("FOLLOWER#u{}", n + 2) }),
            ]
        }),
    );
    assert_eq!(found.first_row("user_links", "user_id sk_user_id"), "u1 u2");
    assert_eq!(found.first_row("followers", "user_id follower_id"), "u1 u3");
    assert_eq!(found.table("users").items, 3);
}

#[test]
fn items_that_lack_the_type_attribute_join_their_kind_or_get_their_own_table() {
    let mut items = each(4, |n| {
        [
            json!({ "PK": format!("ORG#{n}"), "SK": "META", "type": if n == 1 { "org" } else { "Org" }, "plan": "x" }),
            json!({ "PK": format!("ORG#{n}"), "SK": format!("USER#{n}"), "type": "User", "role": "x" }),
        ]
    });
    items.push(json!({ "PK": "ORG#1", "SK": "USER#9", "role": "x" }));
    items.push(json!({ "PK": "COUNTER", "SK": "7", "next": 8 }));
    assert_eq!(
        discover(KEY, &items).entities(),
        [
            "counters 1 PK=COUNTER",
            "organizations 4 PK=ORG#* SK=META type=Org,org",
            "users 5 PK=ORG#* SK=USER#*",
        ]
    );
}

#[test]
fn under_opaque_keys_a_type_shows_in_the_attributes() {
    let mut items = each(6, |n| {
        [
            json!({ "id": uuid(n), "kind": "loan", "status": "due", "principal": 1, "rate": 2 }),
            json!({ "id": uuid(n + 10), "kind": "lender", "status": "active", "licence": "x" }),
        ]
    });
    items.push(json!({ "id": uuid(30), "note": "x" }));
    let found = discover(&["id"], &items);
    assert_eq!(found.entities(), ["items 1 id=*", "lenders 6 kind=lender", "loans 6 kind=loan"]);
    assert!(found.config.contains("except = [{ kind = \"*\" }]"), "{}", found.config);
}

#[test]
fn the_type_of_a_payment_does_not_split_it() {
    let found = discover(
        KEY,
        &each(4, |n| {
            [
                json!({ "PK": format!("USER#{n}"), "SK": "PAYMENT#1", "type": (["card", "cash"][n as usize % 2]), "amount": 1 }),
                json!({ "PK": format!("USER#{n}"), "SK": format!("ADDRESS#{}", ["HOME", "WORK"][n as usize % 2]), "type": (["home", "work"][n as usize % 2]), "city": "x" }),
            ]
        }),
    );
    assert_eq!(
        found.entities(),
        ["addresses 4 PK=USER#* SK=ADDRESS#*", "payments 4 PK=USER#* SK=PAYMENT#*"]
    );
}

#[test]
fn a_label_may_touch_its_number() {
    let found = discover(
        KEY,
        &each(3, |n| {
            [
                json!({ "PK": format!("C{n}"), "SK": format!("C{n}"), "city": "x" }),
                json!({ "PK": format!("C{n}"), "SK": format!("ORD{n}0"), "total": 1 }),
                json!({ "PK": format!("P{n}"), "SK": format!("P{n}"), "price": 1 }),
            ]
        }),
    );
    assert_eq!(found.entities(), ["c 3 PK=C* SK=C*", "orders 3 PK=C* SK=ORD*", "p 3 PK=P* SK=P*"]);
    assert_eq!(found.first_row("orders", "c_id order_id"), "1 10");
}

#[test]
fn an_id_of_several_parts_stays_whole_and_leaves_out_a_time() {
    let found = discover(
        KEY,
        &each(3, |n| {
            [
                json!({ "PK": format!("REPO#u{n}#docs"), "SK": "META", "stars": 1 }),
                json!({ "PK": format!("REPO#u{n}#docs"), "SK": format!("ISSUE#{n}#170928720{n}"), "title": "x" }),
            ]
        }),
    );
    assert_eq!(found.first_row("issues", "repo_id issue_id"), "u1#docs 1");
}
