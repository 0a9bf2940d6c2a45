//! Several targets against records, in memory: exceptions, catch-alls and what matches none.

use std::sync::Arc;

use itertools::Itertools;
use serde_json::{Value as Json, json};

use super::tests::{SECRET, insert, resolved};
use super::*;
use crate::change::{Entry, Item};
use crate::config::{EngineKind, Options};
use crate::source::event_entries;

const ORDERS: &str =
    "[[target]]\ntable = 'd.orders'\nmatch.kind = 'order'\nexcept = [{ state = 'draft' }]\n";
const REST: &str = "[[target]]\ntable = 'd.rest'\ncatch_all = true\n";

fn targets(file: &str) -> Vec<Arc<Target>> {
    let settings = Options::default().settle(Options::from_toml(file).unwrap(), EngineKind::Native);
    let (source, stored, secret) = (Default::default(), Default::default(), Secret::new(SECRET));
    let configs = settings.unwrap().targets.into_iter();
    configs
        .map(|it| resolve(it.table.as_ref().unwrap(), &it, &source, &stored, secret.as_ref()))
        .map(|target| Arc::new(target.unwrap()))
        .collect()
}

fn routes(file: &str, entries: Vec<Entry>) -> Routes {
    route(&targets(file), entries, Input::Changes, None).unwrap()
}

/// A MODIFY of item 1 with these images, in DynamoDB JSON.
fn modify(old: Option<Json>, new: Json) -> Entry {
    let mut change = json!({
        "ApproximateCreationDateTime": 1_700_000_000, "SequenceNumber": "1",
        "Keys": { "id": { "S": "1" } }, "NewImage": new,
    });
    old.into_iter().for_each(|old| change["OldImage"] = old);
    let record = json!({ "eventName": "MODIFY", "tableName": "Source", "dynamodb": change });
    event_entries("test", record.to_string().into()).unwrap().remove(0)
}

fn kind(kind: &str) -> Json {
    json!({ "kind": { "S": kind } })
}

fn ops(routes: &Routes) -> Vec<String> {
    let ops = |share: &Routed| share.changes.iter().map(|it| format!("{:?}", it.op)).join(" ");
    routes.shares.iter().map(ops).collect()
}

#[test]
fn the_catch_all_takes_what_no_target_matches_and_what_one_excepts() {
    let items = vec![
        insert(1, json!({ "kind": "order" })),
        insert(2, json!({ "kind": "order", "state": "draft" })),
        insert(3, json!({ "state": "draft" })),
    ];
    let without = routes(ORDERS, items.clone());
    assert_eq!((ops(&without), without.matched_no_target), (vec!["Insert".into()], vec![1, 2]));
    let with = routes(&format!("{ORDERS}{REST}"), items);
    assert_eq!(ops(&with), ["Insert", "Insert Insert"]);
    assert!(with.matched_no_target.is_empty());
}

#[test]
fn an_item_enters_and_leaves_by_an_exception_as_by_a_match() {
    for (old, new, expected) in [
        (Some("order"), "odd", ["Remove", "Insert"]),
        (Some("odd"), "order", ["Insert", "Remove"]),
        (Some("order"), "order", ["Modify", ""]),
        (None, "order", ["Modify", "Remove"]),
    ] {
        let change = modify(old.map(kind), kind(new));
        assert_eq!(ops(&routes(&format!("{ORDERS}{REST}"), vec![change])), expected);
    }
    let by_key = resolved("except = [{ id = '1' }]");
    let key = |id: &str| [("id", crate::change::Value::from(id))].into_iter().collect::<Item>();
    assert_eq!(by_key.filter().takes(&key("1"), None), Some(false));
    assert_eq!(by_key.filter().takes(&key("2"), None), Some(true));
}

#[test]
fn an_update_that_only_removes_its_item_matches_no_target_and_another_sources_does_not_count() {
    let leaving = || vec![modify(Some(kind("order")), kind("odd")), modify(None, kind("odd"))];
    let left = routes(ORDERS, leaving());
    assert_eq!((ops(&left), left.matched_no_target), (vec!["Remove Remove".into()], vec![0, 1]));
    let other = routes(&format!("sources = ['Other']\n{ORDERS}"), leaving());
    assert_eq!((other.matched_no_target.len(), other.left_out), (0, 2));
}

#[test]
fn the_catch_all_hides_what_any_target_hides_unless_it_hashes_that_itself() {
    let file = format!(
        "{ORDERS}exclude = ['ssn', 'card', 'token']\nhash = ['id']\nrename.SocialNo = 'ssn'
         [[target]]\ntable = 'd.people'\nmatch.kind = 'person'\nhash = ['email', 'card']
         {REST}hash = ['token']"
    );
    let item = json!({ "kind": "ordre", "SocialNo": "1", "card": "2", "email": "3", "token": "4" });
    let change = routes(&file, vec![insert(1, item)]).shares.remove(2).changes.remove(0);
    let lengths = |item: &Item| {
        item.iter().map(|(name, it)| format!("{name} {}", it.to_text().len())).join(", ")
    };
    assert_eq!(lengths(&change.new.unwrap()), "email 64, id 64, kind 5, token 64");
    assert_eq!(lengths(&change.key), "id 64");
}

#[test]
fn a_broken_record_is_the_catch_alls_alone_only_if_its_kind_can_be_read() {
    let broken = json!({ "N": "x" });
    for (image, expected) in [
        (json!({ "kind": { "S": "odd" }, "v": broken }), [0, 1]),
        (json!({ "kind": { "S": "order" }, "v": broken }), [1, 0]),
        (json!({ "kind": broken }), [1, 1]),
    ] {
        let routes = routes(&format!("{ORDERS}{REST}"), vec![modify(None, image)]);
        assert_eq!(routes.shares.iter().map(|it| it.rejected.len()).collect_vec(), expected);
    }
}

#[test]
fn an_exception_selects_among_a_logs_changes_unless_the_log_hides_its_attribute() {
    let logged = resolved("hash = ['email']");
    let steps = |rules: &str| {
        let own = resolved(&format!("hash = ['email']\n{rules}"));
        steps::Steps::for_log(own.definition(), own.privacy(), Some(logged.definition()))
    };
    assert_eq!(steps("").unwrap().matches, steps::Match::Skip);
    assert_eq!(steps("except = [{ kind = 'a' }]").unwrap().matches, steps::Match::Apply);
    assert!(steps("except = [{ email = 'a' }]").unwrap_err().to_string().contains("names email"));
}

#[test]
fn a_definition_stores_exceptions_only_if_it_has_some() {
    let rules = |target: &Target| target.definition().rules();
    let [orders, rest] = &targets(&format!("{ORDERS}{REST}"))[..] else { panic!() };
    assert_eq!(rules(orders)["except"], json!([{ "state": ["draft"] }]));
    assert_eq!(rules(rest)["taken_by_others"][0]["match"], json!({ "kind": ["order"] }));
    assert!(!rules(orders).contains_key("taken_by_others") && !rules(rest).contains_key("except"));
}

#[test]
fn the_catch_all_hides_by_the_names_that_the_other_targets_use() {
    let file = format!("{ORDERS}names = 'snake_case'\nexclude = ['home_phone']\n{REST}");
    let mut routes = routes(&file, vec![insert(1, json!({ "homePhone": "1" }))]);
    let image = routes.shares.remove(1).changes.remove(0).new.unwrap();
    assert_eq!(image.to_dynamodb_json(), r#"{"id":{"S":"1"}}"#);

    let lowercase = Options::from_toml(&format!("{file}names = 'lowercase'")).unwrap();
    let error = Options::default().settle(lowercase, EngineKind::Native).unwrap_err();
    assert!(error.hint().unwrap().contains("snake_case"), "{error}");
}
