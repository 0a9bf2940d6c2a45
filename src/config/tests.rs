//! From flags and a file to checked settings.

use std::num::NonZeroUsize;

use itertools::Itertools;

use super::*;
use crate::error::Result;

fn settle(flags: Options, file: &str) -> Result<Settings> {
    flags.settle(Options::from_toml(file)?, EngineKind::Native)
}

#[test]
fn a_flag_wins_over_a_target_which_wins_over_the_top_of_the_file() {
    let file = "mode = 'scd2'\nbatch_size = 7\n[[target]]\ntable = 'a.one'\n[[target]]\ntable = 'a.two'\nmode = 'upsert'";
    let modes = |settings: Settings| {
        settings.targets.iter().map(|target| target.mode.unwrap()).collect_vec()
    };
    assert_eq!(modes(settle(Options::default(), file).unwrap()), [Mode::Scd2, Mode::Upsert]);
    let flags = Options {
        table: "A.Two".parse().ok(),
        batch_size: NonZeroUsize::new(9),
        ..Options::default()
    };
    let settings = settle(flags, file).unwrap();
    assert_eq!((settings.batch_size, modes(settings)), (9, vec![Mode::Upsert]));
}

#[test]
fn a_wrong_file_is_refused_with_its_cause() {
    for (file, cause) in [
        ("tabel = 'a.b'", "unknown field `tabel`"),
        ("[[target]]\nexlude = []", "unknown field `exlude`"),
        ("table = 'a.b; DROP'", "is not a table name"),
        ("batch_size = 0", "nonzero"),
        ("engine = 'athena'", "warehouse on S3"),
        ("[[target]]\ntrack = ['a']\nignore = ['b']", "both track and ignore"),
        ("[[target]]\nmode = 'scd2'\non_ttl = 'flag'", "does not apply to mode scd2"),
        ("[[target]]\npartition_by = ['bucket(16, a)', 'bucket(8, b)']", "128 buckets"),
        ("[[target]]\ntable = 'a.b'\n[[target]]\ntable = 'A.B'", "have the same table"),
    ] {
        let error = settle(Options::default(), file).unwrap_err().to_string();
        assert!(error.contains(cause), "{file}: {error}");
    }
}

#[test]
fn an_open_end_is_a_quoted_or_bare_date_or_null() {
    let open_end = |text: &str| {
        let settings =
            settle(Options::default(), &format!("\u{feff}[[target]]\r\nhistory.open_end = {text}"))
                .unwrap();
        settings.targets[0].history.as_ref().unwrap().open_end.map(|time| time.to_string())
    };
    assert_eq!(open_end("2999-12-31").unwrap(), "2999-12-31 00:00:00.000000");
    assert_eq!(open_end("'2999-12-31'"), open_end("2999-12-31"));
    assert_eq!(open_end("'NULL'"), None);
}

fn flags(table: Option<&str>, mode: Option<Modes>) -> Options {
    Options { table: table.map(|name| name.parse().unwrap()), mode, ..Options::default() }
}

/// Each target as its table and mode.
fn tables(settings: &Settings) -> String {
    let spell = |it: &TargetConfig| format!("{} {}", it.table.as_ref().unwrap(), it.mode.unwrap());
    settings.targets.iter().map(spell).join(", ")
}

#[test]
fn rules_at_the_top_reach_every_target() {
    let file = "names = 'snake_case'\nnested = 'typed'\nhash = ['email']\nexclude = ['ssn']
        metadata_columns = { changed_at = 'changed' }\ncolumns = { ttl = 'timestamp(seconds)' }
        [[target]]\ntable = 'a.one'
        [[target]]\ntable = 'a.two'\nnames = 'lowercase'\nhash = ['phone', 'email']\nmetadata_columns = {}";
    let [one, two] = &settle(Options::default(), file).unwrap().targets[..] else { panic!() };
    assert_eq!([one.names, two.names], [Some(Naming::SnakeCase), Some(Naming::Lowercase)]);
    assert_eq!([one.nested, two.nested], [Some(Nested::Typed); 2]);
    assert_eq!([one.hash.join(" "), two.hash.join(" ")], ["email", "email phone"]);
    assert_eq!(two.exclude, ["ssn"]);
    assert_eq!(one.metadata_columns.as_ref().unwrap().changed_at.as_deref(), Some("changed"));
    assert_eq!(two.metadata_columns, Some(MetadataColumns::default()));
    assert!(two.shared_columns.contains_key("ttl") && two.columns.is_empty());

    let states_rules = |file| settle(Options::default(), file).unwrap().targets[0].states_rules;
    assert!(states_rules("hash = ['email']") && !states_rules("mode = 'scd2'"));
}

#[test]
fn both_gives_each_table_the_settings_of_its_mode() {
    let file = "[[target]]\ntable = 'a.t'\nmode = 'both'\ntrack = ['v']\non_delete = 'flag'\non_ttl = 'ignore'
        history.from = 'since'\nbackfill_from = 'beginning'\npartition_by = ['day(Since)', 'shop']";
    let settings = settle(Options::default(), file).unwrap();
    assert_eq!(tables(&settings), "a.t upsert, a.t_history scd2");
    let [mirror, history] = &settings.targets[..] else { panic!() };
    assert!(mirror.track.is_none() && mirror.history.is_none() && mirror.backfill_from.is_none());
    assert!(
        history.track.is_some() && history.history.is_some() && history.backfill_from.is_some()
    );
    assert_eq!([mirror.on_delete, history.on_delete], [OnDelete::Flag, OnDelete::Apply]);
    assert_eq!(history.on_ttl, Some(OnDelete::Ignore));
    assert_eq!(mirror.partition_by.iter().join(" "), "shop");
    assert_eq!(history.partition_by.iter().join(" "), "day(Since) shop");
}

#[test]
fn table_and_mode_name_or_choose_among_both() {
    let (named, unnamed) = ("mode = 'both'\ntable = 'a.t'", "mode = 'both'");
    let two =
        "mode = 'upsert'\n[[target]]\ntable = 'a.t'\n[[target]]\ntable = 'a.u'\nmode = 'both'";
    let (pair, both) = ("a.t upsert, a.t_history scd2", Some(Modes::Both));
    for (file, table, mode, expected, leaves_out) in [
        ("", Some("a.t"), both, pair, false),
        (unnamed, Some("a.t"), None, pair, false),
        (unnamed, Some("a.t_history"), None, "a.t_history scd2", true),
        (named, Some("a.t"), None, "a.t upsert", true),
        (named, Some("a.t"), both, pair, false),
        (named, Some("a.t_history"), None, "a.t_history scd2", true),
        (named, Some("b.x"), None, "b.x upsert, b.x_history scd2", false),
        (named, None, Some(Modes::Scd2), "a.t_history scd2", true),
        (named, None, Some(Modes::Upsert), "a.t upsert", true),
        (two, None, None, "a.t upsert, a.u upsert, a.u_history scd2", false),
        (two, Some("a.u_history"), None, "a.u_history scd2", true),
        (two, Some("a.t"), both, pair, true),
    ] {
        let settings = settle(flags(table, mode), file).unwrap();
        let found = (tables(&settings), settings.leaves_out_targets());
        assert_eq!(found, (expected.to_owned(), leaves_out), "{file} {table:?} {mode:?}");
    }
    let without_a_name = settle(flags(None, both), "").unwrap().targets.remove(0);
    assert!(without_a_name.check_default_name().unwrap_err().hint().unwrap().contains("--table"));
}

#[test]
fn a_catch_all_knows_the_targets_of_its_sources_whichever_is_chosen() {
    let file = "[[target]]\ntable = 'a.orders'\nmode = 'both'\nmatch.SK = 'ORDER#*'\nexcept = [{ SK = '*#ITEM#*' }]
        [[target]]\ntable = 'a.customers'\nsources = ['shop*']\nmatch.SK = 'PROFILE'
        [[target]]\ntable = 'a.staff'\nsources = ['hr-*', 'people']
        [[target]]\ntable = 'a.rest'\nmode = 'both'\nsources = ['shop-*']\ncatch_all = true";
    for table in ["a.rest", "a.rest_history"] {
        let rest = settle(flags(Some(table), None), file).unwrap().targets.remove(0);
        assert_eq!(
            serde_json::to_string(&rest.taken_by_others).unwrap(),
            r#"[{"match":{"SK":["ORDER#*"]},"except":[{"SK":["*#ITEM#*"]}]},{"match":{"SK":["PROFILE"]}}]"#
        );
    }
}

#[test]
fn targets_that_cannot_work_together_are_refused() {
    let rest = "[[target]]\ntable = 'a.rest'\ncatch_all = true";
    for (target, cause) in [
        ("table = 'a.t'", "a.t has no match"),
        ("table = 'a.t'\nmatch.v = 1\nsources = ['Orders']", "only some of the source tables"),
        ("table = 'a.t'\nexcept = [{}]", "empty match"),
        ("table = 'a.t'\nmode = 'both'\n[[target]]\ntable = 'a.t_history'", "the same table"),
        (&format!("table = 'a.{}'\nmode = 'both'", "t".repeat(195)), "is not a table name"),
    ] {
        let error = settle(Options::default(), &format!("{rest}\n[[target]]\n{target}"));
        assert!(error.as_ref().unwrap_err().to_string().contains(cause), "{target}: {error:?}");
    }
}
