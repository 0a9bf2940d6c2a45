//! Chooses the delete files that a commit writes for one partition.
//!
//! A reader opens every delete file that could apply to a data file, again for each data file. So at
//! most two apply: the data file's own, and the partition's shared one. A commit writes the shared
//! one again. When that has grown too large, the data files with most positions in it take those
//! into their own.

use std::cmp::Reverse;

use foldhash::HashMap;
use itertools::Itertools;

use super::deletes::{self, Deletes};
use super::files::run_concurrently;
use super::manifests::ManifestEntry;
use super::view::SnapshotView;
use crate::error::Result;

/// The positions in the shared files of all partitions that a commit changes.
pub const MAX_SHARED_POSITIONS: u64 = 1 << 17;
/// Beyond so many partitions, each keeps its share of that limit.
const MAX_SHARING_PARTITIONS: u64 = 32;
/// Bounds what a commit takes over, in one partition, from the delete files of other writers.
const MAX_MERGED_POSITIONS: u64 = 2 << 20;

/// One partition, as a commit leaves it.
#[derive(Default)]
pub struct Partition<'a> {
    /// Its data files, by URI.
    pub data: HashMap<&'a str, &'a ManifestEntry>,
    /// Its delete files so far, as indexes into [`SnapshotView::deletes`].
    pub delete_files: Vec<usize>,
    pub newly_deleted: Deletes,
}

#[derive(Default)]
pub struct Choice {
    /// As indexes into [`SnapshotView::deletes`].
    pub removed: Vec<usize>,
    pub added: Vec<Deletes>,
}

impl Partition<'_> {
    /// `partitions` is how many the commit changes.
    pub async fn choose(mut self, view: &SnapshotView, partitions: usize) -> Result<Choice> {
        let max_shared =
            view.table.files.max_shared_deletes / MAX_SHARING_PARTITIONS.min(partitions as u64);
        let count = |file: &usize| view.deletes[*file].file.record_count();
        let only_for = |file: &usize| deletes::only_data_file(&view.deletes[*file]);
        let (mut removed, mut files): (Vec<_>, Vec<_>) = (self.delete_files.iter().copied())
            .partition(|file| only_for(file).is_some_and(|uri| !self.applies(view, *file, uri)));

        let has_few = files.iter().map(count).sum::<u64>() + self.newly_deleted.len() <= max_shared;
        files.sort_by_key(|file| Reverse(count(file)));
        let mut own = HashMap::default();
        files.retain(|file| match only_for(file).filter(|_| !has_few) {
            Some(uri) => *own.entry(uri).or_insert(*file) != *file,
            None => true,
        });
        let contents = files.iter().map(|file| view.delete_content(*file)).collect();
        let contents = run_concurrently(contents).await?;

        let (mut shared, mut merged) = (Deletes::default(), Vec::new());
        let mut budget = MAX_MERGED_POSITIONS;
        for (file, content) in files.into_iter().zip(contents).rev() {
            let live = content.0.iter().filter(|(uri, _)| self.applies(view, file, uri));
            if let Some(left) = budget.checked_sub(live.clone().map(|it| it.1.len()).sum()) {
                live.for_each(|(uri, positions)| shared.add(uri, positions));
                merged.push(file);
                budget = left;
            }
        }
        let is_as_good = matches!(merged[..], [file] if 4 * shared.len() > count(&file));
        if is_as_good && self.newly_deleted.0.is_empty() {
            return Ok(Choice { removed, added: Vec::new() });
        }
        removed.extend(merged);
        std::mem::take(&mut self.newly_deleted.0).iter().for_each(|(uri, it)| shared.add(uri, it));

        let (mut left, mut moved) = (shared.len(), Vec::new());
        for (uri, positions) in shared.0.iter().sorted_by_key(|(_, it)| Reverse(it.len())) {
            if left > max_shared {
                left -= positions.len();
                moved.push(uri.clone());
            }
        }
        let mut added = Vec::new();
        for uri in moved {
            let mut deletes = Deletes(shared.0.remove_entry(&uri).into_iter().collect());
            if let Some(&file) = own.get(uri.as_str()) {
                let earlier = view.delete_content(file).await?.0.get(&uri);
                earlier.into_iter().for_each(|positions| deletes.add(&uri, positions));
                removed.push(file);
            }
            added.push(deletes);
        }
        added.extend(Some(shared).filter(|shared| !shared.0.is_empty()));
        Ok(Choice { removed, added })
    }

    fn applies(&self, view: &SnapshotView, delete_file: usize, data_uri: &str) -> bool {
        let data = self.data.get(data_uri);
        data.is_some_and(|data| deletes::may_apply(&view.deletes[delete_file], data))
    }
}
