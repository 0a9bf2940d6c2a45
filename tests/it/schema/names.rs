//! `names = "snake_case"`, and types from the top of the config.

use serde_json::json;

use crate::support::records::{insert, put};
use crate::support::{Backend, Lake};

#[test]
fn an_existing_table_keeps_its_names_and_only_new_attributes_get_snake_case() {
    let lake = Lake::new(Backend::Local);
    let target =
        "[[target]]\nmode = 'scd2'\nignore = ['seenAt']\ncolumns.kit = 'struct<shirtcolor:string>'";
    let mut item = json!({ "id": 1, "homeGround": "a", "kit": { "shirtColor": "red" } });
    lake.configure(target);
    lake.replay(&[insert(1, item.clone())], &[]).ok();

    lake.configure(&format!("{target}\nnames = 'snake_case'"));
    lake.replay(&[put(2, item.clone())], &[]).ok();
    // The rule stays the table's.
    lake.configure(target);
    (item["awayGround"], item["Größe"], item["kit"]["sockColor"]) =
        (json!("b"), json!("c"), json!("d"));
    lake.replay(&[put(3, item)], &[]).ok();
    assert_eq!(
        lake.lines("homeground away_ground grosse kit _cdc_rescued", &["--all-versions"]),
        [
            r#"a|NULL|NULL|{"shirtcolor":"red","sock_color":null}|NULL"#,
            r#"a|b|c|{"shirtcolor":"red","sock_color":"d"}|NULL"#
        ]
    );
    lake.configure(&format!("{target}\nnames = 'lowercase'"));
    lake.replay(&[put(4, json!({ "id": 1 }))], &[]).exits(2).says("cannot be undone");
}

#[test]
fn a_private_attribute_can_be_listed_by_its_snake_case_column() {
    let lake = Lake::new(Backend::Local);
    lake.configure(
        "[[target]]\nnames = 'snake_case'\nnested = 'typed'\nexclude = ['tax_id', 'zhu_suo']\n\
         hash = ['next_of_kin.birth_date']\ncolumns.nextOfKin = 'struct<birth_date:date>'",
    );
    let item =
        json!({ "id": 1, "taxId": "T1", "住所": "A1", "nextOfKin": { "birthDate": "1990-01-02" } });
    assert_eq!(lake.replay(&[insert(1, item)], &[]).ok().table()["rescued"]["values"], 0);
    let row = lake.rows(&[]).remove(0);
    assert!(
        !["T1", "A1", "1990-01"].iter().any(|clear| format!("{row:?}").contains(clear)),
        "{row:?}"
    );
    assert_eq!(row["next_of_kin"].len(), r#"{"birth_date":""}"#.len() + 64);
}

#[test]
fn a_shared_type_makes_a_column_only_where_an_item_has_the_attribute() {
    let lake = Lake::new(Backend::Local);
    lake.configure(
        "columns = { at = 'timestamp(seconds)', n = 'int', unused = 'int' }\n\
         [[target]]\ncolumns.n = 'string'",
    );
    lake.replay(&[insert(1, json!({ "id": 1, "n": 1.5 }))], &[]).ok();
    let added = lake.replay(&[insert(2, json!({ "id": 2, "at": 60 }))], &[]).ok().table();
    assert_eq!(added["columns_added"], json!(["at"]));
    assert_eq!(lake.lines("n at", &[]), ["1.5|NULL", "NULL|1970-01-01 00:01:00.000000"]);
    assert!(!lake.rows(&[])[0].contains_key("unused"));
}
