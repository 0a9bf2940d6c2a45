//! Compaction, vacuum, the sweep and dropping a table.

use std::time::Duration;

use super::super::commit::Commit;
use super::super::expiry::RECENT_SNAPSHOTS;
use super::*;
use crate::engine::{Compaction, Snapshot, SweepScope};

impl Fixture {
    pub(super) fn files(&self, folder: &str) -> Vec<String> {
        let folder = self.folder.path().join("warehouse/db.db/t").join(folder);
        let entries = folder.read_dir().unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    pub(super) async fn vacuum(&self, retention: Duration) {
        self.write(Write::Vacuum { name: &self.table.name, retention }).await;
    }
}

#[tokio::test]
async fn snapshots_are_capped_and_maintenance_leaves_one_file_with_the_same_rows() {
    let mut mirror = Fixture::new(Mode::Upsert, &[]).await;
    let mut after_first = None;
    for round in 0..RECENT_SNAPSHOTS as u32 + 5 {
        mirror.merge(&[(round % 7, round.into(), Some("a")), (round + 7, 0, Some("b"))]).await;
        after_first = after_first.or(Some(Time::now()));
    }
    let rows = mirror.select(&["id", "part", POSITION], Selection::default()).await;
    // Besides the newest, the first is kept, and the last of an hour if one has ended.
    let kept = mirror.file_counts().await.snapshots - RECENT_SNAPSHOTS as u64;
    assert!((1..=2).contains(&kept), "{kept}");
    mirror.forget();
    let then = Selection { snapshot: after_first.map(Snapshot::At), ..Selection::default() };
    assert_eq!(mirror.select(&["value"], then).await, ["a", "b"]);
    let files = mirror.files("data");
    mirror.vacuum(Duration::from_secs(3_600)).await;
    assert_eq!(mirror.files("data").len(), files.len());

    mirror.write(Write::Compact { name: &mirror.table.name, how: Compaction::WhereItPays }).await;
    mirror.vacuum(Duration::ZERO).await;
    mirror.write(Write::Compact { name: &mirror.table.name, how: Compaction::WhereItPays }).await;
    mirror.forget();
    let FileCounts { data_files, delete_files, snapshots, .. } = mirror.file_counts().await;
    assert_eq!((data_files, delete_files, snapshots, mirror.files("data").len()), (1, 0, 1, 1));
    assert!(mirror.files("metadata").len() <= 15);
    assert_eq!(mirror.select(&["id", "part", POSITION], Selection::default()).await, rows);
}

#[tokio::test]
async fn vacuum_spares_a_file_for_as_long_as_its_commit_could_succeed() {
    let mirror = Fixture::new(Mode::Upsert, &[]).await;
    mirror.merge(&[(1, 1, Some("a"))]).await;
    // Storing a new retention is a commit too.
    mirror.vacuum(Duration::ZERO).await;
    let base = mirror.engine.require(&mirror.table.name).await.unwrap();
    let ours = Commit::new(&base).unwrap().new_uri("data", "-in-flight.parquet");
    let theirs = format!("{}/data/theirs.parquet", base.metadata().location());
    for uri in [ours, theirs] {
        base.files.put(uri, "rows".into()).await.unwrap();
    }
    let survivors = async || {
        mirror.vacuum(Duration::ZERO).await;
        let has = |ending| mirror.files("data").iter().any(|name| name.ends_with(ending));
        (has("in-flight.parquet"), has("theirs.parquet"))
    };
    assert_eq!(survivors().await, (true, true));
    mirror.merge(&[(2, 1, Some("b"))]).await;
    assert_eq!(survivors().await, (false, true));

    let theirs =
        std::fs::File::open(mirror.folder.path().join("warehouse/db.db/t/data/theirs.parquet"));
    theirs.unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_eq!(survivors().await, (false, false));
    assert_eq!(mirror.values().await, ["a", "b"]);
}

#[tokio::test]
async fn a_sweep_deletes_rows_older_than_their_tombstone_and_then_forgets_it() {
    let mirror = Fixture::new(Mode::Upsert, &[]).await;
    mirror.merge(&[(1, 5, None), (2, 5, None)]).await;
    let raced = [(1, 4, Some("older")), (2, 6, Some("newer"))];
    mirror.append(batch(&mirror.table.columns, &raced, cell)).await;
    let sweep = |time| Write::Sweep {
        table: &mirror.table,
        scope: SweepScope::AllRows,
        forget_before: Some(time),
    };
    let tombstones = Selection { tombstones: true, ..Default::default() };
    assert_eq!(mirror.write(sweep(Time::EPOCH)).await, 1);
    assert_eq!(mirror.values().await, ["newer"]);
    assert_eq!(mirror.select(&["part"], tombstones.clone()).await, ["1", "2"]);
    assert_eq!(mirror.write(sweep(Time::MAX)).await, 0);
    assert_eq!(mirror.select(&["part"], tombstones).await, [""; 0]);
}

#[tokio::test]
async fn a_table_that_took_anothers_folder_never_removes_the_others_files() {
    let mirror = Fixture::new(Mode::Upsert, &[]).await;
    mirror.merge(&[(1, 1, Some("a"))]).await;
    let catalog = rusqlite::Connection::open(mirror.folder.path().join("warehouse/catalog.db"));
    catalog
        .unwrap()
        .execute("UPDATE iceberg_tables SET table_name = 'renamed' WHERE table_name = 't'", [])
        .unwrap();
    let Table { name, columns, .. } = &mirror.table;
    mirror.write(Write::Create { name, columns, partition_by: &[] }).await;
    mirror.merge(&[(2, 1, Some("b"))]).await;
    mirror.vacuum(Duration::ZERO).await;
    mirror.write(Write::Drop { name }).await;
    assert_eq!(mirror.files("data").len(), 1);

    let mut renamed = mirror;
    renamed.table.name = "db.renamed".parse().unwrap();
    renamed.forget();
    assert_eq!(renamed.values().await, ["a"]);
    renamed.write(Write::Drop { name: &renamed.table.name }).await;
    assert_eq!((renamed.files("data"), renamed.files("metadata")), (vec![], vec![]));
}

#[tokio::test]
async fn a_commit_that_a_purge_overtook_leaves_no_data_file_or_manifest() {
    let mirror = Fixture::new(Mode::Upsert, &[]).await;
    mirror.merge(&[(1, 1, Some("a"))]).await;
    let stale = mirror.engine.require(&mirror.table.name).await.unwrap();
    mirror.write(Write::Purge { name: &mirror.table.name }).await;
    let files = || {
        let all = [mirror.files("data"), mirror.files("metadata")].concat().into_iter();
        all.filter(|name| !name.ends_with(".metadata.json")).sorted().collect_vec()
    };
    let (before, batch) =
        (files(), batch(&mirror.table.batch_columns(), &[(1, 2, Some("b"))], cell));
    let merge = Write::Merge { table: &mirror.table, batch: &batch };
    mirror.engine.change(&stale, merge).await.unwrap_err();
    assert!(files().len() > before.len());
    mirror.engine.try_change(&stale, merge).await.unwrap_err();
    assert_eq!((files(), mirror.values().await), (before, vec!["a".to_owned()]));
}
