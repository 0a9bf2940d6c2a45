//! Indexes spare reading data files, and a bad one never changes a result.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::*;
use crate::engine::{Compaction, Versions};

const ROWS: u32 = 1_500;

impl Fixture {
    /// With [`ROWS`] rows, and indexes for files of any size.
    async fn indexed(mode: Mode) -> Self {
        let mut fixture = Self::new(mode, &[]).await;
        fixture.engine.files.min_indexed_bytes = 1;
        fixture.load().await;
        fixture
    }

    async fn load(&self) {
        let mut random = StdRng::seed_from_u64(1);
        let values =
            (0..ROWS).map(|_| format!("{:x?}", random.random::<[u128; 3]>())).collect_vec();
        self.merge(&(0..).zip(&values).map(|(key, it)| (key, 100, Some(&**it))).collect_vec())
            .await;
    }

    fn forget_but_index(&mut self) {
        self.forget();
        self.engine.files.min_indexed_bytes = 1;
    }

    fn paths(&self, folder: &str) -> Vec<PathBuf> {
        let found =
            walkdir::WalkDir::new(self.folder.path().join("warehouse/db.db/t").join(folder));
        let found = found.into_iter().flatten().map(|it| it.into_path());
        found.filter(|it| it.is_file()).sorted().collect()
    }

    async fn all_columns(&self) -> Vec<String> {
        let names = self.table.columns.iter().map(|it| it.name.as_str()).collect_vec();
        self.select(&names, Selection::default()).await
    }

    /// Merges while the data files that the table had hold only zeros.
    async fn merge_without_data(&mut self, changes: &[Change<'_>]) -> Result<Written> {
        let files = self.paths("data").into_iter().map(|path| (fs::read(&path).unwrap(), path));
        let files = files.collect_vec();
        files.iter().for_each(|(content, path)| fs::write(path, vec![0; content.len()]).unwrap());
        self.forget_but_index();
        let written = self.try_merge(changes).await;
        files.iter().for_each(|(content, path)| fs::write(path, content).unwrap());
        self.forget_but_index();
        written
    }

    async fn compact(&self) {
        self.write(Write::Compact { name: &self.table.name, how: Compaction::Full }).await;
        self.vacuum(Duration::ZERO).await;
    }
}

#[tokio::test]
async fn changes_in_order_read_no_data_file_and_a_lost_index_is_built_again() {
    let changes = |at| [(7, at, Some("changed")), (900, at, None), (ROWS, at, Some("new"))];
    for mode in [Mode::Upsert, Mode::Scd2] {
        let (mut fixture, plain) = (Fixture::indexed(mode).await, Fixture::new(mode, &[]).await);
        plain.load().await;
        let indexes = fixture.paths("_index");
        assert_eq!(indexes.len(), if mode == Mode::Scd2 { 2 } else { 1 });

        indexes.iter().for_each(|path| fs::remove_file(path).unwrap());
        fixture.merge_without_data(&changes(101)).await.unwrap_err();
        // A repeated change commits nothing.
        let value = fixture.values().await.swap_remove(3);
        assert_eq!(fixture.merge(&[(3, 100, Some(&value))]).await, 0);
        assert_eq!(fixture.paths("_index"), indexes);

        let _ = fixture.merge_without_data(&changes(101)).await.unwrap();
        plain.merge(&changes(101)).await;
        assert!(fixture.all_columns().await == plain.all_columns().await);
    }
}

#[tokio::test]
async fn damaged_lost_and_misplaced_indexes_change_no_row() {
    let mut random = StdRng::seed_from_u64(2);
    for mode in [Mode::Upsert, Mode::Scd2] {
        let (mut fixture, mut plain) =
            (Fixture::indexed(mode).await, Fixture::new(mode, &[]).await);
        plain.engine = plain.engine.without_indexes();
        plain.load().await;
        for round in 0..24 {
            let indexes = fixture.paths("_index");
            for path in &indexes {
                let mut content = fs::read(path).unwrap_or_default();
                match random.random_range(0..8) {
                    0 => content.truncate(random.random_range(0..=content.len())),
                    1 => content.iter_mut().step_by(97).for_each(|byte| *byte ^= 4),
                    2 => {
                        content = fs::read(indexes.choose(&mut random).unwrap()).unwrap_or_default()
                    }
                    3 => {
                        fs::remove_file(path).unwrap();
                        continue;
                    }
                    _ => {}
                }
                fs::write(path, content).unwrap();
            }
            // Some are late, and some are older than the load.
            let value = format!("round {round}");
            let keys = (0..12)
                .map(|_| random.random_range(0..ROWS + 50))
                .chain(0..3)
                .unique()
                .collect_vec();
            let change = |key| {
                let at = 90 + round + 24 * random.random_range(0..3);
                (key, at, random.random_ratio(4, 5).then_some(&*value))
            };
            let changes = keys.into_iter().map(change).collect_vec();
            assert_eq!(fixture.merge(&changes).await, plain.merge(&changes).await);
            match round % 8 {
                3 => fixture.forget_but_index(),
                7 => fixture.compact().await,
                _ => {}
            }
        }
        assert!(plain.paths("_index").is_empty());
        assert!(fixture.all_columns().await == plain.all_columns().await);
    }
}

#[tokio::test]
async fn a_version_from_before_a_new_column_is_closed_from_its_index() {
    let mut history = Fixture::indexed(Mode::Scd2).await;
    let (name, before) = (history.table.name.clone(), history.values().await);
    history
        .write(Write::AddColumns { name: &name, columns: &[column("more", "array<int>")] })
        .await;
    let columns = history.engine.load(&name).await.unwrap().unwrap();
    history.table = Table::recognize(&name, columns).unwrap().unwrap();
    // The earlier schema goes with the last snapshot that has it.
    history.merge(&[(ROWS, 101, Some("new"))]).await;
    history.vacuum(Duration::ZERO).await;
    let _ = history.merge_without_data(&[(0, 101, Some("later"))]).await.unwrap();
    let all = Selection { versions: Versions::All, limit: Some(2), ..Selection::default() };
    let expected = [format!("{} null", before[0]), "later null".to_owned()];
    assert_eq!(history.select(&["value", "more"], all).await, expected);
}

#[tokio::test]
async fn indexes_go_with_their_data_files() {
    let mut mirror = Fixture::indexed(Mode::Upsert).await;
    mirror.merge(&[(1, 101, Some("a"))]).await;
    let earlier = mirror.paths("_index");
    assert_eq!(earlier.len(), 2);
    mirror.compact().await;
    assert!(matches!(&mirror.paths("_index")[..], [only] if !earlier.contains(only)));
    let _ = mirror.merge_without_data(&[(2, 102, Some("b"))]).await.unwrap();
    mirror.write(Write::Drop { name: &mirror.table.name }).await;
    assert!(mirror.paths("_index").is_empty());
}
