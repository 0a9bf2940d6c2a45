//! The tutorial's commands and queries, run as they are printed.

use crate::support::lake::Run;
use crate::support::{Backend, Lake, project_path};

fn read(path: &str) -> String {
    std::fs::read_to_string(project_path(path)).unwrap()
}

/// The copy, and then the changes after it.
const FILES: [&str; 3] =
    ["events/shop-scan.json", "events/shop/day-1.json", "events/shop/day-2.json"];

fn copy_the_shop(lake: &Lake) {
    for path in FILES {
        lake.write(path, read(path));
    }
}

/// The tutorial's blocks of code in this language.
fn blocks(language: &str) -> Vec<String> {
    let page = read("docs/tutorial.md");
    let blocks = page.split("```").filter_map(|block| block.strip_prefix(language));
    blocks.map(|block| block.trim().to_owned()).collect()
}

/// Runs a command with the settings that a new user has. Returns its results, without its progress.
fn output_of(lake: &Lake, arguments: &str) -> String {
    let arguments: Vec<&str> = arguments.split(' ').collect();
    let mut command = lake.command(&arguments);
    for setting in ["ENGINE", "WAREHOUSE", "TABLE", "HASH_SECRET", "CONFIG"] {
        command.env_remove(format!("DYNABERG_{setting}"));
    }
    Run::from(command.output().unwrap()).ok().stdout
}

#[test]
fn the_tutorial_shows_what_its_commands_print() {
    let lake = Lake::new(Backend::Local);
    copy_the_shop(&lake);

    let page = read("docs/tutorial.md");
    let (mut actual, mut is_in_console, mut commands) = (String::new(), false, 0);
    for line in page.lines() {
        if line.starts_with("```") {
            is_in_console = line == "```console";
        } else if is_in_console && !line.starts_with("$ ") {
            continue;
        }
        actual.push_str(line);
        actual.push('\n');
        if is_in_console && line.starts_with("$ ") {
            actual.push_str(&output_of(&lake, line.strip_prefix("$ dynaberg ").unwrap()));
            commands += 1;
        }
    }
    assert!(commands > 0);
    assert!(actual == page, "with the actual output, docs/tutorial.md would be:\n{actual}");
    let config = std::fs::read_to_string(lake.path("shop.toml")).unwrap();
    for excerpt in blocks("toml") {
        assert!(config.contains(&excerpt), "{excerpt}\nis not in\n{config}");
    }
}

mod stack {
    use std::collections::BTreeMap;

    use itertools::Itertools;
    use serde_json::Value;

    use super::*;

    /// Each item's states by its key, with the second at which each began. `null` is a removal.
    type States = BTreeMap<(String, String), Vec<(i64, Value)>>;

    fn text(value: &Value) -> String {
        value["S"].as_str().unwrap().to_owned()
    }

    fn cents(value: &Value) -> i64 {
        (value["N"].as_str().unwrap().parse::<f64>().unwrap() * 100.0).round() as i64
    }

    fn money(cents: i64) -> String {
        format!("{}.{:02}", cents / 100, cents % 100)
    }

    fn states() -> States {
        let [copy, days @ ..] = FILES.map(|it| serde_json::from_str::<Value>(&read(it)).unwrap());
        let mut states = States::new();
        let mut add = |key: &Value, second, item: &Value| {
            let key = (text(&key["PK"]), text(&key["SK"]));
            states.entry(key).or_default().push((second, item.clone()));
        };
        copy["Items"].as_array().unwrap().iter().for_each(|item| add(item, 0, item));
        for record in days.iter().flat_map(|day| day["Records"].as_array().unwrap()) {
            let change = &record["dynamodb"];
            let second = change["ApproximateCreationDateTime"].as_i64().unwrap();
            add(&change["Keys"], second, &change["NewImage"]);
        }
        states
    }

    /// The rows of the tutorial's first three queries, worked out from the files.
    fn expected() -> [Vec<String>; 3] {
        let states = states();
        let at = |pk: String, sk: &str, second| {
            &states[&(pk, sk.to_owned())].iter().rfind(|state| state.0 <= second).unwrap().1
        };
        let orders = states.iter().filter(|(key, _)| key.1.starts_with("ORDER#"));
        let orders = orders.map(|(_, all)| &all.last().unwrap().1).filter(|it| !it.is_null());
        let (mut by_city, mut by_product) = (BTreeMap::new(), BTreeMap::new());
        let mut as_of = Vec::new();
        for order in orders {
            let city =
                |second| text(&at(text(&order["PK"]), "PROFILE", second)["address"]["M"]["city"]);
            *by_city.entry(city(i64::MAX)).or_insert(0) += cents(&order["total"]);
            for line in order["lineItems"]["L"].as_array().unwrap().iter().map(|it| &it["M"]) {
                let product =
                    at(format!("PROD#{}", text(&line["productId"])), "METADATA", i64::MAX);
                *by_product.entry(text(&product["title"])).or_insert(0) +=
                    cents(&line["quantity"]) / 100 * cents(&line["unitPrice"]);
            }
            let placed = chrono::DateTime::parse_from_rfc3339(&text(&order["placedAt"])).unwrap();
            let id = text(&order["SK"]).rsplit_once('#').unwrap().1.to_owned();
            as_of.push(format!("{id}|{}", city(placed.timestamp())));
        }
        let ranked = |sums: BTreeMap<String, i64>| {
            let sums = sums.into_iter().sorted_by_key(|(_, sum)| -sum);
            sums.map(|(name, sum)| format!("{name}|{}", money(sum))).collect()
        };
        [ranked(by_city), ranked(by_product), as_of.into_iter().sorted().collect()]
    }

    fn the_queries_give_the_figures_in_the_events(backend: Backend) {
        let lake = Lake::new(backend);
        copy_the_shop(&lake);
        let commands = blocks("console").join("\n");
        for command in commands.lines().filter_map(|line| line.strip_prefix("$ dynaberg ")) {
            let command = command.replace("--table shop.", &format!("--table {}.", lake.id));
            let mut arguments = command.split(' ').collect_vec();
            if arguments[0] == "discover" {
                arguments.extend(["--database", &lake.id]);
            }
            let mut command = lake.command(&arguments);
            Run::from(command.env_remove("DYNABERG_TABLE").output().unwrap()).ok();
        }
        let (queries, page) = (blocks("sql"), read("docs/tutorial.md"));
        for (at, rows) in expected().into_iter().enumerate() {
            assert_eq!(lake.sql(&queries[at].replace("shop.", "{db}.")), rows);
            let shown = rows.iter().map(|row| row.replace('|', " ")).join(", ");
            assert!(page.contains(&shown), "the tutorial does not give {shown}");
        }
    }

    #[test]
    #[ignore = "needs the stack: run make test"]
    fn the_queries_give_the_figures_in_the_events_on_athena() {
        the_queries_give_the_figures_in_the_events(Backend::Athena);
    }

    #[test]
    #[ignore = "needs the stack: run make test"]
    fn the_queries_give_the_figures_in_the_events_on_the_native_engine() {
        the_queries_give_the_figures_in_the_events(Backend::NativeS3);
    }
}
