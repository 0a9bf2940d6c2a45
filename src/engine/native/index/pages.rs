//! The layout of an index file: numbered pages, each of which is read and checked by itself. No I/O.
//!
//! The file starts with the offset of each page and of its own end, as 4 bytes each. A page is a
//! checksum of 8 bytes, and then its content.

use std::ops::Range;

use bytes::Bytes;
use twox_hash::XxHash64;

const OFFSET_BYTES: usize = size_of::<u32>();
/// A damaged offset must not make a reader allocate without bound.
const MAX_PAGE_BYTES: u64 = 64 << 20;

/// Stands for all that an index depends on. Every checksum starts from it, so the pages of an index
/// that was made for anything else count as damaged.
#[derive(Debug, Clone, Copy)]
pub struct Seed(u64);

impl Seed {
    pub fn of(description: &str) -> Self {
        Self(XxHash64::oneshot(0, description.as_bytes()))
    }

    fn checksum(self, page: u32, content: &[u8]) -> [u8; 8] {
        XxHash64::oneshot(self.0.wrapping_add(page.into()), content).to_le_bytes()
    }

    /// The content of a page as it was read, unless it is damaged.
    pub fn checked(self, page: u32, stored: &Bytes) -> Option<Bytes> {
        let (checksum, content) = stored.split_first_chunk()?;
        (*checksum == self.checksum(page, content)).then(|| stored.slice_ref(content))
    }
}

/// The pages of a file that is being written.
#[derive(Default)]
pub struct Pages {
    content: Vec<u8>,
    ends: Vec<usize>,
}

impl Pages {
    /// Growing by doubling would hold the content twice.
    pub fn with_room(pages: usize, content_bytes: usize) -> Self {
        let bytes = content_bytes + (pages + 1) * (size_of::<u64>() + OFFSET_BYTES);
        Self { content: Vec::with_capacity(bytes), ends: Vec::with_capacity(pages) }
    }

    pub fn push(&mut self, content: &[u8]) {
        self.content.extend([0; 8]);
        self.content.extend(content);
        self.ends.push(self.content.len());
    }

    pub fn bytes(&self) -> usize {
        self.content.len()
    }

    /// `None` if the file would be too large for its offsets.
    pub fn finish(mut self, seed: Seed) -> Option<Bytes> {
        let mut start = 0;
        for (page, end) in (0..).zip(&self.ends) {
            let (checksum, content) = self.content[start..*end].split_first_chunk_mut()?;
            (*checksum, start) = (seed.checksum(page, content), *end);
        }
        let first = (self.ends.len() + 1) * OFFSET_BYTES;
        let offsets = [0].iter().chain(&self.ends).map(|it| u32::try_from(first + it).ok());
        let offsets: Vec<_> = offsets.map(|it| Some(it?.to_le_bytes())).collect::<Option<_>>()?;
        self.content.reserve_exact(first);
        self.content.splice(..0, offsets.into_flattened());
        Some(self.content.into())
    }
}

/// Where the file has the offsets of a page's start and end.
pub fn offsets_of(page: u32) -> Range<u64> {
    let start = u64::from(page) * OFFSET_BYTES as u64;
    start..start + 2 * OFFSET_BYTES as u64
}

/// Where a page is, given what was read at [`offsets_of`].
pub fn place(offsets: &[u8]) -> Option<Range<u64>> {
    let [start, end] = offsets.as_chunks().0 else {
        return None;
    };
    let [start, end] = [start, end].map(|it| u64::from(u32::from_le_bytes(*it)));
    (start < end && end - start <= MAX_PAGE_BYTES).then_some(start..end)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(file: &Bytes, seed: Seed, page: u32) -> Option<Bytes> {
        let slice = |range: Range<u64>| file.get(range.start as usize..range.end as usize);
        seed.checked(page, &file.slice_ref(slice(place(slice(offsets_of(page))?)?)?))
    }

    #[test]
    fn a_page_is_read_as_it_was_written_or_not_at_all() {
        let (contents, seed) = ([&b"same"[..], b"", b"same", b"last"], Seed::of("a"));
        let mut pages = Pages::default();
        contents.iter().for_each(|content| pages.push(content));
        let file = pages.finish(seed).unwrap();
        let all = |file: &Bytes, seed| [0, 1, 2, 3].map(|page| read(file, seed, page));
        assert_eq!(all(&file, seed), contents.map(|it| Some(it.into())));
        assert_eq!(all(&file, Seed::of("b")), [None, None, None, None]);

        for bit in 0..8 * file.len() {
            let mut damaged = file.to_vec();
            damaged[bit / 8] ^= 1 << (bit % 8);
            let found = all(&damaged.into(), seed);
            assert!(found.contains(&None), "bit {bit}");
            assert!(found.iter().zip(contents).all(|(a, b)| a.as_ref().is_none_or(|a| a == b)));
        }
    }
}
