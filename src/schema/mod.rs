//! Names, types, inference, and the projection of changes into Arrow. No I/O.

mod cell;
pub mod table;
mod types;

pub use cell::{Cell, ColumnBuilder, value_at};
pub use table::Table;
pub use types::{Column, ColumnType, arrow_schema};
