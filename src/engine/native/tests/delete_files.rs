//! How deleted positions are spread over files.

use super::super::deletes;
use super::super::view::SnapshotView;
use super::*;

#[tokio::test]
async fn no_data_file_has_more_than_two_delete_files() {
    const ROWS: u32 = 600;
    let mut mirror = Fixture::new(Mode::Upsert, &[]).await;
    // Three files, which are too few to be merged.
    for keys in &(0..3 * ROWS).chunks(ROWS as usize) {
        mirror.merge(&keys.map(|key| (key, 0, Some("kept"))).collect_vec()).await;
    }
    let mut own_files = 0;
    for round in 0..12 {
        mirror.engine.files.max_shared_deletes = 200;
        let keys = (0..3 * ROWS).skip(round).step_by(20);
        assert_eq!(mirror.merge(&keys.map(|key| (key, 1, None)).collect_vec()).await, 90);
        let stored = mirror.engine.require(&mirror.table.name).await.unwrap();
        let view = SnapshotView::open(&stored, None).await.unwrap();
        for data in &view.data {
            assert!(view.deletes.iter().filter(|it| deletes::may_apply(it, data)).count() <= 2);
        }
        let (own, shared): (Vec<_>, Vec<_>) =
            view.deletes.iter().partition(|it| deletes::only_data_file(it).is_some());
        assert!(shared.iter().all(|it| it.file.record_count() <= 200));
        own_files = own_files.max(own.len());
        mirror.forget();
        assert_eq!(mirror.values().await.len(), 3 * ROWS as usize - 90 * (round + 1));
    }
    assert!(own_files >= 3, "{own_files}");
}
