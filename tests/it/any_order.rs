//! The promise, as seeded properties: any order, any duplicates and any batches give the model's table.

use std::ops::Range;

use itertools::Itertools;

use crate::support::model::{HISTORY_COLUMNS, History, assert_same_lines};
use crate::support::{Backend, Lake};

on_every_engine!(
    a_mirror_is_the_models,
    a_history_is_the_models,
    a_history_without_old_images_is_the_models,
    untracked_changes_make_no_version
);

/// The cases of each table, and into how many commits they are cut.
fn rounds(backend: Backend) -> Vec<(Range<u64>, usize)> {
    match backend {
        Backend::Local => vec![(0..500, 2), (500..1_000, 4), (1_000..1_500, 7), (1_500..2_000, 20)],
        Backend::NativeS3 | Backend::Athena => vec![(2_000..2_500, 4)],
    }
}

fn deliver(
    lake: &Lake,
    history: &History,
    seed: u64,
    batches: usize,
    mode: &str,
    old_images: bool,
) {
    for batch in history.delivered(seed, batches, old_images) {
        lake.replay(&batch, &["--mode", mode]).ok();
    }
}

fn holds_the_model(backend: Backend, mode: &str, old_images: bool) {
    for (seeds, batches) in rounds(backend) {
        let (lake, history) = (Lake::new(backend), History::random(seeds.clone()));
        deliver(&lake, &history, seeds.start, batches, mode, old_images);
        history.assert_held_by(&lake, mode, &[]);

        let again = lake.replay(&history.delivered(seeds.end, 1, old_images)[0], &[]).ok();
        assert_eq!(again.table()["rows_written"], 0, "replaying everything changed rows");
    }
}

fn a_mirror_is_the_models(backend: Backend) {
    holds_the_model(backend, "upsert", true);
}

fn a_history_is_the_models(backend: Backend) {
    holds_the_model(backend, "scd2", true);
}

fn a_history_without_old_images_is_the_models(backend: Backend) {
    holds_the_model(backend, "scd2", false);
}

/// Out of order, only a closed version's untracked values may blur.
fn untracked_changes_make_no_version(backend: Backend) {
    let note = HISTORY_COLUMNS.split(' ').position(|column| column == "note").unwrap();
    let blur = |line: String| {
        if line.ends_with("true") {
            line
        } else {
            line.split('|')
                .enumerate()
                .filter(|(at, _)| *at != note)
                .map(|(_, cell)| cell)
                .join("|")
        }
    };
    for (seeds, batches) in rounds(backend) {
        let (lake, history) = (Lake::new(backend), History::random(seeds.clone()));
        lake.configure("[[target]]\nignore = ['note']");
        deliver(&lake, &history, seeds.start, batches, "scd2", true);
        let found =
            lake.lines(HISTORY_COLUMNS, &["--all-versions"]).into_iter().map(blur).collect();
        assert_same_lines(found, history.versions("status amount").into_iter().map(blur).collect());
    }
}
