use super::*;

fn row(rescued: &[(&str, Value)], stored: &[(&str, Value)]) -> SampledRow {
    let item = |members: &[(&str, Value)]| members.iter().cloned().collect();
    SampledRow { rescued: item(rescued), stored: item(stored) }
}

#[test]
fn any_name_gives_valid_toml() {
    for name in ["a.b", "q\"'\\", "two\nlines\t\u{0}\u{7f}", "größe 🙂", "", "[x] = #"] {
        let (rules, rows) = (Definition::default(), [row(&[(name, Value::Bool(true))], &[])]);
        let config = Advisor::new(&[], &rules).unwrap().remedies(&rows).config.join("\n");
        let parsed: toml::Table = config.parse().unwrap();
        assert_eq!(parsed["target"]["columns"][name].as_str(), Some("boolean"), "{config}");
    }
}

#[test]
fn the_lines_keep_the_configs_spelling_unit_and_rounding() {
    let rules = Definition {
        columns: [("LOG".into(), "struct<timestamp:timestamp(millis),n:int>".into())].into(),
        round: vec!["tax".into()],
        ..Definition::default()
    };
    let columns = [Column::new("log", "struct<timestamp:timestamp,n:int>".parse().unwrap())];
    let noise = Value::Number(crate::change::Number::parse("0.30000000000000004").unwrap());
    let log = Value::Map([("timestamp", 5.into()), ("n", noise)].into_iter().collect());
    assert_eq!(
        Advisor::new(&columns, &rules).unwrap().remedies(&[row(&[("Log", log)], &[])]).config,
        [
            r#"round = ["tax", "Log"]"#,
            "[target.columns]",
            r#""LOG" = "struct<timestamp:timestamp(millis),n:decimal(38,9)>""#
        ]
    );
}

#[test]
fn only_attributes_that_meet_in_one_item_are_renamed() {
    let columns = ["name", "name_2", "late"].map(|it| Column::new(it, ColumnType::String));
    let (text, flag, rules) = (Value::from("x"), Value::Bool(true), Definition::default());
    let rows = [
        row(&[("Name", flag.clone()), ("late", text.clone())], &[("name", text.clone())]),
        row(&[("Tag", text.clone()), ("tag", flag.clone()), ("ZIP", flag)], &[]),
        row(&[("Zip", text)], &[]),
    ];
    let remedies = Advisor::new(&columns, &rules).unwrap().remedies(&rows);
    let found = remedies.attributes.iter();
    assert_eq!(
        found.map(|it| (&*it.attribute, it.cause, &*it.kind, it.rename.as_deref())).collect_vec(),
        [
            ("Name", Cause::SharedColumn, "boolean", Some("name_3")),
            ("Tag", Cause::SharedColumn, "string", Some("tag_2")),
            ("ZIP", Cause::NoColumn, "string", None),
            ("Zip", Cause::NoColumn, "string", None),
            ("late", Cause::FitsNow, "string", None),
            ("tag", Cause::NoColumn, "boolean", None),
        ]
    );
    let config: toml::Table = remedies.config.join("\n").parse().unwrap();
    let expected: toml::Table = "Name = 'name_3'\nTag = 'tag_2'\nname = 'name'".parse().unwrap();
    assert_eq!(config["target"]["rename"], expected.into());
}
