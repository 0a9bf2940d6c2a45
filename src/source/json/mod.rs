//! JSON read in one pass, with no tree, from streams of any length.

mod cursor;
mod item;
mod layout;
mod stream;

pub use cursor::{Cursor, scalar_text};
pub use item::{ItemReader, MAX_NESTING, parse_item};
pub use stream::{JsonStream, MAX_VALUE_BYTES};
