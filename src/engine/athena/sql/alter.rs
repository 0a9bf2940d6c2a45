//! The INSERT that converts a table's rows for `alter`.

use itertools::Itertools;

use super::{quoted, table_name, type_name};
use crate::engine::{Alteration, AlteredColumn, Origin};
use crate::schema::table::RESCUED;

/// Copies the rows that have no rescued value, if casts alone convert them. A dry run has no
/// snapshot yet.
pub fn copy_rows(alteration: &Alteration, snapshot: Option<i64>) -> Option<String> {
    let value = |AlteredColumn { column, origin }: &AlteredColumn| match origin {
        Origin::Kept(old) => quoted(old),
        Origin::Converted(old) => format!("CAST({} AS {})", quoted(old), type_name(&column.kind)),
        Origin::New => "NULL".to_owned(),
    };
    let as_of = snapshot.map(|id| format!(" FOR VERSION AS OF {id}")).unwrap_or_default();
    alteration.can_be_cast().then(|| {
        format!(
            "INSERT INTO {}\nSELECT {}\nFROM {}{as_of} WHERE {RESCUED} IS NULL",
            table_name(&alteration.copy_name()),
            alteration.columns.iter().map(value).format(", "),
            table_name(&alteration.name),
        )
    })
}
