//! A new `exclude` or `hash` reaches everything that is stored.

use serde_json::{Value, json};

use super::{DATES, VERSIONS, alter, set_rules};
use crate::private_values::keyed_hash;
use crate::private_values::search::{assert_not_stored, files_holding};
use crate::support::lambda::Function;
use crate::support::records::{insert, put};
use crate::support::{Backend, Lake};

on_every_engine!(no_clear_value_is_left_and_none_comes_back);

const CLEAR: [&str; 5] =
    ["ann@example.org", "ben@example.org", "Elm Street", "078-05-1120", "Tiddles"];

fn person(id: impl Into<Value>, email: &str) -> Value {
    let home = json!({ "city": "Oslo", "street": CLEAR[2] });
    json!({ "id": id.into(), "Email": email, "home": home, "ssn": CLEAR[3], "age": { "pet": CLEAR[4] } })
}

fn no_clear_value_is_left_and_none_comes_back(backend: Backend) {
    let lake = Lake::new(backend);
    let rules = "mode = 'scd2'\nchanges = true\nextract.Email = '{user}@*'\n\
                 columns = { age = 'int', 'home.street' = 'string' }";
    set_rules(&lake, rules);
    let records =
        [put(1, person(1, CLEAR[0])), put(2, person(1, CLEAR[1])), put(3, person(1.5, CLEAR[0]))];
    lake.replay(&records[..1], &["--keep-log"]).ok();
    lake.replay(&records[1..], &["--keep-log"]).exits(3);
    Function::start(&lake, &[("DELIVERY", "buffered")]).deliver(&[insert(4, person(2, CLEAR[0]))]);
    let dates = lake.lines(DATES, VERSIONS);

    let rules = format!("{rules}\nhash = ['email']\nexclude = ['home.street', 'ssn', 'age.pet']");
    alter(&lake, &rules, &[]).exits(2).says("hash email wherever it is stored").says("pass --yes");
    assert!(CLEAR.iter().all(|text| !files_holding(&lake, text).is_empty()));
    alter(&lake, &rules, &["--yes"]).ok().says("give up time travel");
    CLEAR.iter().for_each(|text| assert_not_stored(&lake, text));
    let row = |email| format!(r#"{}|{{"city":"Oslo"}}|NULL|NULL"#, keyed_hash(email));
    assert_eq!(lake.lines("email home home_street user", VERSIONS), [row(CLEAR[0]), row(CLEAR[1])]);
    alter(&lake, &rules, &[]).ok().says("it matches the config");

    lake.replay(&[&records[..], &[put(5, person(1, CLEAR[1]))]].concat(), &["--keep-log"]).exits(3);
    assert_eq!(lake.lines(DATES, VERSIONS), dates);
    lake.run(&["maintain"]).ok();
    assert_eq!(lake.lines("email", &["--engine", "native"]), [CLEAR[1], CLEAR[0]].map(keyed_hash));
    CLEAR.iter().for_each(|text| assert_not_stored(&lake, text));
}

#[test]
fn values_that_a_run_has_hashed_since_are_not_hashed_again() {
    let lake = Lake::new(Backend::Local);
    lake.replay(&[insert(1, person(1, CLEAR[0]))], &[]).ok();
    set_rules(&lake, "hash = ['email']");
    lake.replay(&[insert(2, person(2, CLEAR[1]))], &[]).ok().says("until you run `dynaberg alter`");
    lake.run(&["alter", "--yes"]).ok();
    assert_eq!(lake.lines("email", &[]), [CLEAR[0], CLEAR[1]].map(keyed_hash));
    assert_not_stored(&lake, CLEAR[0]);
}

#[test]
fn versions_that_differed_only_in_an_excluded_attribute_stay_apart() {
    let lake = Lake::new(Backend::Local);
    let rules = "mode = 'scd2'\ntrack = ['Email', 'home.street', 'home.city']";
    let records = [put(1, person(1, CLEAR[0])), put(2, person(1, CLEAR[1]))];
    set_rules(&lake, rules);
    lake.replay(&records, &[]).ok();
    let dates = lake.lines(DATES, VERSIONS);
    alter(&lake, &format!("{rules}\nexclude = ['email', 'home.street']"), &["--yes"]).ok();
    lake.replay(&[&records[..], &[put(3, person(1, CLEAR[1]))]].concat(), &[]).ok();
    assert_eq!((lake.lines(DATES, VERSIONS), dates.len()), (dates, 2));
    assert!(!lake.rows(VERSIONS)[0].contains_key("email"));
}

#[test]
fn a_rule_is_taken_away_only_by_alter_and_the_older_config_does_not_put_it_back() {
    let lake = Lake::new(Backend::Local);
    let older = "hash = ['email']\nexclude = ['ssn']";
    set_rules(&lake, older);
    lake.replay(&[insert(1, person(1, CLEAR[0]))], &[]).ok();
    set_rules(&lake, "");
    lake.replay(&[insert(2, person(2, CLEAR[0]))], &[]).ok().says("`dynaberg alter` takes it away");
    lake.run(&["alter"])
        .ok()
        .says("stored hashes cannot be turned back")
        .says("stop excluding ssn");
    set_rules(&lake, older);
    lake.replay(&[insert(3, person(3, CLEAR[0]))], &[])
        .ok()
        .says("from before the last `dynaberg alter`");
    let hidden = format!("{}|NULL", keyed_hash(CLEAR[0]));
    assert_eq!(lake.lines("email ssn", &[]), [&hidden, &hidden, "ann@example.org|078-05-1120"]);
}

#[test]
fn an_erased_item_stays_away_when_its_key_is_renamed_and_converted() {
    let lake = Lake::new(Backend::Local);
    let records = [insert(1, person(1, CLEAR[0])), insert(2, person(2, CLEAR[1]))];
    lake.replay(&records, &["--keep-log"]).ok();
    lake.run(&["erase", "id=1", "--yes"]).ok();
    alter(&lake, "rename.id = 'person'\ncolumns.id = 'string'", &[]).ok();
    assert_eq!(lake.replay(&records, &["--keep-log"]).ok().table()["erased"], 1);
    assert_eq!(lake.lines("person", &[]), ["2"]);
    assert_not_stored(&lake, CLEAR[0]);
    lake.run(&["erase", "person=2", "--yes"]).ok();
    assert_not_stored(&lake, CLEAR[1]);
}

#[test]
fn a_path_that_misses_the_column_of_its_attribute_is_refused() {
    let rules = "names = 'snake_case'\nnested = 'typed'";
    let item = json!({ "id": 1, "eMail": CLEAR[0], "home": { "zipCode": CLEAR[3], "floor": 1 } });
    for (path, stored, clear) in
        [("email", "e_mail", CLEAR[0]), ("home.zipcode", "home.zip_code", CLEAR[3])]
    {
        let lake = Lake::new(Backend::Local);
        set_rules(&lake, rules);
        lake.replay(&[insert(1, item.clone())], &[]).ok();
        let refusal = alter(&lake, &format!("{rules}\nexclude = ['{path}']"), &["--yes"]);
        refusal.exits(2).says(&format!("list {stored} beside it"));
        alter(&lake, &format!("{rules}\nexclude = ['{path}', '{stored}']"), &["--yes"]).ok();
        assert_not_stored(&lake, clear);
    }
}

#[test]
fn a_hash_that_returns_hashes_only_the_values_that_came_without_it() {
    let lake = Lake::new(Backend::Local);
    set_rules(&lake, "hash = ['email']");
    lake.replay(&[insert(1, person(1, CLEAR[0]))], &[]).ok();
    alter(&lake, "", &[]).ok();
    lake.replay(&[insert(2, person(2, CLEAR[1]))], &[]).ok();
    alter(&lake, "hash = ['email']", &["--yes"]).ok();
    assert_eq!(lake.lines("email", &[]), [CLEAR[0], CLEAR[1]].map(keyed_hash));
}

#[test]
fn a_config_that_puts_back_one_of_the_removed_paths_is_followed() {
    let lake = Lake::new(Backend::Local);
    set_rules(&lake, "exclude = ['email', 'ssn']");
    lake.replay(&[insert(1, person(1, CLEAR[0]))], &[]).ok();
    alter(&lake, "", &[]).ok();
    set_rules(&lake, "exclude = ['email']");
    lake.replay(&[insert(2, person(2, CLEAR[1]))], &[]).ok();
    assert_eq!(lake.lines("ssn", &[]), ["NULL", CLEAR[3]]);
    assert_not_stored(&lake, CLEAR[1]);
}
