//! Names, types, inference, and the projection of changes into Arrow. No I/O.

mod attributes;
mod by_name;
mod cell;
pub mod change_table;
pub mod derived;
mod evidence;
mod fit;
mod infer;
mod keys;
mod mapping;
pub mod meta_columns;
mod metadata_roles;
mod names;
pub mod nested;
mod new_fields;
pub mod paths;
mod project;
pub mod refill;
pub mod remedies;
pub mod rescued;
mod row_writer;
pub mod table;
#[cfg(test)]
mod tests;
mod tracking;
mod types;
mod wider_type;

pub use cell::{Cell, ColumnBuilder, members_at, value_at};
pub use fit::Fitting;
pub use infer::{Inference, MAX_DATA_COLUMNS};
pub use keys::{KeyBuilder, comparable_rows, key_value, sorted_by_key};
pub use mapping::{ColumnMapping, has_time_unit};
pub use metadata_roles::MetadataRole;
pub use names::{bare_name, column_name, snake_case};
pub use new_fields::{NewField, add_fields};
pub use project::{Kept, Projected, project};
pub use table::Table;
pub use tracking::Tracking;
pub use types::{Column, ColumnType, arrow_schema};
