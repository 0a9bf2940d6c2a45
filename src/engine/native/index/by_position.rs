//! The row index of a data file, which gives a whole row by its position. No I/O.
//!
//! Parquet would need a page of every column for that. A page here has 16 whole rows in Arrow's row
//! format, compressed with Snappy, after a hash of the fields that they were written in.

use arrow_array::{ArrayRef, RecordBatch};
use arrow_row::{RowConverter, SortField};
use arrow_schema::SchemaRef;
use bytes::Bytes;
use iceberg::spec::{NestedFieldRef, Schema, TableMetadata};
use itertools::Itertools;
use twox_hash::XxHash64;

use super::pages::Pages;
use crate::engine::native::reader::Projection;
use crate::error::Result;

const ROWS_PER_PAGE: u32 = 16;
/// A page that would be larger is left empty. Parquet reads such wide rows about as cheaply.
const MAX_PAGE_BYTES: usize = 128 << 10;
/// The index is built in memory. Its pages beyond this size are left empty too.
const MAX_INDEX_BYTES: usize = 96 << 20;

pub fn page_of(position: u32) -> u32 {
    position / ROWS_PER_PAGE
}

/// How the rows of one of the table's schemas are encoded.
pub struct Encoding {
    hash: [u8; 8],
    pub schema: SchemaRef,
    converter: RowConverter,
}

/// For each field, a hash of its id and type and of those before it. So new columns, names and
/// comments leave an index usable.
fn hashes(fields: &[NestedFieldRef]) -> impl Iterator<Item = [u8; 8]> {
    fields.iter().scan(0, |hash, field| {
        *hash = XxHash64::oneshot(*hash, &serde_json::to_vec(&(field.id, &field.field_type)).ok()?);
        Some(hash.to_le_bytes())
    })
}

impl Encoding {
    /// `None` if there is a map, which the row format lacks.
    pub fn of(fields: &[NestedFieldRef]) -> Option<Self> {
        let schema = Schema::builder().with_fields(fields.to_vec()).build().ok()?;
        let arrow = iceberg::arrow::schema_to_arrow_schema(&schema).ok()?;
        let kinds = arrow.fields().iter().map(|field| SortField::new(field.data_type().clone()));
        let converter = RowConverter::new(kinds.collect()).ok()?;
        Some(Self { hash: hashes(fields).last()?, schema: arrow.into(), converter })
    }

    /// `None` if the page is empty, or none of the table's schemas starts with its fields.
    pub fn of_page(page: &[u8], table: &TableMetadata) -> Option<Self> {
        let wanted = page.first_chunk().copied()?;
        table.schemas_iter().sorted_by_key(|it| -it.schema_id()).find_map(|schema| {
            let fields = schema.as_struct().fields();
            Self::of(&fields[..=hashes(fields).position(|hash| hash == wanted)?])
        })
    }

    /// The rows at these sorted positions, from the pages that hold them. `None` if one is empty.
    pub fn rows(
        &self,
        pages: &[Bytes],
        positions: &[u32],
        projection: &Projection,
    ) -> Option<Result<RecordBatch>> {
        let (parser, mut rows) = (self.converter.parser(), self.converter.empty_rows(0, 0));
        let (mut decoder, mut buffer) = (snap::raw::Decoder::new(), Vec::new());
        let by_page = positions.chunk_by(|a, b| page_of(*a) == page_of(*b));
        for (page, positions) in pages.iter().zip(by_page) {
            let compressed = page.strip_prefix(&self.hash)?;
            buffer.resize(snap::raw::decompress_len(compressed).ok()?, 0);
            decoder.decompress(compressed, &mut buffer).ok()?;
            for position in positions {
                rows.push(parser.parse(nth_row(&buffer, position % ROWS_PER_PAGE)?));
            }
        }
        let columns = self.converter.convert_rows(&rows).ok()?;
        let sources =
            (0..projection.fields.len()).map(|it| projection.find(it, self.schema.fields()));
        Some(projection.conform(&columns, &sources.collect_vec(), positions.len()))
    }
}

/// Each row follows its length.
fn nth_row(mut page: &[u8], number: u32) -> Option<&[u8]> {
    let mut rows = std::iter::from_fn(|| {
        let (length, rest) = page.split_first_chunk()?;
        let (row, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        page = rest;
        Some(row)
    });
    rows.nth(number as usize)
}

pub struct Builder {
    encoding: Encoding,
    compressor: snap::raw::Encoder,
    pages: Pages,
    /// The rows of the next page, and how many they are.
    page: (Vec<u8>, u32),
}

impl Builder {
    pub fn new(encoding: Encoding) -> Self {
        let compressor = snap::raw::Encoder::new();
        Self { encoding, compressor, pages: Pages::default(), page: Default::default() }
    }

    /// Takes the file's next rows, in the encoding's schema.
    pub fn push(&mut self, columns: &[ArrayRef]) -> Result<()> {
        for row in &self.encoding.converter.convert_columns(columns)? {
            let (content, count) = &mut self.page;
            if content.len() <= MAX_PAGE_BYTES {
                content.extend((row.data().len() as u32).to_le_bytes());
                content.extend(row.data());
            }
            *count += 1;
            if *count == ROWS_PER_PAGE {
                self.end_page();
            }
        }
        Ok(())
    }

    fn end_page(&mut self) {
        let (content, count) = &mut self.page;
        let fits = content.len() <= MAX_PAGE_BYTES && self.pages.bytes() <= MAX_INDEX_BYTES;
        let compressed = fits.then(|| self.compressor.compress_vec(content).ok()).flatten();
        let page = compressed.map(|it| [&self.encoding.hash[..], &it].concat());
        self.pages.push(&page.unwrap_or_default());
        content.clear();
        *count = 0;
    }

    pub fn finish(mut self) -> Pages {
        self.end_page();
        self.pages
    }
}
