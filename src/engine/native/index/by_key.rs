//! The key index of a data file, which gives the positions of a key's rows. No I/O.
//!
//! Each row has an entry of 16 bytes, its key's digest and then its position, in the page that the
//! digest chooses.

use arrow_array::{Array, ArrayRef};
use sha2::{Digest as _, Sha256};
use uuid::Uuid;

use super::pages::Pages;
use crate::engine::native::bounds::Scalar;

/// The start of a SHA-256. A lookup among a billion rows finds another key's row less than once in
/// 10^19 times, so the keys themselves are not read.
pub type Digest = [u8; 12];

pub const ENTRY_BYTES: usize = 16;
const ROWS_PER_PAGE: u64 = 64;

/// The digest of each row of these key columns, or `None` if one has a type such as `double`.
///
/// The table's id is part of it, so that those who choose keys cannot search for a collision.
pub fn digests(table: Uuid, parts: &[&ArrayRef]) -> Option<Vec<Digest>> {
    let mut text = Vec::new();
    let digest = |row| {
        text.clear();
        text.extend(table.as_bytes());
        for part in parts {
            match Scalar::at(part, row)? {
                _ if part.is_null(row) => text.push(0),
                Scalar::Number(number) => {
                    text.push(1);
                    text.extend(number.to_le_bytes());
                }
                Scalar::Bytes(bytes) => {
                    text.push(2);
                    text.extend((bytes.len() as u32).to_le_bytes());
                    text.extend(bytes);
                }
            }
        }
        Sha256::digest(&text).first_chunk().copied()
    };
    (0..parts.first()?.len()).map(digest).collect()
}

fn page_count(rows: u64) -> u64 {
    rows / ROWS_PER_PAGE + 1
}

/// The page for a digest, in the index of a file with so many rows.
pub fn page_of(&[a, b, c, d, ..]: &Digest, rows: u64) -> u32 {
    ((u64::from(u32::from_be_bytes([a, b, c, d])) * page_count(rows)) >> 32) as u32
}

/// `digests` has one for each row of the file.
pub fn pages(digests: &[Digest]) -> Pages {
    let page = |digest| page_of(digest, digests.len() as u64) as usize;
    let mut ends = vec![0; page_count(digests.len() as u64) as usize];
    digests.iter().for_each(|digest| ends[page(digest)] += 1);
    let mut total = 0;
    ends.iter_mut().for_each(|count| (*count, total) = (total, total + *count));

    let mut by_page = vec![0; digests.len()];
    for (position, digest) in (0u32..).zip(digests) {
        let end = &mut ends[page(digest)];
        by_page[*end] = position;
        *end += 1;
    }
    let mut pages = Pages::with_room(ends.len(), digests.len() * ENTRY_BYTES);
    let (mut content, mut start) = (Vec::new(), 0);
    for end in ends {
        content.clear();
        for position in &by_page[start..end] {
            content.extend(digests[*position as usize]);
            content.extend(position.to_le_bytes());
        }
        pages.push(&content);
        start = end;
    }
    pages
}

/// The positions that a page has for a digest.
pub fn positions<'a>(page: &'a [u8], digest: &'a Digest) -> impl Iterator<Item = u32> + 'a {
    let entries = page.as_chunks::<ENTRY_BYTES>().0.iter();
    let found = entries.filter(move |entry| entry.first_chunk() == Some(digest));
    found.map(|&[.., a, b, c, d]| u32::from_le_bytes([a, b, c, d]))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{
        BinaryArray, Float64Array, Int32Array, Int64Array, LargeBinaryArray, StringArray,
    };
    use itertools::Itertools;

    use super::*;

    #[test]
    fn a_digest_tells_keys_and_tables_apart_and_outlasts_a_widened_column() {
        let texts = |it: [Option<&str>; 4]| Arc::new(StringArray::from(it.to_vec())) as ArrayRef;
        let first = texts([Some("ab"), Some("a"), Some(""), None]);
        let second = texts([Some("c"), Some("bc"), Some(""), Some("")]);
        let in_table = |id| digests(Uuid::from_u128(id), &[&first, &second]).unwrap();
        assert!([in_table(1), in_table(2)].concat().iter().all_unique());

        let of = |values: ArrayRef| digests(Uuid::nil(), &[&values]);
        let narrow = of(Arc::new(Int32Array::from(vec![-7]))).unwrap();
        assert_eq!(of(Arc::new(Int64Array::from(vec![-7]))), Some(narrow));
        // The first is a batch's type, and the second a data file's.
        let binary = of(Arc::new(BinaryArray::from_vec(vec![b"key"]))).unwrap();
        assert_eq!(of(Arc::new(LargeBinaryArray::from_vec(vec![b"key"]))), Some(binary));
        assert_eq!(of(Arc::new(Float64Array::from(vec![1.5]))), None);
    }
}
