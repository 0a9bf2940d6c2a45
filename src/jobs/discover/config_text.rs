//! A design as the lines of a commented `dynaberg.toml`. Users' text is only ever inside quotes.

use itertools::Itertools;

use super::design::{Design, DesignedColumn, DesignedTable};
use super::personal::Personal;
use super::types::Kind;
use crate::config::{Modes, Patterns};

/// `settings` are further keys for the top of the file, and `seen` says what was sampled.
pub fn config_lines(
    design: &Design,
    modes: Modes,
    settings: &[(&str, toml::Value)],
    seen: &str,
) -> Vec<String> {
    let mode = match modes {
        Modes::Upsert => "upsert",
        Modes::Scd2 => "scd2",
        Modes::Both => "both",
    };
    let key = design.key.iter().filter_map(|column| column.attribute.as_ref());
    let mut lines = vec![
        format!("# Written by `dynaberg discover` from {seen}."),
        "# Check it before the tables are created: after that, their own column types apply."
            .into(),
        "# A value that does not fit its column is kept in _cdc_rescued.".into(),
    ];
    lines.extend(settings.iter().map(|(name, value)| format!("{name} = {}", inline(value))));
    lines.extend([
        format!("mode = \"{mode}\"  # upsert: mirrors; scd2: histories; both: <table> and <table>_history"),
        format!("key = {}", list(key)),
        "names = \"snake_case\"  # the attribute homeGround has the column home_ground".into(),
        "nested = \"typed\"  # a new map or list becomes a struct or an array".into(),
    ]);
    let has_history = modes != Modes::Upsert;
    // Without an old image, a removal may reach a target whose type it never had. The writer stops
    // rather than let that target store a key which another hashes.
    let is_shared = |it: &&Personal| {
        design.type_attribute.is_some()
            && design.key.iter().any(|column| column.attribute.as_ref() == Some(&it.path))
    };
    let shared = design.tables.iter().flat_map(|table| &table.personal).filter(is_shared);
    let all_columns = design.tables.iter().flat_map(|table| &table.columns);
    lines.extend(hash_suggestion(shared.unique_by(|it| &it.path), &all_columns.collect_vec()));
    for table in &design.tables {
        let own = table.personal.iter().filter(|it| !is_shared(it));
        let hash = hash_suggestion(own, &table.columns.iter().collect_vec());
        lines.extend(target(table, has_history, hash));
    }
    if let Some(table) = &design.catch_all {
        lines.extend([
            String::new(),
            "# Items of any other kind, such as an entity that is added later.".into(),
            "[[target]]".into(),
            format!("table = \"{table}\""),
            "catch_all = true".into(),
        ]);
        lines.extend(has_history.then(|| backfill_from(None)));
        lines.extend(rename(&design.key));
        lines.extend(columns(&design.key));
    }
    lines
}

fn target(table: &DesignedTable, has_history: bool, hash: Vec<String>) -> Vec<String> {
    let plural = if table.items == 1 { "" } else { "s" };
    let mut lines = vec![
        String::new(),
        format!("# {} sampled item{plural}.", table.items),
        "[[target]]".into(),
        format!("table = \"{}\"", table.name),
    ];
    if !table.matches.is_empty() {
        lines.push(format!("match = {}", patterns(&table.matches)));
    }
    if !table.except.is_empty() {
        let except = table.except.iter().map(patterns).join(", ");
        lines.push(format!("except = [{except}]  # these have their own targets"));
    }
    if !table.extract.is_empty() {
        let cuts = table.extract.iter().map(|(name, pattern)| (name, quoted(pattern)));
        lines.push(format!("extract = {}", inline_table(cuts)));
    }
    lines.extend(has_history.then(|| backfill_from(table.created_at.as_deref())));
    lines.extend(rename(&table.columns));
    lines.extend(hash);
    lines.extend(round_suggestion(&table.columns));
    lines.extend(columns(&table.columns));
    if table.unlisted > 0 {
        lines.push(format!(
            "# Not listed: {} more, which are rare or are named by data.",
            table.unlisted
        ));
    }
    lines
}

fn backfill_from(attribute: Option<&str>) -> String {
    let start =
        attribute.map_or("\"beginning\"".into(), |it| format!("{{ attribute = {} }}", quoted(it)));
    format!("backfill_from = {start}  # when a backfilled item's first version starts")
}

fn rename(columns: &[DesignedColumn]) -> Option<String> {
    let renamed = columns.iter().filter(|column| column.is_renamed());
    let pairs =
        renamed.filter_map(|it| Some((it.attribute.as_ref()?, quoted(&it.name)))).collect_vec();
    (!pairs.is_empty()).then(|| {
        format!("rename = {}  # or two would share a column", inline_table(pairs.into_iter()))
    })
}

fn hash_suggestion<'a>(
    personal: impl Iterator<Item = &'a Personal>,
    columns: &[&DesignedColumn],
) -> Vec<String> {
    let line = |Personal { path, reason }: &Personal| {
        let cut = columns.iter().filter(|it| it.cut_from.as_ref() == Some(path));
        let cut = cut.map(|column| &column.name).unique().join(" and ");
        let loss = if cut.is_empty() { cut } else { format!("; {cut} will be NULL") };
        format!("#   {},  # {reason}{loss}", quoted(path))
    };
    let paths = personal.map(line).collect_vec();
    if paths.is_empty() {
        return paths;
    }
    let advice =
        "# To store hashes of what looks personal, set DYNABERG_HASH_SECRET and uncomment:";
    [vec![advice.into(), "# hash = [".into()], paths, vec!["# ]".into()]].concat()
}

fn round_suggestion(columns: &[DesignedColumn]) -> Vec<String> {
    let noisy = columns.iter().filter(|column| tidy_type(column).is_some());
    let noisy = noisy.filter_map(|column| column.attribute.as_ref()).collect_vec();
    if noisy.is_empty() {
        return Vec::new();
    }
    vec![
        "# Some amounts have a binary float's error, and are kept exactly. To round them instead,"
            .into(),
        "# uncomment this and use the types marked \"if rounded\":".into(),
        format!("# round = {}", list(noisy.into_iter())),
    ]
}

fn tidy_type(column: &DesignedColumn) -> Option<String> {
    Some(column.kind.spelled(true)).filter(|tidy| *tidy != column.kind.spelled(false))
}

fn columns(columns: &[DesignedColumn]) -> impl Iterator<Item = String> {
    let line = |column: &DesignedColumn| {
        let name = key(column.attribute.as_ref().unwrap_or(&column.name));
        let source = column.cut_from.as_ref().filter(|_| column.attribute.is_none());
        let note = (source.map(|attribute| format!("  # from {}", key(attribute))))
            .or_else(|| tidy_type(column).map(|tidy| format!("  # if rounded: \"{tidy}\"")))
            .or_else(|| {
                (column.kind == Kind::Empty).then(|| "  # JSON, as it was always empty".into())
            });
        format!("{name} = \"{}\"{}", column.kind.spelled(false), note.unwrap_or_default())
    };
    std::iter::once("[target.columns]".to_owned()).chain(columns.iter().map(line))
}

fn patterns(patterns: &Patterns) -> String {
    inline_table(patterns.iter().map(|(name, texts)| match &texts[..] {
        [only] => (name, quoted(only)),
        _ => (name, list(texts.iter())),
    }))
}

fn inline_table<'a>(pairs: impl Iterator<Item = (&'a String, String)>) -> String {
    format!("{{ {} }}", pairs.map(|(name, value)| format!("{} = {value}", key(name))).join(", "))
}

fn list<'a>(texts: impl Iterator<Item = &'a String>) -> String {
    format!("[{}]", texts.map(|text| quoted(text)).join(", "))
}

fn inline(value: &toml::Value) -> String {
    match value {
        toml::Value::String(text) => quoted(text),
        toml::Value::Array(values) => format!("[{}]", values.iter().map(inline).join(", ")),
        other => other.to_string(),
    }
}

fn key(name: &str) -> String {
    let is_bare = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
    if !name.is_empty() && name.bytes().all(is_bare) { name.to_owned() } else { quoted(name) }
}

/// TOML reads JSON's strings. Unlike those of its own writer, they never span lines.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\u{7f}', "\\u007f")
}
