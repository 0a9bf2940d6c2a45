//! Which maps become structs, and how large an inferred type may grow.

use super::{Column, ColumnType};
use crate::config::Nested;

/// Levels of structs, maps and arrays in one column. What lies deeper is JSON text.
pub const MAX_NESTED_DEPTH: usize = 6;
pub const MAX_STRUCT_FIELDS: usize = 100;
/// In all columns of a table. A MERGE spells each type several times, and has a limit of 256 KB.
pub const MAX_TABLE_FIELDS: usize = 400;
const MAX_FIELD_NAME_LENGTH: usize = 64;

/// How many levels of a new column get types of their own.
pub(super) fn typed_levels(nested: Nested) -> usize {
    if nested == Nested::Typed { MAX_NESTED_DEPTH } else { 0 }
}

/// How many more struct fields a table with these columns may gain.
pub(super) fn field_room<'a>(columns: impl IntoIterator<Item = &'a Column>) -> usize {
    MAX_TABLE_FIELDS.saturating_sub(columns.into_iter().map(|it| count_fields(&it.kind)).sum())
}

/// At all levels.
pub(super) fn count_fields(kind: &ColumnType) -> usize {
    let own = if let ColumnType::Struct(fields) = kind { fields.len() } else { 0 };
    own + kind.children().into_iter().map(|(_, child)| count_fields(child)).sum::<usize>()
}

/// Whether a map's member is named by a programmer. An id, a date or an address is data, which
/// would grow a struct without end, and could put a private value in the table's schema.
pub fn is_field_name(member: &str) -> bool {
    let digits = member.bytes().filter(u8::is_ascii_digit).count();
    super::names::snake_case(member).len() <= MAX_FIELD_NAME_LENGTH
        && member.starts_with(|it: char| it.is_alphabetic() || matches!(it, '_' | '$'))
        && member.chars().all(|it| it.is_alphanumeric() || !it.is_ascii() || "_$- ".contains(it))
        && digits <= 3
}

/// Whether sampled maps are better stored as a `map` than as a struct. Each of `members` is a
/// name, and the number of the `maps` that had it.
pub fn names_are_data<'a>(
    maps: usize,
    members: impl Iterator<Item = (&'a str, usize)> + Clone,
) -> bool {
    const FEW_NAMES: usize = 12;
    let (names, uses) = (members.clone().count(), members.clone().map(|it| it.1).sum::<usize>());
    // On average, a map has under a fifth of the names.
    let is_sparse = names > FEW_NAMES && uses * 5 < names * maps;
    let data_names = members.filter(|(name, _)| !is_field_name(name)).count();
    names > MAX_STRUCT_FIELDS || is_sparse || data_names * 3 > names
}
