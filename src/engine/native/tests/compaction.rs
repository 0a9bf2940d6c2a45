//! A compaction commits on top of whatever was committed while it wrote its files.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;
use crate::engine::Compaction;

impl Fixture {
    async fn begin_compaction(&self) -> super::super::compact::Rewrite {
        let stored = self.engine.require(&self.table.name).await.unwrap();
        self.engine.rewrite(&stored, Compaction::Full).await.unwrap()
    }

    async fn all_rows(&self) -> Vec<String> {
        self.select(&["id", "part", "value", POSITION], Selection::default()).await
    }
}

#[tokio::test]
async fn rows_that_change_during_a_compaction_are_as_the_writers_left_them() {
    let cases = [(Mode::Upsert, 2), (Mode::Upsert, 9), (Mode::Scd2, 2), (Mode::Scd2, 9)];
    for (seed, (mode, commits_meanwhile)) in (0..).zip(cases) {
        let (mut fixture, mut random) =
            (Fixture::new(mode, &["part"]).await, StdRng::seed_from_u64(seed));
        let mut merge = async |fixture: &Fixture, at: i64, count| {
            let keys = (0..count).map(|_| random.random_range(0..3_000)).unique().collect_vec();
            let value = |key: u32| {
                [Some("a"), Some("b"), Some("c"), None][(key as usize + at as usize) % 4]
            };
            fixture.merge(&keys.into_iter().map(|key| (key, at, value(key))).collect_vec()).await;
        };
        for at in 0..3 {
            merge(&fixture, at, 3_000).await;
        }
        let rewrite = fixture.begin_compaction().await;
        // Nine commits also merge the files that are being replaced, which may leave it nothing to do.
        for at in 0..commits_meanwhile {
            merge(&fixture, 3 + at, 400).await;
        }
        fixture.write(Write::Vacuum { name: &fixture.table.name, retention: Duration::ZERO }).await;
        let expected = fixture.all_rows().await;
        let _ = fixture.engine.finish_rewrite(rewrite).await.unwrap();
        fixture.forget();
        assert!(fixture.all_rows().await == expected, "case {seed}");
        let inspection =
            fixture.engine.inspect(Inspect::FilesAndRows(&fixture.table)).await.unwrap();
        assert!(
            commits_meanwhile == 9 || inspection.snapshots[0].operation == "replace",
            "case {seed}"
        );
    }
}

#[tokio::test]
async fn of_two_compactions_of_the_same_files_the_second_leaves_no_row_and_no_file() {
    let mirror = Fixture::new(Mode::Upsert, &[]).await;
    mirror.merge(&[(1, 1, Some("a"))]).await;
    mirror.merge(&[(2, 1, Some("b"))]).await;
    for rewrite in [mirror.begin_compaction().await, mirror.begin_compaction().await] {
        let _ = mirror.engine.finish_rewrite(rewrite).await.unwrap();
    }
    assert_eq!(mirror.values().await, ["a", "b"]);
    assert_eq!(mirror.file_counts().await.data_files, 1);
    assert_eq!(mirror.files("data").len(), 3);
}

#[tokio::test]
async fn a_compaction_that_cannot_commit_removes_its_files() {
    let mirror = Fixture::new(Mode::Upsert, &[]).await;
    mirror.merge(&[(1, 1, Some("a"))]).await;
    mirror.merge(&[(2, 1, Some("b"))]).await;
    let rewrite = mirror.begin_compaction().await;
    assert_eq!(mirror.files("data").len(), 3);
    let Table { name, columns, .. } = &mirror.table;
    mirror.engine.catalog.remove(name).await.unwrap();
    mirror.write(Write::Create { name, columns, partition_by: &[] }).await;
    assert!(mirror.engine.finish_rewrite(rewrite).await.is_err());
    assert_eq!(mirror.files("data").len(), 2);
}

#[tokio::test]
async fn a_compaction_whose_files_a_purge_has_deleted_does_not_commit() {
    let mirror = Fixture::new(Mode::Upsert, &[]).await;
    mirror.merge(&[(1, 1, Some("a"))]).await;
    mirror.merge(&[(2, 1, Some("b"))]).await;
    let rewrite = mirror.begin_compaction().await;
    mirror.write(Write::Purge { name: &mirror.table.name }).await;
    assert_eq!(mirror.files("data").len(), 2);
    let _ = mirror.engine.finish_rewrite(rewrite).await.unwrap();
    assert_eq!(mirror.values().await, ["a", "b"]);
    assert_eq!(mirror.file_counts().await.data_files, 2);
}
