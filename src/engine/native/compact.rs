//! Rewriting small files, and those with deleted rows, as few large ones.

use foldhash::HashMap;
use itertools::Itertools;

use super::edit::{Edit, Purpose, is_all_closed};
use super::sink::FULL_FILE_BYTES;
use super::stored::Stored;
use super::view::View;
use crate::error::Result;

/// Keeps a run short, so that it fits an invocation and loses little to a conflict.
const MAX_BYTES_PER_RUN: u64 = 256 << 20;
/// Far enough below a full file that what one run writes is not rewritten by the next.
const SMALL_FILE_BYTES: u64 = FULL_FILE_BYTES as u64 / 2;

/// Says whether it stopped at its limit.
pub async fn compact(table: &Stored) -> Result<bool> {
    let view = View::open(table, None).await?;
    let mut edit = Edit::new(&view, Purpose::Compaction)?;
    let mut alike = HashMap::<_, Vec<_>>::default();
    for (file, entry) in view.data.iter().enumerate() {
        let has_deletes =
            view.alive(file).await?.count_set_bits() as u64 != entry.file.record_count();
        if has_deletes || entry.file.file_size_in_bytes() < SMALL_FILE_BYTES {
            let kind = (&entry.partition, is_all_closed(&view, entry));
            alike.entry(kind).or_default().push((file, has_deletes));
        }
    }
    let worthwhile = alike.into_values().filter(|files| files.len() > 1 || files[0].1);
    let (mut bytes, mut is_cut_short) = (0, false);
    for files in worthwhile.collect_vec() {
        // In the order of their commits, so that each new file's versions end at about one time.
        for (file, _) in files.into_iter().sorted_by_key(|(file, _)| view.data[*file].sequence) {
            is_cut_short = bytes >= MAX_BYTES_PER_RUN;
            if is_cut_short {
                break;
            }
            edit.rewrite(file, Ok).await?;
            bytes += view.data[file].file.file_size_in_bytes();
        }
        edit.finish_files().await?;
    }
    if !is_cut_short {
        view.deletes.iter().for_each(|deletes| edit.revisit(&deletes.partition));
    }
    edit.commit().await?;
    Ok(is_cut_short)
}
