//! Columns from paths and patterns follow their rule through `alter`.

use serde_json::{Value, json};

use super::{VERSIONS, alter, set_rules};
use crate::private_values::search::assert_not_stored;
use crate::support::records::put;
use crate::support::{Backend, Lake};

const SECRET: &str = "ann@example.org";

fn item() -> Value {
    json!({ "id": 1, "ref": "O#1#2", "login": format!("U#{SECRET}"), "home": { "mail": SECRET } })
}

fn history_with(rules: &str) -> Lake {
    let lake = Lake::new(Backend::Local);
    set_rules(&lake, &format!("mode = 'scd2'\n{rules}"));
    lake.replay(&[put(1, item())], &[]).ok();
    lake
}

#[test]
fn a_changed_pattern_or_a_removed_path_waits_for_alter_and_opens_no_version() {
    let lake = history_with("extract.ref = 'O#{a}'\ncolumns.'home.mail' = 'string'");
    let rules = "mode = 'scd2'\nextract.ref = 'O#{a}#{b}'";
    set_rules(&lake, rules);
    lake.replay(&[put(2, item())], &[]).ok().says("column a is filled").says("column home_mail is");
    assert_eq!(lake.lines("a home_mail", VERSIONS), [format!("1#2|{SECRET}")]);

    alter(&lake, rules, &[]).ok().says("fill columns from what is stored, in 1 row");
    alter(&lake, rules, &[]).ok().says("it matches the config");
    lake.replay(&[put(3, item())], &[]).ok();
    assert_eq!(lake.lines("a b home_mail", VERSIONS), ["1|2|NULL"]);
}

#[test]
fn a_derived_column_is_emptied_with_its_source_even_if_its_rule_goes_too() {
    let derived = "extract.login = 'U#{user}'\ncolumns = { id = 'int', 'home.mail' = 'string' }";
    for schema in ["evolve", "fixed"] {
        for paths in ["['login', 'home']", "['login', 'home.mail']"] {
            let lake = history_with(&format!("schema = '{schema}'\n{derived}"));
            assert_eq!(lake.lines("user home_mail", VERSIONS), [format!("{SECRET}|{SECRET}")]);
            alter(&lake, &format!("schema = '{schema}'\nexclude = {paths}"), &["--yes"]).ok();
            assert_not_stored(&lake, SECRET);
        }
    }
}

#[test]
fn a_private_path_column_hides_its_value_in_a_renamed_attribute_too() {
    let rules =
        "rename.home = 'addr'\ncolumns.'addr.mail' = 'string'\nexclude = ['addr_mail', 'login']";
    assert_not_stored(&history_with(rules), SECRET);
}
